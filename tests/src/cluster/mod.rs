//! Clusters of real `roundel` processes on loopback, for tests that start, break and mend them.
//!
//! Each cluster has its own folder and ports, so tests run side by side. Its processes end with it,
//! even if the test is killed, and a test that fails prints their logs. Anything unexpected panics.

mod client;
mod load;
mod node;
mod ports;
mod program;

use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use client::{TextClient, http};
pub use load::{Load, Written};
pub use node::Node;
pub use ports::Ports;
pub use program::{Finished, Process, binary, peak_resident, resident, roundel, run, run_with_input};
pub use rustix::process::Signal;

/// Far longer than anything should take, so that only a hang fails a test on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "waited {PATIENCE:?} in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Nodes are named n1, n2, ... and indexed from 0.
pub struct Cluster {
    pub nodes: Vec<Node>,
    flags: Vec<String>,
    /// Declared last, so that it is removed after the nodes have ended.
    folder: TempDir,
}

impl Cluster {
    /// A settled cluster with default settings.
    pub fn start(size: usize) -> Self {
        Self::start_with(size, &[])
    }

    /// A settled cluster whose every node gets `flags`. Of two flags with one name, the later counts.
    pub fn start_with(size: usize, flags: &[&str]) -> Self {
        let mut cluster = Self::empty(flags);
        for _ in 0..size {
            cluster.add(&[]);
        }
        cluster.settle(size);
        cluster
    }

    /// A folder and a secret, but no node yet.
    pub fn empty(flags: &[&str]) -> Self {
        let folder = tempfile::Builder::new().prefix("roundel-test-").tempdir().unwrap();
        let cluster = Self { nodes: Vec::new(), flags: flags.iter().map(|&flag| flag.into()).collect(), folder };
        std::fs::write(cluster.secret_file(), format!("{:032x}\n", rand::random::<u128>())).unwrap();
        cluster
    }

    /// Starts one more node, and waits until it is ready. The first founds the cluster.
    pub fn add(&mut self, flags: &[&str]) -> &mut Node {
        let node = self.define(flags);
        node.start();
        node
    }

    /// Like [`Self::add`], but leaves the starting to the caller.
    pub fn define(&mut self, flags: &[&str]) -> &mut Node {
        let mut node = Node::new(format!("n{}", self.nodes.len() + 1), self.folder());
        node.flags.extend(["--secret-file".into(), self.secret_file().display().to_string()]);
        if !self.nodes.is_empty() {
            node.flags.extend(["--join".into(), self.seeds()]);
        }
        node.flags.extend(self.flags.iter().cloned().chain(flags.iter().map(|&flag| flag.into())));
        self.nodes.push(node);
        self.nodes.last_mut().unwrap()
    }

    /// Every node's peer address, as `--join` takes them. The founder needs them once it is wiped.
    pub fn seeds(&self) -> String {
        self.nodes.iter().map(|node| node.peer.as_str()).collect::<Vec<_>>().join(",")
    }

    /// Every node's memcached address.
    pub fn addresses(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.address.clone()).collect()
    }

    /// Scratch space that is removed with the cluster.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file in the cluster's folder and returns its path.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.folder().join(name);
        std::fs::write(&path, contents).unwrap();
        path.display().to_string()
    }

    pub fn secret_file(&self) -> PathBuf {
        self.folder().join("secret")
    }

    /// Runs `roundel WORDS --node ... --secret-file ...` against the first node that is running.
    pub fn command(&self, words: &[&str]) -> Finished {
        self.command_via(self.nodes.iter().position(Node::is_running).expect("no node is running"), words)
    }

    pub fn command_via(&self, index: usize, words: &[&str]) -> Finished {
        let mut command = roundel(words);
        command.args(["--node", &self[index].admin, "--secret-file"]).arg(self.secret_file());
        run(command.current_dir(self.folder()))
    }

    /// Waits until exactly `members` nodes are up, settled and hold their data.
    #[track_caller]
    pub fn settle(&self, members: usize) {
        self.command(&["cluster", "wait", "--nodes", &members.to_string(), "--timeout", "50s"]).success();
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.command(&["cluster", "status", "--json"]).success()).unwrap()
    }

    /// One node's entry in the status, or null if it is no member.
    #[track_caller]
    pub fn status_of(&self, name: &str) -> Value {
        let status = self.status();
        status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).cloned().unwrap_or_default()
    }
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }
}
