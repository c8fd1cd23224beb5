//! `roundel dev`, as someone meets it for the first time.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use roundel_tests::cluster::{Ports, Process, Signal, TextClient, roundel, run, wait_until};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

struct Playground {
    folder: TempDir,
    /// Three for clients, then three for peers.
    ports: Ports,
}

impl Playground {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), ports: Ports::reserve(6) }
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = roundel(words);
        command.current_dir(&self.folder);
        command
    }

    fn dev(&self) -> Command {
        let [port, peer_port] = [0, 3].map(|index| self.ports.port(index).to_string());
        self.command(&["dev", "--port", &port, "--peer-port", &peer_port, "--memory", "600MiB"])
    }

    fn start(&self) -> Process {
        let output = self.folder.path().join("output");
        std::fs::write(&output, "").unwrap();
        let mut dev = Process::start(self.dev().arg("--stop-with-stdin"), &output);
        wait_until("dev has said how to connect", || {
            assert_eq!(dev.exit_status(), None);
            dev.output().contains("Ctrl-C")
        });
        dev
    }

    fn client(&self, node: u16) -> TextClient {
        TextClient::connect(&self.ports.address(node)).unwrap()
    }
}

/// The process id of each node, from the welcome.
fn node_pids(dev: &Process) -> Vec<i32> {
    dev.output().lines().filter_map(|line| line.split_once("   pid ")?.1.parse().ok()).collect()
}

fn is_alive(pid: &i32) -> bool {
    // One that has ended, but that nobody has waited for, has no program any more.
    Path::new(&format!("/proc/{pid}/exe")).exists()
}

#[test]
fn dev_runs_three_nodes_survives_a_kill_and_keeps_its_data() {
    let playground = Playground::new();
    let mut dev = playground.start();
    let pids = node_pids(&dev);
    assert_eq!(pids.len(), 3);
    assert!((0..3).all(|node| dev.output().contains(&playground.ports.address(node))));
    assert_eq!(playground.client(1).stats("stats").unwrap()["limit_maxbytes"], (200 << 20).to_string());
    let welcome = dev.output();
    let suggested = |verb: &str| {
        let line = welcome.lines().find(|line| line.starts_with(&format!("  roundel {verb}"))).unwrap();
        run(&mut playground.command(&line.split_whitespace().skip(1).collect::<Vec<_>>())).success()
    };
    suggested("set");

    kill_process(Pid::from_raw(pids[0]).unwrap(), Signal::KILL).unwrap();
    wait_until("dev says how to bring n1 back", || dev.output().contains(&format!("kill -USR1 {}", dev.pid())));
    assert_eq!(playground.client(2).get("greeting").unwrap().as_deref(), Some("hello"));
    assert_eq!(suggested("get").trim(), "hello");
    assert!(suggested("cluster status").contains(" down "));
    dev.signal(Signal::USR1);
    run(&mut playground.command(&["cluster", "wait", "--nodes", "3"])).success();
    run(&mut playground.command(&["cluster", "token"])).success();
    run(&mut playground.dev()).failure(&["already running"]);

    dev.signal(Signal::INT);
    assert!(dev.wait().success());
    assert!(!pids.iter().any(is_alive));
    assert!(TextClient::connect(&playground.ports.address(0)).is_err());
    run(playground.dev().args(["--nodes", "2"])).failure(&["holds a cluster of 3 nodes"]);

    let mut dev = playground.start();
    assert_eq!(playground.client(1).get("greeting").unwrap().as_deref(), Some("hello"));
    dev.signal(Signal::KILL);
    wait_until("the nodes have followed it", || !node_pids(&dev).iter().any(is_alive));
}

#[test]
fn dev_says_why_it_cannot_start() {
    let playground = Playground::new();
    run(playground.dev().args(["--", "--weight", "0"])).failure(&["did not start", "--weight"]);
    let _memcached = TcpListener::bind(playground.ports.address(1)).unwrap();
    run(&mut playground.dev()).failure(&[&format!("port {} is already in use", playground.ports.port(1)), "--port"]);
}
