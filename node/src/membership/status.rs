//! What each member says of itself, gathered into one picture of the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use roundel_ring::{Epoch, NodeId, Partition};
use serde::{Deserialize, Serialize};

use crate::command::Usage;
use crate::node::Node;
use crate::peer::control::Request;
use crate::repair::{RepairReport, leaves, root};
use crate::settings::Addresses;
use crate::store::log::Room;
use crate::view::View;

const REPORT_PATIENCE: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    pub epoch: Epoch,
    pub ready: bool,
    pub usage: Usage,
    /// What its records may take of its memory.
    pub memory_budget: u64,
    pub disk_bytes: u64,
    pub disk_full: bool,
    pub digest: u64,
    pub links: usize,
    pub clock_skew_seconds: f64,
    pub version: String,
    pub repair: RepairReport,
    /// Since its process started, without the transport's own headers.
    pub peer_bytes_sent: u64,
    pub traffic: super::Traffic,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// Empty until the node has seen a map.
    pub cluster: String,
    pub epoch: u64,
    pub cache: bool,
    pub replicas: u8,
    /// Every member is up and ready under the same ring, and no change is under way.
    pub settled: bool,
    pub changing: bool,
    /// Tombstones cannot be purged, because a member is down.
    pub purge_stalled: bool,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    pub zone: String,
    pub weight: u32,
    /// It answered this request for its state.
    pub up: bool,
    pub ready: bool,
    pub items: u64,
    pub tombstones: u64,
    /// Equal on nodes that hold equal data. Empty for one that is down.
    pub digest: String,
    pub links: usize,
    pub addresses: Addresses,
    pub report: Option<NodeReport>,
}

impl Node {
    pub(crate) async fn report(&self) -> NodeReport {
        let store = self.store();
        // Sweeping first keeps what has been flushed or purged out of the counts.
        self.tidy(&store).await;
        let digest = root(&leaves(&store, &Partition::all().collect()));
        NodeReport {
            epoch: self.epoch(),
            ready: self.is_ready(),
            usage: store.usage(),
            memory_budget: store.memory().budget(),
            disk_bytes: store.log().map_or(0, |log| log.size()),
            disk_full: store.disk_room() != Room::Plenty,
            digest,
            links: self.peers.link_count(),
            clock_skew_seconds: self.clock.skew_seconds(),
            version: env!("CARGO_PKG_VERSION").into(),
            repair: self.repair_report(),
            peer_bytes_sent: self.events.count(crate::events::Event::PeerBytesSent),
            traffic: self.traffic(),
        }
    }

    /// The reports of the members that answer.
    pub(crate) async fn gather_reports(self: &Arc<Self>, view: &View) -> BTreeMap<NodeId, NodeReport> {
        let now = self.clock.uptime_micros();
        let asked = view.targets.iter().map(|target| async move {
            let peer = target.peer.as_deref();
            let is_hopeless = peer.is_some_and(|peer| peer.silence(now) > REPORT_PATIENCE);
            let patience = if is_hopeless { REPORT_PATIENCE / 10 } else { REPORT_PATIENCE };
            Some((target.node, self.request(peer, view.epoch(), Request::Report, patience).await.ok()?))
        });
        join_all(asked).await.into_iter().flatten().collect()
    }

    pub async fn status(self: &Arc<Self>) -> ClusterStatus {
        let Some(view) = self.view() else { return ClusterStatus::default() };
        let (map, mut reports) = (&view.map, self.gather_reports(&view).await);
        let describe = |member: &roundel_ring::Member| {
            let report = reports.remove(&member.node);
            let contact = if member.node == self.id {
                Some(self.contact())
            } else {
                self.peers.get(member.node).and_then(|peer| peer.contact())
            };
            let known = report.clone().unwrap_or_default();
            NodeStatus {
                name: member.name.clone(),
                zone: member.zone.clone(),
                weight: member.weight,
                up: report.is_some(),
                ready: known.ready,
                items: known.usage.items,
                tombstones: known.usage.tombstones,
                digest: report.as_ref().map(|report| format!("{:016x}", report.digest)).unwrap_or_default(),
                links: known.links,
                addresses: contact.map(|contact| contact.addresses).unwrap_or_default(),
                report,
            }
        };
        let nodes: Vec<NodeStatus> = map.members().map(describe).collect();
        let is_current = self.view().is_some_and(|newest| newest.map.change.is_none() && newest.map.ring == map.ring);
        let is_seen_up = view.peers().all(|peer| peer.is_up());
        let is_in_step =
            |node: &NodeStatus| node.ready && node.report.as_ref().is_some_and(|report| report.epoch >= map.epoch);
        ClusterStatus {
            cluster: map.cluster.to_string(),
            epoch: map.epoch.0,
            cache: map.cache,
            replicas: map.ring.replicas(),
            settled: map.change.is_none() && is_current && is_seen_up && nodes.iter().all(is_in_step),
            changing: map.change.is_some(),
            purge_stalled: map.purge.is_syncing() && nodes.iter().any(|node| !node.up),
            nodes,
        }
    }
}
