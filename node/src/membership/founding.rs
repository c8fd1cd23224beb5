//! `--bootstrap-expect`: exactly one cluster from nodes that all have the same settings.
//!
//! Nothing is founded unless every seed answers, so a node that is wiped and cut off just waits. Then
//! the seed with the lowest id founds, and the others join it. It first says that it is about to and
//! then asks once more, so of two that both think it their turn, at least one sees the other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use roundel_ring::{ClusterMap, NodeId};
use tokio::time::sleep;

use super::{Errand, Standing};
use crate::node::{Ending, Node};

const ASK_EVERY: Duration = Duration::from_millis(500);
/// Long enough for members that are no seeds, and still have the cluster, to dial this node.
const LAST_CALL: Duration = Duration::from_millis(1200);

/// Every seed, by identity.
struct Census(BTreeMap<NodeId, Standing>);

impl Census {
    /// How many of the map's voters may still have their data dirs. One is known not to if a stranger
    /// answers under its name, or if the seeds are as many as the members and it is not among them.
    fn possible_survivors(&self, map: &ClusterMap) -> usize {
        let is_gone = |node: NodeId| {
            let has_its_name = |seed: &Standing| map.member(node).is_some_and(|voter| voter.name == seed.member.name);
            !self.0.contains_key(&node) && (map.members().count() <= self.0.len() || self.0.values().any(has_its_name))
        };
        map.voters().into_iter().filter(|&node| !is_gone(node)).count()
    }

    fn maps(&self) -> impl Iterator<Item = &Arc<ClusterMap>> {
        self.0.values().flat_map(|seed| &seed.map)
    }
}

impl Node {
    pub(crate) async fn found_with_seeds(self: Arc<Self>, expected: usize) {
        let mut last_complaint = String::new();
        loop {
            let own = self.keeper.lock().await.saved.map.clone();
            let step = match own {
                None => self.found_or_follow(expected).await,
                Some(map) if map.cache => self.refound_cache(&map, expected).await,
                // Only an operator may give up on a store's members.
                Some(_) => return,
            };
            if let Some(complaint) = step.err().filter(|complaint| *complaint != last_complaint) {
                tracing::info!("--bootstrap-expect {expected} is waiting, as {complaint}");
                last_complaint = complaint;
            }
            sleep(ASK_EVERY + self.jitter(ASK_EVERY / 4)).await;
        }
    }

    async fn take_census(&self, expected: usize) -> Result<Census, String> {
        let seeds = &self.settings.seeds;
        let answers = join_all(seeds.iter().map(|seed| self.send_errand(seed, Errand::Enquire))).await;
        let mut census = BTreeMap::new();
        for (seed, answer) in seeds.iter().zip(answers) {
            let standing = answer.ok().and_then(Result::ok).ok_or_else(|| format!("{seed} does not answer"))?;
            census.insert(standing.member.node, standing);
        }
        // Where the list leaves this node out. If it is whole without it, this node is an extra, and never founds.
        if census.len() < expected {
            census.insert(self.id, self.run_errand(Errand::Enquire).await?);
        }
        if census.len() < expected {
            return Err(format!("--join leads to only {} different nodes", census.len()));
        }
        Ok(Census(census))
    }

    async fn found_or_follow(self: &Arc<Self>, expected: usize) -> Result<(), String> {
        let census = self.take_census(expected).await?;
        if let Some(map) = census.maps().next() {
            // This node may have heard of a cluster that died before it could join.
            if self.view().is_some() && census.maps().all(|map| map.cluster != self.cluster()) {
                self.enter(map.clone()).await.map_err(|refusal| refusal.to_string())?;
            }
            return Ok(());
        }
        if !self.is_due_to_found(&census) {
            return Ok(());
        }
        self.founding.store(true, SeqCst);
        sleep(LAST_CALL).await;
        if self.take_census(expected).await.is_ok_and(|census| self.is_due_to_found(&census)) {
            tracing::info!("all {expected} nodes answer and none has a cluster, so this one founds it");
            if let Err(error) = self.found().await {
                self.end(Ending::Refused(error));
            }
        }
        self.founding.store(false, SeqCst);
        Ok(())
    }

    fn is_due_to_found(&self, census: &Census) -> bool {
        census.0.keys().next() == Some(&self.id)
            && census.maps().next().is_none()
            && !census.0.iter().any(|(&node, seed)| seed.is_founding && node != self.id)
            && self.view().is_none_or(|view| census.possible_survivors(&view.map) == 0)
    }

    /// A cache that has lost the majority for its map starts again from the members that are left.
    async fn refound_cache(self: &Arc<Self>, map: &ClusterMap, expected: usize) -> Result<(), String> {
        let voters = map.voters();
        let is_majority = |count: usize| count > voters.len() / 2;
        if is_majority(voters.iter().filter(|&&node| self.down_for(node).is_none()).count()) {
            return Ok(());
        }
        let census = self.take_census(expected).await?;
        if is_majority(census.possible_survivors(map)) {
            return Ok(());
        }
        let survey = self.survey().await.map_err(|error| error.to_string())?;
        if census.0.keys().filter_map(|&node| map.member(node)).any(|member| survey.is_down(member)) {
            return Err("a member that is up is not linked yet".into());
        }
        let recovery = async { self.recover(&survey.plan_recovery()?.fenced).await };
        recovery.await.map_err(|error| error.to_string())
    }
}
