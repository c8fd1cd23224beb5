//! Letting a key's former proposer finish before another node runs a round on it.
//!
//! A new map makes a store count its votes afresh. If another proposer gets in before the store has
//! been sent again, its outcome is unknown. So just after a change of map, a node first asks the
//! former proposer to say when its rounds from the old map have ended. Safety does not rest on this.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use roundel_ring::{Partition, Ring};
use tokio::time::Instant;

use crate::node::Node;
use crate::peer::control::Request;
use crate::peer::wire::{self, Kind};
use crate::settings::REQUEST_DEADLINE;
use crate::view::View;

const PATIENCE: Duration = Duration::from_millis(600);

/// The rings of recent maps, each with the time by which all rounds under it must have ended.
#[derive(Default)]
pub struct FormerRings(Vec<(Arc<Ring>, Instant)>);

impl FormerRings {
    pub fn after(old: &View) -> Self {
        let earlier = old.former_rings.recent().filter(|(ring, _)| *ring != old.map.ring).cloned();
        Self(earlier.chain([(old.map.ring.clone(), Instant::now() + REQUEST_DEADLINE)]).collect())
    }

    fn recent(&self) -> impl Iterator<Item = &(Arc<Ring>, Instant)> {
        let now = Instant::now();
        self.0.iter().filter(move |(_, until)| now < *until)
    }

    pub(super) fn matter(&self) -> bool {
        self.recent().next().is_some()
    }
}

impl Node {
    pub(super) async fn await_handover(&self, view: &View, partitions: Vec<Partition>) {
        let mut proposers = BTreeSet::new();
        for (ring, _) in view.former_rings.recent() {
            proposers.extend(partitions.iter().map(|&at| ring.members()[usize::from(ring.replicas_of(at)[0])].node));
        }
        proposers.remove(&self.id);
        let now = self.clock.uptime_micros();
        let mut peers: Vec<_> = proposers.into_iter().filter_map(|node| self.peers.get(node)).collect();
        peers.retain(|peer| peer.silence(now) < PATIENCE / 2);
        if !peers.is_empty() {
            let request = &wire::pack(&Request::Drain);
            join_all(peers.iter().map(|peer| self.call(peer, (Kind::Control, view.epoch()), request, PATIENCE))).await;
        }
    }
}
