//! `roundel cluster`: looking at the cluster and changing it, through any node's admin port.

mod change;
mod locate;
mod progress;
mod repair;
mod ring;
mod status;
mod token;
pub mod wait;

use clap::{Args, Subcommand};
use roundel_ring::PARTITIONS;

use super::Outcome;
use super::target::Target;
use crate::membership::NodeStatus;

#[derive(Args)]
pub struct Cluster {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Verb {
    /// Show every node, and anything that needs attention
    Status(status::Status),
    /// Return once all members are up, settled and hold their data
    Wait(wait::Wait),
    /// Compare all replicas now and mend what differs, which they otherwise do within seconds
    Repair(repair::Repair),
    /// Show how the keys are shared among nodes and zones
    Ring,
    /// Show a key's replicas, the version that each holds, and the route to each
    Locate(locate::Locate),
    #[command(flatten)]
    Reshape(change::Reshape),
    /// Print the token that the admin API asks for, to call it from a script
    Token,
}

impl Cluster {
    pub fn run(self) -> Outcome {
        match self.verb {
            Verb::Status(status) => status.run(&self.target.client()?),
            Verb::Wait(wait) => wait.run(&self.target.client()?),
            Verb::Repair(repair) => repair.run(&self.target.client()?),
            Verb::Ring => ring::run(&self.target.client()?),
            Verb::Locate(locate) => locate.run(&self.target.client()?),
            Verb::Reshape(reshape) => reshape.run(&self.target.client()?),
            Verb::Token => token::run(&self.target),
        }
    }
}

/// So many partitions, as a share of all keys.
fn percent(partitions: usize) -> String {
    format!("{:.1}%", 100.0 * partitions as f64 / PARTITIONS as f64)
}

/// An empty cell would shift the columns for `awk`.
fn or_dash(cell: String) -> String {
    if cell.is_empty() { "-".into() } else { cell }
}

/// n2 comes before n10.
fn sort_by_name(nodes: &mut [NodeStatus]) {
    nodes.sort_by_cached_key(|node| (node.name.len(), node.name.clone()));
}
