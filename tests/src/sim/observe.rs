//! Looking at the cluster from outside, and waiting for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use roundel::command::Backend;
use roundel::events::Event;
use roundel::membership::ClusterStatus;
use roundel::node::{Ending, Node};
use roundel_ring::{ClusterMap, Partition, Ring};
use tokio::time::{Instant, sleep};

use super::{Process, Sim, Traffic};
use crate::history::Allowances;

/// Simulated time after which a wait fails the test.
const PATIENCE: Duration = Duration::from_secs(180);

/// How often things happened, by name: each [`Event`], `evictions` and `expirations`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally(pub BTreeMap<&'static str, u64>);

impl Tally {
    pub fn add(&mut self, name: &'static str, count: u64) {
        *self.0.entry(name).or_default() += count;
    }

    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub(super) fn add_node(&mut self, node: &Node) {
        Event::ALL.iter().for_each(|&event| self.add(event.name(), node.events().count(event)));
        let usage = node.usage();
        self.add("evictions", usage.evictions);
        self.add("expirations", usage.expirations);
    }
}

impl Sim {
    /// Of every machine, in the order they were added.
    pub fn names(&self) -> Vec<String> {
        self.0.machines.lock().iter().map(|machine| machine.name.clone()).collect()
    }

    /// Whether its process exists, though it may be paused or still replaying its log.
    pub fn is_up(&self, name: &str) -> bool {
        !self.machine(name).process.is_dead()
    }

    pub fn is_ready(&self, name: &str) -> bool {
        self.running(name).is_some_and(|(node, _)| node.is_ready())
    }

    pub fn node(&self, name: &str) -> Arc<Node> {
        self.running(name).unwrap_or_else(|| panic!("{name} is not running")).0
    }

    /// Why the node exited by itself, if it did.
    pub fn ending(&self, name: &str) -> Option<Ending> {
        self.machine(name).ending.clone()
    }

    pub async fn status(&self, via: &str) -> ClusterStatus {
        self.on(via, async |node| node.status().await).await.unwrap_or_else(|| panic!("{via} is not running"))
    }

    /// The newest map that a running node has.
    pub fn map(&self) -> Option<Arc<ClusterMap>> {
        self.nodes().iter().filter_map(|node| Some(node.view()?.map.clone())).max_by_key(|map| map.epoch)
    }

    /// The key's replicas. The first runs its atomic commands.
    pub fn replicas_of(&self, key: &str) -> Vec<String> {
        let ring = self.map().expect("a node with a map is running").ring.clone();
        let name = |&index: &u16| ring.members()[usize::from(index)].name.clone();
        ring.replicas_of(Partition::of(key.as_bytes())).iter().map(name).collect()
    }

    /// A key whose first replicas are these, in this order.
    pub fn key_on(&self, replicas: &[&str]) -> String {
        let mut keys = (0..100_000).map(|number| format!("key:{number}"));
        keys.find(|key| self.replicas_of(key).iter().take(replicas.len()).eq(replicas)).expect("some key lies there")
    }

    /// The value in the node's own store, whatever the other replicas hold.
    pub fn copy_on(&self, name: &str, key: &str) -> Option<String> {
        let store = self.node(name).store();
        let (mut access, key) = (store.access(), store.hasher.key(key.as_bytes()));
        let record = access.shard(key.partition()).read(&key, false).record;
        record.is_value().then(|| String::from_utf8_lossy(record.item.value.as_ref()).into())
    }

    /// On all nodes, past processes included.
    pub fn tally(&self) -> Tally {
        let mut tally = self.0.past.lock().clone();
        self.0.machines.lock().iter().flat_map(|machine| &machine.node).for_each(|node| tally.add_node(node));
        tally
    }

    pub fn count(&self, event: Event) -> u64 {
        self.tally().get(event.name())
    }

    /// Since the start, with message headers.
    pub fn bytes_sent(&self, traffic: Traffic) -> u64 {
        self.0.fabric.wires().meddler.bytes_sent(&traffic)
    }

    /// Equal for two runs only if their nodes sent the very same frames.
    pub fn fingerprint(&self) -> u64 {
        self.0.fabric.wires().meddler.fingerprint
    }

    /// Lets simulated time pass.
    pub async fn run_for(&self, time: Duration) {
        sleep(time).await;
        self.assert_no_panic();
    }

    /// Waits until `is_so`, and says how long that took. It looks often at first, so that a story can
    /// act in the middle of a round.
    pub async fn until(&self, what: &str, mut is_so: impl FnMut() -> bool) -> Duration {
        let began = Instant::now();
        while !is_so() {
            assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
            self.run_for((began.elapsed() / 32).max(Duration::from_millis(1))).await;
        }
        began.elapsed()
    }

    /// Waits until every node that is up is a ready member under one ring, and replicas are equal.
    /// Members that are down are not waited for. Says how long that took.
    pub async fn settle(&self) -> Duration {
        let began = Instant::now();
        while let Err(trouble) = self.check_settled() {
            assert!(began.elapsed() < PATIENCE, "the cluster did not settle: {trouble}");
            self.run_for((began.elapsed() / 4).max(Duration::from_millis(50))).await;
        }
        began.elapsed()
    }

    fn check_settled(&self) -> Result<(), String> {
        let map = self.map().ok_or("no node has a map")?;
        if map.change.is_some() {
            let lives = |ring: &Ring| Vec::from_iter(ring.members().iter().map(|it| (it.name.clone(), it.life)));
            let running = Vec::from_iter(self.nodes().iter().map(|node| (node.name().to_owned(), node.store().life)));
            let (old, new) = (lives(&map.ring), lives(map.target()));
            return Err(format!("the change does not end\nfrom {old:?}\n  to {new:?}\nwith {running:?}"));
        }
        let mut stores = BTreeMap::new();
        for name in self.names().iter().filter(|name| self.is_up(name)) {
            let (node, _) = self.running(name).ok_or(format!("{name} does not start"))?;
            let view = node.view().ok_or(format!("{name} has no map"))?;
            if view.epoch() != map.epoch {
                let peers = Vec::from_iter(view.peers().map(|peer| (peer.contact(), peer.is_linked())));
                return Err(format!("{name} has map {:?}, not {:?}, and knows {peers:?}", view.epoch(), map.epoch));
            }
            if !node.is_ready() {
                return Err(format!("{name} is not ready"));
            }
            let is_doubted =
                |peer: &&Arc<roundel::peer::Peer>| !peer.is_up() || view.wants_link_to(peer.node) && !peer.is_linked();
            let mut doubted = view.peers().filter(is_doubted).filter_map(|peer| map.member(peer.node));
            if let Some(member) = doubted.find(|member| self.is_up(&member.name)) {
                return Err(format!("{name} has {} down or unlinked", member.name));
            }
            stores.insert(node.id(), view.store.clone());
        }
        let stores: Vec<_> = map.ring.members().iter().map(|member| stores.get(&member.node)).collect();
        // With one copy of each key, nothing passes a flush from node to node, and nothing needs to.
        let flushes: Vec<_> = stores.iter().flatten().map(|store| store.flushed()).collect();
        if map.ring.copies() > 1 && flushes.windows(2).any(|pair| pair[0] != pair[1]) {
            return Err("a flush has not reached every node".into());
        }
        let mut accesses: Vec<_> = stores.iter().map(|store| store.map(|store| store.access())).collect();
        Partition::all().try_for_each(|partition| {
            let digest = |&index: &u16| Some(accesses[usize::from(index)].as_mut()?.shard(partition).digest(partition));
            let mut digests = map.ring.replicas_of(partition).iter().filter_map(digest);
            let first = digests.next();
            if digests.all(|other| Some(other) == first) {
                Ok(())
            } else {
                Err(format!("replicas of {partition:?} differ"))
            }
        })
    }

    pub(super) async fn watch_doubt(self, node: Arc<Node>, process: Process) {
        let place = {
            let mut doubts = self.0.doubts.lock();
            doubts.push(self.unix_time()..Duration::MAX);
            doubts.len() - 1
        };
        while !process.is_dead() && node.clock().agreed_micros().is_none() {
            sleep(Duration::from_millis(25)).await;
        }
        self.0.doubts.lock()[place].end = self.unix_time();
    }

    /// Allows for the one case that no node can decide: since it started it has heard only two
    /// clocks, they differ, and either could be right. It takes the earlier, which may be the slow one.
    pub fn excuse_doubts_after(&self, clock_set_back: Duration) {
        for doubt in self.0.doubts.lock().iter() {
            self.history().allow_late_expiry(doubt.start.max(clock_set_back)..doubt.end);
        }
    }

    /// Checks all that recording clients were told, allowing no eviction and a second of clock error.
    pub fn assert_linearizable(&self) {
        self.assert_linearizable_allowing(Allowances { eviction: false, clock_error: Duration::from_secs(1) });
    }

    pub fn assert_linearizable_allowing(&self, allowances: Allowances) {
        self.assert_no_panic();
        if let Err(violation) = self.history().check(allowances) {
            panic!("{violation}");
        }
    }

    pub(super) fn assert_no_panic(&self) {
        let current =
            self.0.machines.lock().iter().find_map(|it| Some(format!("{} panicked: {}", it.name, it.process.panic()?)));
        if let Some(panic) = self.0.panics.lock().first().cloned().or(current) {
            panic!("{panic}");
        }
    }

    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        self.names().iter().filter_map(|name| Some(self.running(name)?.0)).collect()
    }
}
