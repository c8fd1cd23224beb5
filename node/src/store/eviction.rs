//! Choosing what a full cache gives up.
//!
//! A hand goes round the indexes. Among the next few items it evicts the least read, and of those
//! the one written longest ago. It cools items that have been read only while they fill most of
//! the cache, so a scan of new keys pushes out other unread keys and not the working set.
//!
//! An eviction spreads to the key's other replicas, and a read touches only some of them. So
//! replicas pass each other [`Tidings`] of both.

use std::sync::atomic::Ordering::Relaxed;

use roundel_ring::{Partition, Stamp};
use smallvec::SmallVec;

use super::Store;
use super::index::Bucket;
use super::shard::Shard;
use super::table::{Key, Place};
use crate::codec::put_bytes;

const COLD_CANDIDATES: usize = 4;
const MOST_CANDIDATES: usize = 24;
const MOST_WARM_PERCENT: u64 = 85;
/// Past this, tidings are dropped. Anti-entropy carries the evictions instead.
const MOST_TIDINGS: usize = 256 << 10;
const RECENT_READS: usize = 2048;

pub struct Hand {
    first_partition: usize,
    partitions: usize,
    place: Place,
    /// Keys whose reads have been passed on lately, by position, so that a hot key is told of once.
    recent_reads: Vec<u32>,
}

impl Hand {
    pub fn new(first_partition: usize, partitions: usize) -> Self {
        let place = Place { partition: (first_partition as u16).into(), bucket: 0 };
        Self { first_partition, partitions, place, recent_reads: Vec::new() }
    }

    fn next_partition(&mut self) {
        let next = self.first_partition + (self.place.partition.index() + 1) % self.partitions;
        self.place = Place { partition: (next as u16).into(), bucket: 0 };
    }
}

/// What the other replicas should hear.
#[derive(Default)]
pub struct Tidings {
    /// Encoded tombstones of evicted items.
    pub evicted: Vec<u8>,
    /// Keys that were read, each after its length.
    pub read: Vec<u8>,
}

impl Shard {
    /// Returns whether the item had been read before.
    #[inline]
    pub(super) fn note_read(&mut self, key: &Key, place: Place, used: bool) -> bool {
        let heat = self.table.bucket(place).heat();
        if used && heat < Bucket::HOTTEST {
            self.table.set_heat(place, heat + 1);
        }
        if used && self.common.evict && self.common.memory.used() > self.common.memory.limit() / 4 {
            self.tell_of_read(key);
        }
        heat > 0
    }

    fn tell_of_read(&mut self, key: &Key) {
        let memory = &self.common.memory;
        if self.common.solo.load(Relaxed) || memory.used() < memory.budget() / 4 * 3 {
            return;
        }
        self.hand.recent_reads.resize(RECENT_READS, 0);
        let tag = (key.position.0 >> 16) as u32;
        let seen = std::mem::replace(&mut self.hand.recent_reads[key.position.0 as usize % RECENT_READS], tag);
        if seen != tag && self.has_room_for_tidings() {
            put_bytes(&mut self.tidings.read, key.bytes);
        }
    }

    fn has_room_for_tidings(&self) -> bool {
        let waiting = self.tidings.evicted.len() + self.tidings.read.len();
        if waiting == 0 {
            self.common.tidings_waiting.notify_one();
        }
        waiting < MOST_TIDINGS
    }

    /// Another replica has served this key.
    pub fn note_read_elsewhere(&mut self, key: &Key) {
        if let Some(place) = self.table.find(key) {
            self.table.set_heat(place, (self.table.bucket(place).heat() + 1).min(Bucket::HOTTEST));
        }
    }

    /// Evicts, while over budget, up to twice the `added` bytes. The bound matters when values are
    /// no larger than their tombstones: then only a purge frees anything.
    #[inline]
    pub(super) fn make_room(&mut self, added: u64) {
        let mut evicted = 0;
        while evicted < 2 * added && self.is_memory_full() {
            let Some(place) = self.choose_victim() else { return };
            let entry = self.table.entry(place);
            evicted += (entry.key.len() + entry.record.item.value.len() + 16) as u64;
            if !self.is_forgotten(&entry.record) {
                self.evictions += u64::from(!entry.record.item.expiry.has_passed(self.common.clock.now()));
                if !self.common.solo.load(Relaxed) && self.has_room_for_tidings() {
                    let tombstone = entry.record.reaped::<&[u8]>(self.horizon.reaping_age());
                    tombstone.encode(entry.key, &mut self.tidings.evicted);
                }
            }
            self.table.set_heat(place, 0);
            self.reap(place);
            self.table.shrink(place.partition);
        }
    }

    #[inline]
    pub fn is_memory_full(&mut self) -> bool {
        self.publish();
        self.common.memory.is_full()
    }

    fn choose_victim(&mut self) -> Option<Place> {
        let counts = self.table.counts;
        let cooling = counts.warm * 100 > counts.values * MOST_WARM_PERCENT;
        let mut candidates = SmallVec::<[(u8, Place); MOST_CANDIDATES]>::new();
        let (mut cold, mut partitions_passed) = (0, 0);
        while cold < COLD_CANDIDATES && candidates.len() < MOST_CANDIDATES.min(counts.values as usize) {
            let place = self.hand.place;
            let Some(&bucket) = self.table.part(place.partition).index.buckets.get(place.bucket) else {
                partitions_passed += 1;
                if partitions_passed > self.hand.partitions {
                    break;
                }
                self.hand.next_partition();
                continue;
            };
            self.hand.place.bucket += 1;
            if bucket.is_empty() || (bucket.is_marked() && !self.is_evictable(place)) {
                continue;
            }
            if bucket.heat() == 0 {
                cold += 1;
                self.table.prefetch_handle(bucket.handle());
            } else if cooling {
                self.table.set_heat(place, bucket.heat() - 1);
            }
            candidates.push((bucket.heat(), place));
        }
        let least_heat = candidates.iter().map(|&(heat, _)| heat).min()?;
        // By ballot too: locks and counters keep an old stamp however often they change.
        let written = |place: &Place| -> Stamp { self.table.entry(*place).record.version.latest() };
        candidates.iter().filter(|&&(heat, _)| heat == least_heat).map(|&(_, place)| place).min_by_key(written)
    }

    fn is_evictable(&self, place: Place) -> bool {
        let entry = self.table.entry(place);
        entry.record.is_value() && !entry.votes.held
    }
}

impl Store {
    /// Evicts a little from each shard if the budget has shrunk below what is in use.
    pub fn shed(&self) {
        if self.evicts() && self.memory().is_full() {
            let step = (self.memory().used().saturating_sub(self.memory().budget()) / 8).min(256 << 10);
            for first in (0..self.shards.len()).map(|number| Partition::from((number << self.shard_shift) as u16)) {
                self.access().shard(first).make_room(step.div_ceil(self.shards.len() as u64));
            }
        }
    }

    /// Resolves when there may be tidings to take.
    pub async fn tidings_waiting(&self) {
        self.common.tidings_waiting.notified().await;
    }

    /// Takes each shard's tidings. With `forget_reads`, hot keys will be told of again.
    pub fn take_tidings(&self, forget_reads: bool) -> impl Iterator<Item = Tidings> {
        self.shards.iter().map(move |shard| {
            let mut shard = shard.lock();
            if forget_reads {
                shard.hand.recent_reads.clear();
            }
            std::mem::take(&mut shard.tidings)
        })
    }
}
