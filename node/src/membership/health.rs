//! How close the cluster is to losing a key, worked out from the ring and from who answers.

use std::collections::BTreeSet;

use roundel_ring::{Member, Partition};
use serde::{Deserialize, Serialize};

use super::status::Reports;
use crate::view::{Group, Seats, View};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// How many more nodes can fail, whichever they are, with a majority left for every key.
    pub failures_tolerated: usize,
    /// The members have zones, and any one of them can fail whole.
    pub zone_loss_tolerated: bool,
    /// Those without a majority of their replicas.
    pub unavailable_partitions: usize,
    /// Those that the change under way cannot move, for want of old replicas.
    pub stranded_partitions: usize,
    /// Enough members are up to decide a change.
    pub has_map_majority: bool,
}

impl Health {
    pub(super) fn of(view: &View, reports: &Reports) -> Self {
        let map = &view.map;
        let members: Vec<&Member> = map.members().collect();
        let votes = |member: &Member| reports.get(&member.node).is_some_and(|report| report.life == Some(member.life));
        let margins = |is_up: &dyn Fn(&Member) -> bool| -> Vec<_> {
            view.groups.iter().map(|group| margin(group, |target| is_up(members[target]))).collect()
        };
        let now = margins(&votes);
        let zones: BTreeSet<&str> =
            members.iter().map(|member| &*member.zone).filter(|zone| !zone.is_empty()).collect();
        let can_lose = |zone: &&str| !margins(&|member| votes(member) && member.zone != *zone).contains(&None);
        let voters = map.voters();
        Self {
            failures_tolerated: now.iter().copied().min().flatten().unwrap_or(0),
            zone_loss_tolerated: !zones.is_empty() && zones.iter().all(can_lose),
            unavailable_partitions: Partition::all()
                .filter(|&at| now[usize::from(view.group_id(at))].is_none())
                .count(),
            stranded_partitions: map.stranded(|member| !votes(member)).len(),
            has_map_majority: voters.iter().filter(|voter| reports.contains_key(voter)).count() > voters.len() / 2,
        }
    }

    /// Whether removing the members that are down would be refused.
    pub fn needs_recovery(&self, cache: bool) -> bool {
        !self.has_map_majority || (!cache && self.unavailable_partitions > 0)
    }
}

/// How many replicas the group has beyond a majority in both rings. `None` if it has no majority.
fn margin(group: &Group, is_up: impl Fn(usize) -> bool) -> Option<usize> {
    let up: Seats = group.seated().filter(|&(_, target)| is_up(target.into())).map(|(seat, _)| seat).sum();
    let margins =
        group.sides.map(|side| ((side.seats & up).count_ones() as usize).checked_sub(usize::from(side.size / 2 + 1)));
    margins[0].min(margins[1])
}
