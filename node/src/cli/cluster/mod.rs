//! `roundel cluster`: looking at the cluster and changing it, through any node's admin port.

mod repair;
mod status;
mod token;
pub mod wait;

use clap::{Args, Subcommand};

use super::Outcome;
use super::target::Target;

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
    /// Print the token that the admin API asks for, to call it from a script
    Token,
}

impl Cluster {
    pub fn run(self) -> Outcome {
        match self.verb {
            Verb::Status(status) => status.run(&self.target.client()?),
            Verb::Wait(wait) => wait.run(&self.target.client()?),
            Verb::Repair(repair) => repair.run(&self.target.client()?),
            Verb::Token => token::run(&self.target),
        }
    }
}
