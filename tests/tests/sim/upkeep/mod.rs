//! Replicas heal themselves, what is deleted stays deleted, and memory and disk stay bounded.

mod cache;
mod compaction;
mod deletes;
mod disks;
mod healing;
mod limits;

use std::ops::Range;
use std::time::Duration;

use roundel::command::Backend;
use roundel::settings::Settings;
use roundel_tests::history::{Reply, Request};
use roundel_tests::sim::{Answer, Client, Sim};

use crate::TREES;

const SECOND: Duration = Duration::from_secs(1);
const BATCH: usize = 100;

fn key(number: usize) -> String {
    format!("item:{number}")
}

/// Three settled nodes with this many mebibytes each.
async fn small(mebibytes: u64, cache: bool) -> Sim {
    Sim::with_settings(TREES, Settings { memory: mebibytes << 20, cache: Some(cache), ..Settings::default() }).await
}

/// Makes one request of each key, in batches and unrecorded.
async fn ask_all(client: Client, keys: Range<usize>, request: Request) -> Vec<Answer> {
    let (client, mut answers) = (client.unrecorded(), Vec::new());
    for batch in keys.collect::<Vec<_>>().chunks(BATCH) {
        answers.extend(client.pipeline(batch.iter().map(|&number| (key(number), request.clone())).collect()).await);
    }
    answers
}

async fn do_all(client: Client, keys: Range<usize>, request: Request) {
    assert_eq!(ask_all(client, keys, request).await.into_iter().find_map(Result::err), None);
}

async fn fill(client: Client, keys: Range<usize>, value: &str) {
    do_all(client, keys, Request::Set { value: value.into(), expiry: 0 }).await;
}

/// How many of the keys are found. Each must have `value`, and no read may fail.
async fn hits(client: Client, keys: Range<usize>, value: &str) -> usize {
    let is_hit = |answer: &Answer| match answer {
        Ok(Reply::Hit(seen)) if seen.value == value => true,
        Ok(Reply::Miss) => false,
        other => panic!("expected {value:?} or a miss, not {other:?}"),
    };
    ask_all(client, keys, Request::Get).await.iter().filter(|answer| is_hit(answer)).count()
}

/// How many of the keys have `value` in the node's own store.
fn copies(sim: &Sim, name: &str, keys: Range<usize>, value: &str) -> usize {
    keys.filter(|&number| sim.copy_on(name, &key(number)).as_deref() == Some(value)).count()
}

/// Waits until none of the nodes has a tombstone, and says how long that took.
async fn purged(sim: &Sim, names: &[&str]) -> Duration {
    sim.until("tombstones are purged", || names.iter().all(|name| sim.node(name).usage().tombstones == 0)).await
}

async fn emptied(sim: &Sim) -> Duration {
    sim.until("all memory is given back", || TREES.iter().all(|name| sim.node(name).usage().bytes == 0)).await
}

/// Cuts the power and starts the node again. Its hints are lost.
async fn reboot(sim: &Sim, name: &str) {
    sim.crash(name);
    sim.start(name);
    sim.until("the node is back", || sim.is_ready(name)).await;
}
