//! Handing each arriving message to the part of the node that it is for.
//!
//! A message that depends on the cluster map is served only under the very same map. One from the
//! past is refused; one from the future waits until this node has caught up.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::calls::Rebuff;
use super::control::Request;
use super::link::Link;
use super::wire::{self, FrameHeader, Header, Kind, Message, Relay};
use super::{Peer, Urgency};
use crate::events::Event;
use crate::host::NetworkError;
use crate::node::Node;

const PARKING_TIME: Duration = Duration::from_secs(1);

/// Bounds the messages that are being served by tasks of their own.
pub struct Inbound {
    /// In kibibytes.
    room: Arc<Semaphore>,
}

impl Inbound {
    pub fn new(memory: u64) -> Self {
        Self { room: Arc::new(Semaphore::new((memory >> 16).clamp(2 << 10, 256 << 10) as usize)) }
    }
}

impl Node {
    pub(super) fn take_frame(
        self: &Arc<Self>,
        peer: &Arc<Peer>,
        link: &Link,
        frame: &Bytes,
    ) -> Result<(), NetworkError> {
        let malformed = || NetworkError::Closed("a frame was malformed".into());
        let mut rest = &frame[..];
        let FrameHeader { cluster, clock } = FrameHeader::read(&mut rest).ok_or_else(malformed)?;
        self.check_cluster(cluster).map_err(|error| NetworkError::Closed(error.to_string()))?;
        self.clock.observe(clock);
        self.warm_for_messages(rest);
        while !rest.is_empty() {
            let message = Message::read(&mut rest).ok_or_else(malformed)?;
            self.note_sender(peer, message.header);
            match message.header.kind {
                Kind::Ping | Kind::Pong => self.take_ping(peer, link, message),
                Kind::Relay => self.take_relay(peer, Relay::read(message.body).ok_or_else(malformed)?, frame),
                _ => self.take_message(peer, message, frame),
            }
        }
        Ok(())
    }

    #[inline]
    fn note_sender(self: &Arc<Self>, peer: &Arc<Peer>, header: Header) {
        peer.note_header(header);
        if header.epoch > self.epoch() {
            self.catch_up_with(peer);
        }
    }

    pub(super) fn ping(&self, link: &Link, now: u64) {
        link.last_ping.store(now, Relaxed);
        link.awaiting_pong.store(true, Relaxed);
        self.send_time(link, Kind::Ping);
    }

    pub(super) fn send_time(&self, link: &Link, kind: Kind) {
        let body = &wire::pack(&self.clock.report());
        link.push(&Message { header: self.header(kind, 0, self.epoch()), body }, Urgency::Now);
    }

    fn take_ping(&self, peer: &Peer, link: &Link, message: Message) {
        if message.header.kind == Kind::Ping {
            return self.send_time(link, Kind::Pong);
        }
        // A pong that was held up would make the peer's clock look slow.
        if let Some(time) = wire::unpack(message.body).filter(|_| link.is_prompt(self.clock.uptime_micros())) {
            self.clock.sample_peer(peer.node, time);
        }
        link.awaiting_pong.store(false, Relaxed);
        link.set_stalled(false);
        peer.note_answer();
    }

    fn take_relay(self: &Arc<Self>, neighbour: &Peer, relay: Relay, frame: &Bytes) {
        if relay.path[0] == self.id {
            return;
        }
        let origin = self.peers.get_or_add(relay.path[0], self.clock.uptime_micros());
        *origin.via.lock() = Some(neighbour.node);
        if relay.target != self.id {
            let event = if self.pass_on(relay) { Event::Relayed } else { Event::MessageDropped };
            return self.events.note(event);
        }
        self.events.note(Event::Routed);
        self.events.add(Event::RouteHops, relay.path.len());
        self.note_sender(&origin, relay.message.header);
        self.take_message(&origin, relay.message, frame);
    }

    #[inline]
    fn take_message(self: &Arc<Self>, from: &Arc<Peer>, message: Message, frame: &Bytes) {
        let Message { header, body } = message;
        let deliver = |answer| {
            from.note_answer();
            self.calls.deliver(header.call, answer);
        };
        match header.kind {
            Kind::Reply => deliver(Ok(frame.slice_ref(body))),
            Kind::Stale => deliver(Err(Rebuff::Stale)),
            Kind::Unavailable => deliver(Err(Rebuff::Unavailable)),
            Kind::Probe => self.answer_call(from, header.call, Ok(&[])),
            Kind::Gossip => self.gossip.take(body),
            Kind::Forward if header.epoch > self.epoch() => self.serve_later(from, message),
            Kind::Forward => self.take_forward(from, header, frame.slice_ref(body)),
            Kind::Ask | Kind::Store | Kind::Merge | Kind::Reads if header.epoch <= self.epoch() => {
                self.serve_as_replica(from, message);
            }
            Kind::Ask | Kind::Store | Kind::Merge | Kind::Reads | Kind::Control => self.serve_later(from, message),
            Kind::Hello | Kind::Ping | Kind::Pong | Kind::Relay => {}
        }
    }

    fn serve_later(self: &Arc<Self>, from: &Arc<Peer>, Message { header, body }: Message) {
        let cost = (body.len() >> 10).min(1 << 10) as u32 + 1;
        let Ok(room) = self.inbound.room.clone().try_acquire_many_owned(cost) else {
            return self.answer_call(from, header.call, Err(Rebuff::Unavailable));
        };
        let (node, from, body) = (self.clone(), from.clone(), body.to_vec());
        self.tasks.spawn(async move {
            let _room = room;
            let request: Option<Request> = (header.kind == Kind::Control).then(|| wire::unpack(&body)).flatten();
            if header.epoch > node.epoch() && request.as_ref().is_none_or(Request::is_bound_to_epoch) {
                node.events.note(Event::MessageParked);
                node.view_where(|view| view.map.epoch >= header.epoch, Instant::now() + PARKING_TIME).await;
            }
            let answer = match request {
                Some(request) => node.serve_request(Some(&from), header.epoch, request).await,
                None if header.kind == Kind::Control => Err(Rebuff::Unavailable),
                None if header.kind == Kind::Forward => return node.take_forward(&from, header, body.into()),
                None => return node.serve_as_replica(&from, Message { header, body: &body }),
            };
            node.answer_call(&from, header.call, answer.as_deref().map_err(|&rebuff| rebuff));
        });
    }

    #[inline]
    pub(crate) fn answer_call(&self, peer: &Peer, call: u64, answer: Result<&[u8], Rebuff>) {
        let (kind, body) = match answer {
            Ok(body) => (Kind::Reply, body),
            Err(Rebuff::Stale) => (Kind::Stale, &[][..]),
            Err(Rebuff::Unavailable | Rebuff::Silent) => (Kind::Unavailable, &[][..]),
        };
        if call != 0 {
            self.send(peer, self.header(kind, call, self.epoch()), body, Urgency::Now);
        }
    }
}
