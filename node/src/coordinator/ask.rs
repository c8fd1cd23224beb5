//! The first round: learning the newest version of each key, and for atomic commands getting promises.

use bytes::Bytes;
use roundel_ring::Stamp;
use tokio::time::Instant;

use super::Values;
use super::round::{Phase, Poll, Query, Round, Stale};
use crate::node::Node;
use crate::peer::wire::Kind;
use crate::replica::consult;
use crate::replica::format::{AskReply, Finding, Question, Want};
use crate::settings::Quorum;
use crate::store::log::Lsn;
use crate::store::{Key, Record, Report, Store, Version};
use crate::view::{Seats, View};

/// One question, and the best that has been heard in answer.
pub struct Tally<'a> {
    pub key: Key<'a>,
    want: Want,
    /// What the local replica holds. Others need not send it again.
    have: Version,
    /// `have` has gone out in a question, so it must not change.
    is_told: bool,
    /// The local replica has answered.
    is_local: bool,
    pub newest: Record<Bytes>,
    /// `newest` came with its value.
    pub is_whole: bool,
    /// Those that hold `newest` and vote for it.
    pub holders: Seats,
    pub fetched: bool,
}

impl Tally<'_> {
    #[inline]
    fn hear<V>(&mut self, floor: Stamp, seat: Seats, report: &Report<V>, value: Option<impl FnOnce() -> Bytes>) {
        let order = report.record.version.rank(floor).cmp(&self.newest.version.rank(floor));
        if order.is_gt() {
            self.holders = 0;
        }
        if order.is_gt() || (order.is_eq() && !self.is_whole) {
            self.is_whole = value.is_some() || !report.record.is_value();
            self.newest = report.record.with_value(value.map_or_else(Bytes::new, |value| value()));
        }
        if order.is_ge() {
            self.hear_same(seat, report.votes, report.fetched);
        }
    }

    #[inline]
    fn hear_same(&mut self, seat: Seats, votes: bool, fetched: bool) {
        self.holders |= if votes { seat } else { 0 };
        self.fetched |= fetched;
    }
}

/// A batch of questions, with one poll each.
pub struct Ask<'a> {
    pub polls: Vec<Poll>,
    pub tallies: Tallies<'a>,
}

pub struct Tallies<'a> {
    list: Vec<Tally<'a>>,
    floor: Stamp,
    /// Every replica that has something newer sends its value, not only the first one asked.
    is_eager: bool,
    /// How many more bytes of replies it takes before it puts questions off.
    pub appetite: usize,
}

impl<'a> std::ops::Deref for Tallies<'a> {
    type Target = [Tally<'a>];

    fn deref(&self) -> &[Tally<'a>] {
        &self.list
    }
}

impl std::ops::DerefMut for Tallies<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.list
    }
}

impl<'a> Ask<'a> {
    #[inline]
    pub fn new(view: &View, capacity: usize, is_eager: bool) -> Self {
        let tallies =
            Tallies { list: Vec::with_capacity(capacity), floor: view.floor(), is_eager, appetite: usize::MAX };
        Self { polls: Vec::with_capacity(capacity), tallies }
    }

    /// Returns the question's number.
    #[inline]
    pub fn push(&mut self, key: Key<'a>, group: u16, want: Want, quorum: Quorum) -> usize {
        self.polls.push(Poll::new(group, quorum, 0));
        // Where all say "same as nothing", this is the version that they mean.
        let have = Version { stamp: self.tallies.floor, ..Version::default() };
        let newest = Record::blank(have);
        self.tallies.list.push(Tally {
            key,
            want,
            have,
            is_told: false,
            is_local: false,
            newest,
            is_whole: true,
            holders: 0,
            fetched: false,
        });
        self.polls.len() - 1
    }

    #[inline]
    pub async fn run(&mut self, node: &Node, view: &View, deadline: Instant) -> Result<(), Stale> {
        if self.polls.is_empty() {
            return Ok(());
        }
        Round::new(node, view, &mut self.polls, &mut self.tallies).run(deadline).await
    }
}

impl Phase for Tallies<'_> {
    const KIND: Kind = Kind::Ask;

    fn spreads(&self) -> bool {
        matches!(self[0].want, Want::Release(_))
    }

    fn writes(&self) -> bool {
        matches!(self[0].want, Want::Promise(..))
    }

    fn is_sated(&self) -> bool {
        self.appetite == 0
    }

    fn run_locally(&mut self, store: &Store, queries: &mut [Query]) -> Lsn {
        let (mut access, mut values) = (store.access(), Values::new(queries.len()));
        let asked = queries.iter().map(|query| &self.list[query.poll as usize]);
        access.warm(asked.filter(|tally| tally.want != Want::Stamp).map(|tally| &tally.key));
        for query in queries {
            let tally = &mut self.list[query.poll as usize];
            match consult(&mut access, &tally.key, tally.want) {
                None => {}
                Some(Err(refusal)) => query.answer = Err(refusal),
                Some(Ok(report)) => {
                    tally.hear(self.floor, query.seat, &report, Some(|| values.own(report.record.item.value)));
                    if !tally.is_told {
                        (tally.have, tally.is_local) = (report.record.version, true);
                    }
                }
            }
        }
        access.finish()
    }

    #[inline]
    fn encode(&mut self, poll: usize, is_first: bool, out: &mut Vec<u8>) {
        self.list[poll].is_told = true;
        let Tally { key, want, have, is_local, .. } = self.list[poll];
        let want = match want {
            // One replica counts the use and supplies the value. Others rarely have a newer one.
            Want::Read { used, .. } => {
                let value = is_first || is_local || self.is_eager;
                Want::Read { used: used && is_first, value }
            }
            other => other,
        };
        Question { want, key: key.bytes, have }.write(out);
    }

    fn decode(&mut self, node: &Node, reply: &Bytes, queries: &mut [Query]) -> Option<usize> {
        let AskReply { highest, answered, findings: mut input } = AskReply::read(reply)?;
        node.clock.observe(highest);
        self.appetite = self.appetite.saturating_sub(reply.len());
        for query in queries.get_mut(..answered)? {
            let tally = &mut self.list[query.poll as usize];
            if matches!(tally.want, Want::Stamp | Want::Release(_)) {
                continue;
            }
            match Finding::read(&mut input)? {
                Finding::Refused(refusal) => query.answer = Err(refusal),
                Finding::Same { votes, fetched }
                    if tally.newest.version.rank(self.floor) == tally.have.rank(self.floor) =>
                {
                    tally.hear_same(query.seat, votes, fetched);
                }
                Finding::Same { .. } => {}
                Finding::Version(report) => tally.hear(self.floor, query.seat, &report, None::<fn() -> Bytes>),
                Finding::Whole(report) => {
                    tally.hear(self.floor, query.seat, &report, Some(|| reply.slice_ref(report.record.item.value)));
                }
            }
        }
        Some(answered)
    }
}
