//! The queue of atomic commands that this node has been asked to run.
//!
//! All that is waiting starts together as one [`super::wave`], except what touches the keys of a
//! wave in flight: that waits, and so a hot key runs everything queued for it in each round.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parking_lot::Mutex;
use roundel_ring::{Epoch, Partition};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::codec::Take;
use crate::node::Node;
use crate::peer::Peer;
use crate::peer::calls::Rebuff;
use crate::peer::wire::Header;

/// A set of keys, coarsely: one bit for each class of partitions. A clash that is false only delays.
pub type Lanes = u128;

#[inline]
pub fn lane_of(partition: Partition) -> Lanes {
    1 << (partition.index() as u32 % Lanes::BITS)
}

/// A wave takes no more requests once it has this many bytes.
const WAVE_TARGET: usize = 256 << 10;

/// Commands from one batch of one connection, in order.
pub struct Request {
    /// `None` for this node.
    pub from: Option<Arc<Peer>>,
    pub call: u64,
    /// The map by which its coordinator chose this node.
    pub epoch: Epoch,
    /// Each command's key and then its wire form.
    pub body: Bytes,
    pub arrived: Instant,
    lanes: Lanes,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Request>,
    bytes: usize,
    in_flight: Lanes,
    /// The epoch in which each round in flight began.
    epochs: Vec<Epoch>,
    /// The node is stopping, so no more waves start.
    is_closed: bool,
}

/// Counts a round as in flight under its epoch until it is dropped.
pub struct RoundInFlight<'a>(&'a Proposer, Epoch);

impl Drop for RoundInFlight<'_> {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        if let Some(place) = queue.epochs.iter().position(|&began| began == self.1) {
            queue.epochs.swap_remove(place);
        }
        drop(queue);
        self.0.wave_ended.notify_waiters();
    }
}

#[derive(Default)]
pub struct Proposer {
    queue: Mutex<Queue>,
    wake: Notify,
    wave_ended: Notify,
}

impl Proposer {
    fn next_wave(&self) -> Option<(Vec<Request>, Lanes)> {
        let queue = &mut *self.queue.lock();
        if queue.is_closed {
            return None;
        }
        let (mut wave, mut lanes, mut bytes) = (Vec::new(), 0, 0);
        // A request that waits keeps its lanes from later ones, so that it cannot starve.
        let mut blocked = queue.in_flight;
        for _ in 0..queue.waiting.len() {
            let request = queue.waiting.pop_front()?;
            if request.lanes & blocked != 0 || bytes >= WAVE_TARGET {
                blocked |= request.lanes;
                queue.waiting.push_back(request);
            } else {
                (lanes, bytes) = (lanes | request.lanes, bytes + request.body.len());
                wave.push(request);
            }
        }
        queue.in_flight |= lanes;
        queue.bytes -= bytes;
        (!wave.is_empty()).then_some((wave, lanes))
    }

    pub fn is_idle(&self) -> bool {
        let queue = self.queue.lock();
        queue.in_flight == 0 && queue.waiting.is_empty()
    }

    /// Starts no more waves, and resolves when those in flight have ended. Requests go on queueing:
    /// turned away any sooner, they would start rival rounds at the next replica.
    pub async fn close(&self) {
        self.queue.lock().is_closed = true;
        self.until(|| self.queue.lock().in_flight == 0).await;
    }

    pub fn begin_round(&self, epoch: Epoch) -> RoundInFlight<'_> {
        self.queue.lock().epochs.push(epoch);
        RoundInFlight(self, epoch)
    }

    /// Resolves when every round that began before `epoch` has ended. Whole waves must not be waited
    /// for: two nodes' waves that each wait for the other's handover would both run out of time.
    pub async fn drained_before(&self, epoch: Epoch) {
        self.until(|| self.queue.lock().epochs.iter().all(|&began| began >= epoch)).await;
    }

    async fn until(&self, is_so: impl Fn() -> bool) {
        loop {
            let ended = self.wave_ended.notified();
            if is_so() {
                return;
            }
            ended.await;
        }
    }
}

impl Node {
    pub(crate) fn take_forward(&self, from: &Arc<Peer>, Header { call, epoch, .. }: Header, body: Bytes) {
        // A solo node's writes heed no promise, so it must run no round for a former member.
        let gate = self.view_gate.read();
        let is_willing = !self.stopping.load(Relaxed) && self.is_member() && !self.is_solo();
        let is_queued = is_willing && self.queue_atomic(Some(from.clone()), call, epoch, body);
        drop(gate);
        if !is_queued {
            self.answer_call(from, call, Err(Rebuff::Unavailable));
        }
    }

    /// `body` starts with its [`Lanes`]. Returns whether there was room for it.
    pub(super) fn queue_atomic(&self, from: Option<Arc<Peer>>, call: u64, epoch: Epoch, mut body: Bytes) -> bool {
        let Some(lanes) = (&body[..]).take_array().map(Lanes::from_le_bytes) else { return false };
        bytes::Buf::advance(&mut body, size_of::<Lanes>());
        let mut queue = self.proposer.queue.lock();
        if queue.bytes as u64 > self.settings.memory / 64 {
            return false;
        }
        queue.bytes += body.len();
        let may_start = lanes & queue.in_flight == 0;
        queue.waiting.push_back(Request { from, call, epoch, body, arrived: Instant::now(), lanes });
        drop(queue);
        if may_start {
            self.proposer.wake.notify_one();
        }
        true
    }

    pub(super) fn answer_request(&self, request: &Request, answer: Result<Vec<u8>, Rebuff>) {
        match &request.from {
            Some(peer) => self.answer_call(peer, request.call, answer.as_deref().map_err(|&rebuff| rebuff)),
            None => self.calls.deliver(request.call, answer.map(Bytes::from)),
        }
    }

    /// Lets the coordinators of all that is still queued send it elsewhere. The node must be stopping.
    pub(crate) fn turn_away_queued(&self) {
        let waiting = {
            // Shuts out a request that was admitted just before the stop and is yet to be queued.
            let _gate = self.view_gate.write();
            std::mem::take(&mut self.proposer.queue.lock().waiting)
        };
        waiting.iter().for_each(|request| self.answer_request(request, Err(Rebuff::Unavailable)));
    }

    pub(crate) async fn run_proposer(self: Arc<Self>) {
        loop {
            self.proposer.wake.notified().await;
            while let Some((requests, lanes)) = self.proposer.next_wave() {
                let node = self.clone();
                self.tasks.spawn(async move {
                    node.run_wave(&requests).await;
                    node.proposer.queue.lock().in_flight &= !lanes;
                    node.proposer.wake.notify_one();
                    node.proposer.wave_ended.notify_waiters();
                });
            }
        }
    }
}
