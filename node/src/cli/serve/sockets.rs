//! Claims a node's ports before it touches its data, so that a clash stops it with nothing changed.
//!
//! Client sockets are bound at once but listen only when the node can answer. Until then a client
//! is refused, and turns to another node instead of waiting on this one.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{fs, io};

use socket2::{Domain, SockAddr, Socket, Type};

use super::args::{CLIENT_PORT, PEER_PORT, ServeArgs};
use super::process::Leftover;
use crate::cli::values::Address;

/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum SocketError {
    #[error("cannot look up {flag} {address}: {cause}")]
    Lookup { flag: &'static str, address: Address, cause: io::Error },
    #[error("{address} is already in use; stop what listens there, or choose another {flag}")]
    Taken { flag: &'static str, address: String },
    #[error("{address} is not an address of this machine; give {flag} one that is, or 0.0.0.0 with --advertise")]
    Foreign { flag: &'static str, address: String },
    #[error("cannot listen on {address}: {cause}; choose another {flag}")]
    Refused { flag: &'static str, address: String, cause: io::Error },
    #[error(
        "--listen {0} would let anyone who can reach it read and change every key; \
         require logins with --users-file, or pass --allow-anonymous if the network is trusted"
    )]
    Public(SocketAddr),
}

impl SocketError {
    fn of(flag: &'static str, address: impl ToString, cause: io::Error) -> Self {
        let address = address.to_string();
        match cause.kind() {
            io::ErrorKind::AddrInUse => Self::Taken { flag, address },
            io::ErrorKind::AddrNotAvailable => Self::Foreign { flag, address },
            _ => Self::Refused { flag, address, cause },
        }
    }
}

/// Where clients will connect over TCP. Refuses to open the data to the network by accident.
pub fn client_addresses(args: &ServeArgs) -> Result<Vec<SocketAddr>, SocketError> {
    let mut addresses = Vec::new();
    for address in &args.listen {
        let resolved = resolve("--listen", &address.or_port(CLIENT_PORT))?;
        if !addresses.contains(&resolved) {
            addresses.push(resolved);
        }
    }
    if addresses.is_empty() && args.unix_socket.is_none() {
        addresses.push(([127, 0, 0, 1], CLIENT_PORT).into());
    }
    let guarded = args.users_file.is_some() || args.allow_anonymous == Some(true);
    match addresses.iter().find(|address| !address.ip().to_canonical().is_loopback()) {
        Some(&public) if !guarded => Err(SocketError::Public(public)),
        _ => Ok(addresses),
    }
}

/// A name with addresses of both versions stands for its first IPv4 one.
fn resolve(flag: &'static str, address: &Address) -> Result<SocketAddr, SocketError> {
    let found = address.to_string().to_socket_addrs();
    let best = found.and_then(|found| found.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound.into()));
    best.map_err(|cause| SocketError::Lookup { flag, address: address.clone(), cause })
}

pub struct Sockets {
    pub peer: UdpSocket,
    pub admin: TcpListener,
    pub clients: ClientSockets,
}

impl Sockets {
    pub fn bind(args: &ServeArgs, clients: &[SocketAddr]) -> Result<Self, SocketError> {
        let place = |flag, address: &Option<Address>| {
            resolve(flag, &address.as_ref().map_or(Address::loopback(PEER_PORT), |given| given.or_port(PEER_PORT)))
        };
        // `[::]` takes IPv4 too, unless IPv4 has a socket of its own.
        let only_v6 = clients.iter().any(SocketAddr::is_ipv4);
        let tcp = clients.iter().map(|&address| bind("--listen", address, Type::STREAM, only_v6));
        let tcp = tcp.collect::<Result<_, _>>()?;
        let (peer, _) = bind("--peer-listen", place("--peer-listen", &args.peer_listen)?, Type::DGRAM, false)?;
        let (admin, address) =
            bind("--admin-listen", place("--admin-listen", &args.admin_listen)?, Type::STREAM, false)?;
        admin.listen(BACKLOG).map_err(|cause| SocketError::of("--admin-listen", address, cause))?;
        let unix = args.unix_socket.as_deref().map(|path| {
            bind_unix(path, args.unix_mask).map_err(|cause| SocketError::of("--unix-socket", path.display(), cause))
        });
        Ok(Self { peer: peer.into(), admin: admin.into(), clients: ClientSockets { tcp, unix: unix.transpose()? } })
    }
}

pub struct ClientSockets {
    tcp: Vec<(Socket, SocketAddr)>,
    unix: Option<(Socket, Leftover)>,
}

impl ClientSockets {
    pub fn first_address(&self) -> Option<SocketAddr> {
        self.tcp.first().map(|&(_, address)| address)
    }

    pub fn listen_tcp(&mut self) -> Result<Vec<tokio::net::TcpListener>, SocketError> {
        let listen = |(socket, address): (Socket, SocketAddr)| {
            let listening = socket.listen(BACKLOG).and_then(|()| tokio::net::TcpListener::from_std(socket.into()));
            listening.map_err(|cause| SocketError::of("--listen", address, cause))
        };
        self.tcp.drain(..).map(listen).collect()
    }

    /// The socket's file stays until `self` is dropped.
    pub fn listen_unix(&self) -> io::Result<Option<tokio::net::UnixListener>> {
        let Some((socket, _)) = &self.unix else { return Ok(None) };
        tokio::net::UnixListener::from_std(socket.try_clone()?.into()).map(Some)
    }
}

fn bind(
    flag: &'static str,
    address: SocketAddr,
    kind: Type,
    only_v6: bool,
) -> Result<(Socket, SocketAddr), SocketError> {
    let bound = || {
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        // Lets a restarted node take its TCP ports back at once. On UDP it would let two nodes share one.
        socket.set_reuse_address(kind == Type::STREAM)?;
        if address.is_ipv6() {
            socket.set_only_v6(only_v6)?;
        }
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        let actual = socket.local_addr()?.as_socket().unwrap_or(address);
        Ok((socket, actual))
    };
    bound().map_err(|cause| SocketError::of(flag, address, cause))
}

/// Listens at once, since that is how a second node tells this socket from a dead node's.
fn bind_unix(path: &Path, mode: u32) -> io::Result<(Socket, Leftover)> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SockAddr::unix(path)?)?;
    let file = Leftover(PathBuf::from(path));
    fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    socket.listen(BACKLOG)?;
    Ok((socket, file))
}
