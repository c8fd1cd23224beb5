//! Breaks the cluster in episodes: some bad weather, one or two outages in it, and then repair.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use roundel_tests::cluster::{Cluster, wait_until};

use super::resources::Usage;
use super::{NODES, network};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Loss,
    Delay,
    Skew,
    Kill,
    Pause,
    Isolate,
    /// One node hears the others but is not heard, or the reverse.
    OneWay,
    /// Two nodes cannot reach each other, but both reach the rest.
    BrokenLink,
    Halves,
}

const WEATHER: [Fault; 3] = [Fault::Loss, Fault::Delay, Fault::Skew];
const OUTAGES: [Fault; 6] =
    [Fault::Kill, Fault::Pause, Fault::Isolate, Fault::OneWay, Fault::BrokenLink, Fault::Halves];

pub struct Nemesis {
    pub cluster: Cluster,
    pub used: BTreeMap<Fault, usize>,
    pub usage: Usage,
    random: Xoshiro256PlusPlus,
    killed: BTreeSet<usize>,
    paused: BTreeSet<usize>,
    skewed: Option<usize>,
    began: Instant,
}

impl Nemesis {
    pub fn start_cluster(seed: u64) -> Self {
        network::build();
        let mut nemesis = Self {
            cluster: Cluster::empty(&["--allow-anonymous", "--threads", "2"]),
            used: BTreeMap::new(),
            usage: Usage::default(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            killed: BTreeSet::new(),
            paused: BTreeSet::new(),
            skewed: None,
            began: Instant::now(),
        };
        for host in 0..NODES {
            let node = nemesis.cluster.define(&[]);
            node.address = format!("{}:11211", network::client_ip(host));
            node.admin = format!("{}:7211", network::client_ip(host));
            node.peer = format!("{}:7211", network::peer_ip(host));
            nemesis.set_clock(host, 0);
            nemesis.spawn(host);
            nemesis.cluster[host].wait_ready();
        }
        nemesis.cluster.settle(NODES);
        nemesis
    }

    pub fn has_used_every_fault(&self) -> bool {
        self.used.len() == WEATHER.len() + OUTAGES.len()
    }

    pub fn episode(&mut self) {
        for fault in WEATHER {
            if !self.used.contains_key(&fault) || self.random.random_bool(0.4) {
                self.inflict(fault);
            }
        }
        let outages = if self.has_used_every_fault() { self.random.random_range(1..=2) } else { 2 };
        for _ in 0..outages {
            let unused: Vec<_> = OUTAGES.into_iter().filter(|fault| !self.used.contains_key(fault)).collect();
            let choices = if unused.is_empty() { &OUTAGES[..] } else { &unused };
            let fault = *choices.choose(&mut self.random).unwrap();
            // Some end before anyone notices, and some outlast gossip's patience and the links.
            let longest = if unused.is_empty() { *[300, 2000, 9000].choose(&mut self.random).unwrap() } else { 2000 };
            self.inflict(fault);
            self.let_run(longest);
        }
        // Nodes come back while the network is still bad.
        self.note("restart and resume");
        std::mem::take(&mut self.killed).into_iter().for_each(|host| self.spawn(host));
        std::mem::take(&mut self.paused).into_iter().for_each(|host| self.cluster[host].resume());
        self.let_run(1000);

        self.note("heal");
        network::heal();
        if let Some(host) = self.skewed.take() {
            self.set_clock(host, 0);
            self.wait_for_skew(host, 0);
        }
        self.cluster.nodes.iter_mut().for_each(|node| node.wait_ready());
        self.cluster.settle(NODES);
        self.let_run(2000);
    }

    fn inflict(&mut self, fault: Fault) {
        *self.used.entry(fault).or_default() += 1;
        // The first node is never killed, so that a leak has the whole run to show.
        let host = self.random.random_range(usize::from(fault == Fault::Kill)..NODES);
        let other = (host + self.random.random_range(1..NODES)) % NODES;
        let rest = (0..NODES).filter(|&it| it != host);
        let sever = |(a, b)| [(a, b), (b, a)].into_iter().for_each(|(from, to)| network::cut(from, to));
        self.note(&format!("{fault:?} at n{} (other: n{})", host + 1, other + 1));
        match fault {
            Fault::Loss => (0..NODES).for_each(network::lose_five_percent),
            Fault::Delay => network::delay(host),
            Fault::Skew => {
                let seconds = *[-86_400, -3600, -20, 20, 3600, 86_400].choose(&mut self.random).unwrap();
                self.set_clock(host, seconds);
                self.wait_for_skew(host, seconds);
                self.skewed = Some(host);
            }
            Fault::Kill => {
                self.cluster[host].kill();
                self.paused.remove(&host);
                self.killed.insert(host);
            }
            Fault::Pause => {
                let host = [host, other].into_iter().find(|host| !self.killed.contains(host)).unwrap();
                self.cluster[host].pause();
                self.paused.insert(host);
            }
            Fault::Isolate => rest.map(|it| (host, it)).for_each(sever),
            Fault::OneWay if self.random.random() => rest.for_each(|it| network::cut(host, it)),
            Fault::OneWay => rest.for_each(|it| network::cut(it, host)),
            Fault::BrokenLink => sever((host, other)),
            Fault::Halves => rest.filter(|&it| it != other).flat_map(|it| [(host, it), (other, it)]).for_each(sever),
        }
    }

    /// Lets the clients work for between half and all of `longest` milliseconds.
    fn let_run(&mut self, longest: u64) {
        thread::sleep(Duration::from_millis(self.random.random_range(longest / 2..=longest)));
        for (host, node) in self.cluster.nodes.iter().enumerate().filter(|(_, node)| node.is_running()) {
            self.usage.sample(host, node);
        }
    }

    /// libfaketime moves this process's wall clock by what its file says, and no other clock.
    fn spawn(&mut self, host: usize) {
        let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", env::consts::ARCH);
        let (serve, mut command) = (self.cluster[host].command(), network::on_host(host));
        command.args(["env", "-i", &format!("LD_PRELOAD={library}"), "FAKETIME_DONT_FAKE_MONOTONIC=1"]);
        command.args([
            "FAKETIME_CACHE_DURATION=1",
            &format!("FAKETIME_TIMESTAMP_FILE={}", self.clock_file(host).display()),
        ]);
        command.arg(serve.get_program()).args(serve.get_args());
        self.cluster[host].spawn_as(command);
    }

    fn clock_file(&self, host: usize) -> PathBuf {
        self.cluster.folder().join(format!("clock{host}"))
    }

    fn set_clock(&self, host: usize, seconds: i64) {
        fs::rename(self.cluster.file("clock", format!("{seconds:+}\n")), self.clock_file(host)).unwrap();
    }

    fn wait_for_skew(&self, host: usize, seconds: i64) {
        wait_until(&format!("n{} finds its clock {seconds} s off", host + 1), || {
            let skew = self.cluster.status_of(&self.cluster[host].name)["report"]["clock_skew_seconds"].as_f64();
            thread::sleep(Duration::from_millis(200));
            skew.is_some_and(|skew| (skew - seconds as f64).abs() < 1.0)
        });
    }

    /// The second time is the one that a violation's report uses.
    fn note(&self, what: &str) {
        let (elapsed, unix) = (self.began.elapsed().as_secs_f64(), super::clients::now().as_secs_f64());
        println!("{elapsed:7.1} {:8.3} {what}", unix % 10_000.0);
    }
}
