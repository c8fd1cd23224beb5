//! How long ago this node last finished comparing with each fellow replica.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use roundel_ring::{NodeId, PartitionSet};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::pull::Purpose;
use crate::events::Event;
use crate::node::Node;
use crate::peer::Peer;
use crate::view::View;

/// When the last complete pull from each fellow began, or failing that when it became a fellow.
#[derive(Default)]
pub struct Comparisons(Mutex<BTreeMap<NodeId, Instant>>);

impl Comparisons {
    pub(super) fn follow(&self, fellows: impl Iterator<Item = NodeId>) {
        let mut known = self.0.lock();
        *known = fellows.map(|node| (node, known.get(&node).copied().unwrap_or_else(Instant::now))).collect();
    }

    pub(super) fn note(&self, with: NodeId, began: Instant) {
        self.0.lock().entry(with).and_modify(|last| *last = began.max(*last));
    }
}

/// The state of repair on one node. Counts are since its process started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RepairReport {
    /// This node has all that each fellow replica held this long ago. It grows while one is down.
    pub lag_seconds: f64,
    /// Records taken from other replicas.
    pub records: u64,
    /// Bytes sent in comparing and fetching.
    pub bytes: u64,
    /// Memory held by hints now.
    pub hint_bytes: u64,
}

impl Node {
    pub fn repair_report(&self) -> RepairReport {
        let oldest = self.comparisons.0.lock().values().min().copied();
        RepairReport {
            lag_seconds: oldest.map_or(0.0, |began| began.elapsed().as_secs_f64()),
            records: self.events.count(Event::RecordRepaired),
            bytes: self.events.count(Event::RepairBytes),
            hint_bytes: self.hints.bytes() as u64,
        }
    }

    /// Pulls all that is shared with a fellow, and notes that it did.
    pub(super) async fn compare_with(
        &self,
        view: &View,
        (peer, shared): &(Arc<Peer>, PartitionSet),
        purpose: Purpose,
    ) -> bool {
        let began = Instant::now();
        self.pull(view, peer, shared, purpose).await.inspect(|_| self.comparisons.note(peer.node, began)).is_ok()
    }
}
