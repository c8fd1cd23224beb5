//! Accepts clients, gives each a task, and lets them go at shutdown.

mod budget;
mod connection;
mod control;
mod latency;
mod link;
mod listing;
mod report;
mod stats;
mod window;
mod workspace;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

pub use budget::buffer_budget;
pub use latency::{CommandKind, LATENCY_BOUNDS, Latency};
pub use stats::{Counter, Stats};

use crate::access::Access;
use crate::command::{Backend, Usage};
use crate::settings::{REQUEST_DEADLINE, Settings};
use crate::throttle::Throttle;
use budget::Budget;
use connection::Connection;
use link::Stream;
use stats::Counters;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Long enough for a request that has only just arrived to be answered.
const DRAIN_TIME: Duration = REQUEST_DEADLINE.saturating_add(Duration::from_secs(1));
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Options {
    pub settings: Settings,
    pub access: Arc<Access>,
    /// Over all listeners. A client past the limit is told so and closed.
    pub max_connections: usize,
    pub flush_enabled: bool,
}

impl Options {
    pub const DEFAULT_MAX_CONNECTIONS: usize = 16_384;

    /// A port that is open to all.
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            access: Arc::new(Access::anonymous()),
            max_connections: Self::DEFAULT_MAX_CONNECTIONS,
            flush_enabled: true,
        }
    }
}

pub enum Listener {
    Tcp(TcpListener),
    /// Its file's permissions guard it, so it is never wrapped in TLS.
    Unix(UnixListener),
}

impl From<TcpListener> for Listener {
    fn from(listener: TcpListener) -> Self {
        Self::Tcp(listener)
    }
}

impl From<UnixListener> for Listener {
    fn from(listener: UnixListener) -> Self {
        Self::Unix(listener)
    }
}

pub struct Server<B> {
    backend: Arc<B>,
    options: Options,
    budget: Arc<Budget>,
    counters: Counters,
    usage_at_reset: Mutex<Usage>,
    started: Instant,
    connections: AtomicUsize,
    all_closed: Notify,
    draining: AtomicBool,
    drain_begun: Notify,
    /// For warnings that a client can cause at will.
    warnings: Throttle,
}

/// One of the `max_connections`.
struct Seat<B>(Arc<Server<B>>);

impl<B> Drop for Seat<B> {
    fn drop(&mut self) {
        if self.0.connections.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.0.all_closed.notify_waiters();
        }
    }
}

impl<B: Backend> Server<B> {
    pub fn new(backend: Arc<B>, options: Options) -> Arc<Self> {
        Arc::new(Self {
            backend,
            budget: Arc::new(Budget::new(&options.settings)),
            counters: Counters::new(options.settings.threads),
            options,
            usage_at_reset: Mutex::default(),
            started: Instant::now(),
            connections: AtomicUsize::new(0),
            all_closed: Notify::new(),
            draining: AtomicBool::new(false),
            drain_begun: Notify::new(),
            warnings: Throttle::new(),
        })
    }

    /// Accepts clients until [`Self::drain`] is called. Call it once for each listener.
    pub async fn serve(self: Arc<Self>, listener: impl Into<Listener>) {
        let listener = listener.into();
        let mut drain_begun = std::pin::pin!(self.drain_begun.notified());
        while !self.is_draining() {
            let accepted = tokio::select! {
                biased;
                () = &mut drain_begun => return,
                accepted = self.accept(&listener) => accepted,
            };
            if let Err(error) = accepted.or_else(ignore_aborted) {
                self.warn("cannot accept a client; if files ran out, raise the limit (ulimit -n)", "", &error);
                sleep(ACCEPT_RETRY).await;
            }
        }
    }

    async fn accept(self: &Arc<Self>, listener: &Listener) -> io::Result<()> {
        let (stream, from) = match listener {
            Listener::Tcp(listener) => listener.accept().await?,
            Listener::Unix(listener) => {
                self.attach(listener.accept().await?.0, "a Unix socket");
                return Ok(());
            }
        };
        // A socket that refuses these is already dead, as its first read will show.
        let _ = (stream.set_nodelay(true), socket2::SockRef::from(&stream).set_keepalive(true));
        let from = from.to_string();
        let Some(tls) = self.options.access.tls() else {
            self.attach(stream, &from);
            return Ok(());
        };
        let Some(seat) = self.seat(&from) else { return Ok(()) };
        tokio::spawn(async move {
            match timeout(HANDSHAKE_TIME, tls.accept(stream)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(stream) => Connection::spawn(seat, Box::new(stream), &from),
                // Health checks connect and say nothing.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                Err(error) => seat.0.warn("TLS handshake failed; this port takes only TLS", &from, &error),
            }
        });
        Ok(())
    }

    /// Serves a client that is already connected. `from` names it in the log.
    pub fn attach(self: &Arc<Self>, mut stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, from: &str) {
        match self.seat(from) {
            Some(seat) => Connection::spawn(seat, Box::new(stream) as Box<dyn Stream>, from),
            None => drop(tokio::spawn(async move { stream.write_all(b"ERROR Too many open connections\r\n").await })),
        }
    }

    fn seat(self: &Arc<Self>, from: &str) -> Option<Seat<B>> {
        let (taken, seat) = (self.connections.fetch_add(1, Ordering::SeqCst), Seat(self.clone()));
        if taken >= self.options.max_connections {
            self.counters.count(Counter::RejectedConnections);
            self.warn("refused a client; raise --max-connections", from, &"too many open connections");
            return None;
        }
        self.counters.count(Counter::TotalConnections);
        Some(seat)
    }

    /// Stops accepting, and closes each connection once it has been answered all that it has sent.
    /// Gives up after three seconds on those that go on sending or do not read.
    pub async fn drain(&self) {
        let all_closed = self.all_closed.notified();
        self.draining.store(true, Ordering::SeqCst);
        self.drain_begun.notify_waiters();
        if self.connections() > 0 {
            let _ = timeout(DRAIN_TIME, all_closed).await;
        }
    }

    /// Totals since the start. `stats reset` does not touch them.
    pub fn stats(&self) -> Stats {
        self.counters.totals()
    }

    /// How long commands of one kind have taken since the start.
    pub fn latency(&self, kind: CommandKind) -> Latency {
        self.counters.latency(kind)
    }

    /// How many are open.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    fn is_draining(&self) -> bool {
        self.draining.load(Ordering::SeqCst)
    }

    fn warn(&self, what: &str, from: &str, cause: &dyn std::fmt::Display) {
        if let Some(unlogged) = self.warnings.pass() {
            tracing::warn!(from, %cause, unlogged, "{what}");
        }
    }
}

/// A client that left before it was accepted is no fault of the listener.
fn ignore_aborted(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::ConnectionAborted { Ok(()) } else { Err(error) }
}
