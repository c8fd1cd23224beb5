//! The memory that all connections share, so that no number of slow clients can exhaust it.
//!
//! A request too large for an ordinary buffer must *reserve* room before it is read, and waits its
//! turn. So does a batch that expects many values: under overload a few large batches serve far more
//! than many small ones. Anything else that a connection holds while it waits is
//! *charged*. When charges pass their limit, every connection works in small steps. When either kind
//! of room is short, clients that have stalled for too long are closed. While there is room, none is.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::settings::Settings;

/// How much a connection reads, or lets its replies grow to, in one step.
pub const STEP: usize = 64 << 10;
const LEAN_STEP: usize = 4 << 10;

/// A request that has waited this long for room is refused.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// A batch that has waited this long for its turn goes ahead, and is charged.
const LONGEST_WAIT_TO_RUN: Duration = Duration::from_millis(250);

/// Semaphores count in KiB, since they take at most 2^32 permits at once.
const UNIT: usize = 1 << 10;

/// The part of `memory` that is set aside for clients' buffers.
pub fn buffer_budget(memory: u64, max_value: usize) -> u64 {
    (memory / 16).max(2 * max_value as u64 + (4 << 20))
}

pub struct Budget {
    /// For requests up to a [`STEP`], and for larger ones, so that the large cannot hold up the small.
    lanes: [Lane; 2],
    /// For batches that are running. No client can hold one up.
    turns: Arc<Semaphore>,
    turn_units: usize,
    charged: AtomicUsize,
    charge_limit: usize,
    shortage: Notify,
    /// How much each thread may keep in buffers that no connection is using.
    pub spare_limit: usize,
}

struct Lane {
    room: Arc<Semaphore>,
    waiting: AtomicUsize,
}

impl Budget {
    pub fn new(settings: &Settings) -> Self {
        let total = buffer_budget(settings.memory, settings.max_value) as usize;
        let lane = |bytes: usize| Lane { room: Arc::new(Semaphore::new(bytes / UNIT)), waiting: AtomicUsize::new(0) };
        Self {
            lanes: [lane(total / 8), lane(total / 2)],
            turns: Arc::new(Semaphore::new(total / 4 / UNIT)),
            turn_units: total / 4 / UNIT,
            charged: AtomicUsize::new(0),
            charge_limit: total / 4,
            shortage: Notify::new(),
            spare_limit: total / 8 / settings.threads.max(1),
        }
    }

    #[inline]
    fn is_overdrawn(&self) -> bool {
        self.charged.load(Ordering::Relaxed) > self.charge_limit
    }

    #[inline]
    pub fn step(&self) -> usize {
        if self.is_overdrawn() { LEAN_STEP } else { STEP }
    }
}

/// One connection's part of the budget.
pub struct Share {
    budget: Arc<Budget>,
    charged: usize,
    reserved: Option<(usize, OwnedSemaphorePermit)>,
}

impl Share {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, charged: 0, reserved: None }
    }

    #[inline]
    pub fn step(&self) -> usize {
        self.budget.step()
    }

    /// Says that the connection now holds `bytes`, reserved ones included.
    #[inline]
    pub fn hold(&mut self, bytes: usize) {
        // One slow client alone must not overdraw the budget, and its large values are mostly the store's.
        let due = bytes.saturating_sub(self.reserved()).min(self.budget.charge_limit / 4);
        if due != self.charged {
            self.budget.charged.fetch_add(due.wrapping_sub(self.charged), Ordering::Relaxed);
            self.charged = due;
            if self.budget.is_overdrawn() {
                self.budget.shortage.notify_waiters();
            }
        }
    }

    /// Waits for room to run a batch, which lasts until the result is dropped. The connection has
    /// `held` bytes already, and the batch should add `expected`.
    pub async fn take_turn(&mut self, held: usize, expected: usize) -> Option<OwnedSemaphorePermit> {
        let (turns, units) = (self.budget.turns.clone(), (held + expected).div_ceil(UNIT));
        let units = units.min(self.budget.turn_units) as u32;
        let mut turn = turns.clone().try_acquire_many_owned(units).ok();
        if turn.is_none() {
            self.hold(held);
            let waited = Box::pin(timeout(LONGEST_WAIT_TO_RUN, turns.acquire_many_owned(units))).await;
            turn = waited.ok().and_then(Result::ok);
        }
        self.hold(if turn.is_some() { 0 } else { held + expected });
        turn
    }

    #[inline]
    pub fn is_charged(&self) -> bool {
        self.charged > 0
    }

    #[inline]
    pub fn reserved(&self) -> usize {
        self.reserved.as_ref().map_or(0, |(_, permit)| permit.num_permits() * UNIT)
    }

    /// Replaces any reservation with one of `bytes`. False if no room came in time.
    pub async fn reserve(&mut self, bytes: usize) -> bool {
        self.reserved = None;
        let index = usize::from(bytes > STEP);
        let (lane, units) = (&self.budget.lanes[index], bytes.div_ceil(UNIT) as u32);
        let mut permit = lane.room.clone().try_acquire_many_owned(units).ok();
        if permit.is_none() {
            lane.waiting.fetch_add(1, Ordering::SeqCst);
            self.budget.shortage.notify_waiters();
            permit = timeout(LONGEST_WAIT, lane.room.clone().acquire_many_owned(units)).await.ok().and_then(Result::ok);
            lane.waiting.fetch_sub(1, Ordering::SeqCst);
        }
        self.reserved = permit.map(|permit| (index, permit));
        self.reserved.is_some()
    }

    /// Gives back what is reserved beyond `bytes`.
    #[inline]
    pub fn keep(&mut self, bytes: usize) {
        if let Some((_, permit)) = &mut self.reserved {
            drop(permit.split(permit.num_permits().saturating_sub(bytes.div_ceil(UNIT))));
            self.reserved.take_if(|_| bytes == 0);
        }
    }

    /// Ends once other connections need what this one holds.
    pub async fn wanted(&self) {
        loop {
            let shortage = self.budget.shortage.notified();
            let lane = self.reserved.as_ref().map(|(index, _)| &self.budget.lanes[*index]);
            if self.budget.is_overdrawn() || lane.is_some_and(|lane| lane.waiting.load(Ordering::SeqCst) > 0) {
                return;
            }
            shortage.await;
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.hold(0);
    }
}
