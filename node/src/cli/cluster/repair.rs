//! `roundel cluster repair`: one pass of anti-entropy on every member, now.
//!
//! Replicas converge without it. It is for an operator who wants to know that they have.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use roundel_ring::PARTITIONS;

use crate::admin::AdminClient;
use crate::cli::{Outcome, printable, table};
use crate::repair::Mended;

/// Partitions in one call.
const SLICE: usize = 128;

#[derive(Args)]
pub struct Repair {
    /// Print what each member mended as JSON
    #[arg(long)]
    json: bool,
}

impl Repair {
    pub fn run(self, client: &AdminClient) -> Outcome {
        let members = pass(client)?;
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{:#}", serde_json::to_value(&members)?)?;
        } else {
            writeln!(out, "{}\n\n{}", table(["NAME", "MENDED", "PASS"], members.iter().map(row)), summary(&members))?;
        }
        let absent = members.iter().filter(|member| !member.ran).map(|member| &member.name);
        let missed: BTreeSet<_> = absent.chain(members.iter().flat_map(|member| &member.unfinished)).collect();
        if missed.is_empty() {
            return Ok(());
        }
        let names = printable(&list(missed));
        Err(format!("the pass is incomplete for {names}; `roundel cluster status` shows what is down or full").into())
    }
}

fn pass(client: &AdminClient) -> Outcome<Vec<Mended>> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} partitions, {msg} records mended")?;
    let bar = ProgressBar::new(PARTITIONS as u64).with_style(style).with_message("0");
    let mut members = BTreeMap::new();
    for from in (0..PARTITIONS).step_by(SLICE) {
        for slice in client.repair(from..from + SLICE)? {
            let blank = Mended { name: slice.name.clone(), ran: true, ..Mended::default() };
            // n2 comes before n10.
            members.entry((slice.name.len(), slice.name.clone())).or_insert(blank).absorb(slice);
        }
        bar.set_message(members.values().map(|member| member.records).sum::<u64>().to_string());
        bar.inc(SLICE as u64);
    }
    bar.finish_and_clear();
    Ok(members.into_values().collect())
}

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

fn row(member: &Mended) -> [String; 3] {
    let pass = match member {
        Mended { ran: false, .. } => "did not run".into(),
        Mended { unfinished, .. } if !unfinished.is_empty() => format!("not compared with {}", list(unfinished)),
        _ => "complete".into(),
    };
    [member.name.clone(), member.records.to_string(), pass]
}

fn summary(members: &[Mended]) -> String {
    match members.iter().map(|member| member.records).sum::<u64>() {
        0 => "Nothing needed mending among the replicas compared.".into(),
        1 => "Mended 1 missing or outdated record.".into(),
        records => format!("Mended {records} missing or outdated records."),
    }
}
