//! The path of a node that is the whole cluster: no rounds, no ballots and no tombstones.
//!
//! Each command runs under its shard's lock, which is all the agreement that one replica needs.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::plain::{plain_record, stored};
use super::{Deadline, Values};
use crate::clock::Stamps;
use crate::command::{Atomic, Cause, Command, Context, Failure, Item, Op, Outcome, UnixSeconds};
use crate::node::Node;
use crate::store::log::{Lsn, Room};
use crate::store::{Key, Kind, Record, Shard, Store, Version};

/// What the outcomes still wait for.
pub struct Unsynced(Arc<Store>, Lsn);

impl Unsynced {
    async fn wait(self, deadline: Deadline) -> Result<(), Cause> {
        let Self(store, lsn) = self;
        match timeout_at(deadline.end, store.synced(lsn)).await {
            Ok(Ok(())) => Ok(()),
            _ if store.disk_room() == Room::Plenty => Err(Cause::NoQuorum),
            _ => Err(Cause::DiskFull),
        }
    }
}

struct Solo<'a> {
    node: &'a Node,
    store: &'a Store,
    now: UnixSeconds,
    stamps: Option<Stamps>,
    values: Values,
}

impl Node {
    /// Leave to run rounds for as long as the result is kept, unless the node is solo. The two ways
    /// must never overlap, because a solo write pays no heed to a round's promise.
    #[inline]
    pub(super) fn enter_rounds(&self) -> Option<Arc<()>> {
        let _gate = self.view_gate.read();
        (!self.is_solo()).then(|| self.driver.in_rounds.clone())
    }

    /// Waits out what keeps a solo batch from running: a flush that is due, a slow disk, or too short a lease.
    pub(super) async fn prepare_solo(&self, commands: usize, deadline: Deadline) -> Result<(), Cause> {
        let view = self.serving_view(deadline.ask).await?;
        view.slot.ok_or(Cause::NotJoined)?;
        if self.is_backlogged(&view.store) {
            timeout_at(deadline.ask, view.store.sync()).await.ok().and_then(Result::ok).ok_or(Cause::Overloaded)?;
        }
        self.stamps(&view, commands, deadline.ask).await.map(drop)
    }

    /// `None` if the node is not solo, or must [prepare](Self::prepare_solo) first. Otherwise its outcomes have been pushed.
    #[inline]
    pub(super) fn run_solo(
        &self,
        commands: &[Command],
        outcomes: &mut Vec<Outcome>,
        start: Instant,
    ) -> Option<Option<Unsynced>> {
        if !self.is_solo() {
            return None;
        }
        let _gate = self.view_gate.read();
        let view = self.view().filter(|view| view.store.is_solo() && !self.is_flush_due(view))?;
        let store = &*view.store;
        let writes = commands.iter().filter(|command| command.may_write()).count();
        if writes > 0 && self.is_backlogged(store) {
            return None;
        }
        let stamps = if writes == 0 { None } else { Some(self.clock.reserve(writes, view.slot?)?) };
        let mut solo =
            Solo { node: self, store, now: self.clock.second_at(start), stamps, values: Values::new(commands.len()) };
        let keys: smallvec::SmallVec<[Key; 4]> =
            commands.iter().map(|command| store.hasher.key(&command.key)).collect();
        let mut access = store.access();
        access.warm(keys.iter());
        outcomes.extend(
            commands.iter().zip(&keys).map(|(command, key)| solo.run(access.shard(key.partition()), key, &command.op)),
        );
        let lsn = access.finish();
        Some((!store.is_durable(lsn)).then(|| Unsynced(view.store.clone(), lsn)))
    }

    /// `None` if the node is not solo. The stamp is drawn and applied with every batch shut out,
    /// because a solo increment takes a new stamp, and would carry a flushed value past the flush.
    pub(super) async fn flush_solo(&self, deadline: Deadline) -> Option<Result<(), Failure>> {
        let flush = || {
            let _gate = self.view_gate.write();
            let view = self.view().filter(|view| view.store.is_solo())?;
            let lsn = view.store.flush(self.clock.reserve(1, view.slot?)?.draw());
            Some(Unsynced(view.store.clone(), lsn))
        };
        while self.is_solo() {
            if let Some(unsynced) = flush() {
                return Some(unsynced.wait(deadline).await.map_err(Failure::Unknown));
            }
            if let Err(cause) = self.prepare_solo(1, deadline).await {
                return Some(Err(Failure::NotApplied(cause)));
            }
        }
        None
    }

    pub(super) async fn await_disk(
        &self,
        unsynced: Unsynced,
        deadline: Deadline,
        commands: &[Command<'_>],
        outcomes: &mut [Outcome],
    ) {
        let Err(cause) = unsynced.wait(deadline).await else { return };
        for (command, outcome) in
            commands.iter().zip(outcomes).filter(|(_, outcome)| !matches!(outcome, Outcome::Failed(_)))
        {
            *outcome =
                self.fail(if command.may_write() { Failure::Unknown(cause) } else { Failure::NotApplied(cause) });
        }
    }
}

impl Solo<'_> {
    #[inline]
    fn run(&mut self, shard: &mut Shard, key: &Key, op: &Op) -> Outcome {
        match op {
            Op::Get(get) => {
                let (item, fetched) = self.read(shard, key, !get.peek);
                match get.follow_up(item.as_ref(), self.now) {
                    Some(atomic) => self.apply(shard, key, &atomic, item),
                    None => item.map_or(Outcome::Miss, |item| Outcome::Hit { item, fetched }),
                }
            }
            Op::Set(item) => {
                let record = plain_record(item, self.stamp(), self.now);
                self.write(shard, key, record.is_value().then_some(&record), record.is_value())
                    .unwrap_or(stored(&record))
            }
            Op::Atomic(atomic) => {
                let (item, _) = self.read(shard, key, true);
                self.apply(shard, key, atomic, item)
            }
        }
    }

    #[inline]
    fn stamp(&mut self) -> roundel_ring::Stamp {
        self.stamps.as_mut().expect("every command that may write was counted").draw()
    }

    #[inline(always)]
    fn read(&mut self, shard: &mut Shard, key: &Key, used: bool) -> (Option<Item>, bool) {
        let report = shard.read(key, used);
        let item = report.record.item;
        if !report.record.is_value() {
            return (None, false);
        }
        if !item.expiry.has_passed(self.now) {
            return (Some(item.with_value(self.values.own(item.value))), report.fetched);
        }
        // For good, so that a clock set back cannot revive it.
        if self.store.disk_room() != Room::None {
            shard.expire_key(key);
        }
        (None, false)
    }

    fn apply(&mut self, shard: &mut Shard, key: &Key, atomic: &Atomic, mut item: Option<Item>) -> Outcome {
        let stamp = self.stamp();
        let context = Context { now: self.now, cas: stamp.0, max_value: self.node.settings.max_value };
        let (outcome, changed) = atomic.apply(&mut item, &context);
        if !changed {
            return outcome;
        }
        let version = Version { stamp, kind: Kind::Value, ..Version::default() };
        let record = item.as_ref().map(|item| Record { version, item: item.with_value(&item.value[..]) });
        self.write(shard, key, record.as_ref(), atomic.may_grow()).unwrap_or(outcome)
    }

    /// Returns the refusal, if there is no room.
    #[inline]
    fn write(&self, shard: &mut Shard, key: &Key, record: Option<&Record<&[u8]>>, grows: bool) -> Option<Outcome> {
        let cause = match self.store.disk_room() {
            Room::None => Cause::DiskFull,
            Room::DeletesOnly if grows => Cause::DiskFull,
            _ if grows && !self.store.evicts() && shard.is_memory_full() => Cause::MemoryFull,
            _ => {
                shard.overwrite(key, record);
                return None;
            }
        };
        Some(self.node.fail(Failure::NotApplied(cause)))
    }
}
