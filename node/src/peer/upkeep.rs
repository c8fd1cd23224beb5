//! Keeping the right links open, and finding out quickly when one stops working.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use super::handshake::LinkError;
use super::link::Link;
use super::wire::{Kind, Signals};
use super::{Peer, Urgency};
use crate::host::NetworkError;
use crate::node::{Ending, Node, StartError};

const SECOND: u64 = 1_000_000;
const TICK: Duration = Duration::from_millis(100);
/// A link whose ping is this old is routed round; one whose ping is that old is closed.
const STALLED_AFTER: u64 = 350_000;
const DEAD_AFTER: u64 = 8 * SECOND;
/// How long a link that the map has no use for is kept by its dialler. It outlasts a request, because
/// a node that has just left still has rounds to finish.
const SPARE_FOR: u64 = 3 * SECOND;
const REDIAL_AFTER: u64 = SECOND / 2;

impl Link {
    /// Whether a pong that comes now answers a recent ping.
    pub(super) fn is_prompt(&self, now: u64) -> bool {
        self.awaiting_pong.load(Relaxed) && now.saturating_sub(self.last_ping.load(Relaxed)) <= STALLED_AFTER
    }
}

impl Node {
    pub(crate) async fn keep_links(self: Arc<Self>) {
        let mut last_tick = self.clock.uptime_micros();
        for tick in 0u64.. {
            let now = self.clock.uptime_micros();
            // After a pause of our own, the pongs that we miss are still in our socket.
            let alert = now - last_tick < STALLED_AFTER;
            last_tick = now;
            let view = self.view();
            let peers = self.peers.all();
            // In a large cluster gossip does the watching, and idle links are pinged less often.
            let ping_after = SECOND * (1 + peers.len() as u64 / 8);
            for peer in &peers {
                let is_wanted = view.as_ref().is_some_and(|view| view.wants_link_to(peer.node));
                let link = peer.link.lock().clone();
                if let Some(link) = &link {
                    self.watch(peer, link, now, ping_after, alert);
                    if is_wanted {
                        link.last_wanted.store(now, Relaxed);
                    } else if link.dialled && self.is_member() && now > link.last_wanted.load(Relaxed) + SPARE_FOR {
                        link.close();
                    }
                }
                if is_wanted && link.is_none_or(|link| link.is_stalled()) {
                    peer.expect_answer(now);
                    self.redial(peer, now);
                }
                let silence = peer.silence(now);
                let is_doubtful = silence >= TICK / 2 || peer.signals() != Signals::default();
                let is_member = || view.as_ref().is_some_and(|view| view.map.member(peer.node).is_some());
                if is_doubtful && (silence < Duration::from_secs(3) || tick % 5 == 0) && is_member() {
                    // No mailbox waits for this. Any answer ends the peer's silence.
                    peer.expect_answer(now);
                    self.send(peer, self.header(Kind::Probe, 1, self.epoch()), &[], Urgency::Now);
                }
            }
            drop(peers);
            if tick % 100 == 0 {
                self.peers.prune(now.saturating_sub(60 * SECOND));
            }
            tokio::select! {
                biased;
                () = self.links_wanted.notified() => {}
                () = sleep(TICK) => {}
            }
        }
    }

    fn watch(&self, peer: &Peer, link: &Link, now: u64, ping_after: u64, alert: bool) {
        let age = now.saturating_sub(link.last_ping.load(Relaxed));
        if !link.awaiting_pong.load(Relaxed) {
            if age >= ping_after || peer.silence(now) >= TICK / 2 {
                self.ping(link, now);
            }
        } else if alert && age > DEAD_AFTER {
            link.close();
        } else if alert && age > STALLED_AFTER {
            link.set_stalled(true);
            self.send_time(link, Kind::Ping);
        }
    }

    fn redial(self: &Arc<Self>, peer: &Arc<Peer>, now: u64) {
        let Some(contact) = peer.contact().filter(|_| now >= peer.dial_after.load(Relaxed)) else { return };
        peer.dial_after.store(u64::MAX, Relaxed);
        let (node, peer) = (self.clone(), peer.clone());
        self.tasks.spawn(async move {
            let address = contact.addresses.peer;
            let trouble = node.dial(&address).await.err().filter(LinkError::needs_attention);
            if let (false, Some(error)) = (peer.warned.swap(trouble.is_some(), Relaxed), trouble) {
                tracing::warn!("refused the node at {address}: {error}");
            }
            peer.dial_after.store(node.clock.uptime_micros() + REDIAL_AFTER, Relaxed);
        });
    }

    /// Dials one seed whenever this node is short of links. The name is resolved again each time,
    /// which is how a cluster finds itself after every address has changed.
    pub(crate) async fn keep_seed(self: Arc<Self>, seed: String) {
        let (mut found, mut last_complaint) = (None, String::new());
        for attempt in 0u32.. {
            let is_linked = |node| self.peers.get(node).is_some_and(|peer| peer.working_link().is_some());
            let view = self.view().filter(|_| self.is_member());
            let is_short = view.as_ref().is_none_or(|view| view.wanted_links().any(|node| !is_linked(node)));
            // With bounded links a seed is seldom one of ours, and any member can tell us the rest.
            let has_company = view.is_some_and(|view| !view.is_mesh && view.wanted_links().any(is_linked));
            if is_short && !has_company && !found.is_some_and(is_linked) {
                match self.dial(&seed).await {
                    Ok(node) => {
                        found = Some(node);
                        let peer = self.peers.get_or_add(node, self.clock.uptime_micros());
                        if !peer.is_seed.swap(true, Relaxed) && self.view().is_none() {
                            self.catch_up_with(&peer);
                        }
                    }
                    Err(LinkError::Myself) => {}
                    Err(LinkError::Network(NetworkError::WrongSecret(_))) if self.view().is_none() => {
                        return self.end(Ending::Refused(StartError::WrongSecret(seed)));
                    }
                    Err(error) if error.needs_attention() || (self.view().is_none() && attempt >= 2) => {
                        let complaint = error.to_string();
                        if std::mem::replace(&mut last_complaint, complaint.clone()) != complaint {
                            tracing::warn!("cannot join through {seed}, still trying: {complaint}");
                        }
                    }
                    Err(_) => {}
                }
            }
            sleep(if attempt < 10 { TICK } else { 10 * TICK }).await;
        }
    }
}
