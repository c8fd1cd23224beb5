//! Listing the items of partitions, as fresh as a get of each would be.
//!
//! A key that was acknowledged before the scan is on a majority, so the keys of any majority
//! include it. Each is then read like any other.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use roundel_ring::Partition;
use tokio::time::{Instant, sleep};

use super::Deadline;
use crate::command::{Cause, Command, Failure, Get, Op, Outcome, Scanned, batch_that_fits};
use crate::node::Node;
use crate::repair::{Listing, list_keys};
use crate::settings::Quorum;
use crate::view::{Seats, TargetId, View};

/// How many partitions one call lists.
const MOST_PARTITIONS: usize = 16;
/// A call takes no further partition once it has this many bytes.
const RESULT_TARGET: usize = 2 << 20;
const LISTING_PATIENCE: Duration = Duration::from_millis(500);

impl Node {
    pub(crate) async fn scan_partitions(
        &self,
        partitions: &[Partition],
        prefix: &[u8],
        values: bool,
    ) -> Result<(usize, Vec<Scanned>), Failure> {
        let partitions = &partitions[..partitions.len().min(MOST_PARTITIONS)];
        let keys = self.keys_of(partitions, prefix).await.map_err(Failure::NotApplied)?;
        let (mut found, mut bytes, mut outcomes) = (Vec::new(), 0, Vec::new());
        let (mut taken, mut batch) = (0, 8);
        for keys in keys {
            let mut rest = &keys[..];
            while let keys @ [_, ..] = &rest[..batch.min(rest.len())] {
                let op = Op::Get(Get { peek: true, ..Get::default() });
                let get = |key| Command { key: Cow::Borrowed(key), op: op.clone(), quorum: Some(Quorum::Majority) };
                if self.is_cut_off() {
                    return Err(Failure::NotApplied(Cause::NoQuorum));
                }
                let gets: Vec<_> = keys.iter().map(|key| get(&key[..])).collect();
                self.run_batch(&gets, &mut outcomes).await;
                outcomes.truncate(batch_that_fits(&gets, &outcomes).unwrap_or(gets.len()));
                rest = &rest[outcomes.len()..];
                let mut longest = 1;
                for (key, outcome) in keys.iter().zip(outcomes.drain(..)) {
                    match outcome {
                        Outcome::Failed(failure) => return Err(failure),
                        Outcome::Hit { mut item, .. } => {
                            let length = item.value.len();
                            longest = longest.max(length);
                            item.value = if values { item.value } else { Bytes::new() };
                            bytes += key.len() + item.value.len() + size_of::<Scanned>();
                            found.push(Scanned { key: key.clone(), item, length });
                        }
                        _ => {}
                    }
                }
                batch = (RESULT_TARGET / longest).clamp(1, 1024);
            }
            taken += 1;
            if bytes > RESULT_TARGET {
                break;
            }
        }
        Ok((taken, found))
    }

    /// For each partition, the keys that hold a value on any of a majority of its replicas.
    async fn keys_of(&self, partitions: &[Partition], prefix: &[u8]) -> Result<Vec<Vec<Bytes>>, Cause> {
        let deadline = Deadline::from(Instant::now()).end;
        loop {
            let view = self.serving_view(deadline).await?;
            if let Some(keys) = self.list_under(&view, partitions, prefix).await {
                return Ok(keys);
            }
            if Instant::now() + LISTING_PATIENCE > deadline {
                return Err(Cause::NoQuorum);
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn list_under(&self, view: &View, partitions: &[Partition], prefix: &[u8]) -> Option<Vec<Vec<Bytes>>> {
        let now = self.clock.uptime_micros();
        let mut errands = std::collections::BTreeMap::<TargetId, Vec<usize>>::new();
        for (place, &partition) in partitions.iter().enumerate() {
            let group = view.group(view.group_id(partition));
            let mut chosen: Seats = 0;
            for (seat, target) in group.seated() {
                let is_live = match &view.target(target).peer {
                    Some(peer) => peer.is_responsive(now, LISTING_PATIENCE / 2),
                    None => self.pin_for_voting(view.epoch()).is_ok(),
                };
                if is_live && !group.is_met_by(chosen, Quorum::Majority) {
                    chosen |= seat;
                    errands.entry(target).or_default().push(place);
                }
            }
            group.is_met_by(chosen, Quorum::Majority).then_some(())?;
        }
        // Our own keys first, with their digests: a replica that has the same need send none.
        let mut keys: Vec<Vec<Bytes>> = Vec::new();
        let mut digests = Vec::new();
        for &partition in partitions {
            let (digest, own) = list_keys(&view.store, partition, prefix, None);
            digests.push(digest);
            keys.push(Listing::keys(&own).collect());
        }
        let errands: Vec<_> = errands
            .into_iter()
            .filter_map(|(target, places)| Some((view.target(target).peer.as_ref()?, places)))
            .collect();
        let listings = errands.iter().map(|(peer, places)| {
            let wanted = places.iter().map(|&place| (partitions[place], digests[place])).collect();
            self.list_remotely(view, peer, wanted, prefix, LISTING_PATIENCE)
        });
        for ((_, places), listing) in errands.iter().zip(join_all(listings).await) {
            for (&place, theirs) in places.iter().zip(listing.ok()?.0).filter(|(_, theirs)| !theirs.is_empty()) {
                keys[place].extend(Listing::keys(&theirs));
                keys[place].sort_unstable();
                keys[place].dedup();
            }
        }
        Some(keys)
    }
}
