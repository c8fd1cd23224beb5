//! A cache's hit ratio beside memcached's, on the same requests and in no more resident memory per node.
//!
//! Clients get keys by a Zipf law and set those that miss. Every so often a scan gets and sets keys that
//! are never asked for again. The first third of the run warms the cache, and scans are not counted.

use std::net::TcpStream;
use std::process::Command;

use roundel_tests::cluster::{Cluster, Ports, Process, peak_resident, wait_until};

use crate::Settings;
use crate::driver::{Driver, scatter};
use crate::probe::{MIB, reports};

const BATCH: u64 = 200;
/// Gets between two scans, and keys in a scan.
const SCAN: (u64, u64) = (500_000, 100_000);

/// The key of the `turn`th get, by the inverse of the continuous distribution. `skew` is its exponent in
/// hundredths, and not 100.
fn zipf(turn: u64, keys: u64, skew: u64) -> u64 {
    let (uniform, power) = (scatter(turn, 1 << 53) as f64 / (1u64 << 53) as f64, 1.0 - skew as f64 / 100.0);
    (((keys as f64).powf(power) - 1.0) * uniform + 1.0).powf(1.0 / power) as u64
}

/// Returns the misses.
fn get_or_set(driver: &mut Driver, keys: impl Iterator<Item = u64>) -> u64 {
    let missed = driver.get(&keys.collect::<Vec<_>>());
    driver.set(missed.iter().map(|&key| (key, 100 + scatter(key, 400))), 0);
    assert_eq!(driver.refused.0, 0, "{}", driver.refused.1);
    missed.len() as u64
}

fn hit_ratio(addresses: &[String], settings: &Settings) -> f64 {
    let (keys, gets, skew) = (settings.get("keys"), settings.get("gets"), settings.get("skew"));
    let mut drivers: Vec<_> = addresses.iter().map(|address| Driver::connect(address)).collect();
    let (mut counted, mut missed) = (0, 0);
    for first in (0..gets).step_by(BATCH as usize) {
        let driver = &mut drivers[(first / BATCH) as usize % addresses.len()];
        if first % SCAN.0 == SCAN.0 / 2 {
            for first in (keys + first..).step_by(BATCH as usize).take((SCAN.1 / BATCH) as usize) {
                get_or_set(driver, first..first + BATCH);
            }
        }
        let misses = get_or_set(driver, (first..first + BATCH).map(|turn| zipf(turn, keys, skew)));
        if first >= gets / 3 {
            (counted, missed) = (counted + BATCH, missed + misses);
        }
    }
    1.0 - missed as f64 / counted as f64
}

pub fn compare(settings: &Settings) {
    let memory = format!("{}MiB", settings.get("mib"));
    let cluster = Cluster::start_with(settings.get("nodes") as usize, &["--cache", "--memory", &memory]);
    let ratio = hit_ratio(&cluster.addresses(), settings);
    let resident = cluster.nodes.iter().map(|node| peak_resident(node.pid())).max().unwrap();
    println!("roundel:   {:.2}% hits in {:.1} MiB", 100.0 * ratio, resident as f64 / MIB);
    let usage = reports(&cluster)[0].usage;
    let [records, tombstones] = [usage.bytes, usage.tombstone_bytes].map(|bytes| bytes as f64 / MIB);
    println!("           {} items in {records:.1} MiB, with {tombstones:.1} MiB of tombstones", usage.items);

    // Its -m leaves out its hash table and its program, so it ends up with a little more than Roundel had.
    let (ports, items) = (Ports::reserve(1), ((resident >> 20) - 5).to_string());
    let mut command = Command::new("memcached");
    command.args(["-u", "nobody", "-l", "127.0.0.1", "-t", "1", "-m", &items, "-p", &ports.port(0).to_string()]);
    let memcached = Process::start(&mut command, &cluster.folder().join("memcached.log"));
    wait_until("memcached listens", || TcpStream::connect(ports.address(0)).is_ok());
    let ratio = hit_ratio(&[ports.address(0)], settings);
    println!("memcached: {:.2}% hits in {:.1} MiB", 100.0 * ratio, peak_resident(memcached.pid()) as f64 / MIB);
}
