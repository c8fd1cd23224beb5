//! `roundel cluster locate`: a key's replicas, each one's version, and the way to each.

use std::io::{self, Write};

use clap::Args;

use super::or_dash;
use crate::admin::AdminClient;
use crate::admin::changes::{self, LOCATE_PATH};
use crate::cli::{Outcome, printable, table};
use crate::membership::{Held, Location, Replica};

#[derive(Args)]
pub struct Locate {
    key: String,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

impl Locate {
    pub fn run(self, client: &AdminClient) -> Outcome {
        let location: Location = client.post(LOCATE_PATH, &changes::Locate { key: self.key.clone() })?;
        let mut out = io::stdout().lock();
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&location)?)?);
        }
        let row = |replica: &Replica| {
            let (holds, version) = replica.held.as_ref().map_or(("no answer".into(), String::new()), describe);
            let link = match (replica.route.is_empty(), replica.is_linked) {
                (true, _) => "local",
                (_, true) => "direct",
                _ => "relayed",
            };
            let route = [&location.from].into_iter().chain(&replica.route).cloned().collect::<Vec<_>>().join(" > ");
            [replica.name.clone(), replica.zone.clone(), holds, version, link.into(), route].map(or_dash)
        };
        let table =
            table(["REPLICA", "ZONE", "HOLDS", "VERSION", "LINK", "FINGER ROUTE"], location.replicas.iter().map(row));
        writeln!(out, "{} is in partition {}\n\n{table}", printable(&self.key), location.partition)?;
        let held: Vec<_> = location.replicas.iter().flat_map(|replica| &replica.held).collect();
        if held.windows(2).any(|pair| pair[0] != pair[1]) {
            writeln!(out, "\nThe replicas differ. A write is under way, or repair has yet to reach one.")?;
        }
        Ok(())
    }
}

fn describe(held: &Held) -> (String, String) {
    let holds = if held.kind == "value" { format!("{} bytes", held.bytes) } else { held.kind.clone() };
    let version = match (held.stamp, held.ballot) {
        (0, 0) => String::new(),
        (stamp, 0) => stamp.to_string(),
        (stamp, ballot) => format!("{stamp}+{ballot}"),
    };
    (holds, version)
}
