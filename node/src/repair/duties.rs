//! What a map can ask of a member: to merge moving partitions, or to sync for a purge.
//!
//! A duty belongs to one epoch and starts again under the next. That costs little, since
//! partitions that are already equal are passed over by their digests, and so a transfer resumes
//! after any crash with no state of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::pull::Purpose;
use crate::membership::Progress;
use crate::node::{Haste, Node};
use crate::store::log::Room;
use crate::view::View;

pub(super) const RETRY: Duration = Duration::from_millis(50);
const REPORT_EVERY: Duration = Duration::from_millis(250);
pub(super) const DONOR_PATIENCE: Duration = Duration::from_millis(500);
/// How long a node whose log was torn waits for its peers to be reachable.
const MEND_WAIT: Duration = Duration::from_millis(1500);
/// How long a full disk may keep a node from its duty before it says so.
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// Shares of `--memory` in tombstones.
const HURRIED_PERCENT: u64 = 2;
const DESPERATE_PERCENT: u64 = 10;
/// Under load a purge's sync looks at much of the data, so a busy node lets a little garbage wait.
const VALUES_PER_TOMBSTONE: u64 = 64;
const LONGEST_BETWEEN_PURGES: Duration = Duration::from_secs(60);

impl Node {
    pub(crate) async fn do_duties(self: Arc<Self>) {
        loop {
            let view = self.view_when(|view| view.slot.is_some()).await;
            let work = async {
                let has_duty = tokio::select! {
                    biased;
                    has_duty = self.do_duty(&view) => has_duty,
                    never = self.keep_reporting(&view, false) => never,
                };
                self.keep_reporting(&view, has_duty).await
            };
            tokio::select! {
                biased;
                _ = self.view_after(&view) => {}
                _ = work => {}
            }
        }
    }

    /// Returns whether there was one.
    async fn do_duty(&self, view: &View) -> bool {
        if self.mending.load(Relaxed) {
            self.mend(view).await;
        }
        if view.map.change.is_some() {
            self.transfer(view).await;
            if view.map.is_leaving(self.id) {
                // Nothing relies on its own log any more, and its disk may be full.
                self.bequeath(view).await;
                return true;
            }
        } else if view.map.purge.is_syncing() {
            self.sync_for_purge(view).await;
        } else {
            return false;
        }
        // What has been dropped or merged must outlast a crash before anyone relies on it.
        if view.store.sync().await.is_err() {
            std::future::pending::<()>().await;
        }
        true
    }

    /// Never returns.
    async fn keep_reporting(&self, view: &View, is_done: bool) -> bool {
        self.tidy(&view.store, Haste::Gently).await;
        let began = Instant::now();
        loop {
            let (memory, counts) = (view.store.memory(), view.store.counts());
            let is_hurried = memory.tombstones_exceed(HURRIED_PERCENT);
            let is_worth_it = !self.is_busy()
                || counts.tombstones >= counts.values / VALUES_PER_TOMBSTONE
                || began.elapsed() > LONGEST_BETWEEN_PURGES;
            let progress = Progress {
                is_done,
                has_garbage: counts.marked > 0 && (is_hurried || is_worth_it),
                is_hurried,
                is_desperate: memory.tombstones_exceed(DESPERATE_PERCENT),
                is_stuck: (view.map.purge.is_syncing() || view.map.change.is_some())
                    && !is_done
                    && view.store.disk_room() != Room::Plenty
                    && began.elapsed() > STUCK_AFTER,
            };
            if progress != Progress::default() {
                self.report_progress(view, progress);
            }
            sleep(if self.is_busy() { REPORT_EVERY / 4 } else { REPORT_EVERY }).await;
        }
    }

    /// Takes from every fellow replica all that it held when the fence went up, and hands off what
    /// this node holds for others.
    async fn sync_for_purge(&self, view: &View) {
        for fellow in view.fellows() {
            while fellow.0.silence(self.clock.uptime_micros()) > DONOR_PATIENCE
                || !self.compare_with(view, &fellow, Purpose::Purge).await
            {
                sleep(2 * RETRY).await;
            }
        }
        while !self.hand_off(view, &mut BTreeMap::new()).await {
            sleep(10 * RETRY).await;
        }
    }

    /// The cut tail may have held a vote, so the node merges from the peers it can reach before it casts another.
    async fn mend(&self, view: &View) {
        let until = Instant::now() + MEND_WAIT;
        let merges = view.fellows().into_iter().map(|(peer, shared)| async move {
            while self.pull(view, &peer, &shared, Purpose::Mend).await.is_err() {
                let is_reachable = peer.is_linked() && peer.silence(self.clock.uptime_micros()) < DONOR_PATIENCE;
                if Instant::now() > until + if is_reachable { 4 * MEND_WAIT } else { Duration::ZERO } {
                    break;
                }
                sleep(RETRY).await;
            }
        });
        join_all(merges).await;
        // If this is not saved, the next start only merges once more.
        let node = self.shared();
        self.tasks.spawn(async move { _ = node.keeper.lock().await.update(|saved| saved.mending = false).await });
        self.mending.store(false, Relaxed);
        self.refresh_signals(view);
    }
}
