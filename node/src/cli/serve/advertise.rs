//! The addresses that a node gives out, which for one that listens on 0.0.0.0 it must work out.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use super::args::{PEER_PORT, ServeArgs};
use crate::cli::values::Address;
use crate::settings::Addresses;

/// The addresses that the node's sockets are bound to.
pub struct Bound {
    pub peer: SocketAddr,
    pub client: Option<SocketAddr>,
    pub admin: SocketAddr,
}

pub fn addresses(args: &ServeArgs, bound: &Bound) -> Addresses {
    let peer = match &args.advertise {
        Some(given) => given.or_port(bound.peer.port()),
        None => at(bound.peer, || own_address(bound.peer, &args.join).to_string()),
    };
    // Whoever can reach the peer port by some name can reach the machine's other ports by it.
    let beside_peer = |socket: SocketAddr| {
        at(socket, || match args.advertise.is_none() && bound.peer.ip().is_loopback() {
            true => own_address(socket, &[]).to_string(),
            false => peer.host.clone(),
        })
    };
    let client = match (&args.advertise_client, bound.client) {
        (Some(given), socket) => Some(given.or_port(socket.map_or(super::args::CLIENT_PORT, |socket| socket.port()))),
        (None, socket) => socket.map(beside_peer),
    };
    Addresses {
        client: client.map(|address| address.to_string()).unwrap_or_default(),
        admin: beside_peer(bound.admin).to_string(),
        peer: peer.to_string(),
    }
}

fn at(socket: SocketAddr, if_unspecified: impl FnOnce() -> String) -> Address {
    let host = if socket.ip().is_unspecified() { if_unspecified() } else { socket.ip().to_string() };
    Address { host, port: Some(socket.port()) }
}

/// The address from which this machine would reach a seed, or else that of its main interface.
fn own_address(socket: SocketAddr, seeds: &[Address]) -> IpAddr {
    let towards = |seed: SocketAddr| {
        // Connecting a UDP socket only picks the route. It sends nothing.
        let probe = UdpSocket::bind((socket.ip(), 0)).ok()?;
        probe.connect(seed).ok()?;
        Some(probe.local_addr().ok()?.ip().to_canonical()).filter(|ip| !ip.is_loopback())
    };
    let mut seeds = seeds.iter().flat_map(|seed| seed.or_port(PEER_PORT).to_string().to_socket_addrs()).flatten();
    seeds.find_map(towards).or_else(|| main_interface(socket)).unwrap_or(Ipv4Addr::LOCALHOST.into())
}

fn main_interface(socket: SocketAddr) -> Option<IpAddr> {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    let default_route = routes.lines().find_map(|route| {
        let mut fields = route.split_whitespace();
        let name = fields.next()?;
        (fields.next()? == "00000000").then_some(name)
    });
    let usable = if_addrs::get_if_addrs().ok()?.into_iter().filter(|interface| {
        !interface.is_loopback() && !interface.is_link_local() && (socket.is_ipv6() || interface.ip().is_ipv4())
    });
    let best =
        usable.min_by_key(|interface| (Some(interface.name.as_str()) != default_route, interface.ip().is_ipv6()));
    best.map(|interface| interface.ip())
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn advertised(flags: &[&str], [peer, client, admin]: [&str; 3]) -> [String; 3] {
        let matches = ServeArgs::augment_args(Command::new("serve").no_binary_name(true)).get_matches_from(flags);
        let bound = Bound { peer: peer.parse().unwrap(), client: client.parse().ok(), admin: admin.parse().unwrap() };
        let Addresses { peer, client, admin } = addresses(&ServeArgs::from_arg_matches(&matches).unwrap(), &bound);
        [peer, client, admin]
    }

    #[test]
    fn a_wildcard_is_never_given_out() {
        let wildcards = ["0.0.0.0:1", "0.0.0.0:2", "[::]:3"];
        assert_eq!(advertised(&["--advertise", "ash"], wildcards), ["ash:1", "ash:2", "ash:3"]);
        assert_eq!(
            advertised(&["--advertise=ash:8", "--advertise-client=lb:9"], wildcards),
            ["ash:8", "lb:9", "ash:3"]
        );
        assert_eq!(advertised(&[], ["10.0.0.5:1", "0.0.0.0:2", "[::1]:3"]), ["10.0.0.5:1", "10.0.0.5:2", "[::1]:3"]);
        for address in advertised(&[], wildcards) {
            assert!(!address.parse::<SocketAddr>().unwrap().ip().is_unspecified());
        }
    }
}
