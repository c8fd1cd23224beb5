//! Getting this node into the map, and back into it after it has lost its data or its place.
//!
//! A node that comes back empty has forgotten its votes, so it is a new replica: it draws a new
//! life and joins by the same three steps as any other. Its old files stay until it is refilled.

use std::sync::Arc;
use std::time::Duration;

use roundel_ring::{ClusterMap, Life, Member, NodeId, Slot};
use tokio::time::{sleep, timeout};

use super::NodeReport;
use crate::events::Event;
use crate::node::{Ending, Node, StartError};
use crate::peer::control::Request;
use crate::store::log::{Log, Room};
use crate::view::View;

const RETRY: Duration = Duration::from_millis(500);
/// How long the holder of our name has to show that it is up.
const NAMESAKE_TRIES: u32 = 6;

impl Node {
    pub(crate) fn as_member(&self, life: Life, slot: Slot) -> Member {
        let (zone, weight) = (self.settings.zone.clone(), self.settings.weight);
        Member { node: self.id, life, slot, name: self.name.clone(), zone, weight }
    }

    pub(crate) async fn keep_place_in_map(self: Arc<Self>) {
        let mut found_down = None;
        loop {
            let view = self.view_when(|_| true).await;
            let step = if view.map.has_left(self.id) || self.is_shut_out_by(&view.map) {
                return;
            } else if view.slot.is_some() {
                self.stay(&view).await
            } else if view.store.life == Life(0) || self.keeper.lock().await.saved.admitted == Some(view.store.life) {
                self.begin_life(&view).await
            } else {
                self.apply_to_join(&view, &mut found_down).await
            };
            if let Err(error) = step {
                return self.end(Ending::Refused(error));
            }
        }
    }

    /// Returns when the map changes or the log fails.
    async fn stay(self: &Arc<Self>, view: &Arc<View>) -> Result<(), StartError> {
        let is_refilled = view.map.ring.member(self.id).is_some_and(|me| me.life == view.store.life);
        if is_refilled && self.keeper.lock().await.saved.former_life.is_some() {
            let removed = Log::remove_other_lives(self.host.disk.clone(), view.store.life).await;
            if removed.is_ok() {
                let _ = self.keeper.lock().await.update(|saved| saved.former_life = None).await;
            }
        }
        let failed = async {
            match view.store.log() {
                Some(log) => log.failed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            failure = failed => {
                if view.map.ring.copies() == 1 && is_refilled {
                    return Err(StartError::OnlyCopyFailed(failure.to_string()));
                }
                tracing::error!("{failure}; refilling this node from the other replicas");
                self.begin_life(view).await
            }
            _ = self.view_after(view) => Ok(()),
        }
    }

    async fn begin_life(self: &Arc<Self>, view: &View) -> Result<(), StartError> {
        let is_first = view.store.life == Life(0);
        match self.new_store(view.map.cache).await {
            Ok(store) => {
                if !is_first {
                    self.events.note(Event::NewLife);
                    tracing::warn!("this node is joining again, empty");
                }
                let _kept = self.keeper.lock().await;
                self.switch_view(self.view_when(|_| true).await.map.clone(), store);
            }
            Err(error) if is_first => return Err(error),
            Err(error) => {
                tracing::error!("this node cannot vote until it can start a new log: {error}");
                sleep(10 * RETRY).await;
            }
        }
        Ok(())
    }

    async fn apply_to_join(
        self: &Arc<Self>,
        view: &Arc<View>,
        found_down: &mut Option<NodeId>,
    ) -> Result<(), StartError> {
        let target = view.map.target();
        let forerunner = target.member(self.id).or_else(|| target.named(&self.name)).map(|member| member.node);
        if let Some(namesake) = forerunner.filter(|&node| node != self.id && Some(node) != *found_down) {
            self.check_is_down(namesake).await?;
            *found_down = Some(namesake);
        }
        // The check took time, and a purge may have moved the map on.
        let view = self.view().filter(|newer| newer.map.target() == target && newer.slot.is_none());
        let Some(view) = view else { return Ok(()) };
        match self.joined(&view, forerunner)? {
            Some(next) => _ = self.propose(&view, next).await,
            None => _ = timeout(RETRY, self.view_after(&view)).await,
        }
        if !self.is_member() {
            // Nobody tells a stranger of new maps.
            view.peers().filter(|peer| peer.is_linked()).take(1).for_each(|peer| self.catch_up_with(peer));
        }
        Ok(())
    }

    /// The map with this node joining, or `None` if it must wait for another change to end, or for room.
    fn joined(&self, view: &View, forerunner: Option<NodeId>) -> Result<Option<ClusterMap>, StartError> {
        let mut map = view.map.successor();
        let mut me = self.as_member(view.store.life, map.take_slot());
        let ring = match forerunner.and_then(|node| map.target().member(node)) {
            // A refill cannot wait: the change under way may need it.
            Some(old) => {
                if me.zone.is_empty() {
                    me.zone.clone_from(&old.zone);
                }
                map.target().with_replaced(old.node, me)?
            }
            // Without room for its share it would hold the change up, and every purge with it.
            None if map.change.is_some() || view.store.disk_room() != Room::Plenty => return Ok(None),
            None => map.ring.with_member(me)?,
        };
        map.head_for(Arc::new(ring));
        if map.cache {
            map.abandon(&map.stranded(|_| false));
        }
        Ok(Some(map))
    }

    async fn check_is_down(self: &Arc<Self>, namesake: NodeId) -> Result<(), StartError> {
        let peer = self.peers.get_or_add(namesake, self.clock.uptime_micros());
        let had_our_address =
            peer.contact().is_some_and(|contact| contact.addresses.peer == self.settings.addresses.peer);
        for _ in 0..if had_our_address { 0 } else { NAMESAKE_TRIES } {
            let asked = self.request::<NodeReport>(Some(&peer), self.epoch(), Request::Report, RETRY);
            if tokio::join!(biased; asked, sleep(RETRY)).0.is_ok() {
                return Err(StartError::NameTaken(self.name.clone()));
            }
        }
        Ok(())
    }
}
