//! Where one key lives: its replicas, what each holds, and how a message gets there.
//!
//! It reads each replica by itself and repairs nothing, so it shows disagreement as it is.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use roundel_ring::{Fingers, MAX_HOPS, Member, NodeId, Partition, Ring};
use serde::{Deserialize, Serialize};

use super::ChangeError;
use crate::node::Node;
use crate::peer::control::Request;
use crate::store::Kind;

const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Location {
    pub partition: usize,
    /// The node that was asked, where routes begin.
    pub from: String,
    /// In successor order, and then those that a change under way is adding.
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replica {
    pub name: String,
    pub zone: String,
    /// `None` if it did not answer.
    pub held: Option<Held>,
    /// Messages go to it directly. Otherwise they take `route`.
    pub is_linked: bool,
    /// The way there by fingers alone, round nodes that are down. Empty for the node that was asked.
    pub route: Vec<String>,
}

/// One replica's version of a key, without its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    /// `value`, `deleted`, `expired or evicted` or `nothing`.
    pub kind: String,
    pub stamp: u64,
    /// Zero unless an atomic command made it.
    pub ballot: u64,
    pub bytes: usize,
}

impl Node {
    pub async fn locate(self: &Arc<Self>, key: &[u8]) -> Result<Location, ChangeError> {
        let view = &self.view().ok_or(ChangeError::NotJoined)?;
        let (map, partition) = (&view.map, Partition::of(key));
        let mut replicas: Vec<&Member> = Vec::new();
        for ring in [&map.ring, map.target()] {
            for member in ring.replicas_of(partition).iter().map(|&index| &ring.members()[usize::from(index)]) {
                if replicas.iter().all(|listed| listed.node != member.node) {
                    replicas.push(member);
                }
            }
        }
        let describe = |member: &Member| {
            let peer = self.peers.get(member.node).filter(|_| member.node != self.id);
            let route = self.finger_route(map.target(), member.node);
            let route = route.into_iter().filter_map(|node| Some(map.member(node)?.name.clone())).collect();
            let (name, zone) = (member.name.clone(), member.zone.clone());
            async move {
                let request = Request::Inspect(Bytes::copy_from_slice(key));
                let held = self.request(peer.as_deref(), view.epoch(), request, PATIENCE).await.ok();
                Replica { name, zone, held, is_linked: peer.is_some_and(|peer| peer.working_link().is_some()), route }
            }
        };
        let replicas: Vec<_> = replicas.into_iter().map(describe).collect();
        Ok(Location { partition: partition.index(), from: self.name.clone(), replicas: join_all(replicas).await })
    }

    pub(crate) fn inspect(&self, key: &[u8]) -> Held {
        let store = self.store();
        let (mut access, key) = (store.access(), store.hasher.key(key));
        let record = access.shard(key.partition()).read(&key, false).record;
        let kind = match record.version.kind {
            Kind::Absent => "nothing",
            Kind::Value => "value",
            Kind::Deleted => "deleted",
            Kind::Reaped => "expired or evicted",
        };
        let bytes = record.borrowed().item.value.len();
        Held { kind: kind.into(), stamp: record.version.stamp.0, ballot: record.version.ballot.0, bytes }
    }

    /// The hops after this node. Only its own broken links are known to it.
    fn finger_route(&self, ring: &Ring, target: NodeId) -> Vec<NodeId> {
        let mut path = vec![self.id];
        while let Some(&here) = path.last().filter(|&&here| here != target && path.len() <= MAX_HOPS) {
            let is_usable = |&next: &NodeId| {
                let works = |peer: Arc<crate::peer::Peer>| {
                    if here == self.id { peer.working_link().is_some() } else { peer.is_up() }
                };
                !path.contains(&next) && self.peers.get(next).is_some_and(works)
            };
            let next = Fingers::new(ring, here).next_hops(target).find(is_usable);
            path.push(next.unwrap_or(target));
        }
        path.split_off(1)
    }
}
