//! A replica's rules for one key: what it reports, what it promises and what it votes for.
//!
//! It always keeps the higher version, whoever sends it, so repair needs no other check. It votes
//! only for a version that [clears](Version::clears) its promise. Nothing here may be told to a
//! coordinator until the log has reached [`super::Access::finish`].

use std::sync::Arc;

use roundel_ring::{Partition, Stamp};

use super::eviction::{Hand, Tidings};
use super::log::{Lsn, Room};
use super::record::{Record, Votes};
use super::table::{Chore, Entry, Key, KeyHasher, Place, Table, Value};
use super::version::{Horizon, Kind, Version};
use super::{Common, journal};

/// A replica's answer about a key.
#[derive(Clone, Copy, Debug)]
pub struct Report<V> {
    pub record: Record<V>,
    /// It has voted for this version, or would now.
    pub votes: bool,
    /// It had served the value before.
    pub fetched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A higher ballot has been promised.
    Outbid,
    /// Another proposer is between its two rounds.
    Held,
    MemoryFull,
    DiskFull,
}

/// How a proposer treats another's unfinished round. Safety does not depend on it: waiting only
/// spares that round an unknown outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Polite,
    Forceful,
}

pub struct Shard {
    pub(super) table: Table,
    pub(super) horizon: Horizon,
    pub(super) common: Arc<Common>,
    pub(super) hand: Hand,
    pub(super) tidings: Tidings,
    /// The log position of all that has been read or written since the lock was taken.
    pub(super) relied_on: Lsn,
    flush_lsn: Lsn,
    /// The bytes and tombstone bytes that `common.memory` knows of.
    published: (u64, u64),
    pub(super) items_written: u64,
    pub(super) evictions: u64,
    pub(super) expirations: u64,
}

/// A key as the horizon shows it.
struct Current<'a> {
    place: Option<Place>,
    record: Record<Value<'a>>,
    votes: Votes,
}

impl Shard {
    pub(super) fn new(first: usize, partitions: usize, hasher: KeyHasher, common: Arc<Common>) -> Self {
        Self {
            table: Table::new(partitions, hasher),
            horizon: Horizon::default(),
            common,
            hand: Hand::new(first, partitions),
            tidings: Tidings::default(),
            relied_on: Lsn::default(),
            flush_lsn: Lsn::default(),
            published: (0, 0),
            items_written: 0,
            evictions: 0,
            expirations: 0,
        }
    }

    /// Whether a flush or a purge has done away with `record`, though it may not have been swept yet.
    #[inline]
    pub(super) fn is_forgotten<V>(&self, record: &Record<V>) -> bool {
        record.version.kind == Kind::Absent
            || record.version.stamp < self.horizon.flushed
            || record.is_purged(self.horizon.floor)
    }

    #[inline(always)]
    fn current(&self, place: Option<Place>) -> Current<'_> {
        let absent = || Record::blank(self.horizon.absent());
        let Some(Entry { record, mut votes, .. }) = place.map(|place| self.table.entry(place)) else {
            return Current { place, record: absent(), votes: Votes::default() };
        };
        if votes.promise <= self.horizon.floor {
            (votes.promise, votes.held) = (Stamp::ZERO, false);
        }
        Current { place, record: if self.is_forgotten(&record) { absent() } else { record }, votes }
    }

    #[inline]
    fn find(&mut self, key: &Key) -> Option<Place> {
        self.relied_on = self.relied_on.max(self.table.part(key.partition()).lsn).max(self.flush_lsn);
        self.table.find(key)
    }

    /// What this replica holds. A `used` read makes the item less likely to be evicted.
    #[inline(always)]
    pub fn read(&mut self, key: &Key, used: bool) -> Report<Value<'_>> {
        let place = self.find(key);
        let fetched = place.is_some_and(|place| self.note_read(key, place, used));
        let Current { record, votes, .. } = self.current(place);
        Report { record, votes: votes.voted || record.version.clears(votes.promise), fetched }
    }

    /// Promises to vote for no ballot below `ballot`, and reports what it holds.
    pub fn promise(&mut self, key: &Key, ballot: Stamp, manner: Manner) -> Result<Report<Value<'_>>, Refusal> {
        let place = self.find(key);
        let votes = self.current(place).votes;
        if votes.held && manner == Manner::Polite && votes.promise.slot() != ballot.slot() {
            return Err(Refusal::Held);
        }
        if ballot < votes.promise || ballot <= self.horizon.fence {
            return Err(Refusal::Outbid);
        }
        if self.disk_room() == Room::None {
            return Err(Refusal::DiskFull);
        }
        // Asked again after it has stored, the round has nothing left to hold.
        let held = ballot > votes.promise || votes.held;
        self.set_votes(key, place, Votes { promise: ballot, held, ..votes });
        Ok(self.read(key, true))
    }

    /// The round under `ballot` will store nothing, so others need not wait for it.
    pub fn release(&mut self, key: &Key, ballot: Stamp) {
        let place = self.table.find(key);
        let votes = self.current(place).votes;
        if let Some(place) = place.filter(|_| votes.held && votes.promise == ballot) {
            self.table.set_votes(place, Votes { held: false, ..votes }, self.horizon.floor);
        }
    }

    #[inline]
    pub(super) fn vote(&mut self, key: &Key, record: &Record<&[u8]>) -> Result<(), Refusal> {
        let place = self.find(key);
        let current = self.current(place);
        let (version, old) = (record.version, current.votes);
        let order = version.rank(self.horizon.floor).cmp(&current.record.version.rank(self.horizon.floor));
        let vote = version.clears(old.promise) || (order.is_eq() && old.voted);
        let votes = Votes {
            promise: old.promise.max(version.ballot),
            voted: if order.is_lt() { old.voted } else { vote },
            held: old.held && version.ballot < old.promise,
        };
        if order.is_gt() && version.stamp >= self.horizon.flushed {
            self.check_room(record, &current)?;
            let record = if version.kind == Kind::Reaped { record.reaped(self.horizon.reaping_age()) } else { *record };
            self.put(key, place, &record, votes);
        } else if (votes.promise, votes.held) != (old.promise, old.held) {
            self.set_votes(key, place, votes);
        }
        if vote { Ok(()) } else { Err(Refusal::Outbid) }
    }

    /// Takes a record from another replica if it is newer, and says whether it was.
    pub fn merge(&mut self, key: &Key, record: &Record<&[u8]>) -> Result<bool, Refusal> {
        let place = self.find(key);
        let current = self.current(place);
        let floor = self.horizon.floor;
        if self.is_forgotten(record) || record.version.rank(floor) <= current.record.version.rank(floor) {
            return Ok(false);
        }
        self.check_room(record, &current)?;
        let (old, ballot) = (current.votes, record.version.ballot);
        let votes = Votes { promise: old.promise.max(ballot), voted: false, held: old.held && ballot < old.promise };
        let is_eviction = self.common.evict && record.version.kind == Kind::Reaped && current.record.is_value();
        if let Some(place) = place.filter(|_| is_eviction) {
            self.note_eviction_elsewhere(place);
        }
        self.put(key, place, record, votes);
        Ok(true)
    }

    /// Takes over a promise that an old replica of the partition made.
    pub fn merge_promise(&mut self, key: &Key, promise: Stamp) {
        let place = self.find(key);
        let Current { record, votes: old, .. } = self.current(place);
        // A vote cast here in ignorance of that promise must stop counting.
        let voted = old.voted && promise <= record.version.ballot;
        let votes = Votes { promise: old.promise.max(promise), voted, held: old.held && promise <= old.promise };
        if votes != old && promise > self.horizon.floor {
            self.set_votes(key, place, votes);
        }
    }

    /// Whether a replica that reports `version` has something that this one lacks.
    pub fn lacks(&self, key: &Key, version: Version) -> bool {
        let own = self.current(self.table.find(key)).record.version;
        version.stamp >= self.horizon.flushed && version.rank(self.horizon.floor) > own.rank(self.horizon.floor)
    }

    /// Replaces or removes a key's record without any vote. Only for a node that is the whole cluster.
    #[inline]
    pub fn overwrite(&mut self, key: &Key, record: Option<&Record<&[u8]>>) {
        let place = self.find(key);
        match (record, place) {
            (Some(record), _) => self.put(key, place, record, Votes::default()),
            (None, Some(place)) => self.erase(place),
            (None, None) => {}
        }
        if record.is_none() {
            self.table.shrink(key.partition());
        }
    }

    /// Removes a record that has been handed off, unless it has changed since.
    pub fn discard(&mut self, key: &Key, version: Version) {
        if let Some(place) = self.find(key).filter(|&place| self.table.entry(place).record.version == version) {
            self.erase(place);
            self.table.shrink(key.partition());
        }
    }

    /// Gives a partition up.
    pub fn drop_partition(&mut self, partition: Partition) {
        if self.table.part(partition).index.len() > 0 {
            self.log(partition, |out| journal::drop_partition(partition, out));
            self.table.part_mut(partition).chore = Chore::Drop;
        }
    }

    /// The partition's records, in no particular order.
    pub fn records(&mut self, partition: Partition) -> impl Iterator<Item = (&[u8], Record<Value<'_>>)> {
        self.tidy(partition);
        let known = self.table.entries(partition, false).filter(|entry| entry.record.version.kind != Kind::Absent);
        known.map(|entry| (entry.key, entry.record))
    }

    /// The partition's promises above the floor, with the ballots that it has taken.
    pub fn promises(&self, partition: Partition) -> impl Iterator<Item = (&[u8], Stamp)> {
        let promises = self.table.entries(partition, true).map(|entry| (entry.key, entry.votes.promise));
        promises.filter(|&(_, promise)| promise > self.horizon.floor)
    }

    /// Equal on replicas that hold the same versions.
    pub fn digest(&mut self, partition: Partition) -> u64 {
        self.tidy(partition);
        self.table.part(partition).digest
    }

    /// How many keys the partition has an entry for.
    pub fn entry_count(&self, partition: Partition) -> usize {
        self.table.part(partition).index.len()
    }

    #[inline]
    fn disk_room(&self) -> Room {
        self.common.log.get().map_or(Room::Plenty, |log| log.room())
    }

    /// Coordinators refuse writes well before this does. It stops those that they could not know of.
    #[inline]
    fn check_room(&self, record: &Record<&[u8]>, current: &Current) -> Result<(), Refusal> {
        let old = &current.record;
        let is_new_value = record.is_value() && (!old.is_value() || old.item.cas != record.item.cas);
        let grows = is_new_value && (current.place.is_none() || record.item.value.len() > old.item.value.len());
        match self.disk_room() {
            Room::None => Err(Refusal::DiskFull),
            Room::DeletesOnly if is_new_value => Err(Refusal::DiskFull),
            _ if grows && !self.common.evict && self.common.memory.is_overfull_once_purged() => {
                Err(Refusal::MemoryFull)
            }
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn put(&mut self, key: &Key, place: Option<Place>, record: &Record<&[u8]>, votes: Votes) {
        // Before anyone can read it, so that a write that asks for our highest stamp afterwards exceeds it.
        self.common.clock.observe(record.version.stamp.max(votes.promise));
        self.log(key.partition(), |out| journal::put(key.bytes, record, votes, out));
        let before = self.table.counts.bytes;
        self.table.put(key, place, record, votes, self.horizon.floor);
        if record.is_value() {
            self.items_written += 1;
            if self.common.evict && self.table.counts.bytes > before {
                self.note_arrival(key);
                self.make_room(self.table.counts.bytes - before);
            }
        }
    }

    pub(super) fn set_votes(&mut self, key: &Key, place: Option<Place>, votes: Votes) {
        self.common.clock.observe(votes.promise);
        self.log(key.partition(), |out| journal::votes(key.bytes, votes, out));
        match place {
            Some(place) => self.table.set_votes(place, votes, self.horizon.floor),
            None => self.table.put(key, None, &Record::default(), votes, self.horizon.floor),
        }
    }

    pub(super) fn erase(&mut self, place: Place) {
        let lsn = self.common.record(|out| journal::remove(self.table.entry(place).key, out));
        self.rely_on(place.partition, lsn);
        self.table.remove(place);
    }

    #[inline]
    fn log(&mut self, partition: Partition, encode: impl FnOnce(&mut Vec<u8>)) {
        if let Some(log) = self.common.log.get() {
            let lsn = log.append(encode);
            self.rely_on(partition, lsn);
        }
    }

    #[inline]
    fn rely_on(&mut self, partition: Partition, lsn: Lsn) {
        self.table.part_mut(partition).lsn = lsn;
        self.relied_on = lsn;
    }

    pub(super) fn flush(&mut self, stamp: Stamp, lsn: Lsn) {
        (self.horizon.flushed, self.flush_lsn) = (stamp, lsn);
        self.assign(Chore::Flush);
    }

    pub(super) fn assign(&mut self, chore: Chore) {
        for part in self.table.parts_mut().iter_mut().filter(|part| part.index.len() > 0) {
            part.chore = part.chore.max(chore);
        }
    }

    #[inline]
    pub(super) fn publish(&mut self) {
        let (bytes, tombstones) = (self.table.counts.bytes, self.table.counts.tombstone_bytes);
        if bytes.abs_diff(self.published.0) + tombstones.abs_diff(self.published.1) > self.common.memory.grain {
            self.common.memory.account(bytes.wrapping_sub(self.published.0), tombstones.wrapping_sub(self.published.1));
            self.published = (bytes, tombstones);
        }
    }
}
