//! A pass of anti-entropy that an operator has asked for: every member pulls from each fellow replica now.
//!
//! A pass keeps no state. It is cut into slices of the ring, so that the caller can show progress and stop at will.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use roundel_ring::{NodeId, PartitionSet};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::pull::Purpose;
use crate::node::Node;
use crate::peer::Peer;
use crate::peer::calls::Rebuff;
use crate::peer::control::Request;

/// A member is waited for as long as it shows signs of life, and no longer than this.
const LONGEST_PASS: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(2);
/// A purge changes the map three times, and each change ends a pull.
const TRIES: usize = 12;

/// What a pass did on one member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mended {
    pub name: String,
    /// It made the pass. If not, it is down or is not serving as a replica yet.
    pub ran: bool,
    /// Values and tombstones that it took because they were newer than its own.
    pub records: u64,
    /// Fellow replicas that it could not finish comparing with.
    pub unfinished: BTreeSet<String>,
}

impl Mended {
    /// Adds another slice of the same member's pass.
    pub fn absorb(&mut self, slice: Self) {
        self.ran &= slice.ran;
        self.records += slice.records;
        self.unfinished.extend(slice.unfinished);
    }
}

impl Node {
    /// Repairs these partitions on every member. Empty if this node has not joined a cluster.
    pub async fn repair_cluster(self: &Arc<Self>, partitions: Range<usize>) -> Vec<Mended> {
        let Some(view) = self.view() else { return Vec::new() };
        let (view, partitions) = (&view, &partitions);
        let passes = view.map.members().map(|member| async move {
            let peer = self.peers.get(member.node).filter(|_| member.node != self.id);
            let asked = self.request(peer.as_deref(), view.epoch(), Request::Repair(partitions.clone()), LONGEST_PASS);
            let mended = tokio::select! {
                biased;
                mended = asked => mended.unwrap_or_default(),
                () = self.lost(peer.as_deref()) => Mended::default(),
            };
            Mended { name: member.name.clone(), ..mended }
        });
        join_all(passes).await
    }

    /// Resolves once an answer from `peer` is not worth waiting for: it is down, silent or has restarted.
    async fn lost(&self, peer: Option<&Peer>) {
        let Some(peer) = peer else { return std::future::pending().await };
        let starts = || peer.contact().map(|contact| contact.generation.0);
        let first = starts();
        while peer.is_up() && peer.silence(self.clock.uptime_micros()) < 2 * PATIENCE && starts() == first {
            sleep(PATIENCE / 20).await;
        }
    }

    /// This member's share of a pass.
    pub(crate) async fn repair_here(&self, partitions: Range<usize>) -> Result<Mended, Rebuff> {
        let view = self.view().filter(|view| view.slot.is_some()).ok_or(Rebuff::Unavailable)?;
        let mut mended = Mended { ran: true, ..Mended::default() };
        for (peer, _) in view.fellows() {
            if !self.pull_under_any_map(peer.node, &partitions, &mut mended.records).await {
                mended.unfinished.extend(view.map.member(peer.node).map(|member| member.name.clone()));
            }
        }
        Ok(mended)
    }

    /// Returns whether it finished.
    async fn pull_under_any_map(&self, from: NodeId, partitions: &Range<usize>, records: &mut u64) -> bool {
        for _ in 0..TRIES {
            let view = self.view_when(|_| true).await;
            let Some((peer, shared)) = view.fellows().into_iter().find(|(peer, _)| peer.node == from) else {
                return true;
            };
            if !peer.is_up() || !peer.is_responsive(self.clock.uptime_micros(), PATIENCE) {
                return false;
            }
            let wanted: PartitionSet = shared.iter().filter(|it| partitions.contains(&it.index())).collect();
            match self.pull_counting(&view, &peer, &wanted, Purpose::Repair, records).await {
                Ok(()) => return true,
                Err(Rebuff::Stale) => _ = timeout(PATIENCE, self.view_after(&view)).await,
                Err(_) if self.epoch() > view.epoch() => {}
                Err(_) => return false,
            }
        }
        false
    }
}
