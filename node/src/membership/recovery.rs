//! Going on without members that are lost for good, when the rules would otherwise wait for them.
//!
//! This is the one change that can lose acknowledged writes. Partitions with too few survivors keep
//! whatever is left of them. Without a majority for the map, the members that answer decide it alone,
//! all together. The lost nodes are fenced: the new map outranks any that they can make by themselves,
//! and tells them to stop as soon as they hear of it.

use std::sync::Arc;

use roundel_ring::{ClusterMap, Epoch, Member, NodeId};
use tokio::time::timeout;

use super::change::{DECISION_TIME, Survey};
use super::consensus::Electorate;
use super::{ChangeError, Plan};
use crate::node::Node;

/// A forced map's epoch leaps to the next multiple of this, which ordinary maps would never reach.
const EPOCH_LEAP: u64 = 1_000_000_000_000;
/// And then this far for each slot, so that of two sides that each forced a map, one fences the other.
const EPOCH_LANE: u64 = 100_000_000;

impl Survey {
    /// The map that follows `map` with every member that is down given up.
    fn recovered(&self, map: &ClusterMap) -> Result<ClusterMap, ChangeError> {
        let lost: Vec<NodeId> = map.members().filter(|member| self.is_down(member)).map(|member| member.node).collect();
        let is_emptied =
            |member: &Member| self.reports.get(&member.node).is_some_and(|it| it.life != Some(member.life));
        let mut next = map.successor();
        next.fence(&lost)?;
        let stranded = next.stranded(is_emptied);
        next.abandon(&stranded);
        // A recovery that is under way waits for every survivor, so one more loss needs another.
        let is_stalled = !map.can_roll_back() && map.change.is_some() && lost.iter().any(|&node| !map.is_fenced(node));
        if !self.has_majority(map) {
            let lane = next.target().members().iter().map(|member| u64::from(member.slot.0)).min().unwrap_or(0);
            next.epoch = Epoch((map.epoch.0 / EPOCH_LEAP + 1) * EPOCH_LEAP + lane * EPOCH_LANE);
        } else if stranded.is_empty() && !is_stalled {
            return Err(ChangeError::NothingToRecover);
        }
        Ok(next)
    }

    pub fn plan_recovery(&self) -> Result<Plan, ChangeError> {
        Ok(Plan::of(&self.recovered(&self.view.map)?, &self.reports))
    }

    fn survivors(&self, map: &ClusterMap) -> Electorate {
        let answers = |node: &NodeId| self.reports.contains_key(node);
        let mut voters: Vec<NodeId> = map.voters().into_iter().filter(answers).collect();
        if voters.is_empty() {
            voters.extend(self.reports.keys());
        }
        Electorate { needed: voters.len(), voters }
    }
}

impl Node {
    /// Whom a recovery would give up on, and what it might lose.
    pub async fn plan_recovery(self: &Arc<Self>) -> Result<Plan, ChangeError> {
        self.survey().await?.plan_recovery()
    }

    /// Gives up on the members that are down, if they are still the plan's `fenced`, and returns once
    /// what is left of their partitions has been copied.
    pub async fn recover(self: &Arc<Self>, fenced: &[String]) -> Result<(), ChangeError> {
        let survey = self.survey().await?;
        if survey.plan_recovery()?.fenced != fenced {
            return Err(ChangeError::LossesDiffer);
        }
        tracing::warn!("forcing a recovery, without {fenced:?}");
        timeout(DECISION_TIME, self.force_map(&survey)).await.map_err(|_| ChangeError::NoMajority)??;
        self.view_when(|view| view.map.change.is_none()).await;
        Ok(())
    }

    async fn force_map(self: &Arc<Self>, survey: &Survey) -> Result<(), ChangeError> {
        loop {
            let view = self.view_when(|_| true).await;
            let is_decided = match survey.recovered(&view.map) {
                // Another survivor was quicker.
                Err(ChangeError::NothingToRecover) => true,
                Err(error) => return Err(error),
                Ok(next) if survey.has_majority(&view.map) => self.propose(&view, next).await,
                Ok(next) => self.propose_to(&survey.survivors(&view.map), &view, next).await,
            };
            if is_decided {
                return Ok(());
            }
        }
    }
}
