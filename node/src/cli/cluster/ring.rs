//! `roundel cluster ring`: how the keys are shared among nodes and zones.

use std::collections::BTreeMap;
use std::io::{self, Write};

use roundel_ring::PARTITIONS;

use super::{or_dash, percent, sort_by_name};
use crate::admin::AdminClient;
use crate::cli::{Outcome, table};
use crate::membership::{ChangeError, NodeStatus};

pub fn run(client: &AdminClient) -> Outcome {
    let mut status = client.status()?;
    if status.nodes.is_empty() {
        return Err(ChangeError::NotJoined.into());
    }
    sort_by_name(&mut status.nodes);
    let mut out = io::stdout().lock();
    let copies = status.nodes.iter().map(|node| node.partitions).sum::<usize>().div_ceil(PARTITIONS);
    writeln!(out, "{PARTITIONS} partitions x {copies} copies, map {}\n", status.epoch)?;
    let row = |node: &NodeStatus| {
        let mut holds = percent(node.partitions);
        if node.target_share != node.share {
            holds = format!("{holds} -> {:.1}%", 100.0 * node.target_share);
        }
        let (weight, partitions) = (node.weight.to_string(), node.partitions.to_string());
        [node.name.clone(), or_dash(node.zone.clone()), weight, partitions, holds, percent(node.first_for)]
    };
    let header = ["NAME", "ZONE", "WEIGHT", "PARTITIONS", "HOLDS", "FIRST FOR"];
    writeln!(out, "{}", table(header, status.nodes.iter().map(row)))?;

    let mut zones = BTreeMap::<&str, Vec<&NodeStatus>>::new();
    status.nodes.iter().for_each(|node| zones.entry(&node.zone).or_default().push(node));
    if zones.keys().any(|zone| !zone.is_empty()) {
        let row = |(zone, nodes): (&str, Vec<&NodeStatus>)| {
            let weight: u32 = nodes.iter().map(|node| node.weight).sum();
            let copies = nodes.iter().map(|node| node.share).sum::<f64>();
            [or_dash(zone.into()), nodes.len().to_string(), weight.to_string(), format!("{copies:.2}")]
        };
        writeln!(out, "\n{}", table(["ZONE", "NODES", "WEIGHT", "COPIES PER KEY"], zones.into_iter().map(row)))?;
    }
    Ok(())
}
