//! The verbs that reshape the cluster. Each shows its plan, and then follows it to the end.

use std::io::{self, Write};

use bytesize::ByteSize;
use clap::{Args, Subcommand, value_parser};
use roundel_ring::{MAX_REPLICAS, MAX_WEIGHT};

use super::{percent, progress};
use crate::admin::AdminClient;
use crate::admin::changes::{Order, PLAN_PATH};
use crate::cli::serve::PEER_PORT;
use crate::cli::values::Address;
use crate::cli::{Outcome, printable, table};
use crate::membership::{Change, Plan, PlannedNode};

#[derive(Subcommand)]
pub enum Reshape {
    /// Admit a running node that holds no data
    Join {
        /// Its peer address
        #[arg(value_name = "HOST:PORT", value_parser = Address::reachable)]
        address: Address,
        #[command(flatten)]
        manner: Manner,
    },
    /// Have nodes hand their data over and exit
    Leave {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        manner: Manner,
    },
    /// Forget nodes that are down, and rebuild their copies on the others
    Remove {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        manner: Manner,
    },
    /// Change a node's share of the data, relative to the others'
    Weight {
        name: String,
        #[arg(value_parser = value_parser!(u32).range(1..=MAX_WEIGHT as i64))]
        weight: u32,
        #[command(flatten)]
        manner: Manner,
    },
    /// Change how many copies are kept of each key
    Replicas {
        #[arg(value_name = "N", value_parser = value_parser!(u8).range(1..=MAX_REPLICAS as i64))]
        replicas: u8,
        #[command(flatten)]
        manner: Manner,
    },
    /// Go on without a majority that is lost for good. This can lose acknowledged writes
    Recover {
        /// Go ahead. Without this, it only says what may be lost
        #[arg(long)]
        accept_data_loss: bool,
        #[command(flatten)]
        manner: Manner,
    },
}

#[derive(Args)]
pub struct Manner {
    /// Show what would move, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Reshape {
    pub fn run(self, client: &AdminClient) -> Outcome {
        let lacks_consent = matches!(self, Self::Recover { accept_data_loss: false, .. });
        let (mut order, manner) = self.into_order();
        let plan: Plan = client.post(PLAN_PATH, &order)?;
        let mut text = describe(&plan);
        if let Order::Recover(fenced) = &mut order {
            fenced.clone_from(&plan.fenced);
            text += &describe_recovery(&plan);
        }
        if manner.dry_run {
            return Ok(writeln!(io::stdout(), "{text}\nNothing was changed, as this was a dry run.")?);
        }
        // A reader that has gone must not be taken to mean that the change was made.
        let _ = writeln!(io::stdout(), "{text}");
        if lacks_consent {
            return Err("nothing was changed; if no more nodes can be started, add --accept-data-loss".into());
        }
        progress::follow(client, &order)
    }

    fn into_order(self) -> (Order, Manner) {
        let each =
            |names: Vec<String>, change: fn(String) -> Change| Order::Changes(names.into_iter().map(change).collect());
        match self {
            Self::Join { address, manner } => (Order::Join(address.or_port(PEER_PORT).to_string()), manner),
            Self::Leave { names, manner } => (each(names, Change::Leave), manner),
            Self::Remove { names, manner } => (each(names, Change::Remove), manner),
            Self::Weight { name, weight, manner } => (Order::Changes(vec![Change::Weight(name, weight)]), manner),
            Self::Replicas { replicas, manner } => (Order::Changes(vec![Change::Replicas(replicas)]), manner),
            Self::Recover { manner, .. } => (Order::Recover(Vec::new()), manner),
        }
    }
}

fn describe(plan: &Plan) -> String {
    let size = |partitions: usize| ByteSize((partitions as f64 * plan.partition_bytes) as u64).to_string();
    let amount = |partitions: usize| if partitions == 0 { "-".into() } else { size(partitions).replace(' ', "") };
    let row = |node: &PlannedNode| {
        let before = node.ends_with + node.gives_up - node.gains;
        [node.name.clone(), percent(before), percent(node.ends_with), amount(node.gains), amount(node.gives_up)]
    };
    let table = table(["NAME", "HOLDS", "WILL HOLD", "RECEIVES", "DROPS"], plan.nodes.iter().map(row));
    let movement = match plan.moved() {
        0 => "No copy has to move.".into(),
        moved => {
            let items = (moved as f64 * plan.partition_items).round();
            format!("{moved} partition copies move: about {items} items, {}.", size(moved))
        }
    };
    let safety = match plan.copies {
        1 => "1 copy, so no node can fail".into(),
        2 => "2 copies and needs both, so no node can fail".into(),
        copies => format!("{copies} copies, so {} of its nodes can fail", (copies - 1) / 2),
    };
    let emptied = match plan.lost_partitions {
        0 => String::new(),
        lost => format!("\n{} of the keys have no intact copy, and may all be lost.", percent(lost)),
    };
    format!("{table}\n\n{movement} Afterwards each key has {safety}.{emptied}")
}

fn describe_recovery(plan: &Plan) -> String {
    let risk = match (plan.doubtful_partitions, plan.lost_partitions) {
        (0, 0) => "\nEvery write that a majority acknowledged has a copy left.".into(),
        (0, _) => String::new(),
        (doubtful, _) => format!(
            "\n{} of the keys have lost most of their copies. Their latest writes and deletes may be lost.",
            percent(doubtful)
        ),
    };
    match printable(&plan.fenced.join(", ")) {
        names if names.is_empty() => risk,
        names => format!("{risk}\nGiven up for good: {names}. Be sure that they are stopped, and not just cut off."),
    }
}
