//! Opening a link: who is at the other end, and whether to keep it.
//!
//! The transport has shown that the other end holds the secret. Here both say which node and
//! cluster they are, since an address proves neither. The dialler's next frame confirms the link.
//!
//! A hello may instead carry an [`Errand`], which is answered whatever the cluster and opens no link.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use roundel_ring::{ClusterId, NodeId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::link::Link;
use super::wire::{self, Kind, Message};
use super::{Contact, Peer};
use crate::clock::TimeReport;
use crate::events::Event;
use crate::host::{self, NetworkError};
use crate::membership::{Errand, Standing};
use crate::node::Node;

/// The versions of the peer protocol that this build speaks. Two nodes link if theirs overlap.
pub const PROTOCOL_VERSIONS: RangeInclusive<u32> = 1..=1;

const HANDSHAKE_TIME: Duration = Duration::from_secs(2);
/// Links opened within this many microseconds of each other crossed in the post.
const SIMULTANEOUS: u64 = 2_000_000;

#[derive(Serialize, Deserialize)]
struct Hello {
    versions: RangeInclusive<u32>,
    contact: Contact,
    time: TimeReport,
    nonce: u64,
    #[serde(default)]
    errand: Option<Errand>,
}

/// The part of a [`Hello`] that every release can read, whatever becomes of the rest.
#[derive(Deserialize)]
struct Offer {
    versions: RangeInclusive<u32>,
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Network(#[from] NetworkError),
    #[error("it did not introduce itself")]
    NoHello,
    #[error("it belongs to cluster {theirs} and this node to cluster {ours}; check --join and the addresses")]
    OtherCluster { ours: ClusterId, theirs: ClusterId },
    #[error("it speaks peer protocols {0:?} and this node {PROTOCOL_VERSIONS:?}; upgrade one release at a time")]
    NoCommonVersion(RangeInclusive<u32>),
    #[error("it has this node's identity")]
    Myself,
}

impl LinkError {
    /// Whether an operator has something to put right, as opposed to a node being down.
    pub fn needs_attention(&self) -> bool {
        matches!(
            self,
            Self::OtherCluster { .. } | Self::NoCommonVersion(_) | Self::Network(NetworkError::WrongSecret(_))
        )
    }
}

impl Node {
    /// Links to whichever node is at `address`, unless there is a working link to it already.
    pub(crate) async fn dial(self: &Arc<Self>, address: &str) -> Result<NodeId, LinkError> {
        let mut ends = self.host.network.dial(address).await?;
        let nonce = self.random();
        ends.sender.send(self.hello(nonce, None)).await?;
        let hello = self.check_hello(&next_frame(&mut ends).await?)?;
        let (node, boot) = (hello.contact.node, hello.contact.generation.0);
        let linked = self.peers.get(node).and_then(|peer| peer.working_link());
        if linked.is_none_or(|link| link.boot != boot) {
            self.adopt(ends, Hello { nonce, ..hello }, None);
        }
        Ok(node)
    }

    /// Has the node at `address`, which may be this one or a stranger, run an errand. It may refuse in words.
    pub(crate) async fn send_errand(
        &self,
        address: &str,
        errand: Errand,
    ) -> Result<Result<Standing, String>, LinkError> {
        let mut ends = self.host.network.dial(address).await?;
        ends.sender.send(self.hello(0, Some(errand))).await?;
        Ok(read_hello(&next_frame(&mut ends).await?)?.1)
    }

    pub(crate) async fn accept_links(self: Arc<Self>) {
        let complaints = Arc::new(parking_lot::Mutex::new(None));
        while let Some(ends) = self.host.network.accept().await {
            let (node, complaints) = (self.clone(), complaints.clone());
            self.tasks.spawn(async move {
                let remote = ends.remote.clone();
                let Err(error) = node.answer(ends).await else { return };
                let now = tokio::time::Instant::now();
                let mut quiet_until = complaints.lock();
                if error.needs_attention() && quiet_until.is_none_or(|until| now > until) {
                    *quiet_until = Some(now + Duration::from_secs(60));
                    tracing::warn!("refused the node at {remote}: {error}");
                }
            });
        }
    }

    async fn answer(self: &Arc<Self>, mut ends: host::Link) -> Result<(), LinkError> {
        let theirs = next_frame(&mut ends).await?;
        if let Ok((_, Hello { errand: Some(errand), .. })) = read_hello(&theirs) {
            ends.sender.send(self.hello_frame(&self.run_errand(errand).await)).await?;
            // The dialler hangs up once it has the answer.
            let _ = next_frame(&mut ends).await;
            return Ok(());
        }
        // Even to one that we refuse, so that it can log why.
        ends.sender.send(self.hello(0, None)).await?;
        let hello = self.check_hello(&theirs)?;
        let first = next_frame(&mut ends).await?;
        self.adopt(ends, hello, Some(first));
        Ok(())
    }

    fn hello(&self, nonce: u64, errand: Option<Errand>) -> Bytes {
        let (contact, time) = (self.contact(), self.clock.report());
        self.hello_frame(&Hello { versions: PROTOCOL_VERSIONS, contact, time, nonce, errand })
    }

    fn hello_frame(&self, body: &impl Serialize) -> Bytes {
        let message = Message { header: self.header(Kind::Hello, 0, self.epoch()), body: &wire::pack(body) };
        wire::join(self.frame_header(), &[message]).into()
    }

    fn check_hello(&self, frame: &[u8]) -> Result<Hello, LinkError> {
        let (cluster, Offer { versions }) = read_hello(frame)?;
        if versions.start() > PROTOCOL_VERSIONS.end() || versions.end() < PROTOCOL_VERSIONS.start() {
            return Err(LinkError::NoCommonVersion(versions));
        }
        let (_, hello) = read_hello::<Hello>(frame)?;
        self.check_cluster(cluster)?;
        if hello.contact.node == self.id { Err(LinkError::Myself) } else { Ok(hello) }
    }

    pub(super) fn check_cluster(&self, theirs: ClusterId) -> Result<(), LinkError> {
        let ours = self.cluster();
        if ours != theirs && ours.0 != 0 && theirs.0 != 0 {
            Err(LinkError::OtherCluster { ours, theirs })
        } else {
            Ok(())
        }
    }

    fn adopt(self: &Arc<Self>, ends: host::Link, hello: Hello, first: Option<Bytes>) {
        let now = self.clock.uptime_micros();
        let limit = (self.settings.memory / 64).clamp(1 << 20, 64 << 20) as usize;
        let link = Arc::new(Link::new(hello.nonce, hello.contact.generation.0, first.is_none(), now, limit));
        let peer: Arc<Peer> = self.peers.learn(hello.contact.clone(), now);
        self.clock.sample_peer(peer.node, hello.time);
        self.ping(&link, now);
        let mut current = peer.link.lock();
        let keeps_old = current.as_ref().is_some_and(|old| {
            old.boot == link.boot && !old.is_stalled() && now - old.opened < SIMULTANEOUS && old.nonce > link.nonce
        });
        let loser = if keeps_old { Some(link.clone()) } else { current.replace(link.clone()) };
        drop(current);
        loser.inspect(|loser| loser.close());
        self.events.note(Event::LinkOpened);
        peer.note_answer();
        link.start(self, peer, ends, first);
        self.gossip.introduce(hello.contact);
    }
}

fn read_hello<T: DeserializeOwned>(frame: &[u8]) -> Result<(ClusterId, T), LinkError> {
    let (header, messages) = wire::split(frame).ok_or(LinkError::NoHello)?;
    let message = messages.first().filter(|message| message.header.kind == Kind::Hello);
    Ok((header.cluster, message.and_then(|message| wire::unpack(message.body)).ok_or(LinkError::NoHello)?))
}

async fn next_frame(ends: &mut host::Link) -> Result<Bytes, LinkError> {
    Ok(timeout(HANDSHAKE_TIME, ends.receiver.receive()).await.map_err(|_| LinkError::NoHello)??)
}
