//! Starting the systems that are compared. All of a system's processes share one core, and the load has another.

use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use roundel_tests::cluster::{Cluster, Ports, Process, wait_until};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::load::{self, Pace, Results};
use crate::workload::{Script, Workload};

/// A way to run Roundel.
pub struct Setup {
    pub name: &'static str,
    pub title: &'static str,
    nodes: usize,
    /// How many of them are killed before the load.
    down: usize,
    flags: &'static [&'static str],
}

const READ_ONE: &[&str] = &["--cache", "--read-quorum", "one", "--write-quorum", "all"];

pub const SETUPS: [Setup; 7] = [
    Setup { name: "alone", title: "One cache node", nodes: 1, down: 0, flags: &["--cache"] },
    Setup { name: "cache", title: "Three cache nodes", nodes: 3, down: 0, flags: &["--cache"] },
    Setup { name: "cache-r1", title: "Three, reading one copy", nodes: 3, down: 0, flags: READ_ONE },
    Setup { name: "store", title: "Three durable nodes", nodes: 3, down: 0, flags: &[] },
    Setup { name: "six", title: "Six cache nodes", nodes: 6, down: 0, flags: &["--cache"] },
    Setup { name: "one-down", title: "Three cache nodes, one down", nodes: 3, down: 1, flags: &["--cache"] },
    Setup {
        name: "two-threads",
        title: "Two threads a node",
        nodes: 3,
        down: 0,
        flags: &["--cache", "--threads", "2"],
    },
];

pub struct Cores {
    servers: usize,
    load: usize,
}

impl Cores {
    pub fn choose() -> Result<Self, String> {
        let allowed = sched_getaffinity(None).map_err(|error| error.to_string())?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let (servers, load) = cores.next().zip(cores.next_back()).ok_or("the benchmark needs two cores")?;
        Ok(Self { servers, load })
    }

    /// A process inherits the core of the thread that starts it.
    fn starting<T>(&self, start: impl FnOnce() -> T) -> T {
        let move_to = |core| {
            let mut only = CpuSet::new();
            only.set(core);
            sched_setaffinity(None, &only).unwrap();
        };
        move_to(self.servers);
        let started = start();
        move_to(self.load);
        started
    }
}

pub struct System {
    addresses: Vec<String>,
    _memcached: Option<(Process, Ports)>,
    _cluster: Cluster,
}

impl System {
    /// `None` stands for memcached. It holds the keys that `workload` expects.
    pub fn start(cores: &Cores, setup: Option<&Setup>, workload: &Workload) -> Self {
        let mebibytes = if workload.evicts { 64 } else { 4096 };
        let system = cores.starting(|| setup.map_or_else(|| Self::memcached(mebibytes), |it| Self::of(it, mebibytes)));
        load::run(&system.addresses, Script::filling(workload), Pace::Flat, Duration::MAX);
        system
    }

    fn of(setup: &Setup, mebibytes: u32) -> Self {
        let memory = format!("{mebibytes}MiB");
        let mut cluster = Cluster::start_with(setup.nodes, &[setup.flags, &["--memory", &memory]].concat());
        let up = setup.nodes - setup.down;
        cluster.nodes[up..].iter_mut().for_each(|node| node.kill());
        Self { addresses: cluster.addresses()[..up].into(), _memcached: None, _cluster: cluster }
    }

    fn memcached(mebibytes: u32) -> Self {
        let (cluster, ports) = (Cluster::empty(&[]), Ports::reserve(1));
        let mut command = Command::new("memcached");
        command.args(["-u", "nobody", "-l", "127.0.0.1", "-t", "1", "-c", "8192", "-I", "2m"]);
        command.args(["-m", &mebibytes.to_string(), "-p", &ports.port(0).to_string()]);
        let process = Process::start(&mut command, &cluster.folder().join("memcached.log"));
        wait_until("memcached listens", || TcpStream::connect(ports.address(0)).is_ok());
        Self { addresses: vec![ports.address(0)], _memcached: Some((process, ports)), _cluster: cluster }
    }

    pub fn run(&self, workload: &Workload, seed: u64, pace: Pace, length: Duration) -> Results {
        load::run(&self.addresses, Script::new(workload, seed), pace, length)
    }
}
