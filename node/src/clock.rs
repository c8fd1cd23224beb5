//! The cluster's time, and the stamps drawn from it.
//!
//! Time is the median of the members' wall clocks, so that one wrong clock among three expires
//! nothing. It never decides order: a stamp only has to exceed those that its issuer has seen.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use roundel_ring::{NodeId, Slot, Stamp};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::command::UnixSeconds;

/// Ticks count half-microseconds from the start of 2025, which keeps cas tokens under 2^63 until 2096.
const TICK_ZERO_MICROS: i64 = 1_735_689_600_000_000;
const LAST_TIMED_TICK: i64 = 1 << 52;
pub const TICKS_PER_SECOND: u64 = 2_000_000;

/// What a node tells its peers about the time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TimeReport {
    wall_micros: i64,
    /// Its median, if that rests on three clocks or more.
    cluster_micros: Option<i64>,
}

/// Clocks are kept as offsets from our monotonic one, so that a jump of our wall clock moves no other.
#[derive(Default)]
struct Samples {
    own: i64,
    peers: BTreeMap<NodeId, i64>,
    /// A peer's median. It breaks the tie for a node that has heard only one other clock.
    hearsay: Option<i64>,
}

pub struct Clock {
    origin: Instant,
    samples: Mutex<Samples>,
    median_offset: AtomicI64,
    clocks_heard: AtomicUsize,
    highest_tick: AtomicU64,
    /// Ticks below this may be issued: a restart begins above it.
    leased_until: AtomicU64,
}

/// Consecutive stamps that belong to one caller.
#[derive(Clone, Debug)]
pub struct Stamps {
    ticks: std::ops::Range<u64>,
    slot: Slot,
}

impl Stamps {
    #[inline]
    pub fn draw(&mut self) -> Stamp {
        Stamp::new(self.ticks.next().expect("the caller reserved enough stamps"), self.slot)
    }
}

impl Clock {
    pub fn new(wall: Duration, leased_until: u64) -> Self {
        let own = wall.as_micros() as i64;
        Self {
            origin: Instant::now(),
            samples: Mutex::new(Samples { own, ..Samples::default() }),
            median_offset: AtomicI64::new(own),
            clocks_heard: AtomicUsize::new(1),
            highest_tick: AtomicU64::new(leased_until),
            leased_until: AtomicU64::new(leased_until),
        }
    }

    /// Microseconds since this process began, for measuring waits in an atomic. Never zero.
    #[inline]
    pub fn uptime_micros(&self) -> u64 {
        self.micros_at(Instant::now())
    }

    #[inline]
    pub fn micros_at(&self, instant: Instant) -> u64 {
        let elapsed = instant.saturating_duration_since(self.origin);
        (elapsed.as_secs() * 1_000_000 + u64::from(elapsed.subsec_micros())).max(1)
    }

    #[inline]
    fn unix_micros(&self) -> i64 {
        self.median_offset.load(Relaxed).saturating_add(self.uptime_micros() as i64)
    }

    #[inline]
    pub fn now(&self) -> UnixSeconds {
        (self.unix_micros() / 1_000_000).clamp(1, UnixSeconds::MAX.into()) as UnixSeconds
    }

    /// The time until `second` begins.
    pub fn until(&self, second: UnixSeconds) -> Duration {
        Duration::from_micros((i64::from(second) * 1_000_000).saturating_sub(self.unix_micros()).max(0) as u64)
    }

    /// How many clocks the time rests on, ours included.
    pub fn clocks_heard(&self) -> usize {
        self.clocks_heard.load(Relaxed)
    }

    /// How far our wall clock is ahead of the cluster's time, in seconds.
    pub fn skew_seconds(&self) -> f64 {
        self.samples.lock().own.saturating_sub(self.median_offset.load(Relaxed)) as f64 / 1e6
    }

    pub fn report(&self) -> TimeReport {
        let wall_micros = self.samples.lock().own.saturating_add(self.uptime_micros() as i64);
        TimeReport { wall_micros, cluster_micros: (self.clocks_heard() >= 3).then(|| self.unix_micros()) }
    }

    pub fn sample_own(&self, wall: Duration) {
        self.revise(|samples, uptime| samples.own = wall.as_micros() as i64 - uptime);
    }

    pub fn sample_peer(&self, peer: NodeId, report: TimeReport) {
        self.revise(|samples, uptime| {
            samples.peers.insert(peer, report.wall_micros.saturating_sub(uptime));
            samples.hearsay = report.cluster_micros.map(|micros| micros.saturating_sub(uptime)).or(samples.hearsay);
        });
    }

    pub fn forget_peers(&self, keep: impl Fn(NodeId) -> bool) {
        self.revise(|samples, _| samples.peers.retain(|&peer, _| keep(peer)));
    }

    fn revise(&self, change: impl FnOnce(&mut Samples, i64)) {
        let mut samples = self.samples.lock();
        change(&mut samples, self.uptime_micros() as i64);
        let mut offsets: Vec<i64> = samples.peers.values().copied().chain([samples.own]).collect();
        self.clocks_heard.store(offsets.len(), Relaxed);
        if offsets.len() == 2 {
            offsets.extend(samples.hearsay);
        }
        offsets.sort_unstable();
        // Of two middle clocks take the earlier: expiring late loses nothing.
        self.median_offset.store(offsets[(offsets.len() - 1) / 2], Relaxed);
    }

    /// No stamp that this node has issued, stored or been shown is higher.
    #[inline]
    pub fn highest(&self) -> Stamp {
        Stamp::new(self.highest_tick.load(Acquire), Slot(Slot::COUNT - 1))
    }

    /// Makes every later stamp exceed `stamp`.
    #[inline]
    pub fn observe(&self, stamp: Stamp) {
        if stamp.tick() > self.highest_tick.load(Acquire) {
            self.highest_tick.fetch_max(stamp.tick(), AcqRel);
        }
    }

    /// The tick that the next stamp would have.
    #[inline]
    pub fn next_tick(&self) -> u64 {
        let timed = self.unix_micros().saturating_sub(TICK_ZERO_MICROS).saturating_mul(2).clamp(0, LAST_TIMED_TICK);
        (timed as u64).max(self.highest_tick.load(Acquire) + 1)
    }

    /// Takes `count` fresh stamps, unless that would outrun the lease.
    #[inline]
    pub fn reserve(&self, count: usize, slot: Slot) -> Option<Stamps> {
        let (least, limit) = (self.next_tick(), self.leased_until());
        let mut ticks = 0..0;
        let advance = |highest: u64| {
            let first = least.max(highest + 1);
            ticks = first..first + count as u64;
            (ticks.end <= limit).then_some(ticks.end - 1)
        };
        self.highest_tick.fetch_update(AcqRel, Acquire, advance).ok()?;
        Some(Stamps { ticks, slot })
    }

    pub fn leased_until(&self) -> u64 {
        self.leased_until.load(Acquire)
    }

    /// Call it only once `tick` is on disk.
    pub fn extend_lease(&self, tick: u64) {
        self.leased_until.fetch_max(tick, Release);
    }
}
