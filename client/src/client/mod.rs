//! The handle that callers hold. Its operations are in the files beside this one.

mod fill;
mod many;
mod single;
mod typed;
mod update;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use roundel_ring::ClusterId;

pub use typed::{decode, encode};

use crate::builder::LONGEST_DEADLINE;
use crate::cluster::{Cluster, Options};
use crate::wire::{Meta, Op, Reply, Request};
use crate::{Builder, Consistency, Error, Result};

/// A handle to a whole cluster. Make one and clone it freely: clones share their connections, and
/// calls made at the same time share writes.
///
/// A call that has returned comes before every later one. Calls in flight together take effect in
/// any order. Dropping a call's future is always safe; a write that was dropped may still be applied.
#[derive(Clone)]
pub struct Client {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) options: Options,
    pub(crate) lease: Duration,
}

/// A node as the client sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// The address that it advertises to clients.
    pub address: String,
    /// Whether the cluster counts it as up.
    pub up: bool,
    /// Whether this client has a connection to it.
    pub connected: bool,
}

impl Client {
    /// Connects through any one node, and learns of the others from it.
    ///
    /// `addresses` is `HOST:PORT`, or several with commas between them, of which one must answer.
    /// The port defaults to 11211. A single memcached 1.6 works too, without scans.
    /// The client's tasks run on the current tokio runtime until its last clone is dropped.
    pub async fn connect(addresses: impl AsRef<str>) -> Result<Self> {
        Self::builder().connect(addresses).await
    }

    /// Settings to connect with: TLS, a login, deadlines.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A clone whose plain reads and writes use `consistency`. It is cheap enough to make for one call.
    ///
    /// ```
    /// use roundel_client::{Consistency, Expiry};
    /// # roundel_tests::with_client(async |client| {
    /// client.with_consistency(Consistency::All).set("motd", "hello", Expiry::Never).await?;
    /// let motd = client.with_consistency(Consistency::One).get("motd").await?;
    /// assert_eq!(motd.unwrap(), "hello");
    /// # Ok(()) });
    /// ```
    #[must_use]
    pub fn with_consistency(&self, consistency: Consistency) -> Self {
        Self { options: Options { consistency: Some(consistency), ..self.options }, ..self.clone() }
    }

    /// A clone whose calls each end within `deadline`. A node that stays wholly silent is still given
    /// up on after the [`Builder::deadline`], or 3 s if that is longer.
    #[must_use]
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { options: Options { deadline: deadline.min(LONGEST_DEADLINE), ..self.options }, ..self.clone() }
    }

    /// The cluster's members, as of the last second or so. Empty for a plain memcached.
    pub fn nodes(&self) -> Vec<Node> {
        let view = self.cluster.view();
        let members = view.members.iter().flatten();
        members
            .map(|route| Node {
                address: route.link.address().into(),
                up: route.up,
                connected: route.link.serves(view.cluster),
            })
            .collect()
    }

    /// The number drawn when the cluster was founded. `None` for a plain memcached.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.cluster.view().cluster
    }

    /// What each node answers to memcached's `stats`, by address.
    pub async fn stats(&self) -> BTreeMap<String, Result<BTreeMap<String, String>>> {
        let links: Vec<_> = {
            let view = self.cluster.view();
            view.routes().take(view.members.iter().flatten().count().max(1)).map(|route| route.link.clone()).collect()
        };
        let ask = links.iter().map(|link| self.cluster.call_at(link, Request::keyless(Op::Stats), self.options));
        let stats = join_all(ask).await.into_iter().map(|reply| match reply? {
            Reply::Stats(stats) => Ok(stats),
            other => Err(Error::NotApplied(other.unexpected())),
        });
        links.iter().map(|link| link.address().to_owned()).zip(stats).collect()
    }

    /// Deletes every key in the cluster.
    pub async fn flush_all(&self) -> Result<()> {
        match self.cluster.call(Request::keyless(Op::FlushAll), self.options).await? {
            Reply::Done => Ok(()),
            other => Err(Error::OutcomeUnknown(other.unexpected())),
        }
    }

    async fn meta(&self, key: &[u8], op: Op<'_>) -> Result<Meta> {
        let request = Request { key, op };
        as_meta(&request, self.cluster.call(request, self.options).await)
    }
}

fn as_meta(request: &Request<'_>, reply: Result<Reply>) -> Result<Meta> {
    match reply? {
        Reply::Meta(meta) => Ok(meta),
        other if request.is_repeatable() => Err(Error::NotApplied(other.unexpected())),
        other => Err(Error::OutcomeUnknown(other.unexpected())),
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("nodes", &self.nodes()).field("options", &self.options).finish()
    }
}
