//! What each member says of itself, gathered into one picture of the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use roundel_ring::{Epoch, Life, Member, NodeId, PARTITIONS, Partition, Ring};
use serde::{Deserialize, Serialize};

use super::Health;
use crate::command::Usage;
use crate::events::Event;
use crate::node::{Haste, Node};
use crate::peer::control::Request;
use crate::repair::{RepairReport, TransferProgress, leaves, root};
use crate::settings::Addresses;
use crate::store::log::Room;
use crate::view::View;

const REPORT_PATIENCE: Duration = Duration::from_millis(1500);

pub(super) type Reports = BTreeMap<NodeId, NodeReport>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    pub epoch: Epoch,
    /// `None` while it has no place in the map.
    pub life: Option<Life>,
    pub ready: bool,
    pub usage: Usage,
    /// What its records may take of its memory.
    pub memory_budget: u64,
    pub evicts: bool,
    pub disk_bytes: u64,
    pub disk_full: bool,
    pub digest: u64,
    pub links: usize,
    /// Messages that reached it through other nodes, and the hops that they took in all.
    pub routed: u64,
    pub route_hops: u64,
    pub transfer: Option<TransferProgress>,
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
    /// Tombstones cannot be purged, because a member is down or its disk is full.
    pub purge_stalled: bool,
    #[serde(flatten)]
    pub health: Health,
    /// Of all nodes together, while the ring is changing.
    pub transfer: Option<TransferProgress>,
    pub nodes: Vec<NodeStatus>,
}

/// A member's part in the change under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Movement {
    Joining,
    Leaving,
    /// It came back empty, or took the place of another.
    Refilling,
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
    /// The partitions that it holds a copy of, and those whose atomic commands it runs.
    pub partitions: usize,
    pub first_for: usize,
    /// The fraction of all keys that it holds: now, and once the change under way has ended.
    pub share: f64,
    pub target_share: f64,
    pub movement: Option<Movement>,
    /// How long gossip has had it down.
    pub down_seconds: Option<u64>,
    pub addresses: Addresses,
    pub report: Option<NodeReport>,
}

impl Node {
    pub(crate) async fn report(&self) -> NodeReport {
        let store = self.store();
        // Sweeping first keeps what has been flushed or purged out of the counts.
        self.tidy(&store, Haste::Awaited).await;
        let digest = root(&leaves(&store, &Partition::all().collect()));
        NodeReport {
            epoch: self.epoch(),
            life: self.is_member().then_some(store.life),
            ready: self.is_ready(),
            usage: store.usage(),
            memory_budget: store.memory().budget(),
            evicts: store.evicts(),
            disk_bytes: store.log().map_or(0, |log| log.size()),
            disk_full: store.disk_room() != Room::Plenty,
            digest,
            links: self.peers.link_count(),
            routed: self.events.count(Event::Routed),
            route_hops: self.events.count(Event::RouteHops),
            transfer: self.transfer_progress(),
            clock_skew_seconds: self.clock.skew_seconds(),
            version: env!("CARGO_PKG_VERSION").into(),
            repair: self.repair_report(),
            peer_bytes_sent: self.events.count(Event::PeerBytesSent),
            traffic: self.traffic(),
        }
    }

    /// The reports of the members that answer.
    pub(crate) async fn gather_reports(self: &Arc<Self>, view: &View) -> Reports {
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
        let health = Health::of(&view, &reports);
        let transfer = map.change.as_ref().map(|change| {
            let parts =
                || reports.values().filter(|report| report.epoch == map.epoch).flat_map(|report| report.transfer);
            TransferProgress {
                done: parts().map(|part| part.done).sum(),
                total: map.ring.moves_to(&change.ring).iter().map(|moves| moves.gained).sum(),
                records: parts().map(|part| part.records).sum(),
            }
        });
        let (shares, target_shares, firsts) = (map.ring.shares(), map.target().shares(), first_places(&map.ring));
        let describe = |member: &Member| {
            let count =
                |ring: &Ring, counts: &[usize]| ring.index_of(member.node).map_or(0, |at| counts[usize::from(at)]);
            let movement = match (map.ring.named(&member.name), map.target().member(member.node)) {
                (None, _) => Some(Movement::Joining),
                (_, None) => Some(Movement::Leaving),
                (Some(old), Some(new)) => (old.life != new.life).then_some(Movement::Refilling),
            };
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
                partitions: count(&map.ring, &shares),
                first_for: count(&map.ring, &firsts),
                share: count(&map.ring, &shares) as f64 / PARTITIONS as f64,
                target_share: count(map.target(), &target_shares) as f64 / PARTITIONS as f64,
                movement,
                down_seconds: self.down_for(member.node).filter(|_| report.is_none()).map(|time| time.as_secs()),
                addresses: contact.map(|contact| contact.addresses).unwrap_or_default(),
                report,
            }
        };
        let is_not_succeeded = |member: &&Member| !map.is_replaced(member);
        let nodes: Vec<NodeStatus> = map.members().filter(is_not_succeeded).map(describe).collect();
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
            purge_stalled: map.purge.is_syncing()
                && nodes.iter().any(|node| node.report.as_ref().is_none_or(|report| report.disk_full)),
            health,
            transfer,
            nodes,
        }
    }
}

fn first_places(ring: &Ring) -> Vec<usize> {
    let mut counts = vec![0; ring.members().len()];
    Partition::all().for_each(|partition| counts[usize::from(ring.replicas_of(partition)[0])] += 1);
    counts
}
