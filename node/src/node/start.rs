//! Bringing a node up from its data dir, and taking it down in good order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use roundel_ring::{ClusterId, ClusterMap, Life, NodeId, Ring, Slot};
use tokio::time::{sleep, timeout};

use super::saved::{Keeper, Saved};
use super::{Ending, Node, StartError};
use crate::clock::Clock;
use crate::events::{Event, Events};
use crate::host::Host;
use crate::membership::Gossip;
use crate::peer::calls::Calls;
use crate::peer::wire::Kind;
use crate::peer::{Contact, Inbound};
use crate::settings::{REQUEST_DEADLINE, Settings};
use crate::store::log::{Log, Recovery};
use crate::store::{KeyHasher, Store, StoreOptions};
use crate::tasks::Tasks;

const DEFAULT_REPLICAS: u8 = 3;

impl Node {
    /// Returns once the log has been replayed. Joining and refilling go on in the background.
    pub async fn start(settings: Settings, host: Host) -> Result<Arc<Self>, StartError> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(host.seed);
        let keeper = Keeper::open(&host.disk, settings.name.as_deref(), NodeId(random.next_u64())).await?;
        let saved = keeper.lock().await.saved.clone();
        let (node, gossip_inputs) = Self::assemble(settings, host, keeper, &saved, random);
        let now = node.clock.uptime_micros();
        for contact in &saved.contacts {
            node.peers.learn(contact.clone(), now);
        }
        match &saved.map {
            Some(map) => node.resume(map, &saved).await?,
            None if node.settings.seeds.is_empty() => node.found().await?,
            None => {}
        }
        node.tasks.spawn(node.clone().accept_links());
        node.tasks.spawn(node.clone().keep_links());
        for seed in &node.settings.seeds {
            node.tasks.spawn(node.clone().keep_seed(seed.clone()));
        }
        if let Some(expected) = node.settings.bootstrap_expect {
            node.tasks.spawn(node.clone().found_with_seeds(expected));
        }
        node.tasks.spawn(node.clone().run_gossip(gossip_inputs));
        node.tasks.spawn(node.clone().keep_place_in_map());
        node.tasks.spawn(node.clone().drive_changes());
        node.tasks.spawn(node.clone().keep_lease());
        node.tasks.spawn(node.clone().do_duties());
        node.tasks.spawn(node.clone().run_anti_entropy());
        node.tasks.spawn(node.clone().run_proposer());
        node.start_housekeeping();
        Ok(node)
    }

    fn assemble(
        settings: Settings,
        host: Host,
        keeper: Keeper,
        saved: &Saved,
        mut random: Xoshiro256PlusPlus,
    ) -> (Arc<Self>, crate::membership::GossipInputs) {
        let clock = Arc::new(Clock::new(host.machine.wall_clock(), saved.leased_until));
        clock.recall(saved.agreed_micros);
        let events = Arc::<Events>::default();
        let hasher = KeyHasher::new(&mut random);
        // Stands in until there is a map. No map has a place for life zero.
        let no_store = Store::in_memory(StoreOptions {
            life: Life(0),
            memory: settings.memory,
            threads: 1,
            evict: false,
            hasher: hasher.clone(),
            clock: clock.clone(),
            events: events.clone(),
        });
        let contact =
            Contact { node: saved.node, generation: (saved.starts, 0), addresses: settings.addresses.clone() };
        let (gossip, gossip_inputs) = Gossip::new();
        let node = Arc::new_cyclic(|me| Self {
            id: saved.node,
            name: saved.name.clone(),
            tasks: Tasks::new(host.machine.clone()),
            calls: Calls::new(random.next_u64()),
            inbound: Inbound::new(settings.memory),
            store: Arc::new(no_store).into(),
            me: me.clone(),
            contact: contact.into(),
            random: random.into(),
            cache: (settings.cache == Some(true)).into(),
            settings,
            host,
            clock,
            events,
            hasher,
            keeper,
            gossip,
            peers: Default::default(),
            links_wanted: Default::default(),
            driver: Default::default(),
            lease: Default::default(),
            pace: Default::default(),
            proposer: Default::default(),
            held_replies: Default::default(),
            traffic_source: Default::default(),
            hints: Default::default(),
            comparisons: Default::default(),
            transfer: Default::default(),
            view_gate: Default::default(),
            view: Default::default(),
            view_changed: Default::default(),
            epoch: Default::default(),
            cluster: Default::default(),
            signals: Default::default(),
            solo: Default::default(),
            mending: Default::default(),
            stopping: Default::default(),
            founding: Default::default(),
            activity: Default::default(),
            ending: Default::default(),
            has_ended: Default::default(),
        });
        (node, gossip_inputs)
    }

    pub(crate) fn store_options(&self, life: Life, cache: bool) -> StoreOptions {
        StoreOptions {
            life,
            memory: self.settings.memory,
            threads: self.settings.threads,
            evict: cache && self.settings.evict,
            hasher: self.hasher.clone(),
            clock: self.clock.clone(),
            events: self.events.clone(),
        }
    }

    /// An empty store under a life that no map knows.
    pub(crate) async fn new_store(&self, cache: bool) -> Result<Arc<Store>, StartError> {
        let life = Life(self.random().max(1));
        let options = self.store_options(life, cache);
        if cache {
            // Each life of a cache gets a slot of its own, so its stamps need no lease.
            self.clock.extend_lease(u64::MAX);
            return Ok(Arc::new(Store::in_memory(options)));
        }
        let store = Store::create(options, self.host.disk.clone()).await.map_err(StartError::disk)?;
        let begin = |saved: &mut Saved| {
            saved.former_life = saved.former_life.or(saved.life);
            (saved.life, saved.mending) = (Some(life), false);
        };
        self.keeper.lock().await.update(begin).await.map_err(StartError::disk)?;
        self.mending.store(false, Relaxed);
        Ok(Arc::new(store))
    }

    /// Makes this node a cluster of one.
    pub(crate) async fn found(self: &Arc<Self>) -> Result<(), StartError> {
        let cache = self.settings.cache.unwrap_or(false);
        let store = self.new_store(cache).await?;
        let me = self.as_member(store.life, Slot(0));
        let ring = Ring::founded(me, self.settings.replicas.unwrap_or(DEFAULT_REPLICAS))?;
        let map = Arc::new(ClusterMap::founded(ClusterId(self.random().max(1)), ring, cache));
        let mut kept = self.keeper.lock().await;
        let adopt = |saved: &mut Saved| (saved.map, saved.admitted) = (Some(map.clone()), Some(store.life));
        kept.update(adopt).await.map_err(StartError::disk)?;
        self.switch_view(map, store);
        Ok(())
    }

    async fn resume(self: &Arc<Self>, map: &Arc<ClusterMap>, saved: &Saved) -> Result<(), StartError> {
        if map.has_left(self.id) {
            return Err(StartError::HasLeft(self.host.disk.path("")));
        }
        if self.is_shut_out_by(map) {
            return Err(StartError::Fenced(self.host.disk.path("")));
        }
        self.check_settings(map)?;
        let store = match saved.life.filter(|_| !map.cache) {
            Some(life) => self.reopen_store(life, map, saved.mending).await?,
            None => None,
        };
        let store = match store {
            Some(store) => store,
            None => {
                self.events.note(Event::NewLife);
                self.new_store(map.cache).await?
            }
        };
        self.switch_view(map.clone(), store);
        Ok(())
    }

    /// `None` if the log is too damaged to vote with.
    async fn reopen_store(
        &self,
        life: Life,
        map: &ClusterMap,
        mending: bool,
    ) -> Result<Option<Arc<Store>>, StartError> {
        let opened = Store::open(self.store_options(life, false), self.host.disk.clone()).await;
        let (store, recovery) = opened.map_err(StartError::disk)?;
        self.mending.store(mending, Relaxed);
        let is_only_copy = map.ring.copies() == 1 && map.ring.member(self.id).is_some();
        match recovery {
            Recovery::Clean => {}
            Recovery::TornTail => {
                tracing::info!("the log's last block was incomplete; merging from the other replicas before voting");
                self.events.note(Event::TornTail);
                self.keeper.lock().await.update(|saved| saved.mending = true).await.map_err(StartError::disk)?;
                self.mending.store(true, Relaxed);
            }
            Recovery::Damaged(damage) if is_only_copy && !self.settings.salvage => {
                return Err(StartError::OnlyCopyDamaged(damage));
            }
            Recovery::Damaged(damage) => {
                tracing::error!("{damage}; refilling this node from the other replicas");
                return Ok(None);
            }
        }
        Ok(Some(Arc::new(store)))
    }

    /// Tells the peers to use others, finishes the atomic commands in hand, syncs, and stops.
    pub async fn shut_down(&self) {
        let _ = timeout(REQUEST_DEADLINE, self.proposer.close()).await;
        self.stopping.store(true, Relaxed);
        if let Some(view) = self.view() {
            self.refresh_signals(&view);
            self.turn_away_queued();
            view.peers().filter(|peer| peer.is_linked()).for_each(|peer| self.notify(peer, Kind::Probe, &[]));
            let _ = timeout(REQUEST_DEADLINE, view.store.sync()).await;
            if view.peers().any(|peer| peer.is_linked()) {
                // What peers sent before they heard is refused, which lets them send it elsewhere.
                sleep(Duration::from_millis(200)).await;
            }
        }
        self.crash();
        if matches!(self.ending.get(), Some(Ending::Left)) {
            let _ = Log::remove_other_lives(self.host.disk.clone(), Life(0)).await;
        }
    }
}
