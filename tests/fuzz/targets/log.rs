//! The log's reader and the store's replay.

#![no_main]

use roundel_fuzz::log::{Commit, Damage, check};

libfuzzer_sys::fuzz_target!(|input: (Vec<Damage>, Vec<Commit>)| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(check(&input.1, &input.0));
});
