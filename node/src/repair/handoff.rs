//! Handing off records of partitions that this node is no replica of.
//!
//! They come from writes at quorum `any`. They lie in the store like any other, so they are durable
//! and within the memory limit. One is let go only when every replica has it on disk, and a purge
//! waits for that, so a late handoff cannot undo a delete. A node that leaves passes them on first.

use std::collections::BTreeMap;
use std::time::Duration;

use roundel_ring::{NodeId, Partition};
use tokio::time::sleep;

use crate::events::Event;
use crate::node::Node;
use crate::peer::wire::Kind;
use crate::store::Record;
use crate::view::View;

const PARCEL: usize = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(1);

impl Node {
    /// Returns whether nothing is left. `offered` remembers what the replicas that are up have been sent.
    pub(super) async fn hand_off(&self, view: &View, offered: &mut BTreeMap<Partition, (u64, usize)>) -> bool {
        let mut all_gone = true;
        for partition in Partition::all().filter(|&partition| !view.owned.contains(partition)) {
            let digest = view.store.access().shard(partition).digest(partition);
            if digest == 0 {
                offered.remove(&partition);
                continue;
            }
            let now = self.clock.uptime_micros();
            let live = view.peers_of(partition).filter(|peer| peer.is_responsive(now, PATIENCE)).count();
            let is_everyone = live == view.peers_of(partition).count();
            if offered.insert(partition, (digest, live)) == Some((digest, live)) && !is_everyone {
                all_gone = false;
                continue;
            }
            for parcel in parcels(view, partition) {
                all_gone &= self.hand_over(view, partition, &parcel).await;
            }
        }
        all_gone
    }

    /// Returns once all that this node holds for others is on a replica in the new ring. It is about
    /// to leave, so it does not wait for the replicas that are down: repair brings it to them.
    pub(super) async fn bequeath(&self, view: &View) {
        let ring = view.map.target();
        for partition in Partition::all().filter(|&partition| !view.owned.contains(partition)) {
            let is_heir =
                |node: &NodeId| ring.index_of(*node).is_some_and(|at| ring.replicas_of(partition).contains(&at));
            for parcel in parcels(view, partition).iter().filter(|parcel| !parcel.is_empty()) {
                while !self.offer(view, partition, parcel).await.iter().any(is_heir) {
                    sleep(PATIENCE / 4).await;
                }
            }
        }
    }

    /// Returns the replicas that have the parcel on disk.
    async fn offer(&self, view: &View, partition: Partition, parcel: &[u8]) -> Vec<NodeId> {
        let mut takers = Vec::new();
        for peer in view.peers_of(partition) {
            if peer.is_responsive(self.clock.uptime_micros(), PATIENCE)
                && self.call(peer, (Kind::Merge, view.epoch()), parcel, PATIENCE).await.is_ok()
            {
                takers.push(peer.node);
            }
        }
        takers
    }

    async fn hand_over(&self, view: &View, partition: Partition, mut parcel: &[u8]) -> bool {
        let all_have_it = self.offer(view, partition, parcel).await.len() == view.peers_of(partition).count();
        let Some(_pinned) = self.pin_epoch(view.epoch()).ok().filter(|_| all_have_it) else { return false };
        let mut access = view.store.access();
        while let Some((key, record)) = Record::decode(&mut parcel) {
            access.shard(partition).discard(&view.store.hasher.key(key), record.version);
            self.events.note(Event::HintDelivered);
        }
        true
    }
}

fn parcels(view: &View, partition: Partition) -> Vec<Vec<u8>> {
    let mut parcels = vec![Vec::new()];
    for (key, record) in view.store.access().shard(partition).records(partition) {
        match parcels.last_mut().filter(|parcel| parcel.len() < PARCEL) {
            Some(parcel) => record.encode(key, parcel),
            None => record.encode(key, parcels.push_mut(Vec::new())),
        }
    }
    parcels
}
