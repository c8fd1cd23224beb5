//! The other nodes: where they are, and what this node has lately seen of each.
//!
//! Gossip says who is up, within seconds. Choosing whom to ask needs an answer within
//! milliseconds, and gets it from how long a peer has kept a call waiting.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use roundel_ring::{Epoch, NodeId};
use serde::{Deserialize, Serialize};

use super::link::Link;
use super::wire::{Header, Signals};
use crate::settings::Addresses;

/// How long a node that has just been heard of gets to show that it is up.
const FIRST_CONTACT: Duration = Duration::from_secs(5);

/// How to reach a node. Of two contacts for one node, the later generation is right.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub node: NodeId,
    /// How many times it has started, and how many times since then it has been wrongly declared down.
    pub generation: (u32, u32),
    pub addresses: Addresses,
}

/// Times are the clock's uptime in microseconds.
pub struct Peer {
    pub node: NodeId,
    pub(super) known_since: u64,
    contact: Mutex<Option<Contact>>,
    pub(super) link: Mutex<Option<Arc<Link>>>,
    /// The neighbour that its last relayed message came through.
    pub(super) via: Mutex<Option<NodeId>>,
    /// When it was first asked something since its last answer. Zero if it owes none.
    waiting_since: AtomicU64,
    signals: AtomicU8,
    /// The map that its last message was sent under.
    epoch: AtomicU64,
    /// Zero while gossip says it is up.
    down_since: AtomicU64,
    /// When it may next be dialled.
    pub(super) dial_after: AtomicU64,
    pub(super) warned: AtomicBool,
    /// It answered at an address in `--join`.
    pub(crate) is_seed: AtomicBool,
}

impl Peer {
    pub fn contact(&self) -> Option<Contact> {
        self.contact.lock().clone()
    }

    pub fn is_linked(&self) -> bool {
        self.link.lock().is_some()
    }

    pub(crate) fn working_link(&self) -> Option<Arc<Link>> {
        self.link.lock().clone().filter(|link| !link.is_stalled())
    }

    /// Starts the wait for an answer, unless one is running.
    #[inline]
    pub fn expect_answer(&self, now: u64) {
        if self.waiting_since.load(Relaxed) == 0 {
            self.waiting_since.store(now, Relaxed);
        }
    }

    #[inline]
    pub(super) fn note_answer(&self) {
        self.waiting_since.store(0, Relaxed);
    }

    /// How long it has answered nothing while owing an answer.
    #[inline]
    pub fn silence(&self, now: u64) -> Duration {
        match self.waiting_since.load(Relaxed) {
            0 => Duration::ZERO,
            since => Duration::from_micros(now.saturating_sub(since)),
        }
    }

    /// Whether it is worth asking, to someone who will wait no longer than `patience`.
    #[inline]
    pub fn is_responsive(&self, now: u64, patience: Duration) -> bool {
        self.silence(now) < patience && !self.signals().has(Signals::ASIDE)
    }

    #[inline]
    pub fn signals(&self) -> Signals {
        Signals(self.signals.load(Relaxed))
    }

    #[inline]
    pub fn epoch(&self) -> Epoch {
        Epoch(self.epoch.load(Relaxed))
    }

    #[inline]
    pub(super) fn note_header(&self, header: Header) {
        if (self.signals(), self.epoch()) != (header.signals, header.epoch) {
            self.epoch.store(header.epoch.0, Relaxed);
            self.signals.store(header.signals.0, Relaxed);
        }
    }

    pub fn is_up(&self) -> bool {
        self.down_since.load(Relaxed) == 0
    }

    /// How long gossip has had it down. `None` also for a node that has had no time to show up.
    pub fn down_for(&self, now: u64) -> Option<Duration> {
        let since = self.down_since.load(Relaxed);
        now.checked_sub(since).filter(|_| since != 0).map(Duration::from_micros)
    }

    pub fn set_up(&self, up: bool, now: u64) {
        if up {
            self.down_since.store(0, Relaxed);
        } else if self.is_up() {
            self.down_since.store(now, Relaxed);
            self.expect_answer(now);
        }
    }
}

#[derive(Default)]
pub struct Directory {
    peers: RwLock<BTreeMap<NodeId, Arc<Peer>>>,
    /// An address has changed since the contacts were last saved.
    unsaved: AtomicBool,
}

impl Directory {
    pub fn get(&self, node: NodeId) -> Option<Arc<Peer>> {
        self.peers.read().get(&node).cloned()
    }

    pub fn get_or_add(&self, node: NodeId, now: u64) -> Arc<Peer> {
        let add = || Peer {
            node,
            known_since: now,
            contact: Mutex::default(),
            link: Mutex::default(),
            via: Mutex::default(),
            waiting_since: AtomicU64::new(0),
            signals: AtomicU8::new(0),
            epoch: AtomicU64::new(0),
            down_since: AtomicU64::new(now + FIRST_CONTACT.as_micros() as u64),
            dial_after: AtomicU64::new(0),
            warned: AtomicBool::new(false),
            is_seed: AtomicBool::new(false),
        };
        self.get(node).unwrap_or_else(|| self.peers.write().entry(node).or_insert_with(|| Arc::new(add())).clone())
    }

    pub fn all(&self) -> Vec<Arc<Peer>> {
        self.peers.read().values().cloned().collect()
    }

    /// Keeps `contact` if it is the newest for its node.
    pub fn learn(&self, contact: Contact, now: u64) -> Arc<Peer> {
        let peer = self.get_or_add(contact.node, now);
        let mut known = peer.contact.lock();
        if known.as_ref().is_none_or(|known| known.generation < contact.generation) {
            if known.as_ref().is_none_or(|known| known.addresses != contact.addresses) {
                self.unsaved.store(true, Relaxed);
            }
            *known = Some(contact);
        }
        drop(known);
        peer
    }

    pub fn contacts(&self) -> Vec<Contact> {
        self.peers.read().values().filter_map(|peer| peer.contact()).collect()
    }

    pub fn take_unsaved(&self) -> bool {
        self.unsaved.swap(false, Relaxed)
    }

    pub fn link_count(&self) -> usize {
        self.peers.read().values().filter(|peer| peer.is_linked()).count()
    }

    /// Forgets nodes that no map, link or task has had a use for since `before`.
    pub(super) fn prune(&self, before: u64) {
        self.peers.write().retain(|_, peer| Arc::strong_count(peer) > 1 || peer.known_since > before);
    }
}
