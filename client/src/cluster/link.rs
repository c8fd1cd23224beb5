//! The one connection that all calls to a node share, reopened whenever it breaks.
//!
//! A caller appends whole requests to the link's queue in one step and then only waits, so dropping
//! its future cannot leave half a request behind. A task owns the socket: see [`super::pipeline`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use roundel_ring::{ClusterId, Position};
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::pipeline::Pipeline;
use crate::backoff::Backoff;
use crate::wire::{Dialect, Dialer, Reply, Request, Socket};
use crate::{Cause, Consistency, Error};

const MOST_REQUESTS: usize = 1 << 16;
const MOST_UNSENT_BYTES: usize = 16 << 20;
const LONGEST_REDIAL_PAUSE: Duration = Duration::from_secs(2);
/// How long calls prefer other nodes after this one stalled or could not serve one.
const SHUN_FOR: Duration = Duration::from_secs(2);
/// Many round trips, yet short enough that each second's calls are shared among the nodes.
const RANK_LASTS_MILLIS: u64 = 32;

/// Closes the connection when dropped. A caller holds it while it waits, so a link that has left
/// the ring still answers the calls that it took.
pub(crate) struct Link {
    state: Arc<LinkState>,
    /// Random, and so is each [rank](Self::rank) that is drawn from it.
    seed: u64,
    task: AbortHandle,
}

/// What callers share with the link's task.
pub(super) struct LinkState {
    pub address: String,
    pub queue: Mutex<Queue>,
    /// Whether `queue.closed` is `None`, and the id in `queue.cluster` or zero, for routing without the lock.
    open: AtomicBool,
    cluster: AtomicU64,
    pub requests: AtomicUsize,
    pub unsent_bytes: AtomicUsize,
    created: Instant,
    /// Milliseconds after `created`.
    shunned_until: AtomicU64,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Why there is no connection.
    closed: Option<Cause>,
    /// The first try to connect has not ended yet.
    untried: bool,
    cluster: Option<ClusterId>,
    pub bytes: Vec<u8>,
    pub calls: Vec<Call>,
    /// Bytes ever queued on this connection.
    offset: u64,
    pub task: Option<Waker>,
}

/// Requests that were queued together and are answered together.
pub(super) struct Call {
    /// How many replies are still to come.
    pub owed: usize,
    pub replies: SmallVec<[Reply; 1]>,
    /// Where its bytes lie in the connection's output.
    pub span: std::ops::Range<u64>,
    pub deadline: Instant,
    pub impatient: bool,
    /// `None` once the caller has been told that no answer came. Late replies are then dropped.
    pub caller: Option<oneshot::Sender<Answer>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub cluster: Option<ClusterId>,
    pub consistency: Option<Consistency>,
    pub deadline: Instant,
    /// Whether to give up early if the node stalls, because another could be asked.
    pub impatient: bool,
}

/// The replies to the first requests of a call, and what became of the rest.
pub(super) struct Answer {
    pub replies: SmallVec<[Reply; 1]>,
    pub lost: Option<Error>,
}

pub(crate) struct Ticket(Result<oneshot::Receiver<Answer>, Cause>);

impl Ticket {
    /// Each request's reply in order, and then errors without end.
    pub async fn replies(self) -> impl Iterator<Item = Result<Reply, Error>> {
        let stopped = || Error::OutcomeUnknown(runtime_stopped());
        let none = |lost| Answer { replies: SmallVec::new(), lost: Some(lost) };
        let Answer { replies, lost } = match self.0 {
            Ok(answer) => answer.await.unwrap_or_else(|_| none(stopped())),
            Err(cause) => none(Error::NotApplied(cause)),
        };
        replies.into_iter().map(Ok).chain(std::iter::repeat_with(move || Err(lost.clone().unwrap_or_else(stopped))))
    }

    pub async fn reply(self) -> Result<Reply, Error> {
        self.replies().await.next().expect("the replies never end")
    }
}

pub(super) fn runtime_stopped() -> Cause {
    Cause::Connection("the runtime that the client was made on has shut down".into())
}

impl Link {
    /// Starts keeping a connection to `address`, beginning with `first` if one is already open.
    pub fn new(address: String, dialer: Dialer, first: Option<Socket>) -> Arc<Self> {
        let closed = Some(Cause::Connection(format!("not yet connected to {address}")));
        let state = Arc::new(LinkState {
            address,
            queue: Mutex::new(Queue { closed, untried: true, ..Queue::default() }),
            open: false.into(),
            cluster: 0.into(),
            requests: 0.into(),
            unsent_bytes: 0.into(),
            created: Instant::now(),
            shunned_until: 0.into(),
        });
        let first = first.map(|socket| Pipeline::open(state.clone(), socket));
        let task = tokio::spawn(stay_connected(state.clone(), dialer, first)).abort_handle();
        Arc::new(Self { state, seed: rand::random(), task })
    }

    pub fn address(&self) -> &str {
        &self.state.address
    }

    /// Whether it is open, and to this cluster. An advertised address can lead to some other one.
    pub fn serves(&self, cluster: Option<ClusterId>) -> bool {
        self.state.open.load(Relaxed) && self.state.cluster.load(Relaxed) == cluster.map_or(0, |id| id.0)
    }

    /// The cluster that it is open to, or why it is not open.
    pub fn connected_to(&self) -> Result<Option<ClusterId>, Cause> {
        let queue = self.state.queue.lock();
        queue.closed.clone().map_or(Ok(queue.cluster), Err)
    }

    pub fn is_untried(&self) -> bool {
        self.state.queue.lock().untried
    }

    pub fn requests(&self) -> usize {
        self.state.requests.load(Relaxed)
    }

    /// Of equally good nodes, a client keeps to the one with the lowest rank, so that its calls batch.
    /// Ranks keep changing, or one busy client would load some nodes and never call others.
    pub fn rank(&self, now: Instant) -> u64 {
        let turn = self.seed.wrapping_add(self.state.millis(now) / RANK_LASTS_MILLIS);
        Position::of(&turn.to_le_bytes()).0
    }

    pub fn shun(&self) {
        self.state.shun(Instant::now());
    }

    /// For how many more milliseconds other nodes are preferred.
    pub fn shunned_for(&self, now: Instant) -> u64 {
        match self.state.shunned_until.load(Relaxed) {
            0 => 0,
            until => until.saturating_sub(self.state.millis(now)),
        }
    }

    /// Queues one or more requests, all or none.
    pub fn submit<'a>(&self, requests: impl Iterator<Item = Request<'a>>, terms: Terms) -> Ticket {
        let state = &*self.state;
        let (caller, answer) = oneshot::channel();
        let mut queue = state.queue.lock();
        if let Some(cause) = &queue.closed {
            return Ticket(Err(cause.clone()));
        }
        if queue.cluster != terms.cluster {
            return Ticket(Err(another_cluster(&state.address)));
        }
        if self.requests() > MOST_REQUESTS || queue.bytes.len() + state.unsent_bytes.load(Relaxed) > MOST_UNSENT_BYTES {
            return Ticket(Err(Cause::Overloaded(state.address.clone())));
        }
        let dialect = Dialect { roundel: queue.cluster.is_some(), consistency: terms.consistency };
        let (before, mut owed) = (queue.bytes.len(), 0);
        for request in requests {
            request.encode(dialect, &mut queue.bytes);
            owed += 1;
        }
        let span = queue.offset..queue.offset + (queue.bytes.len() - before) as u64;
        queue.offset = span.end;
        let Terms { deadline, impatient, .. } = terms;
        let replies = SmallVec::with_capacity(owed);
        queue.calls.push(Call { owed, replies, span, deadline, impatient, caller: Some(caller) });
        state.requests.fetch_add(owed, Relaxed);
        let task = queue.task.take();
        drop(queue);
        if let Some(task) = task {
            task.wake();
        }
        Ticket(Ok(answer))
    }
}

pub(crate) fn another_cluster(address: &str) -> Cause {
    Cause::Connection(format!("{address} is no longer the cluster that it was"))
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl LinkState {
    pub fn opened(&self, cluster: Option<ClusterId>) {
        *self.queue.lock() = Queue { cluster, ..Queue::default() };
        self.cluster.store(cluster.map_or(0, |id| id.0), Relaxed);
        self.open.store(true, Relaxed);
    }

    /// Refuses further calls, and returns those that the task had not yet taken.
    pub fn closed(&self, cause: Cause) -> Vec<Call> {
        self.open.store(false, Relaxed);
        let queue = std::mem::replace(&mut *self.queue.lock(), Queue { closed: Some(cause), ..Queue::default() });
        self.requests.store(0, Relaxed);
        self.unsent_bytes.store(0, Relaxed);
        queue.calls
    }

    pub fn shun(&self, now: Instant) {
        self.shunned_until.store(self.millis(now + SHUN_FOR), Relaxed);
    }

    fn millis(&self, time: Instant) -> u64 {
        (time - self.created).as_millis() as u64
    }
}

async fn stay_connected(state: Arc<LinkState>, dialer: Dialer, mut open: Option<Pipeline>) {
    let mut backoff = Backoff::up_to(LONGEST_REDIAL_PAUSE);
    loop {
        if let Some(pipeline) = open.take() {
            let since = Instant::now();
            let cause = pipeline.run().await;
            tracing::debug!(address = state.address, %cause, "connection ended");
            // A server that accepts and at once closes must not be dialled in a tight loop.
            if since.elapsed() > LONGEST_REDIAL_PAUSE {
                backoff = Backoff::up_to(LONGEST_REDIAL_PAUSE);
            }
        }
        backoff.pause().await;
        match dialer.dial(&state.address).await {
            Ok((socket, _)) => open = Some(Pipeline::open(state.clone(), socket)),
            Err(cause) => {
                tracing::debug!(address = state.address, %cause, "could not connect");
                state.closed(cause);
            }
        }
    }
}
