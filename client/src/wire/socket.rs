//! Opening a connection: TCP, then TLS, then the login, then asking which cluster is there.

use std::fmt;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use roundel_ring::ClusterId;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::{Reply, Topology};
use crate::{Cause, Tls};

/// How long one of a name's addresses may take while others are still to be tried.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_secs(1);
const INPUT_BUFFER: usize = 64 << 10;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Clone)]
pub(crate) struct Login {
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Dialer {
    pub tls: Option<Tls>,
    pub login: Option<Login>,
    /// How long a node that owes an answer may stay silent before its connection is given up.
    pub patience: Duration,
}

/// An open connection that is ready for commands.
pub(crate) struct Socket {
    pub address: String,
    /// `None` for a plain memcached.
    pub cluster: Option<ClusterId>,
    pub stream: Box<dyn Stream>,
    pub input: BytesMut,
    pub patience: Duration,
}

impl Dialer {
    pub async fn dial(&self, address: &str) -> Result<(Socket, Option<Topology>), Cause> {
        let opened = timeout(self.patience, self.open(address)).await.unwrap_or(Err(ErrorKind::TimedOut.into()));
        let stream = opened.map_err(|error| Cause::Connection(format!("cannot connect to {address}: {error}")))?;
        let (address, input) = (address.to_owned(), BytesMut::new());
        let mut socket = Socket { address, cluster: None, stream, input, patience: self.patience };
        let topology = self.greet(&mut socket).await.map_err(|cause| match cause {
            Cause::Connection(reason) | Cause::Protocol(reason) if self.tls.is_none() => {
                Cause::Connection(format!("{reason} (does {} need TLS?)", socket.address))
            }
            other => other,
        })?;
        socket.cluster = topology.as_ref().map(|topology| topology.cluster);
        Ok((socket, topology))
    }

    async fn open(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let mut candidates = lookup_host(address).await?.collect::<Vec<_>>().into_iter();
        let tcp = loop {
            let candidate = candidates.next().ok_or_else(|| io::Error::other("the name has no address"))?;
            if candidates.len() == 0 {
                break TcpStream::connect(candidate).await?;
            }
            if let Ok(Ok(tcp)) = timeout(NEXT_ADDRESS_AFTER, TcpStream::connect(candidate)).await {
                break tcp;
            }
        };
        tcp.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.secure(address, tcp).await?),
            None => Box::new(tcp),
        })
    }

    async fn greet(&self, socket: &mut Socket) -> Result<Option<Topology>, Cause> {
        let address = socket.address.clone();
        if let Some(Login { user, password }) = &self.login {
            // A server without users takes this for a write. The past expiry keeps it from storing the password.
            let length = user.len() + 1 + password.len();
            socket.send(format!("set roundel-login 0 -1 {length}\r\n{user} {password}\r\n").as_bytes()).await?;
            if let Reply::Failed(error) = socket.receive(false).await? {
                return Err(match error.cause() {
                    Cause::Refused(reason) => Cause::Login(format!("{address} refused the user {user:?}: {reason}")),
                    other => other.clone(),
                });
            }
        }
        socket.send(b"mr\r\n").await?;
        match socket.receive(false).await? {
            Reply::Ring(topology) => Ok(Some(*topology)),
            Reply::Unsupported => Ok(None),
            Reply::Failed(error) => Err(match error.cause() {
                Cause::Refused(reason) => Cause::Login(format!("{address} needs a user and password: {reason}")),
                other => Cause::Unavailable(format!("{address} is not ready: {other}")),
            }),
            other => Err(other.unexpected()),
        }
    }
}

impl Socket {
    pub async fn send(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        let sent = self.stream.write_all(bytes).await;
        sent.and(self.stream.flush().await).map_err(|error| self.broken(error))
    }

    pub async fn receive(&mut self, scanned_values: bool) -> Result<Reply, Cause> {
        loop {
            if let Some(reply) = Reply::take(&mut self.input, scanned_values)? {
                return Ok(reply);
            }
            let filled = timeout(self.patience, poll_fn(|cx| self.poll_fill(cx))).await;
            filled.map_err(|_| Cause::Deadline(self.address.clone()))??;
        }
    }

    /// Adds to `input` whatever has arrived.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Cause>> {
        if self.input.capacity() - self.input.len() < INPUT_BUFFER / 4 {
            self.input.reserve(INPUT_BUFFER);
        }
        let read = pin!(self.stream.read_buf(&mut self.input)).poll(cx);
        read.map(|read| match read {
            Ok(0) => Err(self.broken("it was closed")),
            Ok(_) => Ok(()),
            Err(error) => Err(self.broken(error)),
        })
    }

    pub fn broken(&self, reason: impl fmt::Display) -> Cause {
        Cause::Connection(format!("lost the connection to {}: {reason}", self.address))
    }
}
