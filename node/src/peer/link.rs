//! One open link: a bounded outbox, a task that turns it into frames, and a task that reads.
//!
//! Everything queued while the writer was not running leaves as one frame, so a busy node pays for
//! a packet once per turn of its scheduler and not once per request.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Peer;
use super::wire::{FRAME_HEADER, MESSAGE_HEADER, Message};
use crate::events::Event;
use crate::host::{self, FrameReceiver, FrameSender, MAX_FRAME, NetworkError};
use crate::node::Node;

/// A frame takes no more messages once it is this long, so that the reader can start on it.
const FRAME_TARGET: usize = 128 << 10;
/// How long a message that nobody waits for may wait for company.
const LAZY_WAIT: Duration = Duration::from_millis(2);
/// The most turns of the scheduler that a frame stays open for, and the time after which it takes no other.
const GATHER_TURNS: usize = 4;
const GATHER_TIME: Duration = Duration::from_micros(300);
/// How long a replaced link is still read, for what was already on its way.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Rides on a later frame.
    Lazy,
    Now,
}

#[derive(Default)]
struct Outbox {
    /// Each starts with room for its header. Only the last takes more messages.
    frames: VecDeque<Vec<u8>>,
    bytes: usize,
    urgency: Option<Urgency>,
    /// The length of the last frame sent, as a guess at the next one's.
    last_length: usize,
    closed: bool,
}

/// Times are the clock's uptime in microseconds.
pub struct Link {
    outbox: Mutex<Outbox>,
    /// The most bytes that may be waiting when a message is added.
    limit: usize,
    wake: Notify,
    closing: Notify,
    /// Chosen by the dialler. Of two links opened at once, both ends keep the higher.
    pub nonce: u64,
    /// Which start of the peer's process it leads to.
    pub boot: u32,
    pub dialled: bool,
    pub opened: u64,
    /// When the map last had a use for it, or else when it was opened.
    pub last_wanted: AtomicU64,
    pub last_ping: AtomicU64,
    pub awaiting_pong: AtomicBool,
    stalled: AtomicBool,
}

impl Link {
    pub fn new(nonce: u64, boot: u32, dialled: bool, now: u64, limit: usize) -> Self {
        Self {
            outbox: Mutex::default(),
            limit,
            wake: Notify::new(),
            closing: Notify::new(),
            nonce,
            boot,
            dialled,
            opened: now,
            last_wanted: AtomicU64::new(now),
            last_ping: AtomicU64::new(0),
            awaiting_pong: AtomicBool::new(false),
            stalled: AtomicBool::new(false),
        }
    }

    /// A ping has gone unanswered for too long. Messages take another route if there is one.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.stalled.load(Relaxed)
    }

    pub fn set_stalled(&self, stalled: bool) {
        self.stalled.store(stalled, Relaxed);
    }

    /// Queues a message, unless the outbox is full or closed.
    #[inline]
    pub fn push(&self, message: &Message, urgency: Urgency) -> bool {
        let length = MESSAGE_HEADER + message.body.len();
        let mut outbox = self.outbox.lock();
        // Small messages still pass a backlog of values, so that a busy link is not taken for a dead one.
        let limit = if length < 1024 { 2 * self.limit } else { self.limit };
        if outbox.closed || outbox.bytes > limit || length > MAX_FRAME - FRAME_HEADER - FRAME_TARGET {
            return false;
        }
        if outbox.frames.back().is_none_or(|frame| frame.len() >= FRAME_TARGET) {
            let mut frame = Vec::with_capacity((FRAME_HEADER + length).max(outbox.last_length.min(FRAME_TARGET)));
            frame.resize(FRAME_HEADER, 0);
            outbox.frames.push_back(frame);
        }
        outbox.bytes += length;
        if let Some(frame) = outbox.frames.back_mut() {
            message.write(frame);
        }
        let urgency = Some(if outbox.bytes >= FRAME_TARGET { Urgency::Now } else { urgency });
        if urgency > outbox.urgency {
            outbox.urgency = urgency;
            drop(outbox);
            self.wake.notify_one();
        }
        true
    }

    /// Takes no more messages. Those queued are still sent.
    pub fn close(&self) {
        self.outbox.lock().closed = true;
        self.wake.notify_one();
        self.closing.notify_one();
    }

    fn pop(&self) -> Option<Vec<u8>> {
        let mut outbox = self.outbox.lock();
        let Some(frame) = outbox.frames.pop_front() else {
            outbox.urgency = None;
            return None;
        };
        outbox.bytes -= frame.len() - FRAME_HEADER;
        outbox.last_length = frame.len();
        Some(frame)
    }

    /// Lets the connections that are ready add their messages first, since a packet costs as much as two
    /// requests. It only yields, so an idle node does not wait, and a lone request has nobody to yield to.
    async fn gather(&self, node: &Node) {
        if node.calls.are_many() {
            let until = Instant::now() + GATHER_TIME;
            for _ in 0..GATHER_TURNS {
                tokio::task::yield_now().await;
                if Instant::now() >= until || self.outbox.lock().bytes >= FRAME_TARGET {
                    break;
                }
            }
        }
    }

    async fn write(&self, node: &Node, sender: &mut dyn FrameSender) -> Result<(), NetworkError> {
        loop {
            self.wake.notified().await;
            let urgency = self.outbox.lock().urgency;
            if urgency == Some(Urgency::Lazy) {
                let _ = tokio::time::timeout(LAZY_WAIT, self.wake.notified()).await;
            }
            // Let every connection that is ready add its messages first. A lone request has none to wait for.
            self.gather(node).await;
            while let Some(mut frame) = self.pop() {
                frame[..FRAME_HEADER].copy_from_slice(&node.frame_header().to_bytes());
                node.events.add(Event::PeerBytesSent, frame.len());
                sender.send(frame.into()).await?;
            }
        }
    }

    async fn read(
        self: &Arc<Self>,
        node: &Arc<Node>,
        peer: &Arc<Peer>,
        receiver: &mut dyn FrameReceiver,
        first: Option<Bytes>,
    ) -> Result<(), NetworkError> {
        if let Some(frame) = first {
            node.take_frame(peer, self, &frame)?;
        }
        loop {
            node.take_frame(peer, self, &receiver.receive().await?)?;
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Serves the link until it breaks or is closed. `first` is a frame that has been read already.
    pub fn start(self: Arc<Self>, node: &Arc<Node>, peer: Arc<Peer>, ends: host::Link, first: Option<Bytes>) {
        let host::Link { mut sender, mut receiver, .. } = ends;
        let ended = Arc::new(Notify::new());
        let (link, owner, stop) = (self.clone(), node.clone(), ended.clone());
        node.tasks.spawn(async move {
            tokio::select! {
                biased;
                _ = link.write(&owner, &mut *sender) => link.close(),
                () = stop.notified() => {}
            }
        });
        let owner = node.clone();
        node.tasks.spawn(async move {
            let closed = async {
                self.closing.notified().await;
                self.detach(&peer);
                tokio::time::sleep(LINGER).await;
            };
            tokio::select! {
                biased;
                Err(error) = self.read(&owner, &peer, &mut *receiver, first) => {
                    tracing::debug!(peer = %peer.node, %error, "link ended");
                }
                () = closed => {}
            }
            self.close();
            self.detach(&peer);
            ended.notify_one();
        });
    }

    fn detach(self: &Arc<Self>, peer: &Peer) {
        peer.link.lock().take_if(|current| Arc::ptr_eq(current, self));
    }
}
