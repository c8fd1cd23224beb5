//! One round: putting a batch of polls to their replicas until each has its quorum or cannot get it.
//!
//! It asks the fewest replicas that will do, turns to the others after a measured delay, and asks
//! again until the deadline. What is asked and what an answer means is up to the [`Phase`].

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::time::{Instant, sleep_until};

use crate::command::Cause;
use crate::events::Event;
use crate::node::Node;
use crate::peer::Urgency;
use crate::peer::calls::{Answer, Mailbox, Rebuff};
use crate::peer::wire::Kind;
use crate::settings::Quorum;
use crate::store::log::Lsn;
use crate::store::{Refusal, Store};
use crate::view::{Group, Seats, TargetId, View};

/// A message takes no more polls once it is this long.
const MESSAGE_TARGET: usize = 512 << 10;
const LEAST_RESEND: Duration = Duration::from_millis(40);
/// A store that is given up may be an unknown outcome, so it waits this long for a replica that is merely slow.
const STORE_PATIENCE: Duration = Duration::from_millis(600);

/// Needs no answer at all.
pub const NOBODY: Quorum = Quorum::Count(0);

/// Where one key stands in a round.
#[derive(Clone, Copy, Debug)]
pub struct Poll {
    group: u16,
    quorum: Quorum,
    asked: Seats,
    /// Those that could not be asked just now.
    skipped: Seats,
    refused: Seats,
    pub agreed: Seats,
    refusal: Option<Refusal>,
    is_open: bool,
    is_met: bool,
    pub is_put_off: bool,
}

impl Poll {
    #[inline]
    pub fn new(group: u16, quorum: Quorum, agreed: Seats) -> Self {
        let (asked, skipped, refused) = (0, 0, 0);
        Self {
            group,
            quorum,
            asked,
            skipped,
            refused,
            agreed,
            refusal: None,
            is_open: true,
            is_met: false,
            is_put_off: false,
        }
    }

    #[inline]
    pub fn group(&self) -> u16 {
        self.group
    }

    #[inline]
    pub fn result(&self) -> Result<(), Cause> {
        match self.refusal {
            _ if self.is_met => Ok(()),
            None => Err(Cause::NoQuorum),
            Some(Refusal::Outbid | Refusal::Held) => Err(Cause::Contended),
            Some(Refusal::MemoryFull) => Err(Cause::MemoryFull),
            Some(Refusal::DiskFull) => Err(Cause::DiskFull),
        }
    }

    pub fn was_held_up(&self) -> bool {
        self.refusal == Some(Refusal::Held)
    }
}

/// A poll as put to one replica.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    pub poll: u32,
    pub seat: Seats,
    pub answer: Result<(), Refusal>,
}

pub trait Phase {
    const KIND: Kind;

    /// Whether replicas beyond the quorum should get it too, though nobody waits for them.
    fn spreads(&self) -> bool;

    /// Whether replicas must write to their disks to answer.
    fn writes(&self) -> bool;

    /// Whether the polls that did not fit in a reply should be put off rather than asked again.
    fn is_sated(&self) -> bool {
        false
    }

    /// Puts the polls to this node's own replica, and fills in their answers.
    fn run_locally(&mut self, store: &Store, queries: &mut [Query]) -> Lsn;

    /// `is_first` marks the first replica that the poll is put to.
    fn encode(&mut self, poll: usize, is_first: bool, out: &mut Vec<u8>);

    /// Fills in the answers, and says how many from the front were given. `None` if malformed.
    fn decode(&mut self, node: &Node, reply: &Bytes, queries: &mut [Query]) -> Option<usize>;
}

/// A replica has a newer map. The polls that were settled stay so.
pub struct Stale;

struct Call {
    queries: Range<usize>,
    /// Uptime in microseconds. Zero once answered.
    sent: u64,
}

pub struct Round<'a, P> {
    node: &'a Node,
    view: &'a View,
    groups: &'a [Group],
    polls: &'a mut [Poll],
    phase: &'a mut P,
    open: usize,
    patience: Duration,
    /// Once set, every replica is asked.
    hedging: bool,
    mailbox: Option<Mailbox<'a>>,
    queries: Vec<Query>,
    calls: SmallVec<[Call; 2]>,
    /// This node's own answers, which count once its log has reached the position.
    unsynced: Option<(Lsn, Vec<Query>)>,
}

/// The polls for one replica, in one dispatch.
struct Errand {
    target: TargetId,
    is_awaited: bool,
    queries: Vec<Query>,
}

impl<'a, P: Phase> Round<'a, P> {
    #[inline]
    pub fn new(node: &'a Node, view: &'a View, polls: &'a mut [Poll], phase: &'a mut P) -> Self {
        Self {
            node,
            view,
            groups: &view.groups,
            open: polls.len(),
            patience: node.pace.patience(phase.writes()),
            polls,
            phase,
            hedging: false,
            mailbox: None,
            queries: Vec::new(),
            calls: SmallVec::new(),
            unsynced: None,
        }
    }

    /// Has the polls name these groups in place of the view's.
    pub fn among(self, groups: &'a [Group]) -> Self {
        Self { groups, ..self }
    }

    pub async fn run(mut self, deadline: Instant) -> Result<(), Stale> {
        let start = Instant::now();
        self.dispatch(start, self.phase.spreads())?;
        if self.open == 0 {
            return Ok(());
        }
        let mut pause = self.patience;
        let mut timer = std::pin::pin!(sleep_until(deadline.min(start + pause)));
        while self.open > 0 {
            let (mailbox, store) = (&self.mailbox, &self.view.store);
            let lsn = self.unsynced.as_ref().map(|(lsn, _)| *lsn);
            let answer = async {
                match mailbox {
                    Some(mailbox) => mailbox.next().await,
                    None => std::future::pending().await,
                }
            };
            let is_settled = tokio::select! {
                biased;
                answer = answer => self.take_answer(answer)?,
                synced = store.synced(lsn.unwrap_or_default()), if lsn.is_some() => {
                    let (_, queries) = self.unsynced.take().unwrap_or_default();
                    if synced.is_ok() { self.count(&queries) } else { self.skip(&queries) }
                }
                () = &mut timer => {
                    if Instant::now() >= deadline {
                        break;
                    }
                    self.ask_again()?;
                    pause = (2 * pause).clamp(LEAST_RESEND, self.patience.max(8 * LEAST_RESEND));
                    timer.as_mut().reset(deadline.min(Instant::now() + pause));
                    false
                }
            };
            if !is_settled && self.open > 0 {
                self.dispatch(Instant::now(), false)?;
            }
        }
        Ok(())
    }

    /// The first time, widens the round to every replica. Later, repeats it to those that have not answered.
    fn ask_again(&mut self) -> Result<(), Stale> {
        if self.node.epoch() != self.view.epoch() {
            return Err(Stale);
        }
        let repeat = std::mem::replace(&mut self.hedging, true);
        if !repeat {
            self.node.events.note(Event::Hedge);
        }
        let is_local_pending = self.unsynced.is_some();
        for poll in self.polls.iter_mut().filter(|poll| poll.is_open) {
            let first = self.groups[usize::from(poll.group)].members.first();
            let own =
                Seats::from(is_local_pending && first.is_some_and(|&first| self.view.target(first).peer.is_none()));
            poll.asked &= if repeat { own } else { !poll.skipped };
            poll.skipped = 0;
        }
        Ok(())
    }

    /// Whom to ask next, and who else is responsive.
    fn choose(&self, poll: &Poll, now: u64) -> (Seats, Seats) {
        let group = &self.groups[usize::from(poll.group)];
        let is_responsive = |target| self.view.target(target).is_responsive(now, self.patience);
        let responsive: Seats = group.seated().filter(|&(_, target)| is_responsive(target)).map(|(seat, _)| seat).sum();
        let out = poll.refused | poll.skipped;
        let free = group.everyone() & !(out | poll.asked | poll.agreed);
        if self.hedging {
            return (free, responsive);
        }
        let mut hoped_for = poll.agreed | (poll.asked & !out);
        for candidates in [free & responsive, free & !responsive] {
            for (seat, _) in group.seated().filter(|(seat, _)| seat & candidates != 0) {
                if group.sides.iter().any(|side| side.seats & seat != 0 && !side.is_met_by(hoped_for, poll.quorum)) {
                    hoped_for |= seat;
                }
            }
        }
        (hoped_for & free, responsive)
    }

    fn dispatch(&mut self, now: Instant, mut spread: bool) -> Result<(), Stale> {
        let now = self.node.clock.micros_at(now);
        loop {
            let mut all_went = true;
            for errand in self.plan(now, std::mem::take(&mut spread)) {
                all_went &= match self.view.target(errand.target).peer {
                    None => self.run_here(errand.queries)?,
                    Some(_) => self.send(&errand, now),
                };
            }
            if all_went || self.open == 0 {
                return Ok(());
            }
        }
    }

    /// Sorts the open polls by the replicas that they go to next, this node first.
    fn plan(&mut self, now: u64, spread: bool) -> SmallVec<[Errand; 3]> {
        let mut errands = SmallVec::<[Errand; 3]>::new();
        // Most polls of a batch are alike, so the last choice is usually the next.
        let mut last = None;
        for index in 0..self.polls.len() {
            let poll = self.polls[index];
            if !poll.is_open {
                continue;
            }
            let group = &self.groups[usize::from(poll.group)];
            let state = (poll.group, poll.quorum, poll.asked, poll.agreed, poll.skipped, poll.refused);
            let (chosen, responsive) = match last {
                Some((last_state, choice)) if last_state == state => choice,
                _ => last.insert((state, self.choose(&poll, now))).1,
            };
            let is_lost = poll.refused != 0 && self.is_lost(&poll, responsive, now);
            let is_met = chosen == 0 && group.is_met_by(poll.agreed, poll.quorum);
            if is_lost || is_met {
                self.close(index, is_met);
            }
            let awaited = if is_lost { 0 } else { chosen };
            let told = if spread { group.everyone() & !poll.agreed } else { awaited };
            self.polls[index].asked |= awaited;
            for (seat, target) in group.seated().filter(|(seat, _)| seat & told != 0) {
                let is_awaited = seat & awaited != 0;
                let query = Query { poll: index as u32, seat, answer: Ok(()) };
                match errands.iter_mut().find(|errand| errand.target == target && errand.is_awaited == is_awaited) {
                    Some(errand) => errand.queries.push(query),
                    None => {
                        let mut queries = Vec::with_capacity((self.polls.len() - index).min(64));
                        queries.push(query);
                        errands.push(Errand { target, is_awaited, queries });
                    }
                }
            }
        }
        errands.sort_by_key(|errand| self.view.target(errand.target).peer.is_some());
        errands
    }

    /// Whether the replicas that have not refused are too few, or too quiet, to be waited for.
    #[cold]
    fn is_lost(&self, poll: &Poll, mut hopeful: Seats, now: u64) -> bool {
        let group = &self.groups[usize::from(poll.group)];
        if P::KIND == Kind::Store {
            let is_alive = |target| {
                self.view.target(target).peer.as_ref().is_some_and(|peer| peer.is_responsive(now, STORE_PATIENCE))
            };
            hopeful |= group.seated().filter(|&(_, target)| is_alive(target)).map(|(seat, _)| seat).sum::<Seats>();
        }
        !group.is_met_by(poll.agreed | (hopeful & !poll.refused), poll.quorum)
    }

    fn run_here(&mut self, mut queries: Vec<Query>) -> Result<bool, Stale> {
        let store = &self.view.store;
        let lsn = match self.node.pin_for_voting(self.view.epoch()) {
            Err(Rebuff::Stale) => return Err(Stale),
            Ok(_pinned) if P::KIND == Kind::Ask || !self.node.is_backlogged(store) => {
                self.phase.run_locally(store, &mut queries)
            }
            _ => return Ok(self.skip(&queries)),
        };
        if P::KIND == Kind::Store {
            self.node.refresh_signals(self.view);
        }
        if store.is_durable(lsn) {
            return Ok(self.count(&queries));
        }
        let (position, waiting) = self.unsynced.get_or_insert_default();
        *position = lsn.max(*position);
        waiting.append(&mut queries);
        Ok(true)
    }

    /// Returns whether all that is awaited went out.
    fn send(&mut self, errand: &Errand, now: u64) -> bool {
        let Some(peer) = &self.view.target(errand.target).peer else { return true };
        let mut body = Vec::with_capacity(errand.queries.len() * if P::KIND == Kind::Ask { 40 } else { 160 });
        let (mut rest, mut all_went) = (&errand.queries[..], true);
        while !rest.is_empty() {
            body.clear();
            let mut count = 0;
            while count < rest.len() && body.len() < MESSAGE_TARGET {
                let Query { poll, seat, .. } = rest[count];
                let is_first = self.hedging || self.polls[poll as usize].asked & (seat - 1) == 0;
                self.phase.encode(poll as usize, is_first, &mut body);
                count += 1;
            }
            let sent = rest.split_off(..count).unwrap_or_default();
            let header = |call| self.node.header(P::KIND, call, self.view.epoch());
            if !errand.is_awaited {
                let went =
                    peer.is_responsive(now, 4 * self.patience) && self.node.send(peer, header(0), &body, Urgency::Lazy);
                if !went && P::KIND == Kind::Store {
                    self.node.keep_hint(peer, self.view.epoch(), &body, count);
                }
                continue;
            }
            let mailbox = self.mailbox.get_or_insert_with(|| self.node.calls.open());
            peer.expect_answer(now);
            let call = u16::try_from(self.calls.len()).map(|tag| mailbox.call(tag));
            if call.is_ok_and(|call| self.node.send(peer, header(call), &body, Urgency::Now)) {
                self.calls.push(Call { queries: self.queries.len()..self.queries.len() + count, sent: now });
                self.queries.extend_from_slice(sent);
            } else {
                all_went = self.skip(sent);
            }
        }
        all_went
    }

    /// Returns whether the polls in the call need nothing more sent for them.
    fn take_answer(&mut self, answer: Answer) -> Result<bool, Stale> {
        let Some(call) = self.calls.get_mut(usize::from(answer.tag)).filter(|call| call.sent != 0) else {
            return Ok(true);
        };
        let (range, sent) = (call.queries.clone(), std::mem::take(&mut call.sent));
        let mut all = std::mem::take(&mut self.queries);
        let queries = &mut all[range];
        let answered = match answer.body {
            Err(Rebuff::Stale) => return Err(Stale),
            Err(_) => None,
            Ok(reply) => self.phase.decode(self.node, &reply, queries),
        };
        let is_settled = match answered {
            None => self.skip(queries),
            Some(answered) => {
                self.node.pace.note(self.phase.writes(), self.node.clock.uptime_micros() - sent);
                let (given, left) = queries.split_at(answered);
                left.iter().for_each(|query| self.polls[query.poll as usize].asked &= !query.seat);
                for query in left.iter().take(if self.phase.is_sated() { left.len() } else { 0 }) {
                    self.polls[query.poll as usize].is_put_off |= self.polls[query.poll as usize].is_open;
                    self.close(query.poll as usize, false);
                }
                self.count(given) && left.is_empty()
            }
        };
        self.queries = all;
        Ok(is_settled)
    }

    /// Returns whether all agreed.
    #[inline]
    fn count(&mut self, queries: &[Query]) -> bool {
        let (mut all_agreed, mut last) = (true, None);
        for query in queries {
            let poll = &mut self.polls[query.poll as usize];
            if let Err(refusal) = query.answer {
                (poll.refused, all_agreed) = (poll.refused | query.seat, false);
                poll.refusal = poll.refusal.filter(|&earlier| earlier == Refusal::Held).or(Some(refusal));
                continue;
            }
            poll.agreed |= query.seat;
            let state = (poll.group, poll.quorum, poll.agreed);
            let is_met = match last {
                Some((last_state, is_met)) if last_state == state => is_met,
                _ => last.insert((state, self.groups[usize::from(poll.group)].is_met_by(poll.agreed, poll.quorum))).1,
            };
            if is_met {
                self.close(query.poll as usize, true);
            }
        }
        all_agreed
    }

    /// Always returns `false`: the polls need another replica.
    fn skip(&mut self, queries: &[Query]) -> bool {
        queries.iter().for_each(|query| self.polls[query.poll as usize].skipped |= query.seat);
        false
    }

    #[inline]
    fn close(&mut self, poll: usize, is_met: bool) {
        let poll = &mut self.polls[poll];
        self.open -= usize::from(std::mem::take(&mut poll.is_open));
        poll.is_met |= is_met;
    }
}
