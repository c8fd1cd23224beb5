//! The short way through a batch of gets, for when nothing is amiss.
//!
//! This node reads its own copies, and one other replica, the witness, confirms that it holds the same
//! versions and votes for them. That is a [`super::plain`] get's first round with its usual ending, less
//! the bookkeeping that any other ending needs. Whatever is left in doubt goes the long way afterwards.

use futures_util::future::join;
use roundel_ring::Epoch;
use tokio::time::{Instant, timeout};

use super::Values;
use super::plain::with_later_twins;
use crate::command::{Command, Op, Outcome};
use crate::events::Event;
use crate::node::Node;
use crate::peer::Peer;
use crate::peer::calls::Rebuff;
use crate::peer::wire::Kind;
use crate::replica::format::{AskReply, Finding, Question, Want};
use crate::settings::Quorum;
use crate::store::Key;
use crate::store::log::Lsn;
use crate::view::{Group, Target, View};

/// The witness neither counts a use nor sends a value.
const CONFIRM: Want = Want::Read { used: false, value: false };

/// What must bear out the answers of this node's own replica.
struct Glance<'v> {
    /// This node itself, where one copy is a quorum.
    witness: &'v Target,
    questions: Vec<u8>,
    lsn: Lsn,
    doubtful: Vec<usize>,
}

impl Node {
    /// Pushes an outcome for each command, and returns the places of those that are not to be trusted.
    /// `None`, with nothing pushed, unless the batch is all gets whose keys have one witness in common.
    #[inline]
    pub(super) async fn glance(
        &self,
        commands: &[Command<'_>],
        outcomes: &mut Vec<Outcome>,
        start: Instant,
    ) -> Option<Vec<usize>> {
        let wanted = commands.first()?.quorum;
        if !commands.iter().all(|command| matches!(command.op, Op::Get(_)) && command.quorum == wanted) {
            return None;
        }
        let view = self.view().filter(|view| !self.is_flush_due(view))?;
        let quorum = wanted.unwrap_or(self.settings.read_quorum);
        let Glance { witness, questions, lsn, mut doubtful } =
            self.read_own(&view, commands, quorum, outcomes, start)?;
        let confirmed = async {
            let Some(peer) = &witness.peer else { return Some(Vec::new()) };
            self.confirm(peer, view.epoch(), &questions, commands.len()).await
        };
        let synced = async {
            let synced = || Box::pin(timeout(self.pace.patience(true), view.store.synced(lsn)));
            view.store.is_durable(lsn) || synced().await == Ok(Ok(()))
        };
        match join(confirmed, synced).await {
            (Some(unconfirmed), true) => doubtful.extend(unconfirmed),
            _ => doubtful.extend(0..commands.len()),
        }
        Some(with_later_twins(commands, 0..commands.len(), doubtful))
    }

    #[inline]
    fn read_own<'v>(
        &self,
        view: &'v View,
        commands: &[Command<'_>],
        quorum: Quorum,
        outcomes: &mut Vec<Outcome>,
        start: Instant,
    ) -> Option<Glance<'v>> {
        let keys: smallvec::SmallVec<[Key; 4]> = commands.iter().map(|command| self.hasher.key(&command.key)).collect();
        let witness = self.common_witness(view, &keys, quorum, start)?;
        let _gate = self.view_gate.read();
        if self.is_solo() || !self.may_vote_under(view) {
            return None;
        }
        let room = if witness.peer.is_some() { keys.len() * (keys[0].bytes.len() + 12) } else { 0 };
        let (mut questions, mut doubtful) = (Vec::with_capacity(room), Vec::new());
        let (mut access, mut values, now) = (view.store.access(), Values::new(keys.len()), self.clock.second_at(start));
        access.warm(keys.iter());
        outcomes.reserve(keys.len());
        for (at, (command, key)) in commands.iter().zip(&keys).enumerate() {
            let Op::Get(get) = &command.op else { continue };
            let report = access.shard(key.partition()).read(key, !get.peek);
            let record = report.record;
            if witness.peer.is_some() {
                Question { want: CONFIRM, key: key.bytes, have: record.version }.write(&mut questions);
            }
            let item = record.is_value().then(|| record.item.with_value(values.own(record.item.value)));
            let has_expired = record.is_value() && record.item.expiry.has_passed(now);
            if !report.votes || has_expired || get.follow_up(item.as_ref(), now).is_some() {
                doubtful.push(at);
            }
            outcomes.push(item.map_or(Outcome::Miss, |item| Outcome::Hit { item, fetched: report.fetched }));
        }
        Some(Glance { witness, questions, lsn: access.finish(), doubtful })
    }

    /// Puts `count` questions to the witness, and says which it did not confirm. `None` if it gave no answer.
    #[inline]
    async fn confirm(&self, witness: &Peer, epoch: Epoch, questions: &[u8], count: usize) -> Option<Vec<usize>> {
        let sent = self.clock.uptime_micros();
        let reply = self.call(witness, (Kind::Ask, epoch), questions, self.pace.patience(false)).await;
        if reply == Err(Rebuff::Silent) {
            self.events.note(Event::Hedge);
        }
        let reply = reply.ok()?;
        self.pace.note(false, self.clock.uptime_micros() - sent);
        let AskReply { answered, mut findings, .. } = AskReply::read(&reply)?;
        let mut unconfirmed = Vec::new();
        for at in 0..count {
            if at >= answered || !matches!(Finding::read(&mut findings)?, Finding::Same { votes: true, .. }) {
                unconfirmed.push(at);
            }
        }
        Some(unconfirmed)
    }

    /// The one replica that makes a quorum with this node for every key.
    #[inline]
    fn common_witness<'v>(&self, view: &'v View, keys: &[Key], quorum: Quorum, start: Instant) -> Option<&'v Target> {
        let (now, patience) = (self.clock.micros_at(start), self.pace.patience(false));
        // This node has the first seat of every group that it is in.
        let witness_in = |group: &Group| {
            group.members.first().filter(|&&first| view.target(first).peer.is_none())?;
            let will_do =
                |seat, target| group.is_met_by(1 | seat, quorum) && view.target(target).is_responsive(now, patience);
            group.seated().find(|&(seat, target)| will_do(seat, target)).map(|(_, target)| target)
        };
        let first_group = view.group_id(keys[0].partition());
        let witness = witness_in(view.group(first_group))?;
        let mut others = keys.iter().map(|key| view.group_id(key.partition())).filter(|&group| group != first_group);
        others.all(|group| witness_in(view.group(group)) == Some(witness)).then(|| view.target(witness))
    }
}
