//! What the client port has done, under the names that memcached gives it.
//!
//! A connection counts a whole batch in its own [`Stats`], then adds that to its thread's counters.

use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::latency::{CommandKind, Histograms, Latency, Mix};
use crate::command::{Atomic, Cause, Failure, Op, Outcome};
use crate::protocol::codec::{Batch, Refusal};

macro_rules! counters {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $($variant,)*
        }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in `stats`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

counters! {
    TotalConnections "total_connections",
    RejectedConnections "rejected_connections",
    StalledConnections "stalled_connections",
    CmdGet "cmd_get",
    CmdSet "cmd_set",
    CmdFlush "cmd_flush",
    CmdTouch "cmd_touch",
    GetHits "get_hits",
    GetMisses "get_misses",
    DeleteMisses "delete_misses",
    DeleteHits "delete_hits",
    IncrMisses "incr_misses",
    IncrHits "incr_hits",
    DecrMisses "decr_misses",
    DecrHits "decr_hits",
    CasMisses "cas_misses",
    CasHits "cas_hits",
    CasBadval "cas_badval",
    TouchHits "touch_hits",
    TouchMisses "touch_misses",
    StoreTooLarge "store_too_large",
    StoreNoMemory "store_no_memory",
    NotApplied "errors_not_applied",
    OutcomeUnknown "errors_outcome_unknown",
    PermissionDenied "permission_denied",
    AuthCmds "auth_cmds",
    AuthErrors "auth_errors",
    BytesRead "bytes_read",
    BytesWritten "bytes_written",
}

const COUNT: usize = Counter::ALL.len();

/// A value for each [`Counter`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats([u64; COUNT]);

impl Index<Counter> for Stats {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Stats {
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

impl Stats {
    pub fn iter(&self) -> impl Iterator<Item = (Counter, u64)> {
        Counter::ALL.iter().copied().zip(self.0)
    }

    /// Returns how many values were found, and their bytes in all. Also counts the commands into `mix`.
    #[inline]
    pub(super) fn count_batch(&mut self, batch: &Batch<'_>, outcomes: &[Outcome], mix: &mut Mix) -> (usize, usize) {
        let (mut hits, mut sets, mut found, mut bytes) = (0, 0, 0, 0);
        for (command, outcome) in batch.commands().iter().zip(outcomes) {
            if let Some(item) = outcome.item() {
                found += usize::from(command.op.is_retrieval());
                bytes += item.value.len();
            }
            match (&command.op, outcome) {
                (Op::Get(_), Outcome::Hit { .. }) => hits += 1,
                (Op::Set(_), Outcome::Stored { .. }) => sets += 1,
                (op, _) => {
                    mix[CommandKind::of(op) as usize] += 1;
                    self.count_other(op, outcome);
                }
            }
        }
        mix[CommandKind::Get as usize] += hits;
        mix[CommandKind::Set as usize] += sets;
        self[Counter::CmdGet] += hits;
        self[Counter::GetHits] += hits;
        self[Counter::CmdSet] += sets;
        batch.refusals().for_each(|refusal| self.count_refusal(refusal));
        (found, bytes)
    }

    fn count_other(&mut self, op: &Op<'_>, outcome: &Outcome) {
        use Counter::*;
        let (command, hit_or_miss) = match op {
            Op::Get(_) | Op::Atomic(Atomic::Read(_)) => (Some(CmdGet), Some((GetHits, GetMisses))),
            Op::Atomic(Atomic::Touch(_)) => (Some(CmdTouch), Some((TouchHits, TouchMisses))),
            Op::Set(_) | Op::Atomic(Atomic::Add(_) | Atomic::Replace(_) | Atomic::Concat { .. }) => {
                (Some(CmdSet), None)
            }
            Op::Atomic(Atomic::Cas { .. }) if matches!(outcome, Outcome::Exists) => {
                (Some(CmdSet), Some((CasBadval, CasMisses)))
            }
            Op::Atomic(Atomic::Cas { .. }) => (Some(CmdSet), Some((CasHits, CasMisses))),
            Op::Atomic(Atomic::Count(count)) if count.down => (None, Some((DecrHits, DecrMisses))),
            Op::Atomic(Atomic::Count(_)) => (None, Some((IncrHits, IncrMisses))),
            Op::Atomic(Atomic::Delete { .. } | Atomic::Invalidate(_)) => (None, Some((DeleteHits, DeleteMisses))),
        };
        if let Some(command) = command {
            self[command] += 1;
        }
        let found = match outcome {
            Outcome::Failed(failure) => return self.count_refusal(Refusal::Failed(*failure)),
            Outcome::Won { created, .. } | Outcome::Counted { created, .. } => !created,
            other => !matches!(other, Outcome::Miss),
        };
        if let Some((hit, miss)) = hit_or_miss {
            self[if found { hit } else { miss }] += 1;
        }
    }

    pub(super) fn count_refusal(&mut self, refusal: Refusal) {
        match refusal {
            Refusal::TooLarge => self[Counter::StoreTooLarge] += 1,
            Refusal::Forbidden(_) => self[Counter::PermissionDenied] += 1,
            Refusal::Failed(Failure::Unknown(_)) => self[Counter::OutcomeUnknown] += 1,
            Refusal::Failed(Failure::NotApplied(cause)) => {
                self[Counter::NotApplied] += 1;
                self[Counter::StoreNoMemory] += u64::from(cause == Cause::MemoryFull);
            }
            _ => {}
        }
    }
}

pub struct Counters {
    shards: Box<[Shard]>,
    /// The totals at the last `stats reset`.
    baseline: Mutex<Stats>,
}

/// Aligned so that no two threads write to one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Shard {
    counts: [AtomicU64; COUNT],
    latency: Histograms,
}

impl Counters {
    pub fn new(threads: usize) -> Self {
        let shards = (0..threads.next_power_of_two()).map(|_| Shard::default()).collect();
        Self { shards, baseline: Mutex::default() }
    }

    #[inline]
    fn own_shard(&self) -> &Shard {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static THREAD: usize = THREADS.fetch_add(1, Ordering::Relaxed);
        }
        &self.shards[THREAD.with(|thread| *thread) & (self.shards.len() - 1)]
    }

    pub fn count(&self, counter: Counter) {
        self.own_shard().counts[counter as usize].fetch_add(1, Ordering::Relaxed);
    }

    /// Moves `tally` into the totals, and leaves it zero.
    #[inline]
    pub fn add(&self, tally: &mut Stats) {
        if tally.0.iter().fold(0, |any, count| any | count) == 0 {
            return;
        }
        for (total, count) in self.own_shard().counts.iter().zip(&mut tally.0) {
            if *count != 0 {
                total.fetch_add(std::mem::take(count), Ordering::Relaxed);
            }
        }
    }

    /// Notes that each command of a batch took this long.
    #[inline]
    pub(super) fn observe(&self, mix: &Mix, took: Duration) {
        self.own_shard().latency.observe(mix, took);
    }

    pub fn latency(&self, kind: CommandKind) -> Latency {
        let mut latency = Latency::default();
        self.shards.iter().for_each(|shard| shard.latency.add_to(kind, &mut latency));
        latency
    }

    pub fn totals(&self) -> Stats {
        Stats(std::array::from_fn(|index| {
            self.shards.iter().map(|shard| shard.counts[index].load(Ordering::Relaxed)).sum()
        }))
    }

    pub fn since_reset(&self) -> Stats {
        let baseline = self.baseline.lock();
        let totals = self.totals();
        Stats(std::array::from_fn(|index| totals.0[index] - baseline.0[index]))
    }

    pub fn reset(&self) {
        let mut baseline = self.baseline.lock();
        *baseline = self.totals();
    }
}
