//! Authenticated links that carry whole frames between two nodes.
//!
//! A link delivers each frame at most once. It may break at any moment and lose what was in flight.

use bytes::Bytes;
use futures_util::future::BoxFuture;

/// The longest frame that a link carries. It leaves room for the largest value and its headers.
pub const MAX_FRAME: usize = 136 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum NetworkError {
    #[error("the node at {0} has a different cluster secret")]
    WrongSecret(String),
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("the link closed: {0}")]
    Closed(String),
}

pub trait Network: Send + Sync + 'static {
    /// Opens a link to `HOST:PORT`, resolving the name afresh. Gives up within a few seconds.
    /// The dialler sends the first frame.
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<Link, NetworkError>>;

    /// The next link that a holder of the cluster secret opened. `None` once the network is closed.
    fn accept(&self) -> BoxFuture<'_, Option<Link>>;
}

/// Dropping both halves closes the link, after a short wait for sent frames to arrive.
pub struct Link {
    pub sender: Box<dyn FrameSender>,
    pub receiver: Box<dyn FrameReceiver>,
    /// Where the other end's packets come from, as `IP:PORT`.
    pub remote: String,
}

pub trait FrameSender: Send {
    /// Waits only for flow control. Not cancel-safe: drop the link if this is dropped midway.
    fn send(&mut self, frame: Bytes) -> BoxFuture<'_, Result<(), NetworkError>>;
}

pub trait FrameReceiver: Send {
    /// Cancel-safe.
    fn receive(&mut self) -> BoxFuture<'_, Result<Bytes, NetworkError>>;
}
