//! The changes of ring that an operator can ask for, and the checks that keep them from losing data.

use std::sync::Arc;
use std::time::Duration;

use roundel_ring::{ClusterMap, Member, Partition, Ring, RingError};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::Plan;
use super::plan::lacks_room;
use super::status::Reports;
use crate::node::Node;
use crate::view::View;

/// How long a change may take to be decided. Moving its data has no limit.
pub(super) const DECISION_TIME: Duration = Duration::from_secs(10);
/// How long a change queues behind another before it is refused.
const QUEUE_TIME: Duration = Duration::from_secs(3);
const MOST_DEPARTED: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// A member that is up hands its data over, and exits.
    Leave(String),
    /// A member that is down is forgotten, and its copies are rebuilt.
    Remove(String),
    Weight(String, u32),
    Replicas(u8),
}

/// Unless it says otherwise, nothing has changed.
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
    #[error(
        "{0} partitions have too few replicas up to move without losing writes; start the nodes that are down, \
         or if they are lost for good see `roundel cluster recover`"
    )]
    WouldLoseData(usize),
    #[error("{0:?} is down, and the change needs it; start it, or `roundel cluster remove` all that are down at once")]
    NeedsMember(String),
    #[error("{0:?} would not have the memory for its share; add a node, or raise its --memory")]
    NoRoom(String),
    #[error(
        "a majority of the members is down, so no change can be agreed; start them, \
         or if they are lost for good see `roundel cluster recover`"
    )]
    MajorityDown,
    #[error("a majority of the members did not answer, and the change may yet happen; see `roundel cluster status`")]
    NoMajority,
    #[error("this node has not joined its cluster yet; use --node with another")]
    NotJoined,
    #[error("the change was undone, as a node that was to receive data went down; see `roundel cluster status`")]
    RolledBack,
    #[error("the node at {address} cannot join: {cause}")]
    CannotJoin { address: String, cause: String },
    #[error(
        "there is nothing to force, as every key has enough copies; `roundel cluster remove` forgets a node safely"
    )]
    NothingToRecover,
    #[error("the nodes that are down are no longer the same; run `roundel cluster recover` again")]
    LossesDiffer,
    #[error(transparent)]
    Ring(#[from] RingError),
}

/// The map, and which of its members answered just now.
pub(super) struct Survey {
    pub view: Arc<View>,
    pub reports: Reports,
    asked: Arc<View>,
}

impl Survey {
    /// A node that has joined since is taken to be up.
    pub fn is_down(&self, member: &Member) -> bool {
        !self.reports.contains_key(&member.node) && self.asked.map.member(member.node).is_some()
    }

    pub fn has_majority(&self, map: &ClusterMap) -> bool {
        let voters = map.voters();
        voters.iter().filter(|&&node| map.member(node).is_some_and(|voter| !self.is_down(voter))).count()
            > voters.len() / 2
    }

    /// Makes `map` head for `ring`, if that can be finished with the members that are up and loses nothing.
    pub fn head_for(&self, map: &mut ClusterMap, ring: Ring, is_removal: bool) -> Result<(), ChangeError> {
        if !self.has_majority(map) {
            return Err(ChangeError::MajorityDown);
        }
        // A removal may be just what the change under way is waiting for.
        if map.change.is_some() && !is_removal {
            return Err(ChangeError::Busy);
        }
        map.head_for(Arc::new(ring));
        let stranded = map.stranded(|member| self.is_down(member));
        // In a cache the driver gives such partitions up, once their replicas cannot be serving any longer.
        if !(stranded.is_empty() || map.cache && is_removal) {
            return Err(ChangeError::WouldLoseData(stranded.len()));
        }
        if let Some(member) = self.missing_replica(map) {
            return Err(ChangeError::NeedsMember(member.name.clone()));
        }
        lacks_room(map, &self.reports, map.target()).map_or(Ok(()), |name| Err(ChangeError::NoRoom(name)))
    }

    /// A member that is down, and that must take a copy or make up a moving partition's new majority.
    fn missing_replica<'a>(&self, map: &'a ClusterMap) -> Option<&'a Member> {
        let new = map.target();
        let receivers = map.ring.moves_to(new).into_iter().filter(|moves| moves.gained > 0);
        receivers.filter_map(|moves| new.member(moves.node)).find(|member| self.is_down(member)).or_else(|| {
            Partition::all().filter(|&partition| map.is_moving(partition)).find_map(|partition| {
                let replicas = new.replicas_of(partition).iter().map(|&index| &new.members()[usize::from(index)]);
                replicas.filter(|member| self.is_down(member)).nth((new.copies() - 1) / 2)
            })
        })
    }

    /// Returns whether there was anything to change.
    fn edit(&self, map: &mut ClusterMap, changes: &[Change]) -> Result<bool, ChangeError> {
        let mut ring = (**map.target()).clone();
        for change in changes {
            let named = |name: &String| ring.named(name).ok_or_else(|| ChangeError::NoSuchMember(name.clone()));
            ring = match change {
                Change::Leave(name) | Change::Remove(name)
                    if ring.named(name).is_none() && map.ring.named(name).is_some() =>
                {
                    continue;
                }
                Change::Leave(name) if self.is_down(named(name)?) => return Err(ChangeError::IsDown(name.clone())),
                Change::Remove(name) if !self.is_down(named(name)?) => return Err(ChangeError::IsUp(name.clone())),
                Change::Leave(name) => {
                    map.departed.drain(..map.departed.len().saturating_sub(MOST_DEPARTED - 1));
                    map.departed.push(named(name)?.node);
                    ring.without(named(name)?.node)?
                }
                Change::Remove(name) => ring.without(named(name)?.node)?,
                Change::Weight(name, weight) if named(name)?.weight == *weight => continue,
                Change::Weight(name, weight) => ring.with_weight(named(name)?.node, *weight)?,
                Change::Replicas(replicas) if ring.replicas() == *replicas => continue,
                Change::Replicas(replicas) => ring.with_replicas(*replicas)?,
            };
        }
        if ring == **map.target() {
            return Ok(false);
        }
        self.head_for(map, ring, changes.iter().all(|change| matches!(change, Change::Remove(_)))).map(|()| true)
    }
}

impl Node {
    /// Makes the change, and returns once its data has moved.
    pub async fn change(self: &Arc<Self>, change: Change) -> Result<(), ChangeError> {
        self.change_all(&[change]).await
    }

    /// Makes several changes as one, so that no data moves twice.
    pub async fn change_all(self: &Arc<Self>, changes: &[Change]) -> Result<(), ChangeError> {
        let survey = self.queued(|survey| survey.edit(&mut survey.view.map.successor(), changes)).await?;
        let decided = timeout(DECISION_TIME, self.change_map(|map| survey.edit(map, changes))).await;
        decided.map_err(|_| ChangeError::NoMajority)??;
        // By life, because a node that is removed may return and join again at once.
        let was_member = |member: &Member| survey.view.map.members().any(|old| old.life == member.life);
        self.await_ring(|ring| {
            changes.iter().all(|change| match change {
                Change::Leave(name) | Change::Remove(name) => !ring.named(name).is_some_and(was_member),
                Change::Weight(name, weight) => ring.named(name).is_some_and(|member| member.weight == *weight),
                Change::Replicas(replicas) => ring.replicas() == *replicas,
            })
        })
        .await
    }

    /// What [`Self::change_all`] would move.
    pub async fn plan_changes(self: &Arc<Self>, changes: &[Change]) -> Result<Plan, ChangeError> {
        let survey = self.queued(|survey| survey.edit(&mut survey.view.map.successor(), changes)).await?;
        let mut next = survey.view.map.successor();
        survey.edit(&mut next, changes)?;
        next.abandon(&next.stranded(|member| survey.is_down(member)));
        Ok(Plan::of(&next, &survey.reports))
    }

    pub(super) async fn survey(self: &Arc<Self>) -> Result<Survey, ChangeError> {
        let asked = self.view().filter(|view| view.map.member(self.id).is_some()).ok_or(ChangeError::NotJoined)?;
        let reports = self.gather_reports(&asked).await;
        let newest = reports.values().map(|report| report.epoch).max().unwrap_or_default();
        let caught_up = self.view_where(|view| view.epoch() >= newest, Instant::now() + QUEUE_TIME).await;
        Ok(Survey { view: caught_up.unwrap_or_else(|| asked.clone()), reports, asked })
    }

    /// A survey that passes `check`, after a short wait if only another change is in the way.
    pub(super) async fn queued<T>(
        self: &Arc<Self>,
        check: impl Fn(&Survey) -> Result<T, ChangeError>,
    ) -> Result<Survey, ChangeError> {
        let deadline = Instant::now() + QUEUE_TIME;
        loop {
            let survey = self.survey().await?;
            match check(&survey).err() {
                None => return Ok(survey),
                Some(ChangeError::Busy) if Instant::now() < deadline => {
                    self.view_where(|view| view.map.change.is_none(), deadline).await.ok_or(ChangeError::Busy)?;
                }
                Some(error) => return Err(error),
            }
        }
    }

    /// Waits until the ring is as wanted, or is no longer heading there.
    pub(super) async fn await_ring(&self, is_wanted: impl Fn(&Ring) -> bool) -> Result<(), ChangeError> {
        let view = self.view_when(|view| is_wanted(&view.map.ring) || !is_wanted(view.map.target())).await;
        if is_wanted(&view.map.ring) { Ok(()) } else { Err(ChangeError::RolledBack) }
    }
}
