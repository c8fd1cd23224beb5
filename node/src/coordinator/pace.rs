//! How long replicas usually take to answer, and so when a round should turn to another.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Below this, a hedge would only follow the scheduler's own jitter.
const LEAST_PATIENCE: Duration = Duration::from_millis(8);
const MOST_PATIENCE: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Pace {
    /// Moving averages, in microseconds times sixteen, for rounds that only read and for those that
    /// wait for a disk.
    averages: [AtomicU64; 2],
}

impl Pace {
    #[inline]
    pub fn patience(&self, writes: bool) -> Duration {
        let average = Duration::from_micros(self.averages[usize::from(writes)].load(Relaxed) / 16);
        (LEAST_PATIENCE + 3 * average).min(MOST_PATIENCE)
    }

    /// Races lose a sample, which does no harm.
    #[inline]
    pub fn note(&self, writes: bool, micros: u64) {
        let average = &self.averages[usize::from(writes)];
        let old = average.load(Relaxed);
        // One stall must not make the node slow to notice the next.
        average.store(old - old / 16 + micros.min(old / 4 + 4000), Relaxed);
    }
}
