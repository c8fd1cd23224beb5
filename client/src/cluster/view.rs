//! The cluster as last reported, and which of its nodes a key is best sent to.
//!
//! Every node answers for any key, so a wrong or old view costs a hop and never a wrong answer.

use std::sync::Arc;

use roundel_ring::{ClusterId, Epoch, Partition, Ring};
use tokio::time::Instant;

use super::Link;
use crate::Cause;

/// Beyond this many requests at one node, batches are large enough and plain calls spread over the replicas.
const SPREAD_FROM: usize = 128;

#[derive(Clone, Default)]
pub(crate) struct View {
    /// `None` for a plain memcached.
    pub cluster: Option<ClusterId>,
    pub epoch: Option<Epoch>,
    pub ring: Option<Arc<Ring>>,
    /// In the ring's order. `None` for a member that has no client address.
    pub members: Vec<Option<Route>>,
    /// The addresses that the client was given. They work even where the advertised ones do not.
    pub seeds: Vec<Route>,
}

#[derive(Clone)]
pub(crate) struct Route {
    pub link: Arc<Link>,
    pub up: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Placement {
    /// The partition's first live replica, which runs its atomic commands.
    First(Partition),
    /// The replica that batches best, given that this many requests are coming.
    Any(Partition, usize),
}

impl View {
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.members.iter().flatten().chain(&self.seeds)
    }

    pub fn open_routes(&self) -> impl Iterator<Item = &Route> {
        self.routes().filter(|route| route.link.serves(self.cluster))
    }

    /// A healthy replica, or else any healthy node, or else the open one whose trouble is oldest.
    pub fn choose(&self, placement: Placement, now: Instant) -> Result<&Arc<Link>, Cause> {
        let (Placement::First(partition) | Placement::Any(partition, _)) = placement;
        let replicas = self.ring.as_ref().map_or(&[][..], |ring| ring.replicas_of(partition));
        let mut healthy = replicas
            .iter()
            .filter_map(|&member| self.members.get(usize::from(member))?.as_ref())
            .filter(|route| route.up && route.link.serves(self.cluster) && route.link.shunned_for(now) == 0);
        let favourite = match placement {
            Placement::First(_) => None,
            Placement::Any(_, coming) => (healthy.clone().min_by_key(|route| route.link.rank(now)))
                .filter(|route| route.link.requests() + coming <= SPREAD_FROM),
        };
        favourite
            .or_else(|| healthy.next())
            .or_else(|| {
                self.open_routes().min_by_key(|route| (!route.up, route.link.shunned_for(now), route.link.rank(now)))
            })
            .map(|route| &route.link)
            .ok_or_else(|| self.why_unreachable())
    }

    fn why_unreachable(&self) -> Cause {
        let seed = &self.seeds[0].link;
        seed.connected_to().err().unwrap_or_else(|| super::link::another_cluster(seed.address()))
    }
}
