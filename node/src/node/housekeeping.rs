//! The chores that keep a node's memory, log and saved state in bounds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use roundel_ring::{PARTITIONS, Partition};
use tokio::time::sleep;

use super::Node;
use crate::store::Store;
use crate::store::log::Room;

const IDLE_TICK: Duration = Duration::from_millis(200);
const BUSY_TICK: Duration = Duration::from_millis(20);
/// Records looked at between two chances for clients to run.
const SWEEP_STEP: usize = 1024;
/// Records that the search for expired items looks at per millisecond, unless a store needs the room.
const EXPIRY_EFFORT: usize = 500;
/// Lets writes of 2 GB/s add no more than 5% of the limit between two trims.
const TRIM_BYTES_PER_MICROSECOND: u64 = 40_000;

/// How soon a sweep is to be done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Haste {
    /// It gives way to clients, unless they need the room that it makes.
    Gently,
    /// Another node or an operator is waiting for it.
    Awaited,
}

impl Node {
    pub(super) fn start_housekeeping(self: &Arc<Self>) {
        self.tasks.spawn(self.clone().watch_resources());
        self.tasks.spawn(self.clone().save_state());
        if self.host.machine.footprint().is_some() {
            self.tasks.spawn(self.clone().trim_memory());
        }
        let node = self.clone();
        self.tasks.spawn(async move {
            loop {
                let store = node.view_when(|_| true).await.store.clone();
                tokio::select! {
                    biased;
                    _ = node.view_when(|view| !Arc::ptr_eq(&view.store, &store)) => {}
                    () = node.release_replies(&store) => {}
                    () = node.spread_tidings(&store) => {}
                    () = node.sweep(&store) => {}
                    () = node.compact(&store) => {}
                }
            }
        });
    }

    async fn watch_resources(self: Arc<Self>) {
        loop {
            self.clock.sample_own(self.host.machine.wall_clock());
            let store = self.store();
            if let Some(footprint) = self.host.machine.footprint() {
                store.memory().note_footprint(footprint);
            }
            store.shed();
            // Copies that no coordinator waits for reach the disk here.
            store.log().inspect(|log| log.commit());
            self.view().inspect(|view| self.refresh_signals(view));
            let _ = self.activity.fetch_update(Relaxed, Relaxed, |ticks| Some(ticks << 1));
            let tick = if self.is_busy() || store.memory().is_overfull() { BUSY_TICK } else { IDLE_TICK };
            drop(store);
            sleep(tick).await;
        }
    }

    /// The allocator keeps freed pages for reuse, and when value sizes shift it cannot reuse them.
    /// The smaller the limit, the sooner writes would carry the process past it.
    async fn trim_memory(self: Arc<Self>) {
        let limit = self.settings.memory;
        let tick = Duration::from_micros(limit / TRIM_BYTES_PER_MICROSECOND).clamp(Duration::from_millis(1), BUSY_TICK);
        loop {
            self.host.machine.trim_to(limit);
            let is_near = self.store().memory().is_nearly_full();
            sleep(match (is_near, self.is_busy()) {
                (true, true) => tick,
                (true, false) => BUSY_TICK,
                (false, _) => IDLE_TICK,
            })
            .await;
        }
    }

    async fn save_state(self: Arc<Self>) {
        loop {
            sleep(Duration::from_secs(1)).await;
            if self.is_busy() {
                // Ahead of need, so that no write waits for it. One that does reports the failure.
                let _ = self.renew_lease(0).await;
            }
            if self.is_member() && self.peers.take_unsaved() {
                let contacts = self.peers.contacts();
                if let Err(error) = self.keeper.lock().await.update(|saved| saved.contacts = contacts).await {
                    tracing::warn!("the other nodes' addresses were not saved: {error}");
                }
            }
        }
    }

    /// Frees what flushes, purges, changes of ring and expiry have left dead.
    async fn sweep(&self, store: &Store) {
        let mut partitions = Partition::all().cycle();
        loop {
            let (now, memory) = (self.clock.now(), store.memory());
            let is_tight = memory.is_nearly_full();
            let may_expire = self.trusts_its_clock() && store.disk_room() != Room::None;
            let pause = if is_tight { 2 * BUSY_TICK } else { IDLE_TICK };
            let mut expiry_effort =
                if is_tight && !store.evicts() { usize::MAX } else { EXPIRY_EFFORT * pause.as_millis() as usize };
            let mut step = 0;
            if store.has_chores(now) {
                for partition in partitions.by_ref().take(PARTITIONS) {
                    step += store.access().shard(partition).tidy(partition);
                    if may_expire && expiry_effort > 0 {
                        let effort = store.access().shard(partition).expire(partition, now);
                        (step, expiry_effort) = (step + effort, expiry_effort.saturating_sub(effort));
                    }
                    if step >= SWEEP_STEP {
                        step = 0;
                        self.pause_sweep(store, Haste::Gently).await;
                    }
                }
                // Begin elsewhere next time, in case the effort ran out before the end.
                partitions.nth(self.random() as usize % PARTITIONS);
            }
            sleep(pause).await;
        }
    }

    /// Sweeps what is due a step at a time, so that taking digests afterwards does not stall clients.
    pub(crate) async fn tidy(&self, store: &Store, haste: Haste) {
        if !store.has_chores(0) {
            return;
        }
        let mut step = 0;
        for partition in Partition::all() {
            step += store.access().shard(partition).tidy(partition);
            if step >= SWEEP_STEP {
                step = 0;
                self.pause_sweep(store, haste).await;
            }
        }
    }

    async fn pause_sweep(&self, store: &Store, haste: Haste) {
        if haste == Haste::Awaited || store.memory().is_nearly_full() {
            tokio::task::yield_now().await;
        } else {
            self.give_way().await;
        }
    }

    /// One wrong clock must expire nothing, so a node waits to hear a majority's, or three.
    fn trusts_its_clock(&self) -> bool {
        self.view().is_some_and(|view| self.clock.clocks_heard() >= (view.targets.len() / 2 + 1).min(3))
    }

    async fn compact(&self, store: &Store) {
        // A failed log is replaced, store and all, by `keep_place_in_map`.
        let _ = store.keep_compact(|| self.is_busy()).await;
        std::future::pending().await
    }
}
