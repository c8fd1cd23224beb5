//! What a change would move, for an operator to read before it does.

use roundel_ring::{ClusterMap, Moves, Partition, Ring};
use serde::{Deserialize, Serialize};

use super::status::Reports;
use crate::command::Usage;

/// Sizes are estimates, from the mean size of a partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// Every node of either ring.
    pub nodes: Vec<PlannedNode>,
    pub partition_items: f64,
    pub partition_bytes: f64,
    /// Of each key, afterwards.
    pub copies: usize,
    /// Members that a recovery gives up on.
    pub fenced: Vec<String>,
    /// Partitions that have lost most of their copies, so that the rest may be out of date.
    pub doubtful_partitions: usize,
    /// Partitions that have no intact copy left.
    pub lost_partitions: usize,
}

/// Counts are of partitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedNode {
    pub name: String,
    pub gains: usize,
    pub gives_up: usize,
    pub ends_with: usize,
}

impl Plan {
    /// What is left to do once `next` is decided.
    pub(super) fn of(next: &ClusterMap, reports: &Reports) -> Self {
        let (old, new, shares) = (&next.ring, next.target(), next.target().shares());
        let describe = |Moves { node, name, gained, lost }| PlannedNode {
            name,
            gains: gained,
            gives_up: lost,
            ends_with: new.index_of(node).map_or(0, |index| shares[usize::from(index)]),
        };
        let is_intact = |&index: &u16| {
            let member = &old.members()[usize::from(index)];
            reports.get(&member.node).is_some_and(|report| report.life == Some(member.life))
        };
        let abandoned = Partition::all().filter(|&partition| next.is_abandoned(partition));
        let (doubtful, lost): (Vec<_>, Vec<_>) =
            abandoned.partition(|&partition| !next.cache && old.replicas_of(partition).iter().any(is_intact));
        Self {
            nodes: old.moves_to(new).into_iter().map(describe).collect(),
            partition_items: per_partition(old, reports, |usage| usage.items),
            partition_bytes: per_partition(old, reports, |usage| usage.bytes),
            copies: new.copies(),
            fenced: next
                .members()
                .filter(|member| next.is_fenced(member.node))
                .map(|member| member.name.clone())
                .collect(),
            doubtful_partitions: doubtful.len(),
            lost_partitions: lost.len(),
        }
    }

    /// Partition copies that must be sent.
    pub fn moved(&self) -> usize {
        self.nodes.iter().map(|node| node.gains).sum()
    }
}

pub(super) fn per_partition(ring: &Ring, reports: &Reports, figure: impl Fn(&Usage) -> u64) -> f64 {
    let shares = ring.members().iter().zip(ring.shares());
    let reported = shares.filter_map(|(member, share)| Some((figure(&reports.get(&member.node)?.usage), share)));
    let (sum, partitions) = reported.fold((0, 0), |all, (figure, share)| (all.0 + figure, all.1 + share));
    sum as f64 / partitions.max(1) as f64
}

/// The name of a member that could not hold its share of `ring`. A cache makes room by evicting.
pub(super) fn lacks_room(map: &ClusterMap, reports: &Reports, ring: &Ring) -> Option<String> {
    let partition_bytes = per_partition(&map.ring, reports, |usage| usage.bytes);
    map.ring.moves_to(ring).into_iter().filter(|moves| moves.gained > 0).find_map(|moves| {
        let report = reports.get(&moves.node).filter(|report| !report.evicts)?;
        let needed = report.usage.bytes + (partition_bytes * moves.gained as f64) as u64;
        (needed > report.memory_budget).then_some(moves.name)
    })
}
