//! Getting a message to a node: by the direct link if it works, and otherwise round by fingers.
//!
//! Fingers only relay. A message carries its path, so it visits no node twice and takes one route.

use std::sync::Arc;

use roundel_ring::{Epoch, MAX_HOPS, NodeId};

use super::link::Link;
use super::wire::{Header, Kind, Message, Relay};
use super::{Peer, Urgency};
use crate::events::Event;
use crate::node::Node;

/// Where every node links to every other, a longer route means that the target is down.
const MAX_HOPS_IN_A_MESH: usize = 3;

impl Node {
    #[inline]
    pub(crate) fn header(&self, kind: Kind, call: u64, epoch: Epoch) -> Header {
        Header { kind, signals: self.signals(), call, epoch }
    }

    /// Queues a message. `false` means that it was not sent and never will be.
    #[inline]
    pub(crate) fn send(&self, peer: &Peer, header: Header, body: &[u8], urgency: Urgency) -> bool {
        let message = Message { header, body };
        let direct =
            peer.link.lock().as_ref().filter(|link| !link.is_stalled()).map(|link| link.push(&message, urgency));
        let sent = direct.unwrap_or_else(|| self.pass_on(Relay { target: peer.node, path: Vec::new(), message }));
        if !sent {
            self.events.note(Event::MessageDropped);
        }
        sent
    }

    /// Sends a message that expects no answer.
    pub(crate) fn notify(&self, peer: &Peer, kind: Kind, body: &[u8]) {
        self.send(peer, self.header(kind, 0, self.epoch()), body, Urgency::Now);
    }

    /// Sends a relayed message one hop further.
    pub(super) fn pass_on(&self, mut relay: Relay) -> bool {
        relay.path.push(self.id);
        self.next_link(relay.target, &relay.path).is_some_and(|link| {
            let header = self.header(Kind::Relay, 0, self.epoch());
            link.push(&Message { header, body: &relay.to_bytes() }, Urgency::Now)
        })
    }

    fn next_link(&self, target: NodeId, path: &[NodeId]) -> Option<Arc<Link>> {
        let usable = |node: NodeId| self.peers.get(node).filter(|_| !path.contains(&node))?.working_link();
        let view = self.view();
        let most_hops = if view.as_ref().is_some_and(|view| view.is_mesh) { MAX_HOPS_IN_A_MESH } else { MAX_HOPS };
        let peer = self.peers.get(target);
        let round_about = || {
            let way_back = || usable((*peer.as_ref()?.via.lock())?);
            let view = view.as_ref();
            let by_fingers = || view?.fingers.next_hops(target).find_map(usable);
            let by_any_member = || view?.peers().find_map(|peer| usable(peer.node));
            // A node that is not in the map has no place on the ring to steer for.
            if view.is_some_and(|view| view.map.member(target).is_some()) {
                by_fingers().or_else(by_any_member)
            } else {
                way_back()
            }
        };
        let last_hope = || peer.as_ref()?.link.lock().clone();
        usable(target).or_else(|| if path.len() < most_hops { round_about() } else { None }).or_else(last_hope)
    }
}
