//! One running node: the state that its parts share.
//!
//! Each part keeps its own state in a field here, and adds its behaviour in an `impl Node` in its
//! own folder.

mod backend;
mod error;
mod housekeeping;
pub(crate) mod saved;
mod start;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rand::Rng;
use rand::rngs::Xoshiro256PlusPlus;
use roundel_ring::{ClusterId, Epoch, NodeId};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

pub use self::error::{Ending, StartError};
pub(crate) use self::housekeeping::Haste;
use self::saved::Keeper;
use crate::clock::Clock;
use crate::coordinator::{Pace, Proposer};
use crate::events::Events;
use crate::host::Host;
use crate::membership::{Driver, Gossip, Lease, TrafficSource};
use crate::peer::calls::{Calls, Rebuff};
use crate::peer::wire::{FrameHeader, Signals};
use crate::peer::{Contact, Directory, Inbound};
use crate::repair::{Comparisons, Hints, TransferProgress};
use crate::replica::HeldReplies;
use crate::settings::Settings;
use crate::store::log::Room;
use crate::store::{KeyHasher, Store};
use crate::tasks::Tasks;
use crate::view::View;

/// How long a node waits for other clocks before it serves by its own.
const CLOCK_WAIT: Duration = Duration::from_millis(1500);
/// The share of `--memory` in tombstones at which a cache's writers are made to wait.
const CROWDED_PERCENT: u64 = 12;

pub struct Node {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) settings: Settings,
    pub(crate) host: Host,
    pub(crate) clock: Arc<Clock>,
    pub(crate) events: Arc<Events>,
    pub(crate) tasks: Tasks,
    pub(crate) hasher: KeyHasher,
    pub(crate) keeper: Keeper,

    pub(crate) peers: Directory,
    pub(crate) calls: Calls,
    pub(crate) inbound: Inbound,
    pub(crate) links_wanted: Notify,
    pub(crate) gossip: Gossip,
    pub(crate) driver: Driver,
    pub(crate) lease: Lease,
    pub(crate) pace: Pace,
    pub(crate) proposer: Proposer,
    pub(crate) held_replies: HeldReplies,
    pub(crate) hints: Hints,
    pub(crate) comparisons: Comparisons,
    pub(crate) traffic_source: TrafficSource,
    /// How far this node has come with the transfer of one epoch.
    pub(crate) transfer: Mutex<(Epoch, TransferProgress)>,

    /// Held for reading while a replica acts under a map, and for writing to change the map.
    pub(crate) view_gate: RwLock<()>,
    view: RwLock<Option<Arc<View>>>,
    view_changed: Notify,
    store: Mutex<Arc<Store>>,
    epoch: AtomicU64,
    cluster: AtomicU64,
    signals: AtomicU8,
    solo: AtomicBool,
    cache: AtomicBool,
    /// The log may have lost a vote, so the node casts none until it has merged from its peers.
    pub(crate) mending: AtomicBool,
    pub(crate) stopping: AtomicBool,
    /// It is about to found a cluster, so no other seed may.
    pub(crate) founding: AtomicBool,
    /// One bit for each of the last few housekeeping ticks in which there was client traffic.
    activity: AtomicU8,

    me: Weak<Self>,
    contact: Mutex<Contact>,
    random: Mutex<Xoshiro256PlusPlus>,
    ending: OnceLock<Ending>,
    has_ended: Notify,
}

impl Node {
    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn events(&self) -> &Events {
        &self.events
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    pub fn store(&self) -> Arc<Store> {
        self.store.lock().clone()
    }

    /// `None` until the node has seen a map.
    #[inline]
    pub fn view(&self) -> Option<Arc<View>> {
        self.view.read().clone()
    }

    #[inline]
    pub(crate) fn is_current(&self, view: &View) -> bool {
        self.view.read().as_deref().is_some_and(|current| std::ptr::eq(current, view))
    }

    /// Whether it serves requests and holds its share of the data.
    pub fn is_ready(&self) -> bool {
        let Some(view) = self.view() else { return false };
        let members = view.map.ring.members().len();
        let knows_the_time = self.clock.clocks_heard() >= (members / 2 + 1).min(3)
            || Duration::from_micros(self.clock.uptime_micros()) > CLOCK_WAIT;
        let holds_its_data = view.map.ring.member(self.id).is_some_and(|me| me.life == view.store.life);
        holds_its_data && knows_the_time && !self.mending.load(Relaxed) && !self.stopping.load(Relaxed)
    }

    /// Resolves when the node has no reason to run any longer.
    pub async fn ended(&self) -> Ending {
        loop {
            let ended = self.has_ended.notified();
            match self.ending.get() {
                Some(ending) => return ending.clone(),
                None => ended.await,
            }
        }
    }

    /// Stops every task at once, as the death of the process would.
    pub fn crash(&self) {
        self.tasks.stop();
    }

    pub(crate) fn end(&self, ending: Ending) {
        self.ending.get_or_init(|| ending);
        self.has_ended.notify_waiters();
    }

    pub(crate) fn shared(&self) -> Arc<Self> {
        self.me.upgrade().expect("a node is only ever reached through its Arc")
    }

    pub(crate) fn random(&self) -> u64 {
        self.random.lock().next_u64()
    }

    /// A random time up to `most`.
    pub(crate) fn jitter(&self, most: Duration) -> Duration {
        most * (self.random() % 1024) as u32 / 1024
    }

    pub(crate) fn contact(&self) -> Contact {
        self.contact.lock().clone()
    }

    pub(crate) fn set_contact(&self, contact: Contact) {
        *self.contact.lock() = contact;
    }

    #[inline]
    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.epoch.load(Acquire))
    }

    #[inline]
    pub(crate) fn cluster(&self) -> ClusterId {
        ClusterId(self.cluster.load(Relaxed))
    }

    #[inline]
    pub(crate) fn frame_header(&self) -> FrameHeader {
        FrameHeader { cluster: self.cluster(), clock: self.clock.highest() }
    }

    /// Whether this node is the whole cluster. It changes only under `view_gate`.
    #[inline]
    pub(crate) fn is_solo(&self) -> bool {
        self.solo.load(Relaxed)
    }

    /// The caller holds `view_gate` for writing.
    pub(crate) fn set_solo(&self, store: &Store, solo: bool) {
        self.solo.store(solo, Relaxed);
        store.set_solo(solo);
    }

    /// Whether the map has a place for this node in its present life.
    pub(crate) fn is_member(&self) -> bool {
        self.view().is_some_and(|view| view.slot.is_some())
    }

    /// The caller holds `view_gate` for writing.
    pub(crate) fn publish_view(&self, view: View) {
        let (epoch, cluster, store) = (view.epoch(), view.map.cluster, view.store.clone());
        let view = Arc::new(view);
        *self.store.lock() = store;
        let _old = self.view.write().replace(view.clone());
        self.cluster.store(cluster.0, Relaxed);
        self.cache.store(view.map.cache, Relaxed);
        self.epoch.store(epoch.0, Release);
        self.refresh_signals(&view);
        self.view_changed.notify_waiters();
        self.links_wanted.notify_one();
    }

    /// Waits for a view that `accept`s.
    pub(crate) async fn view_when(&self, accept: impl Fn(&Arc<View>) -> bool) -> Arc<View> {
        loop {
            let changed = self.view_changed.notified();
            match self.view().filter(&accept) {
                Some(view) => return view,
                None => changed.await,
            }
        }
    }

    #[inline]
    pub(crate) async fn view_where(&self, accept: impl Fn(&View) -> bool, deadline: Instant) -> Option<Arc<View>> {
        match self.view().filter(|view| accept(view)) {
            Some(view) => Some(view),
            None => Box::pin(timeout_at(deadline, self.view_when(|view| accept(view)))).await.ok(),
        }
    }

    pub(crate) async fn view_after(&self, old: &Arc<View>) -> Arc<View> {
        self.view_when(|view| !Arc::ptr_eq(view, old)).await
    }

    /// Keeps the map at `epoch` for as long as the guard lives, if this node is a replica under it.
    #[inline]
    pub(crate) fn pin_epoch(&self, epoch: Epoch) -> Result<(RwLockReadGuard<'_, ()>, Arc<View>), Rebuff> {
        let gate = self.view_gate.read();
        match self.view() {
            Some(view) if view.epoch() > epoch => Err(Rebuff::Stale),
            Some(view) if view.epoch() == epoch && view.slot.is_some() => Ok((gate, view)),
            _ => Err(Rebuff::Unavailable),
        }
    }

    #[inline]
    pub(crate) fn signals(&self) -> Signals {
        Signals(self.signals.load(Relaxed))
    }

    #[inline]
    pub(crate) fn refresh_signals(&self, view: &View) {
        let (store, memory) = (&view.store, view.store.memory());
        let signals = Signals::default()
            .with(Signals::MEMORY_FULL, if store.evicts() { memory.is_overfull() } else { memory.is_full() })
            .with(Signals::DISK_FULL, store.disk_room() != Room::Plenty)
            .with(Signals::CROWDED, store.evicts() && memory.tombstones_exceed(CROWDED_PERCENT))
            .with(Signals::ASIDE, view.slot.is_none() || self.mending.load(Relaxed) || self.stopping.load(Relaxed));
        if signals != self.signals() {
            self.signals.store(signals.0, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn note_activity(&self) {
        if self.activity.load(Relaxed) & 1 == 0 {
            self.activity.fetch_or(1, Relaxed);
        }
    }

    /// Whether clients have been served lately, so that background work should go gently.
    pub(crate) fn is_busy(&self) -> bool {
        self.activity.load(Relaxed) != 0
    }

    /// Lets clients go first between two steps of background work.
    pub(crate) async fn give_way(&self) {
        if self.is_busy() {
            tokio::time::sleep(Duration::from_micros(500)).await
        } else {
            tokio::task::yield_now().await
        }
    }
}
