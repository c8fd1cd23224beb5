//! Giving memory back: what a flush, a purge, a change of ring or the passing of time has made dead.
//!
//! Reads already skip all of it, so sweeping is never urgent for correctness and goes one
//! partition at a time.

use roundel_ring::{Partition, Stamp};

use super::record::{Record, Votes};
use super::shard::Shard;
use super::table::{Chore, Place};
use crate::command::{Expiry, MAX_KEY, UnixSeconds};

/// Passing over this many unmarked keys in an index costs about as much as looking at one record.
const SKIPS_PER_VISIT: usize = 16;

impl Shard {
    /// Does the partition's chore, if it has one. Returns the effort, counted in records looked at.
    #[inline]
    pub fn tidy(&mut self, partition: Partition) -> usize {
        match std::mem::take(&mut self.table.part_mut(partition).chore) {
            Chore::None => 0,
            chore => self.sweep(partition, chore == Chore::Purge, |shard, place| shard.tidy_record(place, chore)),
        }
    }

    /// Replaces expired items by tombstones. Returns how many records it looked at.
    pub fn expire(&mut self, partition: Partition, now: UnixSeconds) -> usize {
        if !self.table.part(partition).has_expired_items(now) {
            return 0;
        }
        self.table.part_mut(partition).next_expiry = Expiry::NEVER;
        self.sweep(partition, false, |shard, place| {
            let record = shard.table.entry(place).record;
            let expiry = record.item.expiry;
            if expiry.has_passed(now) && !shard.is_forgotten(&record) {
                shard.expirations += 1;
                shard.reap(place);
            } else {
                shard.table.part_mut(partition).note_expiry(expiry);
            }
        })
    }

    /// Ends one item whose expiry has passed.
    pub fn expire_key(&mut self, key: &super::Key) {
        if let Some(place) = self.table.find(key) {
            self.expirations += 1;
            self.reap(place);
        }
    }

    /// Visits each record at least once. `visit` may change or remove the one it is given.
    fn sweep(&mut self, partition: Partition, marked_only: bool, mut visit: impl FnMut(&mut Self, Place)) -> usize {
        let effort = self.table.prefetch_partition(partition, marked_only)
            + if marked_only { self.entry_count(partition).div_ceil(SKIPS_PER_VISIT) } else { 0 };
        let mut place = Place { partition, bucket: 0 };
        while let Some(skipped) = (self.table.part(partition).index.buckets[place.bucket..].iter())
            .position(|bucket| bucket.is_wanted(marked_only))
        {
            let before = self.entry_count(partition);
            place.bucket += skipped;
            visit(self, place);
            // After a removal, a later bucket may have moved here.
            place.bucket += usize::from(self.entry_count(partition) == before);
        }
        self.table.shrink(partition);
        effort
    }

    /// Nothing here is logged: replay brings back only what is just as dead.
    fn tidy_record(&mut self, place: Place, chore: Chore) {
        let floor = self.horizon.floor;
        let entry = self.table.entry(place);
        let (votes, ballot) = (entry.votes, entry.record.version.ballot);
        let forgotten = self.is_forgotten(&entry.record);
        if chore == Chore::Drop || (forgotten && votes.promise <= floor) {
            self.table.remove(place);
        } else if forgotten {
            self.rewrite(place, |shard, key| shard.table.put(key, Some(place), &Record::default(), votes, floor));
        } else if votes.promise <= floor && votes.promise > Stamp::ZERO {
            self.table.set_votes(place, Votes { promise: ballot, held: false, ..votes }, floor);
        }
    }

    /// Takes an item's value away, and leaves a tombstone that outranks it, so that nothing older
    /// shows and repair does not copy it back.
    pub(super) fn reap(&mut self, place: Place) {
        if self.common.solo.load(std::sync::atomic::Ordering::Relaxed) {
            return self.erase(place);
        }
        let entry = self.table.entry(place);
        let tombstone = entry.record.reaped(self.horizon.reaping_age());
        let promise = entry.votes.promise;
        let voted = promise <= self.horizon.floor || tombstone.version.clears(promise);
        let votes = Votes { voted, ..entry.votes };
        self.rewrite(place, |shard, key| shard.put(key, Some(place), &tombstone, votes));
    }

    /// Lends `write` a copy of the key at `place`, which it is about to overwrite.
    fn rewrite(&mut self, place: Place, write: impl FnOnce(&mut Self, &super::Key)) {
        let key = smallvec::SmallVec::<[u8; MAX_KEY + 6]>::from_slice(self.table.entry(place).key);
        let key = self.table.hasher.key(&key);
        write(self, &key);
    }
}

impl super::Store {
    /// Whether any partition is due a sweep at `now`.
    pub fn has_chores(&self, now: UnixSeconds) -> bool {
        let is_due = |part: &super::table::Part| part.chore != Chore::None || part.has_expired_items(now);
        self.shards.iter().any(|shard| {
            let mut shard = shard.lock();
            shard.table.counts.bytes > 0 && shard.table.parts_mut().iter().any(is_due)
        })
    }
}
