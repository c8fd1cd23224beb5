//! Loopback ports that stay a test's own, even while its node is down.

use std::net::{TcpListener, UdpSocket};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use super::program::SPAWNING;

/// Below the ports that the kernel gives to outgoing connections.
const CHOICES: Range<u16> = 12_000..21_000;

/// Consecutive ports, free for TCP and UDP, that no other test on this machine is given meanwhile.
pub struct Ports {
    first: u16,
    /// Each is a name in the kernel's abstract namespace, and so ends with this process.
    claims: Vec<UnixDatagram>,
}

impl Ports {
    pub fn reserve(count: u16) -> Self {
        loop {
            let first = rand::random_range(CHOICES);
            if let Some(claims) = (first..first + count).map(claim).collect() {
                return Self { first, claims };
            }
        }
    }

    pub fn port(&self, index: u16) -> u16 {
        assert!(usize::from(index) < self.claims.len());
        self.first + index
    }

    pub fn address(&self, index: u16) -> String {
        format!("127.0.0.1:{}", self.port(index))
    }
}

fn claim(port: u16) -> Option<UnixDatagram> {
    let name = SocketAddr::from_abstract_name(format!("roundel-test-port-{port}")).unwrap();
    let claim = UnixDatagram::bind_addr(&name).ok()?;
    let _no_child_may_inherit_the_probes = SPAWNING.lock();
    let free = TcpListener::bind(("127.0.0.1", port)).is_ok() && UdpSocket::bind(("127.0.0.1", port)).is_ok();
    free.then_some(claim)
}
