//! How long commands took, by kind, from being decoded to having their outcomes.
//!
//! The commands of a batch are answered together, so one reading of the clock serves them all.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::command::{Atomic, Op};

/// The upper bounds of the buckets, in microseconds. One more bucket takes whatever is slower.
pub const LATENCY_BOUNDS: [u64; 17] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000,
];
const BUCKETS: usize = LATENCY_BOUNDS.len() + 1;
const KINDS: usize = CommandKind::ALL.len();

/// What a command does, in whichever protocol it came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandKind {
    Get,
    Set,
    Add,
    Replace,
    Cas,
    /// Also prepend.
    Append,
    /// Also decr.
    Incr,
    /// Also gat.
    Touch,
    Delete,
}

impl CommandKind {
    pub const ALL: [Self; 9] = [
        Self::Get,
        Self::Set,
        Self::Add,
        Self::Replace,
        Self::Cas,
        Self::Append,
        Self::Incr,
        Self::Touch,
        Self::Delete,
    ];

    pub fn name(self) -> &'static str {
        ["get", "set", "add", "replace", "cas", "append", "incr", "touch", "delete"][self as usize]
    }

    pub(super) fn of(op: &Op<'_>) -> Self {
        match op {
            Op::Get(_) | Op::Atomic(Atomic::Read(_)) => Self::Get,
            Op::Set(_) => Self::Set,
            Op::Atomic(Atomic::Add(_)) => Self::Add,
            Op::Atomic(Atomic::Replace(_)) => Self::Replace,
            Op::Atomic(Atomic::Cas { .. }) => Self::Cas,
            Op::Atomic(Atomic::Concat { .. }) => Self::Append,
            Op::Atomic(Atomic::Count(_)) => Self::Incr,
            Op::Atomic(Atomic::Touch(_)) => Self::Touch,
            Op::Atomic(Atomic::Delete { .. } | Atomic::Invalidate(_)) => Self::Delete,
        }
    }
}

/// How many commands of each kind one batch had.
pub(super) type Mix = [u64; KINDS];

/// The commands of one kind since the node started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    /// How many fell in each bucket of [`LATENCY_BOUNDS`]. Not cumulative.
    pub buckets: [u64; BUCKETS],
    pub total_micros: u64,
}

impl Latency {
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

/// One thread's share of every kind's [`Latency`].
#[derive(Default)]
pub(super) struct Histograms([Histogram; KINDS]);

#[derive(Default)]
struct Histogram {
    total_micros: AtomicU64,
    buckets: [AtomicU64; BUCKETS],
}

impl Histograms {
    #[inline]
    pub fn observe(&self, mix: &Mix, took: Duration) {
        let micros = (took + Duration::from_nanos(500)).as_micros() as u64;
        let bucket = LATENCY_BOUNDS.iter().take_while(|&&bound| micros > bound).count();
        for (histogram, &count) in self.0.iter().zip(mix).filter(|(_, count)| **count > 0) {
            histogram.buckets[bucket].fetch_add(count, Relaxed);
            histogram.total_micros.fetch_add(count * micros, Relaxed);
        }
    }

    pub fn add_to(&self, kind: CommandKind, latency: &mut Latency) {
        let histogram = &self.0[kind as usize];
        latency.total_micros += histogram.total_micros.load(Relaxed);
        for (sum, bucket) in latency.buckets.iter_mut().zip(&histogram.buckets) {
            *sum += bucket.load(Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_of_a_batch_counts_under_the_first_bound_that_holds_it() {
        let (histograms, mut mix, mut gets) = (Histograms::default(), Mix::default(), Latency::default());
        (mix[CommandKind::Get as usize], mix[CommandKind::Set as usize]) = (3, 1);
        for micros in [10, 11, 3_000_000] {
            histograms.observe(&mix, Duration::from_micros(micros));
        }
        histograms.add_to(CommandKind::Get, &mut gets);
        assert_eq!([gets.buckets[0], gets.buckets[1], gets.buckets[BUCKETS - 1], gets.count()], [3, 3, 3, 9]);
        assert_eq!(gets.total_micros, 3 * 3_000_021);
    }
}
