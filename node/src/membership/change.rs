//! The changes of ring that an operator can ask for, and the checks that keep them from losing data.

use std::sync::Arc;
use std::time::Duration;

use roundel_ring::{ClusterMap, Member, Ring, RingError};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::node::Node;
use crate::view::View;

/// How long a change may take to be decided. Moving its data has no limit.
const DECISION_TIME: Duration = Duration::from_secs(10);
const MOST_DEPARTED: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// A member that is up hands its data over, and exits.
    Leave(String),
    /// A member that is down is forgotten, and its copies are rebuilt.
    Remove(String),
    Weight(String, u32),
    Replicas(u8),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ChangeError {
    #[error("no member is named {0:?}; `roundel cluster status` lists them")]
    NoSuchMember(String),
    #[error("{0:?} is down, so it cannot hand over; start it, or use `roundel cluster remove`")]
    IsDown(String),
    #[error("{0:?} is up; use `roundel cluster leave`, which hands its data over")]
    IsUp(String),
    #[error("another change is under way; run `roundel cluster wait`, then try again")]
    Busy,
    #[error("{0} partitions have too few replicas up to move without losing writes; start the nodes that are down")]
    WouldLoseData(usize),
    #[error("{0:?} would not have the memory for its share; add a node, or raise its --memory")]
    NoRoom(String),
    #[error("a majority of the members did not answer, and the change may yet happen; see `roundel cluster status`")]
    NoMajority,
    #[error("this node has not joined its cluster yet; use --node with another")]
    NotJoined,
    #[error("the change was undone, as a node that was to receive data went down; see `roundel cluster status`")]
    RolledBack,
    #[error(transparent)]
    Ring(#[from] RingError),
}

impl Node {
    /// Makes the change, and returns once its data has moved.
    pub async fn change(self: &Arc<Self>, change: Change) -> Result<(), ChangeError> {
        self.begin_change(&change).await?;
        let view = self.view_when(|view| view.map.change.is_none()).await;
        let ring = &view.map.ring;
        let took_effect = match &change {
            Change::Leave(name) | Change::Remove(name) => ring.named(name).is_none(),
            Change::Weight(name, weight) => ring.named(name).is_some_and(|member| member.weight == *weight),
            Change::Replicas(replicas) => ring.replicas() == *replicas,
        };
        if took_effect { Ok(()) } else { Err(ChangeError::RolledBack) }
    }

    /// Returns once the joint map is decided.
    pub async fn begin_change(self: &Arc<Self>, change: &Change) -> Result<(), ChangeError> {
        self.plan_change(change).await?;
        let decided = timeout(DECISION_TIME, self.change_map(|map| self.edit_map(map, change))).await;
        decided.unwrap_or(Err(ChangeError::NoMajority)).map(drop)
    }

    /// The map that the change would begin with.
    pub async fn plan_change(self: &Arc<Self>, change: &Change) -> Result<ClusterMap, ChangeError> {
        let view = self.view().filter(|view| view.slot.is_some()).ok_or(ChangeError::NotJoined)?;
        let mut map = view.map.successor();
        self.edit_map(&mut map, change)?;
        self.lacks_room(&view, map.target()).await.map_or(Ok(map), |name| Err(ChangeError::NoRoom(name)))
    }

    /// Returns whether there was anything to change.
    fn edit_map(&self, map: &mut ClusterMap, change: &Change) -> Result<bool, ChangeError> {
        let now = self.clock.uptime_micros();
        let is_down = |member: &Member| {
            let peer = self.peers.get(member.node).filter(|_| member.node != self.id);
            peer.is_some_and(|peer| !peer.is_up() || peer.silence(now) > Duration::from_secs(2))
        };
        let target = map.target().clone();
        let named = |name: &String| target.named(name).ok_or_else(|| ChangeError::NoSuchMember(name.clone()));
        let ring = match change {
            Change::Leave(name) | Change::Remove(name)
                if target.named(name).is_none() && map.ring.named(name).is_some() =>
            {
                return Ok(false);
            }
            Change::Leave(name) if is_down(named(name)?) => return Err(ChangeError::IsDown(name.clone())),
            Change::Remove(name) if !is_down(named(name)?) => return Err(ChangeError::IsUp(name.clone())),
            Change::Leave(name) | Change::Remove(name) => target.without(named(name)?.node)?,
            Change::Weight(name, weight) => target.with_weight(named(name)?.node, *weight)?,
            Change::Replicas(replicas) => target.with_replicas(*replicas)?,
        };
        if ring == *target {
            return Ok(false);
        }
        // A removal may be just what the change under way is waiting for.
        if map.change.is_some() && !matches!(change, Change::Remove(_)) {
            return Err(ChangeError::Busy);
        }
        if let Change::Leave(name) = change {
            map.departed.drain(..map.departed.len().saturating_sub(MOST_DEPARTED - 1));
            map.departed.push(named(name)?.node);
        }
        map.head_for(Arc::new(ring));
        match map.stranded(is_down).len() {
            stranded if stranded > 0 && !(map.cache && matches!(change, Change::Remove(_))) => {
                Err(ChangeError::WouldLoseData(stranded))
            }
            _ => Ok(true),
        }
    }

    /// The name of a member that could not hold its share of `ring`. A cache that evicts always can.
    pub(super) async fn lacks_room(self: &Arc<Self>, view: &View, ring: &Ring) -> Option<String> {
        if view.store.evicts() {
            return None;
        }
        let reports = self.gather_reports(view).await;
        let old = &view.map.ring;
        let reported = old.members().iter().zip(old.shares());
        let reported =
            reported.filter_map(|(member, share)| Some((reports.get(&member.node)?.usage.bytes, share as u64)));
        let (bytes, partitions) = reported.fold((0, 0), |sum, (bytes, share)| (sum.0 + bytes, sum.1 + share));
        let per_partition = bytes / partitions.max(1);
        old.moves_to(ring).into_iter().filter(|moves| moves.gained > 0).find_map(|moves| {
            let report = reports.get(&moves.node)?;
            (report.usage.bytes + per_partition * moves.gained as u64 > report.memory_budget).then_some(moves.name)
        })
    }
}
