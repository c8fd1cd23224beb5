//! Saving what a damaged log still holds, for partitions that have no intact majority left.
//!
//! Such a log may lack any write or delete, so it is read only once an operator has forced a
//! recovery. Its records are merged like any others: they win only where nothing newer survives.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;

use super::duties::RETRY;
use crate::node::Node;
use crate::peer::wire::Kind;
use crate::replica::merge_records;
use crate::store::Store;
use crate::view::{Target, View};

const PARCEL: usize = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(3);

impl Node {
    /// Hands the former life's records of abandoned partitions to all their new replicas.
    pub(super) async fn salvage(&self, view: &View) {
        let map = &view.map;
        let held = map.ring.partitions_of(self.id);
        let wanted: Vec<_> = held.iter().filter(|&partition| !map.cache && map.is_abandoned(partition)).collect();
        if wanted.is_empty() {
            return;
        }
        // A life that the ring has since forgotten may hold keys whose tombstones are purged.
        let former = self.keeper.lock().await.saved.former_life;
        let Some(life) = former.filter(|&life| map.ring.member(self.id).is_some_and(|me| me.life == life)) else {
            return;
        };
        let remains = match Store::salvage(self.store_options(life, false), self.host.disk.clone()).await {
            Ok(remains) => remains,
            Err(error) => return tracing::error!("nothing can be saved from this node's damaged log: {error}"),
        };
        tracing::warn!("saving what is left of this node's damaged log: {} items", remains.counts().values);
        view.store.flush(remains.flushed());
        let mut parcels = BTreeMap::<_, Vec<u8>>::new();
        for partition in wanted {
            let mut records = Vec::new();
            {
                let mut access = remains.access();
                let shard = access.shard(partition);
                shard.records(partition).for_each(|(key, record)| record.encode(key, &mut records));
                // As it goes, so that the node never holds its data twice.
                shard.drop_partition(partition);
                shard.tidy(partition);
            }
            // The new ring's members are the first targets.
            for &heir in map.target().replicas_of(partition) {
                let parcel = parcels.entry(heir).or_default();
                parcel.extend_from_slice(&records);
                if parcel.len() > PARCEL {
                    self.deliver_salvage(view, view.target(heir), &std::mem::take(parcel)).await;
                }
            }
        }
        for (heir, parcel) in parcels {
            self.deliver_salvage(view, view.target(heir), &parcel).await;
        }
    }

    async fn deliver_salvage(&self, view: &View, heir: &Target, records: &[u8]) {
        loop {
            let is_taken = match &heir.peer {
                Some(peer) => self.call(peer, (Kind::Merge, view.epoch()), records, PATIENCE).await.is_ok(),
                None => merge_records(&view.store, records).is_ok() && view.store.sync().await.is_ok(),
            };
            if is_taken {
                return;
            }
            sleep(RETRY).await;
        }
    }
}
