//! Taking up a map that has been decided.
//!
//! It is saved first: from then on the node refuses older epochs, and a change of ring relies on
//! that refusal lasting.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use roundel_ring::{ClusterMap, Partition};

use crate::coordinator::FormerRings;
use crate::events::Event;
use crate::node::saved::Saved;
use crate::node::{Ending, Node, StartError};
use crate::peer::control::{MapAndContacts, Request};
use crate::peer::{Contact, Peer};
use crate::store::Store;
use crate::view::View;

const FETCH_PATIENCE: Duration = Duration::from_millis(300);

impl Node {
    /// Fetches the newer map that `peer` has, unless a fetch is under way.
    #[cold]
    pub(crate) fn catch_up_with(self: &Arc<Self>, peer: &Arc<Peer>) {
        if self.driver.catching_up.swap(true, Relaxed) {
            return;
        }
        let (node, peer) = (self.clone(), peer.clone());
        self.tasks.spawn(async move {
            let fetched = node.request(Some(&peer), node.epoch(), Request::FetchMap, FETCH_PATIENCE).await;
            if let Ok(MapAndContacts { map, contacts }) = fetched
                && node.may_follow(&peer, &map)
            {
                node.learn_contacts(contacts);
                if !node.install(map).await {
                    tokio::time::sleep(FETCH_PATIENCE).await;
                }
            }
            node.driver.catching_up.store(false, Relaxed);
        });
    }

    /// A node with no cluster yet may be at an address that a member of some other cluster had. So
    /// it takes its first map only from a seed, or from a cluster that has a member of its name.
    fn may_follow(&self, peer: &Peer, map: &ClusterMap) -> bool {
        self.view().is_some() || peer.is_seed.load(Relaxed) || map.target().named(&self.name).is_some()
    }

    pub(super) fn learn_contacts(&self, contacts: Vec<Contact>) {
        for contact in contacts.into_iter().filter(|contact| contact.node != self.id) {
            self.peers.learn(contact, self.clock.uptime_micros());
        }
    }

    /// Whether this node must stop. Its files may hold writes that are nowhere else, so it does not rejoin.
    pub(crate) fn is_shut_out_by(&self, map: &ClusterMap) -> bool {
        !map.cache && map.is_fenced(self.id)
    }

    /// Returns whether the node now has this map or a newer one.
    pub(crate) async fn install(self: &Arc<Self>, map: Arc<ClusterMap>) -> bool {
        // In a task of its own, because a caller that gave up between saving and switching would split the two.
        let (done, result) = tokio::sync::oneshot::channel();
        let node = self.clone();
        self.tasks.spawn(async move { _ = done.send(node.save_and_switch(map).await) });
        result.await.unwrap_or(false)
    }

    /// A node sends an epoch only once it has saved that map.
    fn has_a_member_saved(&self, map: &ClusterMap) -> bool {
        map.members().filter_map(|member| self.peers.get(member.node)).any(|peer| peer.epoch() >= map.epoch)
    }

    async fn save_and_switch(&self, map: Arc<ClusterMap>) -> bool {
        let mut kept = self.keeper.lock().await;
        match self.view() {
            Some(view) if view.map.cluster != map.cluster => return false,
            Some(view) if view.epoch() >= map.epoch => return true,
            // Were a leaver to exit as the only one to know, the others might lack the majority to decide it again.
            Some(_) if map.has_left(self.id) && !self.has_a_member_saved(&map) => return false,
            Some(_) => {}
            None => {
                if let Err(conflict) = self.check_settings(&map) {
                    self.end(Ending::Refused(conflict));
                    return false;
                }
            }
        }
        let store = self.store();
        let me = map.member(self.id);
        // Until a cluster has taken the node in, its data dir stays free to join another.
        if kept.saved.map.is_some() || me.is_some() {
            let adopt = |saved: &mut Saved| {
                (saved.map, saved.vote) = (Some(map.clone()), Default::default());
                saved.admitted = me.map(|me| me.life).filter(|&life| life == store.life).or(saved.admitted);
                saved.contacts = self.peers.contacts();
                self.note_time(saved);
            };
            if let Err(error) = kept.update(adopt).await {
                tracing::error!("the cluster map was not saved, so this node cannot vote: {error}");
                return false;
            }
        }
        self.events.note(Event::MapInstalled);
        self.switch_view(map, store);
        true
    }

    pub(crate) fn check_settings(&self, map: &ClusterMap) -> Result<(), StartError> {
        let (settings, cluster) = (&self.settings, map.target().replicas());
        match settings.cache {
            Some(true) if !map.cache => return Err(StartError::IsDurable),
            Some(false) if map.cache => return Err(StartError::IsCache),
            _ => {}
        }
        match (map.member(self.id), settings.replicas) {
            // A member's flag may just be older than a `cluster replicas`, and must not keep it from restarting.
            (Some(_), Some(asked)) if asked != cluster && map.ring.members().len() > 1 => {
                tracing::warn!("{}", StartError::ReplicasDiffer { asked, cluster });
            }
            (_, Some(asked)) if asked != cluster => return Err(StartError::ReplicasDiffer { asked, cluster }),
            _ => {}
        }
        match map.member(self.id) {
            Some(me) if !map.cache && !settings.zone.is_empty() && me.zone != settings.zone => {
                Err(StartError::ZoneDiffers { asked: settings.zone.clone(), cluster: me.zone.clone() })
            }
            _ => Ok(()),
        }
    }

    /// The caller holds the keeper's lock, or has yet to start any task.
    pub(crate) fn switch_view(&self, map: Arc<ClusterMap>, store: Arc<Store>) {
        let now = self.clock.uptime_micros();
        let peer = |node| self.peers.get_or_add(node, now);
        let mut view = View::new(map.clone(), store.clone(), self.id, self.settings.max_links, peer);
        let old = self.view();
        view.former_rings = old.as_deref().map(FormerRings::after).unwrap_or_default();
        let has_left = map.has_left(self.id);
        if has_left {
            view.parting_slot = old.as_ref().and_then(|old| old.issuer());
        }
        self.clock.observe(map.purge.fence);
        // A machine that came back under a new id must not have its clock counted twice.
        let others = map.members().filter(|member| member.node != self.id && !map.is_replaced(member));
        self.clock.set_members(others.map(|member| member.node).collect());

        let gate = self.view_gate.write();
        store.set_purge(&map.purge);
        // After others have left, their last rounds may still be on the way. The driver waits them out.
        let had_company = old.as_ref().is_some_and(|old| old.peers().next().is_some());
        let is_settled = store.is_solo() || (self.driver.last_company.lock().is_none() && self.has_no_rounds());
        self.set_solo(&store, view.is_alone() && !had_company && is_settled);
        if view.peers().next().is_some() || had_company || (view.is_alone() && !is_settled) {
            *self.driver.last_company.lock() = Some(tokio::time::Instant::now());
        }
        if let Some(old) = old.filter(|old| Arc::ptr_eq(&old.store, &store) && view.slot.is_some()) {
            self.drop_what_is_given_up(&old, &view);
        }
        self.publish_view(view);
        drop(gate);
        self.gossip.resize(map.members().count());
        if has_left {
            self.end(Ending::Left);
        } else if self.is_shut_out_by(&map) {
            self.end(Ending::Refused(StartError::Fenced(self.host.disk.path(""))));
        }
    }

    fn drop_what_is_given_up(&self, old: &View, new: &View) {
        let mut access = new.store.access();
        for partition in Partition::all() {
            let is_emptied = new.map.emptied_in(partition) > old.epoch();
            self.events.add(Event::PartitionEmptied, (is_emptied && old.owned.contains(partition)).into());
            if is_emptied || (old.owned.contains(partition) && !new.owned.contains(partition)) {
                access.shard(partition).drop_partition(partition);
            }
        }
    }
}
