//! The store's share of `--memory`, and how much of it is in use.
//!
//! The limit bounds the whole process, so the records' budget is what is left of it once
//! everything else has been measured: buffers, queues, part-filled pages, the program itself.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Memory {
    limit: u64,
    /// What the process uses besides records. It follows a rise at once and a fall slowly.
    overhead: AtomicU64,
    used: AtomicU64,
    tombstones: AtomicU64,
    /// A shard reports its use only when that has moved by this much, to keep the counters uncontended.
    pub(super) grain: u64,
}

impl Memory {
    pub(super) fn new(limit: u64, shards: usize) -> Self {
        let grain = (limit / 1024 / shards as u64).min(64 << 10);
        Self { limit, overhead: AtomicU64::new(0), used: AtomicU64::new(0), tombstones: AtomicU64::new(0), grain }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    #[inline]
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// The arguments are differences, which wrap when negative.
    pub(super) fn account(&self, bytes: u64, tombstone_bytes: u64) {
        self.used.fetch_add(bytes, Relaxed);
        self.tombstones.fetch_add(tombstone_bytes, Relaxed);
    }

    pub fn note_footprint(&self, footprint: u64) {
        let (old, new) = (self.overhead.load(Relaxed), footprint.saturating_sub(self.used()));
        self.overhead.store(if new > old { new } else { old - (old - new) / 32 }, Relaxed);
    }

    /// What records may take. A cache evicts down to it, and a store refuses writes above it.
    #[inline]
    pub fn budget(&self) -> u64 {
        (self.limit - self.limit / 32).saturating_sub(self.overhead.load(Relaxed)).max(self.limit / 4)
    }

    pub fn is_nearly_full(&self) -> bool {
        self.used() > self.budget() / 4 * 3
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.used() > self.budget()
    }

    /// Past the room that is left above the budget for writes already admitted.
    #[inline]
    pub fn is_overfull(&self) -> bool {
        self.used() > self.budget() + self.limit / 16
    }

    /// As that, but without the tombstones: they cannot be purged until a replica has taken the values it lacks.
    #[inline]
    pub fn is_overfull_once_purged(&self) -> bool {
        self.used().saturating_sub(self.tombstones.load(Relaxed)) > self.budget() + self.limit / 16
    }

    /// Whether tombstones take more than this percentage of the limit.
    #[inline]
    pub fn tombstones_exceed(&self, percent: u64) -> bool {
        self.tombstones.load(Relaxed) > self.limit / 100 * percent
    }
}
