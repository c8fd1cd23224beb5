//! Listing the items under a prefix.
//!
//! The ring is read in pages of whole partitions, several at once and from different nodes, on
//! connections of their own so that other calls do not wait behind them. A page is handed on only
//! once it is complete, so one that broke off can be fetched again elsewhere and no key comes twice.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use roundel_ring::{ClusterId, PARTITIONS};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::cluster::{Link, Placement, another_cluster};
use crate::wire::{Code, Dialect, Meta, Op, Reply, Request, Socket};
use crate::{Cause, Client, Entry, Error, Result};

const PAGES_AHEAD: usize = 4;
const PAGE_BYTES: usize = 2 << 20;
const WIDEST_PAGE: usize = 128;

/// A place in a scan, from which another can go on: in any process, and after any change of members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub u16);

impl Cursor {
    /// Before the first key.
    pub const START: Self = Self(0);
    /// After the last. Keys lie evenly between the two, so a cursor also measures progress.
    pub const END: Self = Self(PARTITIONS as u16);
}

/// What a scan fetches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// All about each item but its value.
    Keys,
    /// Whole items.
    Values,
}

/// Every matching item between two cursors.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// May be empty.
    pub entries: Vec<Entry>,
    /// Where the next page begins.
    pub next: Cursor,
}

/// A [`Stream`] of a scan's findings. It ends after its first error.
#[must_use = "a scan does nothing until it is polled"]
pub struct Scan<T>(BoxStream<'static, Result<T>>);

impl<T> Scan<T> {
    /// The next finding, or `None` at the end. Dropping the future loses nothing.
    pub async fn try_next(&mut self) -> Result<Option<T>> {
        self.0.try_next().await
    }
}

impl<T> Stream for Scan<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl<T> fmt::Debug for Scan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").finish_non_exhaustive()
    }
}

impl Client {
    /// Every item whose key starts with `prefix`, in no useful order.
    ///
    /// Each key comes once, at least as new as when the scan began. One that is created or deleted
    /// meanwhile may or may not come. The servers look at every key, however few match.
    ///
    /// ```
    /// use roundel_client::Expiry;
    /// # roundel_tests::with_client(async |client| {
    /// client.set("user:1", "Ann", Expiry::Never).await?;
    /// client.set("order:1", "tea", Expiry::Never).await?;
    ///
    /// let mut users = client.scan("user:");
    /// let mut names = Vec::new();
    /// while let Some(user) = users.try_next().await? {
    ///     names.push(user.value);
    /// }
    /// assert_eq!(names, ["Ann"]);
    /// # Ok(()) });
    /// ```
    pub fn scan(&self, prefix: impl AsRef<[u8]>) -> Scan<Entry> {
        self.scan_entries(prefix.as_ref(), Contents::Values, |entry| entry)
    }

    /// The keys that [`scan`](Self::scan) would find, without fetching their values.
    pub fn scan_keys(&self, prefix: impl AsRef<[u8]>) -> Scan<Bytes> {
        self.scan_entries(prefix.as_ref(), Contents::Keys, |entry| entry.key)
    }

    /// A [`scan`](Self::scan) in pages of about 2 MB, which can be broken off and taken up again.
    /// A page holds at least 1/4096 of the matching data.
    pub fn scan_pages(&self, prefix: impl AsRef<[u8]>, contents: Contents, from: Cursor) -> Scan<Page> {
        let source = Source {
            client: self.clone(),
            cluster: self.cluster_id(),
            prefix: prefix.as_ref().to_vec(),
            values: contents == Contents::Values,
            idle: Mutex::default(),
        };
        let pager = Pager { source: Arc::new(source), from, asked: from, ahead: VecDeque::new(), width: 1, bytes: 0 };
        Scan(stream::try_unfold(pager, Pager::next_page).fuse().boxed())
    }

    fn scan_entries<T: 'static>(&self, prefix: &[u8], contents: Contents, pick: fn(Entry) -> T) -> Scan<T> {
        let entries = move |page: Page| stream::iter(page.entries).map(move |entry| Ok(pick(entry)));
        Scan(self.scan_pages(prefix, contents, Cursor::START).map_ok(entries).try_flatten().boxed())
    }
}

/// Keeps a few pages on their way, and sizes the next ones by those that have come.
struct Pager {
    source: Arc<Source>,
    from: Cursor,
    asked: Cursor,
    ahead: VecDeque<JoinHandle<Result<Page>>>,
    /// Partitions in the next page.
    width: u16,
    /// The memory taken by the entries so far.
    bytes: usize,
}

impl Pager {
    async fn next_page(mut self) -> Result<Option<(Page, Self)>> {
        while self.ahead.len() < PAGES_AHEAD && self.asked < Cursor::END {
            let next = Cursor(self.asked.0 + self.width).min(Cursor::END);
            self.ahead.push_back(tokio::spawn(self.source.clone().fetch(self.asked, next)));
            self.asked = next;
        }
        let Some(fetching) = self.ahead.front_mut() else { return Ok(None) };
        let page = fetching.await.map_err(|error| Error::NotApplied(Cause::Connection(error.to_string())))??;
        self.ahead.pop_front();
        let sizes = page.entries.iter().map(|entry| size_of::<Entry>() + entry.key.len() + entry.value.len());
        self.bytes += sizes.sum::<usize>();
        let seen = usize::from(page.next.0 - self.from.0);
        self.width = (PAGE_BYTES / (self.bytes / seen).max(1)).clamp(1, WIDEST_PAGE.min(2 * seen)) as u16;
        Ok(Some((page, self)))
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        self.ahead.iter().for_each(JoinHandle::abort);
    }
}

struct Source {
    client: Client,
    cluster: Option<ClusterId>,
    prefix: Vec<u8>,
    values: bool,
    idle: Mutex<Vec<Socket>>,
}

impl Source {
    async fn fetch(self: Arc<Self>, first: Cursor, next: Cursor) -> Result<Page> {
        let (mut backoff, mut deadline) = (Backoff::for_call(), None);
        loop {
            let link = self.client.cluster.view().choose(Placement::First(first.0.into()), Instant::now()).cloned();
            let fetched = match link {
                Ok(link) => self.fetch_from(&link, first, next).await.inspect_err(|_| link.shun()),
                Err(cause) => Err(cause),
            };
            let cause = match fetched {
                Ok(entries) => return Ok(Page { entries, next }),
                Err(cause) => cause,
            };
            // A page may take long as long as it flows, so the deadline runs from the first failure.
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.client.options.deadline);
            if !cause.is_transient() || !backoff.pause_within(deadline).await {
                return Err(Error::NotApplied(cause));
            }
        }
    }

    async fn fetch_from(&self, link: &Link, first: Cursor, next: Cursor) -> Result<Vec<Entry>, Cause> {
        if self.cluster.is_none() {
            return Err(Cause::Refused("a plain memcached cannot be scanned".into()));
        }
        let reused = self.idle.lock().extract_if(.., |socket| socket.address == link.address()).next();
        let mut socket = match reused {
            Some(socket) => socket,
            None => self.client.cluster.dialer.dial(link.address()).await?.0,
        };
        if socket.cluster != self.cluster {
            return Err(another_cluster(link.address()));
        }
        let scan = Op::Scan { first: first.0, count: next.0 - first.0, prefix: &self.prefix, values: self.values };
        let mut request = Vec::new();
        Request::keyless(scan).encode(Dialect { roundel: true, consistency: None }, &mut request);
        socket.send(&request).await?;
        let mut entries = Vec::new();
        loop {
            match socket.receive(self.values).await? {
                Reply::Entry(entry) => entries.push(entry),
                Reply::Meta(Meta { code: Code::Missing, .. }) => break,
                other => return Err(other.unexpected()),
            }
        }
        self.idle.lock().push(socket);
        Ok(entries)
    }
}
