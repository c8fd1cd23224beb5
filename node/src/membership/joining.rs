//! Getting this node into the map, and back into it after it has lost its data or its place.
//!
//! A node that comes back empty has forgotten its votes, so it is a new replica: it draws a new
//! life and joins by the same three steps as any other. Its old files stay until it is refilled.

use std::sync::Arc;
use std::time::Duration;

use roundel_ring::{ClusterMap, Life, Member, NodeId, Slot};
use tokio::time::{sleep, timeout};

use super::NodeReport;
use super::plan::per_partition;
use crate::events::Event;
use crate::node::{Ending, Node, StartError};
use crate::peer::control::Request;
use crate::store::log::{Log, Room};
use crate::throttle::Throttle;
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
        if forerunner.is_none() && view.map.change.is_none() && !self.has_disk_for_share(view).await? {
            sleep(4 * RETRY).await;
            view.peers().filter(|peer| peer.is_linked()).take(1).for_each(|peer| self.catch_up_with(peer));
            return Ok(());
        }
        // The checks took time, and a purge may have moved the map on.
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

    /// The map with this node joining, or `None` if it must wait for another change to end.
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
            None if map.change.is_some() => return Ok(None),
            None => map.ring.with_member(me)?,
        };
        map.head_for(Arc::new(ring));
        if map.cache {
            map.abandon(&map.stranded(|_| false));
        }
        Ok(Some(map))
    }

    /// Without room for its share, and for compacting that, it would hold the change up and every purge with it.
    async fn has_disk_for_share(self: &Arc<Self>, view: &View) -> Result<bool, StartError> {
        static WARNINGS: Throttle = Throttle::new();
        if view.map.cache {
            return Ok(true);
        }
        let ring = view.map.ring.with_member(self.as_member(view.store.life, view.map.successor().take_slot()))?;
        let moves = view.map.ring.moves_to(&ring);
        let share = moves.iter().find(|moves| moves.node == self.id).map_or(0, |moves| moves.gained);
        let partition_bytes = per_partition(&view.map.ring, &self.gather_reports(view).await, |usage| usage.bytes);
        let needed = 2 * (partition_bytes * share as f64) as u64;
        let free = self.host.disk.free_space().await.unwrap_or(u64::MAX);
        let has_room = free >= needed && view.store.disk_room() == Room::Plenty;
        if !has_room && WARNINGS.pass().is_some() {
            tracing::warn!(free, needed, "this node joins once its disk has room for twice its share of the data");
        }
        Ok(has_room)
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
