//! How fast replicas converge, refill and replay, and how much disk the log takes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use roundel_tests::cluster::{Cluster, Node};

use crate::Settings;
use crate::driver::{KEY_LENGTH, fill};
use crate::probe::{MIB, agree, cpu_seconds, folder_bytes, peak_during, reports, time_until};

const OFTEN: Duration = Duration::from_millis(10);

/// A durable cluster that holds `keys` values of 100 bytes. One node is filled first, which is quickest.
pub fn filled(nodes: usize, keys: u64) -> Cluster {
    let mut cluster = Cluster::start_with(1, &["--memory", &format!("{}MiB", 512 + keys / 4000)]);
    fill(&cluster.addresses(), 0..keys, |_| 100);
    (1..nodes).for_each(|_| _ = cluster.add(&[]));
    cluster.settle(nodes);
    cluster
}

/// Starts the node, and gives the seconds until it is ready.
pub fn time_start(node: &mut Node) -> f64 {
    node.spawn();
    time_until(OFTEN, || node.is_ready())
}

pub fn converge(settings: &Settings) {
    let mut cluster = filled(3, settings.get("keys"));
    cluster[2].stop();
    fill(&cluster.addresses()[..1], 0..settings.get("differing"), |_| 101);
    // Hints live in memory, so this loses them.
    cluster[0].stop();
    cluster[0].start();
    let sent = |cluster: &Cluster| reports(cluster).iter().map(|report| report.peer_bytes_sent).sum::<u64>();
    let before = sent(&cluster);
    let starting = time_start(&mut cluster[2]);
    let seconds = time_until(10 * OFTEN, || agree(&reports(&cluster), 3));
    let mended = cluster.status_of("n3")["report"]["repair"]["records"].clone();
    let after = sent(&cluster);
    println!("equal {seconds:.2} s after the stale node was ready, which took {starting:.2} s; {mended} mended");
    println!("{} KB sent between all nodes, of every kind", (after - before) / 1000);
    sleep(Duration::from_secs(5));
    println!("{:.2} KB/s between all nodes once they agree", (sent(&cluster) - after) as f64 / 5000.0);
}

pub fn refill(settings: &Settings) {
    let mut cluster = filled(3, settings.get("keys"));
    cluster[2].wipe();
    let donors = |cluster: &Cluster| cpu_seconds(cluster[0].pid()) + cpu_seconds(cluster[1].pid());
    let before = donors(&cluster);
    let seconds = time_start(&mut cluster[2]);
    let (own, donors) = (cpu_seconds(cluster[2].pid()), donors(&cluster) - before);
    assert!(agree(&reports(&cluster), 3));
    println!("ready in {seconds:.2} s, with {own:.2} s of its own processor time and {donors:.2} s of the donors'");
}

pub fn replay(settings: &Settings) {
    let mut cluster = filled(1, settings.get("keys"));
    for _ in 0..3 {
        cluster[0].kill();
        let seconds = time_start(&mut cluster[0]);
        println!("ready in {seconds:.2} s, with {:.2} s of processor time", cpu_seconds(cluster[0].pid()));
        assert_eq!(reports(&cluster)[0].usage.items, settings.get("keys"));
    }
}

/// Only `hot-percent` of the keys are overwritten, and the rest must be copied over and over.
pub fn disk(settings: &Settings) {
    let (keys, value, hot) = (settings.get("keys"), settings.get("value"), settings.get("hot-percent"));
    let cluster = Cluster::start(settings.get("nodes") as usize);
    let addresses = cluster.addresses();
    let largest = || cluster.nodes.iter().map(|node| folder_bytes(&node.data_dir)).max().unwrap();
    fill(&addresses, 0..keys, |_| value);
    let (began, writes) = (Instant::now(), settings.get("overwrites") * keys);
    let overwrite = || (0..writes * 100 / (keys * hot)).for_each(|_| fill(&addresses, 0..keys * hot / 100, |_| value));
    let (peak, at_once) = (peak_during(overwrite, largest), largest());
    println!("{:.0} sets/s, and {:.1} MiB at most", writes as f64 / began.elapsed().as_secs_f64(), peak as f64 / MIB);
    sleep(Duration::from_secs(3));
    let live = (keys * (KEY_LENGTH + value)) as f64;
    let [peak, at_once, later] = [peak, at_once, largest()].map(|bytes| bytes as f64 / live);
    println!(
        "largest data dir, over keys and values: {later:.2}x after 3 s, {at_once:.2}x at once, {peak:.2}x at most"
    );
}
