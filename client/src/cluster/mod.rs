//! The connections to a cluster, kept in step with its membership.

mod dispatch;
mod link;
mod pipeline;
mod view;

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::select_ok;
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::time::{Instant, sleep};

pub(crate) use dispatch::Options;
use link::Terms;
pub(crate) use link::{Link, another_cluster};
pub(crate) use view::Placement;
use view::{Route, View};

use crate::Cause;
use crate::wire::{Dialer, Op, Reply, Request, Topology};

const REFRESH_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Cluster {
    pub dialer: Dialer,
    view: RwLock<View>,
}

impl Cluster {
    /// Returns once any of `seeds` has answered. The other connections open in the background.
    pub async fn connect(seeds: &[String], dialer: Dialer) -> Result<Arc<Self>, Cause> {
        let ((socket, topology), _) = select_ok(seeds.iter().map(|seed| Box::pin(dialer.dial(seed)))).await?;
        let first = socket.address.clone();
        let mut links = vec![Link::new(first.clone(), dialer.clone(), Some(socket))];
        // Plain memcached servers share no data, so one cannot stand in for another.
        if topology.is_some() {
            let others = seeds.iter().filter(|&seed| *seed != first);
            links.extend(others.map(|seed| Link::new(seed.clone(), dialer.clone(), None)));
        }
        let seeds = links.into_iter().map(|link| Route { link, up: true }).collect();
        let cluster = Arc::new(Self { dialer, view: RwLock::new(View { seeds, ..View::default() }) });
        if let Some(topology) = topology {
            cluster.adopt(topology);
        }
        tokio::spawn(follow_membership(Arc::downgrade(&cluster)));
        Ok(cluster)
    }

    pub fn view(&self) -> RwLockReadGuard<'_, View> {
        self.view.read()
    }

    fn adopt(&self, Topology { cluster, epoch, members, ring }: Topology) {
        let old = self.view().clone();
        let same_cluster = old.cluster == Some(cluster);
        if same_cluster && old.epoch > Some(epoch) {
            return;
        }
        // A ring that this version cannot read only costs the direct routing.
        let ring = if ring.is_empty() { old.ring.clone() } else { rmp_serde::from_slice(&ring).ok().map(Arc::new) };
        // A node that sees no majority is the one that is cut off, so its word on the others is worthless.
        let credible = members.iter().filter(|(_, up)| *up).count() * 2 > members.len();
        let link_to = |address: String| match old.routes().find(|route| route.link.address() == address) {
            Some(route) => route.link.clone(),
            None => Link::new(address, self.dialer.clone(), None),
        };
        let members = members
            .into_iter()
            .map(|(address, up)| Some(Route { link: link_to(address?), up: up || !credible }))
            .collect();
        *self.view.write() =
            View { cluster: Some(cluster), epoch: Some(epoch), ring, members, seeds: old.seeds.clone() };
    }

    /// Whom to ask about the ring: the healthy nodes in turn, which also finds dead idle connections.
    /// With none left, a seed is believed even if another cluster now stands at its address.
    fn informant(&self, turn: usize) -> Option<(Arc<Link>, Op<'static>)> {
        let (view, now) = (self.view(), Instant::now());
        let open: Vec<_> = view.open_routes().collect();
        if open.is_empty() {
            let seed = view.seeds.iter().find(|seed| matches!(seed.link.connected_to(), Ok(Some(_))))?;
            return Some((seed.link.clone(), Op::Ring(None)));
        }
        let in_turn = open.iter().cycle().skip(turn % open.len()).take(open.len());
        let route = in_turn.min_by_key(|route| route.link.shunned_for(now))?;
        view.epoch.map(|epoch| (route.link.clone(), Op::Ring(Some(epoch))))
    }
}

async fn follow_membership(cluster: Weak<Cluster>) {
    for turn in 0.. {
        sleep(REFRESH_EVERY.mul_f32(rand::random_range(0.75..1.0))).await;
        let Some(informant) = cluster.upgrade().map(|cluster| cluster.informant(turn)) else { return };
        let Some((link, ask)) = informant else { continue };
        let Ok(id) = link.connected_to() else { continue };
        let terms = Terms { cluster: id, consistency: None, deadline: Instant::now() + REFRESH_EVERY, impatient: true };
        let reply = link.submit([Request::keyless(ask)].into_iter(), terms).reply().await;
        if let (Ok(Reply::Ring(topology)), Some(cluster)) = (reply, cluster.upgrade()) {
            cluster.adopt(*topology);
        }
    }
}
