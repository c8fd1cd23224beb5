//! Refusing or slowing writes before they are sent, by what their replicas say of their room.
//!
//! A write refused here is known not to have been applied, and leaves the old value everywhere.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::command::Cause;
use crate::events::Event;
use crate::node::Node;
use crate::peer::wire::Signals;
use crate::settings::Quorum;
use crate::view::{Target, View};

/// The longest that a batch waits for a purge before it goes ahead.
const MOST_SLOWING: Duration = Duration::from_millis(600);

impl Node {
    #[inline]
    fn signals_of(&self, target: &Target) -> Signals {
        match &target.peer {
            None => self.signals(),
            // What a node said before it went down says nothing now.
            Some(peer) if peer.signals() != Signals::default() && peer.is_up() => peer.signals(),
            Some(_) => Signals::default(),
        }
    }

    /// Whether a write that takes more room may go to this group.
    ///
    /// One replica out of memory refuses it, or that replica would fall behind for good. A full
    /// disk is a fault that an operator will mend, so the others carry on if they make a quorum.
    #[inline]
    pub(super) fn admit(&self, view: &View, group: u16, quorum: Quorum) -> Result<(), Cause> {
        let group = view.group(group);
        let mut without_disk = 0;
        for (seat, target) in group.seated() {
            let signals = self.signals_of(view.target(target));
            if signals.has(Signals::MEMORY_FULL) {
                return Err(Cause::MemoryFull);
            }
            without_disk |= if signals.has(Signals::DISK_FULL) { seat } else { 0 };
        }
        if without_disk == 0 || group.is_met_by(!without_disk, quorum) { Ok(()) } else { Err(Cause::DiskFull) }
    }

    /// Whether a cache is making tombstones faster than it purges them.
    #[inline]
    pub(super) fn is_anyone_crowded(&self, view: &View) -> bool {
        let is_crowded = |signals: Signals| signals.has(Signals::CROWDED) || signals.has(Signals::MEMORY_FULL);
        view.store.evicts() && view.targets.iter().any(|target| is_crowded(self.signals_of(target)))
    }

    pub(super) async fn wait_for_purge(&self, view: &View, deadline: Instant) {
        self.events.note(Event::WriteSlowed);
        let until = deadline.min(Instant::now() + MOST_SLOWING);
        while self.is_anyone_crowded(view) && Instant::now() < until {
            sleep(Duration::from_millis(5)).await;
        }
    }
}
