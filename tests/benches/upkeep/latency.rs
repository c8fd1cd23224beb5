//! What a refill and a compaction cost clients.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::Settings;
use crate::driver::{Driver, fill, scatter};
use crate::healing::{filled, time_start};
use crate::probe::folder_bytes;

struct Clients {
    addresses: Vec<String>,
    connections: u64,
    keys: u64,
}

impl Clients {
    /// Sends single requests, a tenth of them sets, while `work` runs. With a `rate`, each request has its
    /// time, and is timed from then if the one before held it up. Gives the latencies in order.
    fn run(&self, rate: Option<f64>, work: impl FnOnce()) -> Vec<Duration> {
        let stop = &AtomicBool::new(false);
        let gap = rate.map(|rate| Duration::from_secs_f64(self.connections as f64 / rate));
        let mut latencies: Vec<_> = thread::scope(|scope| {
            let lanes: Vec<_> =
                (0..self.connections).map(|lane| scope.spawn(move || self.lane(lane, gap, stop))).collect();
            work();
            stop.store(true, Relaxed);
            lanes.into_iter().flat_map(|lane| lane.join().unwrap()).collect()
        });
        latencies.sort_unstable();
        latencies
    }

    fn lane(&self, lane: u64, gap: Option<Duration>, stop: &AtomicBool) -> Vec<Duration> {
        let mut driver = Driver::connect(&self.addresses[lane as usize % self.addresses.len()]);
        let mut due = Instant::now() + gap.unwrap_or_default() * lane as u32 / self.connections as u32;
        let mut latencies = Vec::new();
        for turn in (lane << 32..).take_while(|_| !stop.load(Relaxed)) {
            let began = match due.checked_duration_since(Instant::now()) {
                None if gap.is_some() => due,
                early => {
                    sleep(early.unwrap_or_default());
                    Instant::now()
                }
            };
            let key = scatter(turn, self.keys);
            if scatter(!turn, 10) == 0 {
                driver.set([(key, 100)].into_iter(), 0);
            } else {
                assert!(driver.get(&[key]).is_empty(), "a false miss");
            }
            latencies.push(began.elapsed());
            due += gap.unwrap_or_default();
        }
        assert_eq!(driver.refused.0, 0, "{}", driver.refused.1);
        latencies
    }
}

/// Prints the distribution, and gives its 99th percentile.
fn show(what: &str, latencies: &[Duration]) -> f64 {
    let [p50, p90, p99, p999] = [500, 900, 990, 999].map(|mille| latencies[latencies.len() * mille / 1000]);
    let most = latencies[latencies.len() - 1];
    println!("{what}: p50 {p50:.2?}, p90 {p90:.2?}, p99 {p99:.2?}, p99.9 {p999:.2?}, most {most:.2?}");
    p99.as_secs_f64()
}

pub fn during_refill(settings: &Settings) {
    let keys = settings.get("keys");
    let mut cluster = filled(3, keys);
    let clients =
        Clients { addresses: cluster.addresses()[..2].into(), connections: settings.get("connections"), keys };
    let rate = clients.run(None, || sleep(Duration::from_secs(2))).len() as f64 / 2.0 / 2.0;
    println!("half load is {rate:.0} requests/s");
    let normal = show("normal", &clients.run(Some(rate), || sleep(Duration::from_secs(4))));
    cluster[2].wipe();
    let refilling = clients.run(Some(rate), || println!("refilled in {:.2} s", time_start(&mut cluster[2])));
    println!("p99 is {:.2}x normal", show("refilling", &refilling) / normal);
}

/// The hardest case: the oldest segments hold only live records, so all of them must be copied.
pub fn during_compaction(settings: &Settings) {
    let (keys, cluster) = (settings.get("keys"), filled(1, settings.get("keys")));
    let clients = Clients { addresses: cluster.addresses(), connections: 4, keys };
    let size = || folder_bytes(&cluster[0].data_dir);
    show("normal", &clients.run(Some(8000.0), || sleep(Duration::from_secs(2))));
    // To just short of the size at which a busy node compacts.
    let due = (keys * 141) * 17 / 10;
    while size() < due - due / 50 {
        fill(&clients.addresses, 0..keys / 100, |_| 100);
    }
    let (mut driver, before) = (Driver::connect(&cluster[0].address), size());
    let compacting = clients.run(Some(8000.0), || {
        while size() > before - before / 50 {
            driver.set((0..50).map(|key| (key, 100)), 0);
            sleep(Duration::from_millis(1));
        }
    });
    show("compacting", &compacting);
}
