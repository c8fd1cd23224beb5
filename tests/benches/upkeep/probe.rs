//! Looking at running processes: their memory, processor time, files and status.

use std::fs;
use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use roundel::admin::AdminClient;
use roundel::membership::NodeReport;
use roundel_tests::cluster::Cluster;

pub const MIB: f64 = (1 << 20) as f64;

pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

pub fn folder_bytes(folder: &Path) -> u64 {
    fs::read_dir(folder).unwrap().filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}

/// Of the nodes that are up.
pub fn reports(cluster: &Cluster) -> Vec<NodeReport> {
    let status = AdminClient::new(vec![cluster[0].admin.clone()], None).status().unwrap();
    status.nodes.into_iter().filter_map(|node| node.report).collect()
}

pub fn agree(reports: &[NodeReport], nodes: usize) -> bool {
    reports.len() == nodes && reports.iter().all(|report| report.digest == reports[0].digest)
}

/// Seconds from now until `condition` holds.
pub fn time_until(every: Duration, mut condition: impl FnMut() -> bool) -> f64 {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(600), "gave up waiting");
        sleep(every);
    }
    began.elapsed().as_secs_f64()
}

/// The highest that `gauge` read while `work` ran.
pub fn peak_during(work: impl FnOnce() + Send, gauge: impl Fn() -> u64) -> u64 {
    thread::scope(|scope| {
        let (work, mut peak) = (scope.spawn(work), 0);
        while !work.is_finished() {
            peak = peak.max(gauge());
            sleep(Duration::from_millis(10));
        }
        peak
    })
}
