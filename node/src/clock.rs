//! The cluster's time, and the stamps drawn from it.
//!
//! Time is the median of the members' wall clocks, so that one wrong clock among three expires
//! nothing. Between two clocks that differ, the time that was last agreed on breaks the tie. Time
//! never decides order: a stamp only has to exceed those that its issuer has seen.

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
/// Clocks this close to each other agree.
const TOLERANCE_MICROS: i64 = 1_000_000;

/// What a node tells its peers about the time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TimeReport {
    wall_micros: i64,
    /// The agreed time, if it knows that.
    cluster_micros: Option<i64>,
}

/// Clocks are kept as offsets from our monotonic one, so that a jump of our wall clock moves no other.
#[derive(Default)]
struct Samples {
    own: i64,
    peers: BTreeMap<NodeId, i64>,
    /// The other members, sorted, once there is a map. Only their clocks count.
    members: Option<Vec<NodeId>>,
    /// A time that no single wrong clock can have led to, found here or by a peer.
    agreed: Option<i64>,
    /// A Unix time that was agreed on before this process began. A clock that shows less is wrong.
    passed: Option<i64>,
}

impl Samples {
    fn counts(&self, peer: NodeId) -> bool {
        self.members.as_ref().is_none_or(|members| members.binary_search(&peer).is_ok())
    }

    /// The cluster's time, given the sorted `offsets` of the clocks that count.
    fn judge(&mut self, offsets: &[i64], uptime: i64) -> i64 {
        // Of two middle clocks take the earlier: expiring late loses nothing.
        let median = offsets[(offsets.len() - 1) / 2];
        let is_behind = |offset: i64| self.passed > Some(offset.saturating_add(uptime + TOLERANCE_MICROS));
        let agreed = match (offsets, self.agreed) {
            // A node that is the whole cluster has nobody to agree with, and must not outvote those who join it.
            ([_], _) if self.members.as_ref().is_some_and(Vec::is_empty) => {
                self.agreed = None;
                return median;
            }
            ([_], agreed) => return agreed.unwrap_or(median),
            (&[early, late], _) if late.saturating_sub(early) <= TOLERANCE_MICROS => early,
            (&[early, late], Some(agreed)) => return agreed.clamp(early, late),
            (&[early, late], None) if is_behind(early) && !is_behind(late) => late,
            // Either could be the wrong one.
            ([_, _], None) => return median,
            _ => median,
        };
        *self.agreed.insert(agreed)
    }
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
        self.second_at(Instant::now())
    }

    #[inline]
    pub fn second_at(&self, instant: Instant) -> UnixSeconds {
        let micros = self.median_offset.load(Relaxed).saturating_add(self.micros_at(instant) as i64);
        (micros / 1_000_000).clamp(1, UnixSeconds::MAX.into()) as UnixSeconds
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
        TimeReport { wall_micros, cluster_micros: self.agreed_micros() }
    }

    /// The Unix time, if it is proof against one wrong clock.
    pub fn agreed_micros(&self) -> Option<i64> {
        self.samples.lock().agreed.map(|offset| offset.saturating_add(self.uptime_micros() as i64))
    }

    /// Takes what [`Self::agreed_micros`] gave before a restart.
    pub fn recall(&self, agreed_micros: Option<i64>) {
        self.revise(|samples, _| samples.passed = agreed_micros);
    }

    pub fn sample_own(&self, wall: Duration) {
        self.revise(|samples, uptime| samples.own = wall.as_micros() as i64 - uptime);
    }

    pub fn sample_peer(&self, peer: NodeId, report: TimeReport) {
        self.revise(|samples, uptime| {
            samples.peers.insert(peer, report.wall_micros.saturating_sub(uptime));
            // The later of the two, because a report that was slow to come can only be behind.
            let hearsay = report.cluster_micros.filter(|_| samples.counts(peer));
            samples.agreed = samples.agreed.max(hearsay.map(|micros| micros.saturating_sub(uptime)));
        });
    }

    /// Says whose clocks count besides ours.
    pub fn set_members(&self, mut others: Vec<NodeId>) {
        others.sort_unstable();
        self.revise(|samples, _| {
            samples.peers.retain(|peer, _| others.binary_search(peer).is_ok());
            samples.members = Some(others);
        });
    }

    fn revise(&self, change: impl FnOnce(&mut Samples, i64)) {
        let (mut samples, uptime) = (self.samples.lock(), self.uptime_micros() as i64);
        change(&mut samples, uptime);
        let peers = samples.peers.iter().filter(|&(&peer, _)| samples.counts(peer));
        let mut offsets: Vec<i64> = peers.map(|(_, &offset)| offset).chain([samples.own]).collect();
        offsets.sort_unstable();
        self.clocks_heard.store(offsets.len(), Relaxed);
        self.median_offset.store(samples.judge(&offsets, uptime), Relaxed);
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
