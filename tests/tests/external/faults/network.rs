//! A host for each node, in a sandbox that has no route out and vanishes with the test.
//!
//! ```text
//! test ── bridge `clients` ── host ── bridge `peers` ── other hosts
//!                               └─ or ─ bridge `slowN` ── wirefilter ── bridge `peers`
//! ```
//!
//! Only the peers' network suffers, so a node that is cut off still has clients to mislead.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use roundel_tests::cluster::{run, wait_until};

use super::NODES;

const INSIDE: &str = "ROUNDEL_FAULT_SANDBOX";
/// Each way.
const DELAY: Duration = Duration::from_millis(20);

/// True inside the sandbox. Outside, it runs the calling test again in there, and then returns false.
pub fn enter_sandbox() -> bool {
    if env::var_os(INSIDE).is_some() && std::process::id() == 1 {
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(["--net", "--mount", "--pid", "--mount-proc", "--kill-child"]).env(INSIDE, "1");
    again.arg(env::current_exe().unwrap()).args([
        thread::current().name().unwrap(),
        "--exact",
        "--ignored",
        "--nocapture",
    ]);
    assert!(again.status().unwrap().success(), "the run in the sandbox failed");
    false
}

fn shell(script: &str) -> String {
    run(Command::new("sh").args(["-ec", script])).success()
}

pub fn client_ip(host: usize) -> String {
    format!("10.1.0.{}", host + 1)
}

pub fn peer_ip(host: usize) -> String {
    format!("10.2.0.{}", host + 1)
}

/// `ip netns exec HOST`, which becomes the program that is added to it.
pub fn on_host(host: usize) -> Command {
    let mut command = Command::new("ip");
    command.args(["netns", "exec", &format!("host{host}")]);
    command
}

pub fn build() {
    shell(
        "mount -t tmpfs none /run
         mount -t tmpfs none /dev/shm
         ip link set lo up
         ip link add clients up type bridge
         ip link add peers up type bridge
         ip address add 10.1.0.254/24 dev clients
         ip address add 10.2.0.254/24 dev peers",
    );
    for n in 0..NODES {
        let (client_ip, peer_ip, delay) = (client_ip(n), peer_ip(n), DELAY.as_millis());
        shell(&format!(
            "ip netns add host{n}
             ip link add client{n} up master clients type veth peer eth0 netns host{n}
             ip link add peer{n} up master peers type veth peer eth1 netns host{n}
             ip -n host{n} address add {client_ip}/24 dev eth0
             ip -n host{n} address add {peer_ip}/24 dev eth1
             for link in lo eth0 eth1; do ip -n host{n} link set $link up; done
             ip netns exec host{n} nft 'add table faults; add chain faults in {{ type filter hook input priority 0; }}'

             ip link add slow{n} up type bridge
             ip tuntap add near{n} mode tap
             ip tuntap add far{n} mode tap
             ip link set near{n} up master slow{n}
             ip link set far{n} up master peers
             vde_switch --daemon --hub --tap near{n} --sock /run/hub{n}
             setsid -f sh -c 'sleep infinity | wirefilter -v /run/hub{n}:tap://far{n} -d {delay}'"
        ));
    }
}

fn nft(host: usize, rule: &str) {
    run(on_host(host).args(["nft", rule])).success();
}

/// Drops what `from` sends to `to`, unknown to the sender. The other direction still works.
pub fn cut(from: usize, to: usize) {
    nft(to, &format!("add rule faults in ip saddr {} drop", peer_ip(from)));
}

pub fn lose_five_percent(host: usize) {
    nft(host, "add rule faults in iifname eth1 meta l4proto udp numgen random mod 100 < 5 drop");
}

pub fn delay(host: usize) {
    shell(&format!("ip link set peer{host} master slow{host}"));
    // A closed port answers at once, so the time to be refused is one round trip.
    let closed = format!("{}:1", peer_ip(host)).parse().unwrap();
    wait_until("packets pass through wirefilter", || {
        let began = Instant::now();
        let answer = TcpStream::connect_timeout(&closed, Duration::from_secs(1));
        answer.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) && began.elapsed() >= 2 * DELAY
    });
}

pub fn heal() {
    let mend = |n| format!("ip netns exec host{n} nft flush chain faults in; ip link set peer{n} master peers\n");
    shell(&(0..NODES).map(mend).collect::<String>());
}
