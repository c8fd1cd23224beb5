//! The log keeps near the size of the data while it is written, and dropping its oldest segments loses nothing.

use roundel::command::Backend;
use roundel::events::Event;
use roundel::store::Manner;
use roundel_ring::Stamp;
use roundel_tests::history::Request;
use roundel_tests::sim::{DiskFault, Sim};

use super::{SECOND, copies, do_all, fill, key, reboot};
use crate::TREES;

const LENGTH: usize = 40_000;
const KEYS: usize = 300;
const LIVE: u64 = (KEYS * LENGTH) as u64;
const HOT: usize = 20;

fn value(letter: &str) -> String {
    letter.repeat(LENGTH)
}

/// Overwrites the hot keys with `times` the size of all the data. Gives the most disk that ash used.
async fn churn(sim: &Sim, times: usize) -> u64 {
    let mut peak = 0;
    for _ in 0..times * KEYS / HOT {
        fill(sim.via("ash"), 0..HOT, &value("h")).await;
        peak = peak.max(sim.disk("ash").used());
    }
    peak
}

fn assert_all_kept(sim: &Sim) {
    assert_eq!(copies(sim, "ash", 0..HOT, &value("h")) + copies(sim, "ash", HOT..KEYS, &value("c")), KEYS);
    assert_eq!((sim.node("ash").usage().items, sim.count(Event::NewLife)), (KEYS as u64, 0));
}

async fn filled() -> Sim {
    let sim = Sim::with_nodes(["ash"]).await;
    fill(sim.via("ash"), 0..KEYS, &value("c")).await;
    sim
}

#[tokio::test(start_paused = true)]
async fn the_log_stays_bounded_under_writes_that_never_pause() {
    let sim = filled().await;
    let peak = churn(&sim, 10).await;
    assert!(peak < LIVE + (24 << 20), "{peak}");
    sim.run_for(3 * SECOND).await;
    assert!(sim.disk("ash").used() < LIVE * 8 / 5);
    reboot(&sim, "ash").await;
    assert_all_kept(&sim);
}

#[tokio::test(start_paused = true)]
async fn promises_and_the_flush_outlive_the_segment_that_they_were_in() {
    let sim = Sim::with_nodes(TREES).await;
    // So that no purge drops the promises.
    sim.kill("cedar");
    sim.via("ash").set("flushed", "value").await.unwrap();
    let store = sim.node("ash").store();
    let written = store.hasher.key(b"flushed");
    let flush = Stamp(store.access().shard(written.partition()).read(&written, false).record.version.stamp.0 + 1);
    store.flush(flush);
    fill(sim.via("ash"), 0..KEYS, &value("c")).await;
    let promised = ["flushed".into(), "absent".into(), key(KEYS - 1)];
    for key in promised.iter().map(|key: &String| store.hasher.key(key.as_bytes())) {
        store.access().shard(key.partition()).promise(&key, flush, Manner::Forceful).unwrap();
    }
    let newest = sim.disk("ash").files().into_iter().rfind(|file| file.starts_with("log-") && file != "log-reserve");

    churn(&sim, 3).await;
    assert!(sim.disk("ash").files().iter().all(|file| !file.starts_with(newest.as_ref().unwrap())));
    sim.kill("birch");
    sim.crash("ash");
    sim.start("ash");
    sim.run_for(SECOND).await;
    assert_all_kept(&sim);
    let store = sim.node("ash").store();
    assert_eq!(store.flushed(), flush);
    for key in promised.iter().map(|key| store.hasher.key(key.as_bytes())) {
        assert!(store.access().shard(key.partition()).promises(key.partition()).any(|kept| kept == (key.bytes, flush)));
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_a_segment_cut_short_at_any_point_loses_nothing_and_undoes_no_delete() {
    for operations in (0..100).step_by(7) {
        let sim = filled().await;
        fill(sim.via("ash"), 0..HOT, &value("h")).await;
        fill(sim.via("ash"), KEYS..2 * KEYS, &value("d")).await;
        do_all(sim.via("ash"), KEYS..2 * KEYS, Request::Delete).await;
        sim.disk("ash").after(operations, DiskFault::Kill);
        sim.run_for(5 * SECOND).await;
        sim.disk("ash").mend();
        reboot(&sim, "ash").await;
        sim.run_for(5 * SECOND).await;
        assert!(sim.disk("ash").used() < LIVE * 8 / 5);
        reboot(&sim, "ash").await;
        assert_all_kept(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn a_segment_that_went_bad_while_the_node_ran_is_replaced_from_memory() {
    let sim = filled().await;
    let oldest = sim.disk("ash").files().into_iter().find(|file| file.ends_with(".base")).unwrap();
    sim.disk("ash").tamper(&oldest, |bytes| bytes[2 << 20] ^= 1);
    churn(&sim, 2).await;
    sim.run_for(3 * SECOND).await;
    reboot(&sim, "ash").await;
    assert_all_kept(&sim);
}

#[tokio::test(start_paused = true)]
async fn records_that_are_in_the_log_twice_are_not_copied_for_ever() {
    let sim = filled().await;
    fill(sim.via("ash"), 0..HOT, &value("h")).await;
    let store = sim.node("ash").store();
    for key in (0..KEYS).map(key) {
        let (key, mut access) = (store.hasher.key(key.as_bytes()), store.access());
        let shard = access.shard(key.partition());
        let record = shard.read(&key, false).record;
        let (value, record) = (record.item.value.to_vec(), record.with_value(()));
        shard.overwrite(&key, Some(&record.with_value(&value[..])));
    }
    sim.run_for(10 * SECOND).await;
    assert!(sim.disk("ash").used() < LIVE * 8 / 5);
    reboot(&sim, "ash").await;
    assert_all_kept(&sim);
}
