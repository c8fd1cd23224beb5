//! Taking from one peer all that it has and this node lacks.
//!
//! When a pull succeeds, this node holds on disk, for every key of the partitions, a version at
//! least as high as the peer held at some moment after the pull began. Transfers and purges rest on that.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use roundel_ring::{Partition, PartitionSet, Stamp};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::donor::{Batch, Digests, Listing, SyncRequest, bucket_digests, leaves, root, word_bytes, words};
use crate::codec::{Take, put_bytes};
use crate::events::Event;
use crate::node::{Haste, Node};
use crate::peer::Peer;
use crate::peer::calls::Rebuff;
use crate::peer::control::Request;
use crate::peer::wire::{self, Kind};
use crate::replica::merge_records;
use crate::store::Record;
use crate::view::View;

const PATIENCE: Duration = Duration::from_secs(3);
const KEYS_PER_BUCKET: usize = 6;
/// Records that one request has this node look at, or ask for.
const STEP: usize = 2048;
/// Long enough for copies that are on their way to arrive.
const SECOND_LOOK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Records only, from whoever answers.
    Repair,
    /// Records, from a replica that is fit to vote.
    Purge,
    /// Records and promises, from a replica that is fit to vote.
    Transfer,
    /// Records and promises, from whoever answers.
    Mend,
}

struct Pull<'a> {
    node: &'a Node,
    view: &'a View,
    peer: &'a Peer,
    /// Records that were newer than ours.
    taken: &'a mut u64,
    /// For want of room it takes only tombstones, which make room, and so it cannot succeed.
    only_tombstones: bool,
}

impl Node {
    /// It fails if the map changes.
    pub(crate) async fn pull(
        &self,
        view: &View,
        peer: &Peer,
        partitions: &PartitionSet,
        purpose: Purpose,
    ) -> Result<(), Rebuff> {
        self.pull_counting(view, peer, partitions, purpose, &mut 0).await
    }

    /// Adds the records that it takes to `taken`, even if it then fails.
    pub(super) async fn pull_counting(
        &self,
        view: &View,
        peer: &Peer,
        partitions: &PartitionSet,
        purpose: Purpose,
        taken: &mut u64,
    ) -> Result<(), Rebuff> {
        let only_tombstones = purpose == Purpose::Repair && !view.store.has_room();
        let mut pull = Pull { node: self, view, peer, taken, only_tombstones };
        let as_voter = matches!(purpose, Purpose::Purge | Purpose::Transfer);
        let mut differing = pull.differing(partitions, as_voter).await?;
        // Under load, most differences are writes in flight. Looking again is cheaper than comparing.
        while self.is_busy() {
            let Some(first) = differing.iter().next() else { break };
            sleep(SECOND_LOOK).await;
            let before = differing.len();
            differing = pull.differing(&differing, as_voter).await?;
            let records_spared = (before - differing.len()) * view.store.access().shard(first).entry_count(first);
            if records_spared < STEP {
                break;
            }
        }
        pull.compare(&differing.iter().collect::<Vec<_>>()).await?;
        if matches!(purpose, Purpose::Transfer | Purpose::Mend) {
            pull.take_promises(&partitions.iter().collect::<Vec<_>>()).await?;
        }
        if purpose != Purpose::Repair {
            // A flush since the digests may have hidden records from the listing.
            pull.differing(&PartitionSet::default(), as_voter).await?;
        }
        if *pull.taken > 0 || purpose != Purpose::Repair {
            view.store.sync().await.map_err(|_| Rebuff::Unavailable)?;
        }
        if only_tombstones && !differing.is_empty() { Err(Rebuff::Unavailable) } else { Ok(()) }
    }

    pub(crate) async fn list_remotely(
        &self,
        view: &View,
        peer: &Arc<Peer>,
        partitions: Vec<(Partition, u64)>,
        prefix: &[u8],
        patience: Duration,
    ) -> Result<Listing, Rebuff> {
        let request = Request::Sync(SyncRequest::Keys { partitions, prefix: Bytes::copy_from_slice(prefix) });
        self.shared().request(Some(peer), view.epoch(), request, patience).await
    }
}

impl Pull<'_> {
    async fn ask<T: DeserializeOwned>(&self, request: SyncRequest) -> Result<T, Rebuff> {
        let body = wire::pack(&Request::Sync(request));
        self.node.events.add(Event::RepairBytes, body.len());
        let answer = self.node.call(self.peer, (Kind::Control, self.view.epoch()), &body, PATIENCE).await?;
        wire::unpack(&answer).ok_or(Rebuff::Unavailable)
    }

    /// Asks, takes the records that come, and lets clients have their turn.
    async fn ask_for_batch(&mut self, request: SyncRequest) -> Result<Batch, Rebuff> {
        let batch: Batch = self.ask(request).await?;
        let store = &self.view.store;
        if batch.covered == 0 {
            return Err(Rebuff::Unavailable);
        }
        let taken = {
            let _pinned = self.node.pin_epoch(self.view.epoch())?;
            merge_records(store, &batch.records)?.0
        };
        *self.taken += taken as u64;
        self.node.events.add(Event::RecordRepaired, taken);
        // In small steps, so that a client's write never finds much ahead of it in the log.
        if store.log().is_some_and(|log| log.backlog() > if self.node.is_busy() { 128 << 10 } else { 1 << 20 }) {
            store.sync().await.map_err(|_| Rebuff::Unavailable)?;
        }
        self.node.give_way().await;
        Ok(batch)
    }

    async fn differing(&self, partitions: &PartitionSet, as_voter: bool) -> Result<PartitionSet, Rebuff> {
        let store = &self.view.store;
        self.node.tidy(store, Haste::Gently).await;
        let ours = leaves(store, partitions);
        let request = SyncRequest::Digests { partitions: Box::new(partitions.clone()), root: root(&ours), as_voter };
        let theirs: Digests = self.ask(request).await?;
        self.node.clock.observe(theirs.highest);
        store.flush(theirs.flushed);
        let pairs = partitions.iter().zip(ours).zip(words(&theirs.leaves));
        Ok(pairs
            .filter(|&((_, ours), theirs)| ours != theirs && theirs != 0)
            .map(|((partition, _), _)| partition)
            .collect())
    }

    async fn compare(&mut self, mut partitions: &[Partition]) -> Result<(), Rebuff> {
        while !partitions.is_empty() {
            let mut effort = 0;
            let describe = |&partition: &Partition| {
                let mut access = self.view.store.access();
                let shard = access.shard(partition);
                let entries = shard.entry_count(partition);
                (effort < STEP).then(|| {
                    effort += entries + 8;
                    // Without any bucket, the peer would send whole records.
                    let buckets = entries.div_ceil(KEYS_PER_BUCKET).max(self.only_tombstones.into());
                    (partition, word_bytes(&bucket_digests(shard, partition, buckets)))
                })
            };
            let request = SyncRequest::Compare(partitions.iter().map_while(describe).collect());
            let batch = self.ask_for_batch(request).await?;
            self.fetch(self.lacking(&batch.listing).ok_or(Rebuff::Unavailable)?).await?;
            partitions = partitions.get(batch.covered..).ok_or(Rebuff::Unavailable)?;
        }
        Ok(())
    }

    fn lacking<'k>(&self, mut listing: &'k [u8]) -> Option<Vec<&'k [u8]>> {
        let (mut access, mut keys) = (self.view.store.access(), Vec::new());
        while !listing.is_empty() {
            let (key, record) = Record::decode(&mut listing)?;
            let key = self.view.store.hasher.key(key);
            let is_wanted = !(self.only_tombstones && record.is_value());
            if is_wanted && access.shard(key.partition()).lacks(&key, record.version) {
                keys.push(key.bytes);
            }
        }
        Some(keys)
    }

    async fn fetch(&mut self, keys: Vec<&[u8]>) -> Result<(), Rebuff> {
        let mut keys = &keys[..];
        while !keys.is_empty() {
            let mut list = Vec::new();
            keys.iter().take(STEP / 2).for_each(|key| put_bytes(&mut list, key));
            let batch = self.ask_for_batch(SyncRequest::Fetch(list.into())).await?;
            keys = keys.get(batch.covered..).ok_or(Rebuff::Unavailable)?;
        }
        Ok(())
    }

    async fn take_promises(&mut self, mut partitions: &[Partition]) -> Result<(), Rebuff> {
        while !partitions.is_empty() {
            let batch =
                self.ask_for_batch(SyncRequest::Promises(partitions.iter().take(256).copied().collect())).await?;
            let _pinned = self.node.pin_epoch(self.view.epoch())?;
            let (mut access, mut listing) = (self.view.store.access(), &batch.listing[..]);
            while !listing.is_empty() {
                let (key, promise) = listing.take_bytes().zip(listing.take_u64()).ok_or(Rebuff::Unavailable)?;
                let key = self.view.store.hasher.key(key);
                access.shard(key.partition()).merge_promise(&key, Stamp(promise));
            }
            partitions = partitions.get(batch.covered..).ok_or(Rebuff::Unavailable)?;
        }
        Ok(())
    }
}
