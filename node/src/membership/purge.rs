//! Dropping tombstones with no grace period, in three changes of the map.
//!
//! 1. **Fence.** New stamps and ballots exceed F, and all replicas sync with each other.
//! 2. **Settled** records that every member has finished that sync.
//! 3. **Floor.** Stamps up to F compare as zero, and tombstones and promises up to F are dropped.
//!
//! No wait here is needed for safety. The waits only spare requests in flight from being overtaken.

use std::collections::VecDeque;
use std::time::Duration;

use roundel_ring::{ClusterMap, Epoch, Slot, Stamp};
use tokio::time::Instant;

use crate::events::Event;
use crate::node::Node;
use crate::settings::REQUEST_DEADLINE;
use crate::view::View;

/// How old F is, and how long the floor waits after Settled: at leisure, and when memory is short.
const FENCE_AGE: [Duration; 2] = [Duration::from_secs(4), Duration::from_millis(750)];
const SETTLING_TIME: [Duration; 2] = [REQUEST_DEADLINE, Duration::from_millis(250)];

#[derive(Default)]
pub struct Purger {
    /// Stamps that were current, oldest first.
    history: VecDeque<(Instant, Stamp)>,
    /// When this node first saw the map's `settled`.
    settled: Option<(Epoch, Instant)>,
    /// The floor, and the epoch from which reports of garbage take it into account.
    floor: (Stamp, Epoch),
}

impl Purger {
    pub fn observe(&mut self, node: &Node, view: &View) {
        let now = Instant::now();
        if self.history.back().is_none_or(|(at, _)| now - *at >= Duration::from_millis(50)) {
            let stamp = Stamp::new(node.clock.next_tick(), Slot(Slot::COUNT - 1));
            // So that it spreads to the other nodes' clocks well before it is a fence.
            node.clock.observe(stamp);
            self.history.push_back((now, stamp));
        }
        while self.history.get(1).is_some_and(|(at, _)| now - *at >= FENCE_AGE[0]) {
            self.history.pop_front();
        }
        let purge = view.map.purge;
        if self.settled.map(|(epoch, _)| epoch) != purge.settled {
            self.settled = purge.settled.map(|epoch| (epoch, now));
        }
        if self.floor.0 != purge.floor {
            node.events.add(Event::Purge, (self.floor.1 != Epoch(0)).into());
            self.floor = (purge.floor, view.epoch());
        }
        self.floor.1 = self.floor.1.max(Epoch(1));
    }

    /// Makes `next` the purge's next step, if one is due.
    pub fn advance(&self, node: &Node, view: &View, next: &mut ClusterMap) -> bool {
        let hurry = usize::from(node.driver.anyone(Epoch(0), |progress| progress.is_hurried));
        let purge = &mut next.purge;
        if let Some((epoch, since)) = self.settled {
            if since.elapsed() < SETTLING_TIME[hurry] {
                return false;
            }
            (purge.floor, purge.barrier, purge.settled) = (purge.fence, epoch, None);
        } else if purge.is_syncing() {
            if !view.targets.iter().all(|target| node.driver.is_done(target.node, view.epoch())) {
                return false;
            }
            purge.settled = Some(next.epoch);
        } else {
            let old_enough = self.history.iter().rev().find(|(at, _)| at.elapsed() >= FENCE_AGE[hurry]);
            let fence = old_enough.map(|&(_, stamp)| stamp).filter(|&stamp| stamp > purge.fence);
            match fence.filter(|_| node.driver.anyone(self.floor.1, |progress| progress.has_garbage)) {
                Some(fence) => purge.fence = fence,
                None => return false,
            }
        }
        true
    }
}
