//! The real [`Network`]: QUIC on one UDP socket, with mutual TLS derived from the cluster secret.
//!
//! A link is one connection that carries one long-lived stream each way. The network proves only
//! that the other end holds the secret; which node it is, the first frame says.

mod framing;
mod runtime;
#[cfg(test)]
mod tests;
mod tls;
mod tuning;

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::{BoxFuture, select_ok};
use quinn::{ConnectionError, Endpoint, Incoming};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use crate::host::{Link, Network, NetworkError};
use crate::secret::ClusterSecret;
use crate::throttle::Throttle;

const DIAL_DEADLINE: Duration = Duration::from_millis(1500);
/// The head start that each address of a name gets over the next.
const DIAL_STAGGER: Duration = Duration::from_millis(250);
/// How long a caller has to finish its handshake and begin its first frame.
const ACCEPT_DEADLINE: Duration = Duration::from_secs(5);
const MOST_HANDSHAKES: usize = 256;
const CLOSE_DEADLINE: Duration = Duration::from_millis(200);

pub struct QuicNetwork {
    endpoint: Endpoint,
    local: SocketAddr,
    accepted: Mutex<mpsc::Receiver<Link>>,
    dials: AtomicUsize,
}

impl QuicNetwork {
    /// Takes over a bound socket. `advertised` keys the resets that tell peers at once that their
    /// links died with this node's last run, so it should be the same after a restart.
    pub fn new(socket: UdpSocket, advertised: &str, secret: &ClusterSecret) -> io::Result<Self> {
        let local = socket.local_addr()?;
        let transport = Arc::new(tuning::transport(tuning::grow_buffers(&socket)?));
        let (mut server, mut client) = tls::configs(secret).map_err(io::Error::other)?;
        server.transport_config(transport.clone());
        tuning::bound_waiting_callers(&mut server);
        client.transport_config(transport);

        let config = tuning::endpoint(secret, advertised);
        let mut endpoint = Endpoint::new(config, Some(server), socket, Arc::new(runtime::LeanRuntime))?;
        endpoint.set_default_client_config(client);
        let (links, accepted) = mpsc::channel(1);
        tokio::spawn(listen(endpoint.clone(), links));
        Ok(Self { endpoint, local, accepted: Mutex::new(accepted), dials: AtomicUsize::new(0) })
    }

    /// Tells every peer that its link is gone, so that none waits for a timeout.
    pub async fn close(&self) {
        self.close_now();
        let _ = timeout(CLOSE_DEADLINE, self.endpoint.wait_idle()).await;
    }

    fn close_now(&self) {
        self.endpoint.close(0u32.into(), b"the node is stopping");
    }

    async fn connect(&self, address: &str) -> Result<Link, NetworkError> {
        let candidates = self.resolve(address).await.map_err(|cause| unreachable(address, cause))?;
        let attempts = candidates.into_iter().zip(0..).map(|(remote, place)| {
            Box::pin(async move {
                if place > 0 {
                    sleep(DIAL_STAGGER * place).await;
                }
                let connecting = self.endpoint.connect(remote, tls::PEER_NAME);
                let connecting = connecting.map_err(|cause| unreachable(address, cause))?;
                Ok::<_, NetworkError>(connecting.await)
            })
        });
        let (answer, _) = select_ok(attempts).await?;
        let opened = async { framing::open(answer?).await };
        opened.await.map_err(|error| match tls::is_wrong_secret(&error) {
            true => NetworkError::WrongSecret(address.to_owned()),
            false => unreachable(address, error),
        })
    }

    /// The addresses of a name that this socket can send to. Never empty.
    async fn resolve(&self, address: &str) -> io::Result<Vec<SocketAddr>> {
        let local = self.local.ip();
        let mut candidates: Vec<_> = tokio::net::lookup_host(address).await?.collect();
        candidates.retain(|remote| remote.is_ipv4() == local.is_ipv4() || (local.is_ipv6() && local.is_unspecified()));
        if candidates.is_empty() {
            return Err(io::Error::other(format!("it has no address of the same IP version as --peer-listen {local}")));
        }
        // A seed name may stand for many nodes, this one among them, so each dial starts at another.
        let first = self.dials.fetch_add(1, Ordering::Relaxed) % candidates.len();
        candidates.rotate_left(first);
        Ok(candidates)
    }
}

impl Drop for QuicNetwork {
    fn drop(&mut self) {
        self.close_now();
    }
}

impl Network for QuicNetwork {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<Link, NetworkError>> {
        let silence = match self.local.ip().is_loopback() {
            true => "no answer over UDP (with --peer-listen on loopback, only this machine is in reach)",
            false => "no answer over UDP",
        };
        Box::pin(async move {
            timeout(DIAL_DEADLINE, self.connect(address)).await.unwrap_or_else(|_| Err(unreachable(address, silence)))
        })
    }

    fn accept(&self) -> BoxFuture<'_, Option<Link>> {
        Box::pin(async { self.accepted.lock().await.recv().await })
    }
}

fn unreachable(address: &str, cause: impl ToString) -> NetworkError {
    NetworkError::Unreachable { address: address.to_owned(), cause: cause.to_string() }
}

/// Runs handshakes side by side, so that a slow caller holds up no other.
async fn listen(endpoint: Endpoint, links: mpsc::Sender<Link>) {
    static REFUSALS: Throttle = Throttle::new();
    let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
    while let Some(incoming) = endpoint.accept().await {
        // Under pressure a caller must first show that its address is real.
        if handshakes.available_permits() < MOST_HANDSHAKES / 2 && !incoming.remote_address_validated() {
            let _ = incoming.retry();
            continue;
        }
        let Ok(permit) = handshakes.clone().try_acquire_owned() else {
            incoming.refuse();
            continue;
        };
        let links = links.clone();
        tokio::spawn(async move {
            let from = incoming.remote_address();
            match timeout(ACCEPT_DEADLINE, admit(incoming)).await {
                Ok(Ok(link)) => drop(links.send(link).await),
                Ok(Err(error)) if tls::is_wrong_secret(&error) => {
                    if let Some(unlogged) = REFUSALS.pass() {
                        tracing::warn!(%from, unlogged, "refused a peer that has a different cluster secret");
                    }
                }
                Ok(Err(error)) => tracing::debug!(%from, %error, "a peer's handshake failed"),
                Err(_) => tracing::debug!(%from, "a peer's handshake timed out"),
            }
            drop(permit);
        });
    }
}

async fn admit(incoming: Incoming) -> Result<Link, ConnectionError> {
    framing::accept(incoming.await?).await
}
