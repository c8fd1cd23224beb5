//! A torn tail, a flipped bit, a failed sync and a full disk: on three nodes none loses an
//! acknowledged write, and on one node each has a plain outcome.

use roundel::command::{Backend, Cause, Failure};
use roundel::events::Event;
use roundel::node::{Ending, StartError};
use roundel::peer::wire::Kind;
use roundel::store::log::Room;
use roundel_tests::history::Request;
use roundel_tests::sim::{DiskFault, Sim, Traffic};

use super::{SECOND, copies, do_all, fill, hits, key, reboot};
use crate::TREES;

fn segments(sim: &Sim, name: &str) -> Vec<String> {
    sim.disk(name).files().into_iter().filter(|file| file.starts_with("log-") && file != "log-reserve").collect()
}

/// Flips a bit of the log where `text` was written.
fn damage(sim: &Sim, name: &str, text: &str) {
    sim.disk(name).tamper(segments(sim, name).last().unwrap(), |bytes| {
        let at = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
        bytes[at] ^= 1;
    });
}

/// Acknowledged writes that only ash and birch have, and that cedar cannot fetch until the network heals.
async fn with_two_copies() -> Sim {
    let sim = Sim::with_nodes(TREES).await;
    sim.isolate("cedar");
    fill(sim.via("ash"), 0..300, "early").await;
    fill(sim.via("ash"), 300..301, "the last write").await;
    sim
}

/// With ash gone, only what birch has recovered or passed on is left.
async fn assert_all_survive_without_ash(sim: &Sim) {
    sim.settle().await;
    sim.kill("ash");
    assert_eq!(hits(sim.via("birch"), 0..300, "early").await, 300);
    assert_eq!(hits(sim.via("cedar"), 300..301, "the last write").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_torn_tail_is_made_good_before_the_node_votes() {
    let sim = with_two_copies().await;
    sim.crash("birch");
    damage(&sim, "birch", "the last write");
    sim.start("birch");
    sim.until("birch is ready", || sim.is_ready("birch")).await;
    assert_eq!(copies(&sim, "birch", 300..301, "the last write"), 1);
    assert_eq!((sim.count(Event::TornTail), sim.count(Event::NewLife)), (1, 0));
    sim.heal();
    assert_all_survive_without_ash(&sim).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_with_a_flipped_bit_does_not_vote_until_it_is_refilled() {
    let sim = with_two_copies().await;
    sim.crash("birch");
    damage(&sim, "birch", "early");
    let damaged = segments(&sim, "birch");
    sim.stop("ash").await;
    sim.heal();
    sim.start("birch");
    sim.run_for(10 * SECOND).await;
    for name in ["birch", "cedar"] {
        assert!(matches!(sim.via(name).unrecorded().get(&key(0)).await, Err(Failure::NotApplied(_))));
    }
    assert!(damaged.iter().all(|file| segments(&sim, "birch").contains(file)), "the old files stay for now");

    sim.start("ash");
    assert_all_survive_without_ash(&sim).await;
    assert!(damaged.iter().all(|file| !segments(&sim, "birch").contains(file)));
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_sync_fails_is_refilled_while_the_others_serve() {
    let sim = with_two_copies().await;
    sim.heal();
    sim.disk("birch").fail_next_sync();
    for number in 0..200 {
        fill(sim.via("ash"), 1000 + number..1001 + number, "meanwhile").await;
    }
    sim.until("birch starts afresh", || sim.count(Event::NewLife) == 1).await;
    sim.settle().await;
    // Third copies reach the disk a moment later.
    sim.run_for(SECOND).await;
    reboot(&sim, "birch").await;
    assert_eq!(copies(&sim, "birch", 1000..1200, "meanwhile"), 200);
    assert_all_survive_without_ash(&sim).await;
}

#[tokio::test(start_paused = true)]
async fn one_full_disk_costs_no_errors_and_its_node_catches_up() {
    let sim = Sim::with_nodes(TREES).await;
    let value = "x".repeat(1000);
    sim.disk("birch").set_free_space(0);
    for (name, keys) in [("ash", 0..1000), ("birch", 1000..2000)] {
        fill(sim.via(name), keys, &value).await;
    }
    assert_eq!(hits(sim.via("birch"), 0..2000, &value).await, 2000);
    assert!(sim.status("ash").await.nodes.iter().any(|node| node.report.as_ref().unwrap().disk_full));

    sim.disk("birch").mend();
    sim.settle().await;
    assert_eq!(copies(&sim, "birch", 0..2000, &value), 2000);
    assert_eq!(sim.count(Event::NewLife), 0);
}

/// Writes until one is refused outright. Gives how many were acknowledged before any failed.
async fn fill_the_disks(sim: &Sim, value: &str) -> usize {
    let (client, mut first_failure) = (sim.via("ash").unrecorded(), None);
    for number in 0..1000 {
        let Err(failure) = client.set(&key(number), value).await else { continue };
        let acknowledged = *first_failure.get_or_insert(number);
        match failure {
            Failure::NotApplied(Cause::DiskFull) => return acknowledged,
            other => assert_eq!(other, Failure::Unknown(Cause::DiskFull)),
        }
    }
    panic!("the disks never filled");
}

#[tokio::test(start_paused = true)]
async fn full_disks_refuse_writes_plainly_while_reads_and_deletes_go_on() {
    for names in [&TREES[..1], &TREES] {
        let (sim, value) = (Sim::with_nodes(names.iter().copied()).await, "x".repeat(10_000));
        names.iter().for_each(|name| sim.disk(name).set_free_space(3 << 20));
        let stored = fill_the_disks(&sim, &value).await;
        let ash = sim.via("ash").unrecorded();
        assert_eq!(ash.set(&key(0), "new").await, Err(Failure::NotApplied(Cause::DiskFull)));
        assert_eq!(hits(sim.via("ash"), 0..stored, &value).await, stored);

        // Deleting is enough: a compaction then frees the space.
        do_all(sim.via("ash"), 10..stored, Request::Delete).await;
        let has_room = |name: &&str| sim.node(name).store().disk_room() == roundel::store::log::Room::Plenty;
        sim.until("there is room again", || names.iter().all(has_room)).await;
        sim.run_for(2 * SECOND).await;
        ash.set("after", "stored").await.unwrap();
        names.iter().for_each(|name| sim.crash(name));
        names.iter().for_each(|name| sim.start(name));
        sim.settle().await;
        assert_eq!(hits(sim.via("ash"), 0..stored, &value).await, 10);
    }
}

#[tokio::test(start_paused = true)]
async fn disks_that_fill_at_any_point_lose_nothing() {
    for operations in (0..60).step_by(5) {
        let sim = Sim::with_nodes(TREES).await;
        for (name, offset) in TREES.into_iter().zip(0..) {
            sim.disk(name).after(operations + offset, DiskFault::Fill);
        }
        // Records, promises, a compaction, and the map changes of a purge.
        for round in 0..4 {
            let client = sim.via(TREES[round % 3]);
            let _ = client.set(&key(round), &"x".repeat(30_000)).await;
            let _ = client.add("lock", "mine").await;
            let _ = client.delete("lock").await;
            let compact = sim.on(TREES[round % 3], async |node| node.store().compact().await.unwrap());
            let _ = tokio::time::timeout(2 * SECOND, compact).await;
        }
        TREES.iter().for_each(|name| sim.disk(name).mend());
        sim.run_for(3 * SECOND).await;
        sim.via("ash").set("after", "stored").await.unwrap();
        TREES.iter().for_each(|name| sim.crash(name));
        TREES.iter().for_each(|name| sim.start(name));
        sim.settle().await;
        for key in (0..4).map(key).chain(["lock", "after"].map(String::from)) {
            sim.via("birch").get(&key).await.unwrap();
        }
        sim.assert_linearizable();
        assert_eq!(sim.count(Event::NewLife), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_with_a_full_disk_still_takes_the_deletes_that_it_missed() {
    let (sim, value) = (Sim::with_nodes(TREES).await, "x".repeat(1000));
    fill(sim.via("ash"), 0..1000, &value).await;
    sim.settle().await;
    sim.disk("cedar").set_free_space(500 << 10);
    // A burst before it has noticed could use up the reserve, and leave no room even for deletes.
    fill(sim.via("ash"), 1000..1100, &value).await;
    sim.until("cedar notices", || sim.node("cedar").store().disk_room() == Room::DeletesOnly).await;
    fill(sim.via("ash"), 1100..5000, &value).await;

    sim.drop_messages(Traffic::of(Kind::Store).or(Kind::Merge).to("cedar"));
    do_all(sim.via("ash"), 0..1000, Request::Delete).await;
    sim.until("cedar has dropped them", || copies(&sim, "cedar", 0..1000, &value) == 0).await;
}

async fn alone() -> Sim {
    let sim = Sim::with_nodes(["ash"]).await;
    fill(sim.via("ash"), 0..300, "early").await;
    fill(sim.via("ash"), 300..301, "the last write").await;
    sim
}

async fn refusal(sim: &Sim) -> StartError {
    sim.until("the node exits", || sim.ending("ash").is_some()).await;
    let Some(Ending::Refused(error)) = sim.ending("ash") else { panic!("it did not leave") };
    error
}

#[tokio::test(start_paused = true)]
async fn a_single_node_cuts_a_torn_tail_and_serves_the_rest() {
    let sim = alone().await;
    sim.crash("ash");
    damage(&sim, "ash", "the last write");
    reboot(&sim, "ash").await;
    assert_eq!((sim.count(Event::TornTail), sim.node("ash").usage().items), (1, 300));
    assert_eq!(hits(sim.via("ash"), 0..301, "early").await, 300);
}

#[tokio::test(start_paused = true)]
async fn a_single_node_with_a_flipped_bit_names_the_file_and_touches_nothing() {
    let sim = alone().await;
    sim.crash("ash");
    damage(&sim, "ash", "early");
    let file = &segments(&sim, "ash")[0];
    let before = sim.disk("ash").read(file);
    sim.start("ash");
    assert!(matches!(refusal(&sim).await, StartError::OnlyCopyDamaged(damage) if damage.contains(file)));
    assert!(sim.disk("ash").read(file) == before);
}

#[tokio::test(start_paused = true)]
async fn a_single_node_whose_sync_fails_stops_and_restarts_with_all_that_it_acknowledged() {
    let sim = alone().await;
    sim.disk("ash").fail_next_sync();
    assert!(matches!(sim.via("ash").set("doomed", "value").await, Err(Failure::Unknown(_))));
    assert!(matches!(refusal(&sim).await, StartError::OnlyCopyFailed(_)));
    reboot(&sim, "ash").await;
    assert_eq!(hits(sim.via("ash"), 0..300, "early").await, 300);
    assert_eq!(hits(sim.via("ash"), 300..301, "the last write").await, 1);
}
