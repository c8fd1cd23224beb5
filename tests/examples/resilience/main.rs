//! What clients of three real nodes see when one fails, when two do, and when they ask too much.
//!
//! `cargo build --release --workspace && cargo run --release -p roundel-tests --example resilience -- MODE [FLAG...]`
//!
//! MODE is `kill`, `pause`, `no-quorum` or `overload`, and the flags go to `roundel serve`. It exits
//! with 1 if a figure misses its target.

mod failover;
mod overload;

use std::process::ExitCode;

use roundel_tests::cluster::{Cluster, Node};

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let start = || Cluster::start_with(3, &words[1..]);
    let met = match words.first().copied() {
        Some("kill") => failover::lose_each_node(start(), Node::kill, Node::start),
        Some("pause") => failover::lose_each_node(start(), Node::pause, Node::resume),
        Some("no-quorum") => failover::lose_the_quorum(start()),
        Some("overload") => overload::double_the_load(start()),
        _ => {
            eprintln!("error: say what to measure: kill, pause, no-quorum or overload");
            return ExitCode::from(2);
        }
    };
    ExitCode::from(u8::from(!met))
}

fn verdict(figure: String, target: &str, met: bool) -> bool {
    println!("{figure} (target {target}): {}", if met { "met" } else { "MISSED" });
    met
}
