//! Real processes on a real network, under every fault at once, with their clients' history checked.
//!
//! `ROUNDEL_FAULT_SECONDS` sets the length of the run, and `ROUNDEL_FAULT_SEED` the order of the faults.

mod clients;
mod names;
mod nemesis;
mod network;
mod resources;

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use roundel_tests::cluster::{Cluster, wait_until};
use roundel_tests::history::{Allowances, Reply};

use self::clients::Clients;
use self::nemesis::Nemesis;

/// One more than the replicas, so that some requests go through a node that holds no copy.
const NODES: usize = 4;
/// A node reads its peers' clocks through the delayed network.
const ALLOWANCES: Allowances = Allowances { eviction: false, clock_error: Duration::from_secs(1) };

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[test]
#[ignore = "needs root, iproute2, nftables, vde-switch, vde-wirefilter and libfaketime"]
fn histories_stay_linearizable_and_resources_level_off() {
    if !network::enter_sandbox() {
        return;
    }
    let length = Duration::from_secs(setting("ROUNDEL_FAULT_SECONDS").unwrap_or(0));
    let seed = setting("ROUNDEL_FAULT_SEED").unwrap_or_else(rand::random);
    println!("ROUNDEL_FAULT_SEED={seed}");
    let mut nemesis = Nemesis::start_cluster(seed);
    let clients = Clients::start(nemesis.cluster.addresses());

    let began = Instant::now();
    let episodes = catch_unwind(AssertUnwindSafe(|| {
        while began.elapsed() < length || !nemesis.has_used_every_fault() {
            nemesis.episode();
            clients.wait_for_progress();
        }
    }));
    // A run that got stuck can still say whether anyone was misled.
    if let Err(failure) = episodes {
        println!("the history so far: {:?}", clients.history().check(ALLOWANCES));
        resume_unwind(failure);
    }
    let history = clients.finish();

    let count = |reply: Reply| history.count(|it| *it == reply);
    let (all, refused, unknown) = (history.count(|_| true), count(Reply::NotApplied), count(Reply::Unknown));
    println!("{:.0?}: {all} requests, {refused} not applied, {unknown} unknown", began.elapsed());
    println!("faults: {:?}", nemesis.used);
    history.check(ALLOWANCES).unwrap_or_else(|violation| panic!("{violation}"));
    nemesis.usage.assert_level();
    wait_until("each item has three copies and no tombstone is left", || has_converged(&nemesis.cluster));
}

fn has_converged(cluster: &Cluster) -> bool {
    let mut client = cluster[0].client();
    let items = clients::keys().filter(|key| client.get(key).unwrap().is_some()).count() as u64;
    let status = cluster.status();
    let total = |field| status["nodes"].as_array().unwrap().iter().map(|node| node[field].as_u64().unwrap()).sum();
    (total("items"), total("tombstones")) == (3 * items, 0u64)
}
