//! `roundel cluster status`: a table of the nodes for people, or the whole status for programs.

use std::io::{self, Write};

use bytesize::ByteSize;
use clap::Args;

use crate::admin::{AdminClient, warnings};
use crate::cli::{Outcome, printable, table};
use crate::membership::{ClusterStatus, NodeStatus};

#[derive(Args)]
pub struct Status {
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    pub fn run(self, client: &AdminClient) -> Outcome {
        let mut out = io::stdout().lock();
        if self.json {
            return Ok(writeln!(out, "{:#}", client.status_json()?)?);
        }
        let mut status = client.status()?;
        if !status.nodes.is_empty() {
            // n2 comes before n10.
            status.nodes.sort_by_cached_key(|node| (node.name.len(), node.name.clone()));
            let header = ["NAME", "STATE", "ZONE", "WEIGHT", "ITEMS", "TOMBSTONES", "DATA", "LINKS", "CLIENTS"];
            writeln!(out, "{}\n\n{}", summary(&status), table(header, status.nodes.iter().map(row)))?;
        }
        for (place, warning) in warnings(&status).iter().enumerate() {
            writeln!(out, "{}! {}", if place == 0 { "\n" } else { "" }, printable(warning))?;
        }
        Ok(())
    }
}

fn summary(status: &ClusterStatus) -> String {
    let (members, up) = (status.nodes.len(), status.nodes.iter().filter(|node| node.up).count());
    let kind = if status.cache { "Cache" } else { "Store" };
    let state = match (status.settled, status.changing) {
        (true, _) => "settled",
        (_, true) => "moving data",
        _ => "not settled",
    };
    format!("{kind} {}: {up} of {members} up, replicas {}, {state}", printable(&status.cluster), status.replicas)
}

fn row(node: &NodeStatus) -> [String; 9] {
    let state = match (node.up, node.ready) {
        (false, _) => "down",
        (true, false) => "unready",
        (true, true) => "up",
    };
    let if_up = |figure: String| if node.up { figure } else { String::new() };
    let cells = [
        node.name.clone(),
        state.into(),
        node.zone.clone(),
        node.weight.to_string(),
        if_up(node.items.to_string()),
        if_up(node.tombstones.to_string()),
        node.report
            .as_ref()
            .map(|report| ByteSize(report.usage.bytes).to_string().replace(' ', ""))
            .unwrap_or_default(),
        if_up(node.links.to_string()),
        node.addresses.client.clone(),
    ];
    cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
}
