//! Hints: the writes that a replica missed while it was not answering, kept until it is back.
//!
//! They are bounded, live in memory, and belong to one epoch, so that delivering one is no
//! different from a slow message. Whatever is dropped is left to anti-entropy.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use roundel_ring::{Epoch, NodeId};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::events::Event;
use crate::node::Node;
use crate::peer::Peer;
use crate::peer::wire::Kind;

/// Hints are delivered in parcels of about this many bytes.
const PARCEL: usize = 32 << 10;
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Hints {
    kept: Mutex<Kept>,
    added: Notify,
}

#[derive(Default)]
struct Kept {
    epoch: Epoch,
    bytes: usize,
    /// Encoded records, and how many.
    parcels: BTreeMap<NodeId, VecDeque<(Vec<u8>, usize)>>,
}

impl Kept {
    fn move_to(&mut self, epoch: Epoch) {
        if epoch > self.epoch {
            *self = Self { epoch, ..Self::default() };
        }
    }
}

impl Hints {
    pub fn bytes(&self) -> usize {
        self.kept.lock().bytes
    }

    fn take(&self, node: NodeId, epoch: Epoch) -> Option<(Vec<u8>, usize)> {
        let mut kept = self.kept.lock();
        kept.move_to(epoch);
        let is_current = kept.epoch == epoch;
        let parcel = kept.parcels.get_mut(&node).filter(|_| is_current)?.pop_front()?;
        kept.bytes -= parcel.0.len();
        Some(parcel)
    }
}

impl Node {
    #[cold]
    pub(crate) fn keep_hint(&self, peer: &Peer, epoch: Epoch, records: &[u8], count: usize) {
        let mut kept = self.hints.kept.lock();
        kept.move_to(epoch);
        if epoch < kept.epoch || (kept.bytes + records.len()) as u64 > (self.settings.memory / 100).min(32 << 20) {
            return self.events.add(Event::HintDropped, count);
        }
        kept.bytes += records.len();
        let parcels = kept.parcels.entry(peer.node).or_default();
        match parcels.back_mut().filter(|(parcel, _)| parcel.len() + records.len() <= PARCEL) {
            Some((parcel, total)) => {
                parcel.extend_from_slice(records);
                *total += count;
            }
            None => parcels.push_back((records.to_vec(), count)),
        }
        self.events.add(Event::HintKept, count);
        self.hints.added.notify_one();
    }

    pub(super) async fn deliver_hints(self: Arc<Self>) {
        loop {
            if self.hints.bytes() == 0 {
                self.hints.added.notified().await;
            }
            sleep(Duration::from_millis(100)).await;
            let view = self.view_when(|_| true).await;
            self.hints.kept.lock().move_to(view.epoch());
            for peer in view.peers() {
                while peer.is_linked() && peer.is_responsive(self.clock.uptime_micros(), PATIENCE / 10) {
                    let Some((parcel, count)) = self.hints.take(peer.node, view.epoch()) else { break };
                    if self.call(peer, (Kind::Merge, view.epoch()), &parcel, PATIENCE).await.is_err() {
                        self.events.add(Event::HintDropped, count);
                        break;
                    }
                    self.events.add(Event::HintDelivered, count);
                    self.give_way().await;
                }
            }
        }
    }
}
