//! The data commands, run as a user runs them.

mod backup;
mod bench;
mod keys;

use roundel_tests::cluster::Finished;
use serde_json::Value;

#[track_caller]
fn json(finished: Finished) -> Value {
    serde_json::from_str(&finished.success()).unwrap()
}
