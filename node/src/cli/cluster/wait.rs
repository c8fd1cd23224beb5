//! `roundel cluster wait`: returns once the cluster is whole, for scripts and rolling restarts.
//!
//! A node that does not answer yet is waited for like anything else.

use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::ProgressBar;

use crate::admin::AdminClient;
use crate::cli::{Outcome, printable, values};

#[derive(Args)]
pub struct Wait {
    /// Wait for exactly this many members [default: however many there are]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    nodes: Option<u16>,
    /// Give up after this long, saying what is amiss
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = values::duration)]
    timeout: Duration,
}

impl Wait {
    pub fn run(self, client: &AdminClient) -> Outcome {
        let (began, spinner) = (Instant::now(), ProgressBar::new_spinner());
        while let Some(obstacle) = obstacle(client, self.nodes.map(usize::from)) {
            if began.elapsed() >= self.timeout {
                return Err(format!("gave up after {}: {obstacle}", humantime::format_duration(self.timeout)).into());
            }
            spinner.set_message(printable(&obstacle));
            // Each look asks every member, so a long wait looks less often.
            sleep((began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(1)));
        }
        Ok(())
    }
}

/// What keeps the cluster from being whole, if anything does.
pub fn obstacle(client: &AdminClient, members: Option<usize>) -> Option<String> {
    let status = match client.status() {
        Ok(status) => status,
        Err(error) => return Some(error.to_string()),
    };
    let down: Vec<_> = status.nodes.iter().filter(|node| !node.up).map(|node| node.name.as_str()).collect();
    match members {
        _ if status.nodes.is_empty() => Some("the node has not joined a cluster yet; its log says why".into()),
        Some(wanted) if wanted != status.nodes.len() => {
            Some(format!("the cluster's size is {}, not {wanted}", status.nodes.len()))
        }
        _ if !down.is_empty() => Some(format!("no answer from {}", down.join(", "))),
        _ if !status.settled => Some("the members are still moving data or agreeing on a change".into()),
        _ => client.ready().err().map(|error| error.to_string()),
    }
}
