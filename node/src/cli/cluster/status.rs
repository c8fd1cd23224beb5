//! `roundel cluster status`: a table of the nodes for people, or the whole status for programs.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use clap::Args;
use console::Term;

use super::progress::Meter;
use super::{or_dash, percent, sort_by_name};
use crate::admin::{AdminClient, tolerance, warnings};
use crate::cli::{Outcome, printable, table};
use crate::membership::{ClusterStatus, Movement, NodeStatus};

#[derive(Args)]
pub struct Status {
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
    /// Print it again every second, until interrupted. With --json, one line each time
    #[arg(long)]
    watch: bool,
}

const WATCH_EVERY: Duration = Duration::from_secs(1);

impl Status {
    pub fn run(self, client: &AdminClient) -> Outcome {
        let (screen, mut meter) = (Term::stdout(), Meter::default());
        loop {
            let text = match (self.json, self.watch) {
                (true, true) => client.status_json().map(|status| status.to_string()),
                (true, false) => client.status_json().map(|status| format!("{status:#}")),
                (false, _) => client.status().map(|status| describe(status, &mut meter)),
            };
            if !self.watch {
                return Ok(writeln!(io::stdout(), "{}", text?)?);
            }
            if !self.json && screen.is_term() {
                screen.clear_screen()?;
            }
            // A watch outlasts the restart of its node.
            match text {
                Ok(text) => writeln!(io::stdout(), "{text}{}", if self.json { "" } else { "\n" })?,
                Err(error) => writeln!(io::stderr(), "error: {}", printable(&error.to_string()))?,
            }
            std::thread::sleep(WATCH_EVERY);
        }
    }
}

fn describe(mut status: ClusterStatus, meter: &mut Meter) -> String {
    let mut lines = Vec::new();
    if !status.nodes.is_empty() {
        sort_by_name(&mut status.nodes);
        let header = ["NAME", "STATE", "ZONE", "WEIGHT", "HOLDS", "ITEMS", "TOMBSTONES", "DATA", "LINKS", "CLIENTS"];
        let table = table(header, status.nodes.iter().map(row));
        lines.push(format!("{}\n\n{table}\n\n{}", summary(&status), tolerance(&status)));
    }
    lines.extend(status.transfer.map(|progress| meter.describe(Instant::now(), progress)));
    lines.extend(warnings(&status).iter().map(|warning| format!("! {}", printable(warning))));
    lines.join("\n")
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

fn row(node: &NodeStatus) -> [String; 10] {
    let state = match node.movement {
        _ if !node.up => "down",
        Some(Movement::Joining) => "joining",
        Some(Movement::Leaving) => "leaving",
        Some(Movement::Refilling) => "refilling",
        None if node.ready => "up",
        None => "unready",
    };
    let if_up = |figure: String| if node.up { figure } else { String::new() };
    let cells = [
        node.name.clone(),
        state.into(),
        node.zone.clone(),
        node.weight.to_string(),
        percent(node.partitions),
        if_up(node.items.to_string()),
        if_up(node.tombstones.to_string()),
        node.report
            .as_ref()
            .map(|report| ByteSize(report.usage.bytes).to_string().replace(' ', ""))
            .unwrap_or_default(),
        if_up(node.links.to_string()),
        node.addresses.client.clone(),
    ];
    cells.map(or_dash)
}
