//! Choosing what a full cache gives up.
//!
//! A hand goes round the indexes. Among the next few items it evicts the least read, and of those
//! the one written longest ago. It cools items that have been read only when they leave unread ones
//! little room, so a scan of new keys pushes out other unread keys and not the working set. A key
//! that comes back while it is among the [`Ghosts`] starts warm.
//!
//! An eviction spreads to the key's other replicas, and a read touches only some of them. So
//! replicas pass each other [`Tidings`] of both. Telling of every read would double its cost.
//! Instead a replica tells when a read warms an item, and cools its items for its fellows'
//! evictions as for its own, which keeps heat about the same everywhere.

use std::sync::atomic::Ordering::Relaxed;

use roundel_ring::{Partition, Position, Stamp};
use smallvec::SmallVec;

use super::Store;
use super::ghosts::Ghosts;
use super::index::Bucket;
use super::shard::Shard;
use super::table::{Key, Place};
use crate::codec::{Take, put_bytes};

const COLD_CANDIDATES: usize = 4;
const MOST_CANDIDATES: usize = 24;
/// While unread items have less than this share of the bytes, the hand always cools.
const LEAST_COLD_PERCENT: u64 = 15;
/// While they have less than this, it cools everything once in so many times the cache's size
/// evicted. Otherwise a working set that has been abandoned would keep its room for ever.
const AMPLE_COLD_PERCENT: u64 = 70;
const TURNOVERS_PER_AGEING: u64 = 4;
const HEAT_ON_RETURN: u8 = 2;
/// A record's header and its share of the index.
const ITEM_OVERHEAD: usize = 24;
/// Past this, tidings are dropped. Anti-entropy carries the evictions instead.
const MOST_TIDINGS: usize = 256 << 10;
/// Under one part in this many of its memory, a node keeps no count of reads beyond the first.
const FAR_FROM_FULL: u64 = 64;
/// One in this many reads of the hottest items is told of too, for a replica that has fallen out of step.
const RETELL_ONE_IN: u32 = 32;

pub struct Hand {
    first_partition: usize,
    partitions: usize,
    place: Place,
    /// The running mean size of evicted items, which stands for that of unread ones. Zero before the first.
    victim_size: u64,
    evicted_since_ageing: u64,
    partitions_to_age: usize,
    dice: u32,
    ghosts: Ghosts,
}

impl Hand {
    pub fn new(first_partition: usize, partitions: usize) -> Self {
        let place = Place { partition: (first_partition as u16).into(), bucket: 0 };
        let (victim_size, evicted_since_ageing, partitions_to_age, dice, ghosts) = Default::default();
        Self { first_partition, partitions, place, victim_size, evicted_since_ageing, partitions_to_age, dice, ghosts }
    }

    fn next_partition(&mut self) {
        let next = self.first_partition + (self.place.partition.index() + 1) % self.partitions;
        self.place = Place { partition: (next as u16).into(), bucket: 0 };
        self.partitions_to_age = self.partitions_to_age.saturating_sub(1);
    }

    /// By a congruential generator, as a plain count would always pick the same keys of a repeated batch.
    #[inline]
    fn should_retell(&mut self) -> bool {
        self.dice = self.dice.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        self.victim_size > 0 && self.dice < u32::MAX / RETELL_ONE_IN
    }
}

/// What the other replicas should hear.
#[derive(Default)]
pub struct Tidings {
    /// Encoded tombstones of evicted items.
    pub evicted: Vec<u8>,
    /// Keys that were read, each after its length and before a byte for its heat.
    pub read: Vec<u8>,
}

impl Tidings {
    /// Reads one key and its heat.
    pub fn take_read<'a>(list: &mut &'a [u8]) -> Option<(&'a [u8], u8)> {
        list.take_bytes().zip(list.take_u8())
    }
}

impl Shard {
    /// Returns whether the item had been read before.
    #[inline]
    pub(super) fn note_read(&mut self, key: &Key, place: Place, used: bool) -> bool {
        let heat = self.table.bucket(place).heat();
        let memory = &self.common.memory;
        if memory.used() < memory.limit() / FAR_FROM_FULL {
            // Nothing will be evicted soon, so reads are not worth telling of. Later ones will be.
            if used && heat == 0 {
                self.table.set_heat(place, 1);
            }
        } else if used && heat < Bucket::HOTTEST {
            self.table.set_heat(place, heat + 1);
            self.tell_of_read(key, heat + 1);
        } else if used && self.hand.should_retell() {
            self.tell_of_read(key, heat);
        }
        heat > 0
    }

    /// Every replica sees the eviction and the write, so this needs no telling.
    #[inline]
    pub(super) fn note_arrival(&mut self, key: &Key) {
        if self.hand.ghosts.take(key.position)
            && let Some(place) = self.table.find(key)
        {
            self.table.set_heat(place, self.table.bucket(place).heat().max(HEAT_ON_RETURN));
        }
    }

    fn tell_of_read(&mut self, key: &Key, heat: u8) {
        if self.common.evict && !self.common.solo.load(Relaxed) && self.has_room_for_tidings() {
            put_bytes(&mut self.tidings.read, key.bytes);
            self.tidings.read.push(heat);
        }
    }

    fn has_room_for_tidings(&self) -> bool {
        let waiting = self.tidings.evicted.len() + self.tidings.read.len();
        if waiting == 0 {
            self.common.tidings_waiting.notify_one();
        }
        waiting < MOST_TIDINGS
    }

    /// Another replica has evicted the item at `place`, which is about to be replaced by its tombstone.
    pub(super) fn note_eviction_elsewhere(&mut self, place: Place) {
        self.note_eviction(place);
        if self.is_cooling() {
            self.advance_hand();
        }
    }

    /// Returns about how many bytes the item takes.
    fn note_eviction(&mut self, place: Place) -> u64 {
        let entry = self.table.entry(place);
        let size = (entry.key.len() + entry.record.item.value.len() + ITEM_OVERHEAD) as u64;
        self.hand.ghosts.fit(self.table.counts.values, self.table.counts.bytes);
        self.hand.ghosts.insert(Position::of(entry.key));
        self.table.set_heat(place, 0);
        let hand = &mut self.hand;
        hand.victim_size = if hand.victim_size == 0 { size } else { (15 * hand.victim_size + size + 8) / 16 };
        hand.evicted_since_ageing += size;
        if hand.evicted_since_ageing > TURNOVERS_PER_AGEING * self.table.counts.bytes {
            hand.evicted_since_ageing = 0;
            self.hand.partitions_to_age =
                if self.cold_percent() < AMPLE_COLD_PERCENT { self.hand.partitions } else { 0 };
        }
        size
    }

    /// An estimate of the share of the items' bytes that unread ones have.
    fn cold_percent(&self) -> u64 {
        let counts = &self.table.counts;
        let cold_bytes = counts.values.saturating_sub(counts.warm) * self.hand.victim_size;
        100 * cold_bytes / counts.bytes.saturating_sub(counts.tombstone_bytes).max(1)
    }

    fn is_cooling(&self) -> bool {
        self.hand.partitions_to_age > 0 || self.cold_percent() < LEAST_COLD_PERCENT
    }

    /// Evicts, while over budget, up to twice the `added` bytes. The bound matters when values are
    /// no larger than their tombstones: then only a purge frees anything.
    #[inline]
    pub(super) fn make_room(&mut self, added: u64) {
        let mut evicted = 0;
        while evicted < 2 * added && self.is_memory_full() {
            let Some(place) = self.choose_victim() else { return };
            evicted += self.note_eviction(place);
            let entry = self.table.entry(place);
            if !self.is_forgotten(&entry.record) {
                self.evictions += u64::from(!entry.record.item.expiry.has_passed(self.common.clock.now()));
                if !self.common.solo.load(Relaxed) && self.has_room_for_tidings() {
                    let tombstone = entry.record.reaped::<&[u8]>(self.horizon.reaping_age());
                    tombstone.encode(entry.key, &mut self.tidings.evicted);
                }
            }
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
        let candidates = self.advance_hand();
        let least_heat = candidates.iter().map(|&(heat, _)| heat).min()?;
        // By ballot too: locks and counters keep an old stamp however often they change.
        let written = |place: &Place| -> Stamp { self.table.entry(*place).record.version.latest() };
        candidates.iter().filter(|&&(heat, _)| heat == least_heat).map(|&(_, place)| place).min_by_key(written)
    }

    /// Passes a few items, and gives them with the heat that they had.
    fn advance_hand(&mut self) -> SmallVec<[(u8, Place); MOST_CANDIDATES]> {
        let (counts, cooling) = (self.table.counts, self.is_cooling());
        let mut candidates = SmallVec::new();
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
        candidates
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

    /// Takes each shard's tidings.
    pub fn take_tidings(&self) -> impl Iterator<Item = Tidings> {
        self.shards.iter().map(|shard| std::mem::take(&mut shard.lock().tidings))
    }

    /// Warms the items that another replica has served. `None` if its list is malformed.
    pub fn note_reads_elsewhere(&self, mut list: &[u8]) -> Option<()> {
        let mut reads = Vec::new();
        while !list.is_empty() {
            let (key, heat) = Tidings::take_read(&mut list)?;
            reads.push((self.hasher.key(key), heat.min(Bucket::HOTTEST)));
        }
        let mut access = self.access();
        access.warm(reads.iter().map(|(key, _)| key));
        for (key, heat) in &reads {
            let table = &mut access.shard(key.partition()).table;
            if let Some(place) = table.find(key).filter(|&place| table.bucket(place).heat() < *heat) {
                table.set_heat(place, *heat);
            }
        }
        Some(())
    }
}
