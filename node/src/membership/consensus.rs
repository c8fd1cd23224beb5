//! Deciding the next map: a write-once Paxos among the members of the current ring.
//!
//! Votes are on disk before they are sent, in a cache too.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use roundel_ring::{ClusterMap, Epoch, NodeId};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::events::Event;
use crate::node::Node;
use crate::peer::calls::Rebuff;
use crate::peer::control::Request;
use crate::peer::wire::{self, Kind};
use crate::view::View;

const VOTE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MapBallot(u64, NodeId);

/// What a voter has pledged about the next map.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MapVote {
    promised: Option<MapBallot>,
    accepted: Option<(MapBallot, Arc<ClusterMap>)>,
}

/// Who is asked about the next map, and how many of them must agree.
pub(super) struct Electorate {
    pub voters: Vec<NodeId>,
    pub needed: usize,
}

/// Whether a voter agreed, and its pledges afterwards.
type Verdict = (bool, MapVote);

impl Node {
    /// Promises `ballot`, or with a `proposal` accepts that under it.
    pub(crate) async fn vote_on_map(
        &self,
        epoch: Epoch,
        ballot: MapBallot,
        proposal: Option<Arc<ClusterMap>>,
    ) -> Result<Verdict, Rebuff> {
        let mut kept = self.keeper.lock().await;
        match kept.saved.map.as_ref().map(|map| map.epoch) {
            Some(own) if own == epoch => {}
            Some(own) if own > epoch => return Err(Rebuff::Stale),
            _ => return Err(Rebuff::Unavailable),
        }
        let mut vote = kept.saved.vote.clone();
        // A promise is given once, so a proposer that restarts cannot use one ballot for two maps.
        let agrees = if proposal.is_some() { Some(ballot) >= vote.promised } else { Some(ballot) > vote.promised };
        if agrees {
            vote.promised = Some(ballot);
            vote.accepted = proposal.as_ref().map(|map| (ballot, map.clone())).or(vote.accepted);
            kept.update(|saved| saved.vote = vote.clone()).await.map_err(|_| Rebuff::Unavailable)?;
        }
        vote.accepted = vote.accepted.filter(|_| agrees && proposal.is_none());
        Ok((agrees, vote))
    }

    /// Keeps proposing what `edit` makes of the newest map until that is decided, or `edit` fails or
    /// says that there is nothing to change. Without a majority it does not return.
    pub(crate) async fn change_map<E>(
        self: &Arc<Self>,
        mut edit: impl FnMut(&mut ClusterMap) -> Result<bool, E>,
    ) -> Result<Arc<View>, E> {
        loop {
            let view = self.view_when(|_| true).await;
            let mut next = view.map.successor();
            if !edit(&mut next)? {
                return Ok(view);
            }
            if self.propose(&view, next).await {
                return Ok(self.view_when(|_| true).await);
            }
        }
    }

    /// Tries once to make `next` the map after `view`'s. After `false`, another may have been decided.
    pub(crate) async fn propose(self: &Arc<Self>, view: &Arc<View>, next: ClusterMap) -> bool {
        let voters = view.map.voters();
        self.propose_to(&Electorate { needed: voters.len() / 2 + 1, voters }, view, next).await
    }

    pub(super) async fn propose_to(
        self: &Arc<Self>,
        electorate: &Electorate,
        view: &Arc<View>,
        next: ClusterMap,
    ) -> bool {
        let next = Arc::new(next);
        let decided = {
            let mut highest = self.driver.highest_ballot.lock().await;
            self.decide(electorate, view, &mut highest, &next).await
        };
        let Some(decided) = decided else {
            self.events.note(Event::MapContended);
            let retry = Instant::now() + Duration::from_millis(10) + self.jitter(Duration::from_millis(100));
            self.view_where(|newer| newer.epoch() > view.epoch(), retry).await;
            return false;
        };
        // Those who miss this notice the epoch on any later message, and ask.
        let notice = wire::pack(&Request::Decided(decided.clone()));
        view.peers().for_each(|peer| self.notify(peer, Kind::Control, &notice));
        if decided.has_left(self.id) {
            // It must hear that from a node that stays.
            self.view_where(|newer| newer.epoch() >= decided.epoch, Instant::now() + VOTE_PATIENCE / 10).await;
        } else if self.install(decided.clone()).await {
            // A leaver passes over a notice that was sent before the map was saved.
            let leavers = view.peers().filter(|peer| decided.has_left(peer.node));
            leavers.for_each(|peer| self.notify(peer, Kind::Control, &notice));
        } else {
            sleep(VOTE_PATIENCE).await;
        }
        decided == next
    }

    async fn decide(
        self: &Arc<Self>,
        electorate: &Electorate,
        view: &View,
        highest: &mut u64,
        next: &Arc<ClusterMap>,
    ) -> Option<Arc<ClusterMap>> {
        *highest += 1;
        let ballot = MapBallot(*highest, self.id);
        let promises = self.poll_voters(electorate, view, highest, || Request::Prepare(ballot)).await?;
        // Only a forced map skips epochs. It overrides an ordinary one, which the lost voters may have refused.
        let is_forced = |map: &ClusterMap| map.epoch > view.epoch().next();
        let accepted = promises.into_iter().filter_map(|vote| vote.accepted);
        let accepted = accepted.filter(|(_, map)| is_forced(map) || !is_forced(next)).max_by_key(|(ballot, _)| *ballot);
        let map = accepted.map_or_else(|| next.clone(), |(_, map)| map);
        self.poll_voters(electorate, view, highest, || Request::Accept(ballot, map.clone())).await?;
        Some(map)
    }

    /// The pledges of enough voters that agreed.
    async fn poll_voters(
        self: &Arc<Self>,
        electorate: &Electorate,
        view: &View,
        highest: &mut u64,
        request: impl Fn() -> Request,
    ) -> Option<Vec<MapVote>> {
        let ask = |node: NodeId| {
            let peer = (node != self.id).then(|| self.peers.get_or_add(node, self.clock.uptime_micros()));
            let request = request();
            // Our own vote is a task, so that a majority without it does not cancel its save half-way.
            let (answer, answered) = tokio::sync::oneshot::channel();
            let (node, epoch) = (self.clone(), view.epoch());
            self.tasks.spawn(async move {
                let _ = answer.send(node.request::<Verdict>(peer.as_deref(), epoch, request, VOTE_PATIENCE).await);
            });
            answered
        };
        let mut answers: FuturesUnordered<_> = electorate.voters.iter().copied().map(ask).collect();
        let mut agreed = Vec::new();
        while let Some(answer) = answers.next().await {
            match answer.ok()? {
                Ok((true, vote)) => agreed.push(vote),
                Ok((false, vote)) => {
                    *highest = vote.promised.map_or(0, |ballot| ballot.0).max(*highest);
                    return None;
                }
                Err(Rebuff::Stale) => return None,
                Err(_) => {}
            }
            if agreed.len() >= electorate.needed {
                return Some(agreed);
            }
        }
        None
    }
}
