//! The second round: sending records to all their replicas and counting votes.
//!
//! A record is never re-stamped. If the map changes, the same version is sent again and its votes
//! are counted afresh, which is always safe unless a purge or an emptying has passed it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use roundel_ring::Epoch;
use tokio::time::Instant;

use super::round::{Phase, Poll, Query, Round, Stale};
use crate::command::Cause;
use crate::events::Event;
use crate::node::Node;
use crate::peer::wire::Kind;
use crate::replica::format::vote_from_byte;
use crate::settings::Quorum;
use crate::store::log::Lsn;
use crate::store::{Key, Record, Store};
use crate::view::{Group, Seats, Side, View};

/// How long a write at quorum `any` waits for a replica before it turns to other nodes.
const SLOPPY_AFTER: Duration = Duration::from_millis(250);

/// Where a record came from, which decides what may overtake it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Plain,
    Atomic,
    /// Read from one replica, to be put on a majority.
    WriteBack,
}

#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub key: Key<'a>,
    pub record: Record<&'a [u8]>,
    pub origin: Origin,
    pub quorum: Quorum,
    /// Those whose answers in the first round already amount to votes.
    pub holders: Seats,
}

impl Write<'_> {
    /// Whether it must not be sent under `view`, having been decided on under the epoch `asked`.
    fn is_overtaken(&self, view: &View, asked: Epoch) -> bool {
        let purge = &view.map.purge;
        (self.origin != Origin::WriteBack && self.record.version.latest() <= purge.fence)
            || (self.origin != Origin::Plain && asked < purge.barrier)
            || asked < view.map.emptied_in(self.key.partition())
    }
}

pub struct Writes<'w, 'a>(pub &'w [Write<'a>]);

impl Phase for Writes<'_, '_> {
    const KIND: Kind = Kind::Store;

    fn spreads(&self) -> bool {
        true
    }

    fn writes(&self) -> bool {
        true
    }

    fn run_locally(&mut self, store: &Store, queries: &mut [Query]) -> Lsn {
        let mut access = store.access();
        access.warm(queries.iter().map(|query| &self.0[query.poll as usize].key));
        for query in queries {
            let write = &self.0[query.poll as usize];
            query.answer = access.vote(&write.key, &write.record);
        }
        access.finish()
    }

    #[inline]
    fn encode(&mut self, poll: usize, _: bool, out: &mut Vec<u8>) {
        self.0[poll].record.encode(self.0[poll].key.bytes, out);
    }

    fn decode(&mut self, _: &Node, reply: &Bytes, queries: &mut [Query]) -> Option<usize> {
        for (query, &byte) in queries.iter_mut().zip(&reply[..]) {
            query.answer = vote_from_byte(byte)?;
        }
        (reply.len() == queries.len()).then_some(reply.len())
    }
}

impl Node {
    /// Says for each write whether it got its votes. `view` is the one that the first round ran under.
    pub(super) async fn write(
        &self,
        view: &Arc<View>,
        writes: &[Write<'_>],
        deadline: Instant,
    ) -> Vec<Result<(), Cause>> {
        if writes.is_empty() {
            return Vec::new();
        }
        let poll = |write: &Write| Poll::new(view.group_id(write.key.partition()), write.quorum, write.holders);
        let mut polls: Vec<Poll> = writes.iter().map(poll).collect();
        let is_sloppy = writes.iter().any(|write| write.quorum == Quorum::Any);
        let until = if is_sloppy { self.sloppy_deadline(view, &polls).min(deadline) } else { deadline };
        let ended = Round::new(self, view, &mut polls, &mut Writes(writes)).run(until).await;
        let mut results: Vec<_> = polls.iter().map(Poll::result).collect();
        if ended.is_err() || (is_sloppy && results.contains(&Err(Cause::NoQuorum))) {
            Box::pin(self.write_again(view, ended, writes, &mut results, deadline)).await;
        }
        results
    }

    fn sloppy_deadline(&self, view: &View, polls: &[Poll]) -> Instant {
        let now = self.clock.uptime_micros();
        let may_answer = |&target| view.target(target).is_responsive(now, SLOPPY_AFTER);
        let is_worth_waiting = polls.iter().any(|poll| view.group(poll.group()).members.iter().any(may_answer));
        Instant::now() + if is_worth_waiting { SLOPPY_AFTER } else { Duration::ZERO }
    }

    /// Goes on with the writes that have no result yet: under newer maps, and with successors for `any`.
    async fn write_again(
        &self,
        asked_under: &Arc<View>,
        mut ended: Result<(), Stale>,
        writes: &[Write<'_>],
        results: &mut [Result<(), Cause>],
        deadline: Instant,
    ) {
        let mut view = asked_under.clone();
        loop {
            if ended.is_err() {
                let Ok(next) = self.next_view(&view, deadline).await else { return };
                view = next;
            }
            let (mut places, mut again, mut polls, mut groups) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
            for (place, write) in writes.iter().enumerate() {
                if matches!(results[place], Ok(()) | Err(Cause::Overtaken)) {
                    continue;
                }
                if write.is_overtaken(&view, asked_under.epoch()) {
                    self.events.note(Event::Overtaken);
                    results[place] = Err(Cause::Overtaken);
                    continue;
                }
                polls.push(Poll::new(groups.len() as u16, write.quorum, 0));
                groups.push(self.group_for_retry(&view, write));
                places.push(place);
                again.push(*write);
            }
            ended = Round::new(self, &view, &mut polls, &mut Writes(&again)).among(&groups).run(deadline).await;
            places.into_iter().zip(&polls).for_each(|(place, poll)| results[place] = poll.result());
            if ended.is_ok() {
                return;
            }
        }
    }

    fn group_for_retry(&self, view: &View, write: &Write) -> Group {
        let partition = write.key.partition();
        if write.quorum != Quorum::Any {
            return view.group(view.group_id(partition)).clone();
        }
        self.events.note(Event::SloppyWrite);
        let now = self.clock.uptime_micros();
        let is_live = |&target: &_| view.target(target).is_responsive(now, SLOPPY_AFTER);
        // The next successor that answers, and this node in case that one does not.
        let me = (0..view.targets.len() as u16).find(|&target| view.target(target).peer.is_none());
        // One that is leaving may have handed off already.
        let stays = |&target: &_| !view.map.is_leaving(view.target(target).node);
        let successor = view.successors(partition).filter(stays).find(is_live);
        let mut members: smallvec::SmallVec<_> = successor.into_iter().chain(me.filter(stays)).collect();
        members.dedup();
        if members.is_empty() {
            return view.group(view.group_id(partition)).clone();
        }
        let side = Side { seats: (1 << members.len()) - 1, size: members.len() as u8 };
        Group { members, sides: [side; 2] }
    }
}
