//! What each node holds over time. The second half of a run must need little more than the first.

use std::fs;

use roundel_tests::cluster::Node;

use super::NODES;

const MIB: f64 = (1 << 20) as f64;

/// Each resource, and the level that a node may reach in its own time. A busy log, for one, gathers
/// 64 MiB of garbage before it is compacted.
const RESOURCES: [(&str, f64); 3] = [("MiB of memory", 32.0), ("file descriptors", 32.0), ("MiB of disk", 72.0)];
const GROWTH: f64 = 1.25;

#[derive(Default)]
pub struct Usage([Vec<[f64; 3]>; NODES]);

impl Usage {
    pub fn sample(&mut self, host: usize, node: &Node) {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap().count();
        let files = fs::read_dir(&node.data_dir).unwrap();
        let disk: u64 = files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum();
        self.0[host].push([node.resident_bytes() as f64 / MIB, descriptors as f64, disk as f64 / MIB]);
    }

    pub fn assert_level(&self) {
        let mut growing = Vec::new();
        for (host, samples) in self.0.iter().enumerate() {
            for (index, (resource, floor)) in RESOURCES.into_iter().enumerate() {
                let peak = |quarter: usize| {
                    let part = &samples[quarter * samples.len() / 4..(quarter + 1) * samples.len() / 4];
                    part.iter().map(|sample| sample[index]).fold(0.0, f64::max)
                };
                let peaks = [0, 1, 2, 3].map(peak);
                let line = format!("n{}: peak {resource} in each quarter: {peaks:.0?}", host + 1);
                println!("{line}");
                if peaks[2].max(peaks[3]) > GROWTH * peaks[0].max(peaks[1]).max(floor) {
                    growing.push(line);
                }
            }
        }
        assert!(growing.is_empty(), "these did not level off: {growing:#?}");
    }
}
