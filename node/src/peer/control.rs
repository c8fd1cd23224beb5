//! The messages that are not on a client's path, in MessagePack, and calling with them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use roundel_ring::{ClusterMap, Epoch};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::calls::Rebuff;
use super::wire::{self, Kind};
use super::{Contact, Peer, Urgency};
use crate::membership::{MapBallot, Progress};
use crate::node::{Haste, Node};
use crate::repair::SyncRequest;

/// Each says what answers it. All are safe to repeat.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// [`MapAndContacts`].
    FetchMap,
    /// A map that has been decided. No answer.
    Decided(Arc<ClusterMap>),
    /// [`crate::membership::MapVote`], on the map after the message's epoch.
    Prepare(MapBallot),
    Accept(MapBallot, Arc<ClusterMap>),
    /// For the member that drives changes. No answer.
    Progress(Progress),
    /// [`crate::membership::NodeReport`].
    Report,
    Sync(SyncRequest),
    /// [`crate::repair::Mended`], once the node has pulled these partitions from its fellow replicas.
    Repair(std::ops::Range<usize>),
    /// [`crate::membership::Held`]: this node's own version of a key.
    Inspect(Bytes),
    /// Nothing, once the atomic rounds that the node began under older maps have ended.
    Drain,
}

impl Request {
    /// Whether it means anything only under the sender's map.
    pub fn is_bound_to_epoch(&self) -> bool {
        !matches!(self, Self::FetchMap | Self::Decided(_) | Self::Report | Self::Repair(_) | Self::Inspect(_))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MapAndContacts {
    pub map: Arc<ClusterMap>,
    pub contacts: Vec<Contact>,
}

impl Node {
    /// Sends one message and waits for its answer.
    pub(crate) async fn call(
        &self,
        peer: &Peer,
        (kind, epoch): (Kind, Epoch),
        body: &[u8],
        patience: Duration,
    ) -> Result<Bytes, Rebuff> {
        let mailbox = self.calls.open();
        peer.expect_answer(self.clock.uptime_micros());
        if !self.send(peer, self.header(kind, mailbox.call(0), epoch), body, Urgency::Now) {
            return Err(Rebuff::Silent);
        }
        tokio::time::timeout(patience, mailbox.next()).await.map_or(Err(Rebuff::Silent), |answer| answer.body)
    }

    /// Makes a request of a peer, or with `None` of this node itself.
    pub(crate) async fn request<T: DeserializeOwned>(
        self: &Arc<Self>,
        peer: Option<&Peer>,
        epoch: Epoch,
        request: Request,
        patience: Duration,
    ) -> Result<T, Rebuff> {
        let answer = match peer {
            Some(peer) => self.call(peer, (Kind::Control, epoch), &wire::pack(&request), patience).await?,
            None => self.serve_request(None, epoch, request).await?.into(),
        };
        wire::unpack(&answer).ok_or(Rebuff::Unavailable)
    }

    pub(super) async fn serve_request(
        self: &Arc<Self>,
        from: Option<&Peer>,
        epoch: Epoch,
        request: Request,
    ) -> Result<Vec<u8>, Rebuff> {
        Ok(match request {
            Request::FetchMap => {
                let map = self.view().ok_or(Rebuff::Unavailable)?.map.clone();
                wire::pack(&MapAndContacts { map, contacts: self.peers.contacts() })
            }
            Request::Decided(map) => wire::pack(&self.install(map).await),
            Request::Prepare(ballot) => wire::pack(&self.vote_on_map(epoch, ballot, None).await?),
            Request::Accept(ballot, map) => wire::pack(&self.vote_on_map(epoch, ballot, Some(map)).await?),
            Request::Progress(progress) => {
                self.driver.note(from.map_or(self.id, |peer| peer.node), epoch, progress);
                Vec::new()
            }
            Request::Inspect(key) => wire::pack(&self.inspect(&key)),
            Request::Drain => {
                self.proposer.drained_before(epoch).await;
                Vec::new()
            }
            Request::Report => wire::pack(&self.report().await),
            Request::Repair(partitions) => wire::pack(&self.repair_here(partitions).await?),
            Request::Sync(request) => {
                self.tidy(&self.store(), Haste::Awaited).await;
                self.serve_sync(epoch, request)?
            }
        })
    }
}
