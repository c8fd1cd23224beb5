//! Whether `--memory` bounds the process, and what an item costs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use roundel_tests::cluster::{Cluster, peak_resident, resident};

use crate::Settings;
use crate::driver::{Driver, KEY_LENGTH, fill, scatter};
use crate::probe::{MIB, agree, reports, time_until};

/// The mean length of values in each phase. Every phase writes as much as `--memory`.
const PHASES: [u64; 10] = [100, 1000, 20_000, 300, 200_000, 3000, 60, 8000, 500, 2000];
/// Longer than the allocator keeps freed pages.
const REST: Duration = Duration::from_millis(1500);

fn most(cluster: &Cluster, gauge: fn(u32) -> u64) -> f64 {
    cluster.nodes.iter().filter(|node| node.is_running()).map(|node| gauge(node.pid())).max().unwrap() as f64
}

pub fn shifting_sizes(settings: &Settings) {
    let (limit, nodes) = (settings.get("mib") << 20, settings.get("nodes") as usize);
    let mut cluster = Cluster::start_with(nodes, &["--cache", "--memory", &format!("{}MiB", limit >> 20)]);
    let up = nodes - settings.get("down") as usize;
    cluster.nodes[up..].iter_mut().for_each(|node| node.kill());
    let mut next = 0;
    for mean in PHASES {
        let (began, count) = (Instant::now(), limit / (KEY_LENGTH + mean));
        fill(&cluster.addresses()[..up], next..next + count, |key| mean / 2 + scatter(key, mean));
        next += count;
        let (rate, usage) = (count as f64 / began.elapsed().as_secs_f64(), reports(&cluster)[0].usage);
        let (mut driver, newest) = (Driver::connect(&cluster[0].address), Vec::from_iter(next - 20..next));
        driver.set(newest.iter().map(|&key| (key, mean)), 0);
        println!(
            "{mean:>6} B: {rate:>7.0} sets/s, {} of the last 20 missing; of the limit: records {:.2}, \
             tombstones {:.2}, resident {:.2}, peak {:.2}",
            driver.get(&newest).len(),
            usage.bytes as f64 / limit as f64,
            usage.tombstone_bytes as f64 / limit as f64,
            most(&cluster, resident) / limit as f64,
            most(&cluster, peak_resident) / limit as f64,
        );
    }
}

pub fn short_lived(settings: &Settings) {
    let (limit, value) = (settings.get("mib") << 20, settings.get("value"));
    let mut cluster = Cluster::start_with(3, &["--memory", &format!("{}MiB", limit >> 20)]);
    cluster[2].kill();
    let (began, mut driver) = (Instant::now(), Driver::connect(&cluster[0].address));
    let (size, pace) = (KEY_LENGTH + value, settings.get("mib-per-second") as f64 * MIB);
    let batch = ((256 << 10) / size).max(1);
    for first in (0..10 * limit / size).step_by(batch as usize) {
        sleep(Duration::from_secs_f64((first * size) as f64 / pace).saturating_sub(began.elapsed()));
        driver.set((first..first + batch).map(|key| (key, value)), 1);
    }
    let (refused, reason) = driver.refused;
    println!("{:.1} s, {refused} writes refused {reason}", began.elapsed().as_secs_f64());
    println!("peak resident memory {:.2} of the limit", most(&cluster, peak_resident) / limit as f64);
}

pub fn per_item(settings: &Settings) {
    let (keys, nodes) = (settings.get("keys"), settings.get("nodes") as usize);
    for value in [20, 100, 300, 1000] {
        let cluster = Cluster::start_with(nodes, &["--cache", "--memory", "4GiB"]);
        let (addresses, empty) = (cluster.addresses(), most(&cluster, resident));
        let overhead = || {
            time_until(REST / 10, || agree(&reports(&cluster), nodes));
            sleep(REST);
            (most(&cluster, resident) - empty) / keys as f64 - (KEY_LENGTH + value) as f64
        };
        fill(&addresses, 0..keys, |_| value);
        let fresh = overhead();
        fill(&addresses, 0..keys, |key| scatter(key, 2 * value + 1));
        fill(&addresses, 0..keys, |key| scatter(!key, 2 * value + 1));
        println!("{value:>4} B values: {fresh:.1} B an item, {:.1} B after overwrites of mixed sizes", overhead());
    }
}
