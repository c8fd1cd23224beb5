//! A replica that has missed writes gets them: by hints, by anti-entropy, by a refill, or on request.

use std::time::Duration;

use roundel::command::Backend;
use roundel::events::Event;
use roundel::membership::Change;
use roundel::peer::wire::Kind;
use roundel::settings::Quorum;
use roundel_ring::PARTITIONS;
use roundel_tests::sim::{Fate, Sim, Traffic};
use tokio::time::Instant;

use super::{SECOND, copies, fill, hits, key, purged, reboot, small};
use crate::TREES;

#[tokio::test(start_paused = true)]
async fn a_stale_replica_that_returns_serves_nothing_stale() {
    let sim = Sim::with_nodes(TREES).await;
    let deleted = sim.key_on(&["ash"]);
    for key in ["changed", &deleted] {
        sim.via("ash").set(key, "v1").await.unwrap();
    }
    sim.settle().await;

    sim.isolate("cedar");
    sim.via("ash").set("changed", "v2").await.unwrap();
    sim.via("ash").delete(&deleted).await.unwrap();
    assert_eq!(["changed", &deleted].map(|key| sim.copy_on("cedar", key).unwrap()), ["v1"; 2]);

    sim.heal();
    for name in ["cedar", "birch", "ash"] {
        assert_eq!(sim.via(name).get("changed").await.unwrap().as_deref(), Some("v2"));
        assert_eq!(sim.via(name).get(&deleted).await.unwrap(), None);
    }
    sim.assert_linearizable();
}

#[tokio::test(start_paused = true)]
async fn missed_writes_arrive_with_no_hints_and_no_reads() {
    let sim = Sim::with_nodes(TREES).await;
    sim.stop("cedar").await;
    fill(sim.via("ash"), 0..10_000, "missed").await;
    reboot(&sim, "ash").await;

    sim.start("cedar");
    assert!(sim.settle().await < 10 * SECOND);
    assert_eq!(copies(&sim, "cedar", 0..10_000, "missed"), 10_000);
    assert_eq!(sim.count(Event::HintDelivered) + sim.count(Event::ReadRepair), 0);
    let status = sim.status("ash").await;
    assert!(status.nodes.iter().all(|node| node.digest == status.nodes[0].digest));
}

#[tokio::test(start_paused = true)]
async fn repair_traffic_follows_the_difference_and_not_the_data() {
    let sim = Sim::with_nodes(TREES).await;
    fill(sim.via("ash"), 0..20_000, &"x".repeat(100)).await;
    sim.settle().await;
    let idle = sim.bytes_sent(Traffic::all());
    sim.run_for(10 * SECOND).await;
    assert!(sim.bytes_sent(Traffic::all()) - idle < 10 * 10_000);

    let before = sim.count(Event::RepairBytes);
    sim.drop_messages(Traffic::of(Kind::Store).or(Kind::Merge).to("cedar"));
    fill(sim.via("ash"), 0..100, "new").await;
    sim.settle().await;
    assert_eq!(sim.node("cedar").repair_report().records, 100);
    assert!(sim.count(Event::RepairBytes) - before < 150_000, "the data is 2.4 MB");
}

#[tokio::test(start_paused = true)]
async fn hints_reach_a_replica_that_anti_entropy_cannot() {
    let sim = Sim::with_nodes(TREES).await;
    sim.stop("cedar").await;
    fill(sim.via("ash"), 0..500, "hinted").await;

    sim.drop_messages(Traffic::of(Kind::Control).from("cedar"));
    sim.start("cedar");
    sim.until("the hints are delivered", || sim.count(Event::HintDelivered) == 500).await;
    assert_eq!(copies(&sim, "cedar", 0..500, "hinted"), 500);
    assert_eq!(sim.node("ash").repair_report().hint_bytes, 0);
}

/// The 99th percentile of the time that sets take, at 40 a second.
async fn p99_of_sets(sim: &Sim, seconds: usize, value: &str) -> Duration {
    let mut times = Vec::new();
    for number in 0..40 * seconds {
        let began = Instant::now();
        sim.via("ash").unrecorded().set(&key(number), value).await.unwrap();
        times.push(began.elapsed());
        assert!(sim.node("ash").repair_report().hint_bytes <= sim.node("ash").settings().memory / 100);
        tokio::time::sleep_until(began + SECOND / 40).await;
    }
    times.sort();
    times[times.len() * 99 / 100]
}

#[tokio::test(start_paused = true)]
async fn hints_for_a_stalled_replica_are_capped_and_slow_nobody() {
    let sim = small(32, false).await;
    let [first, second, third] = ["a", "b", "c"].map(|letter| letter.repeat(1000));
    let normal = p99_of_sets(&sim, 5, &first).await;

    sim.pause("cedar");
    let stalled = p99_of_sets(&sim, 60, &second).await;
    assert!(sim.count(Event::HintKept) > 0 && sim.count(Event::HintDropped) > 0);

    sim.resume("cedar");
    let catching_up = p99_of_sets(&sim, 10, &third).await;
    assert!(stalled.max(catching_up) <= 2 * normal, "{normal:?}, then {stalled:?}, then {catching_up:?}");
    sim.settle().await;
    assert_eq!(copies(&sim, "cedar", 400..2400, &second), 2000);
}

#[tokio::test(start_paused = true)]
async fn an_empty_replica_never_says_miss() {
    for cache in [false, true] {
        let sim = small(64, cache).await;
        fill(sim.via("ash"), 0..300, "kept").await;
        sim.settle().await;

        sim.wipe("cedar");
        sim.meddle(Traffic::answers_to(Kind::Control).to("cedar"), Fate::Delay(SECOND / 5));
        sim.start("cedar");
        let is_member = |name| sim.node(name).view().is_some_and(|view| view.slot.is_some());
        sim.run_for(SECOND / 10).await;
        sim.until("cedar has a place in the map", || is_member("cedar")).await;
        assert_eq!(sim.node("cedar").usage().items, 0);
        while !sim.is_ready("cedar") {
            for name in TREES.into_iter().rev() {
                assert_eq!(hits(sim.via(name).with_quorum(Quorum::Count(1)), 0..300, "kept").await, 300);
            }
            sim.run_for(SECOND / 10).await;
        }
        assert_eq!(copies(&sim, "cedar", 0..300, "kept"), 300);
    }
}

/// Five nodes, split into the three replicas of "key" and the two others.
async fn split_by_key() -> (Sim, Vec<&'static str>, Vec<&'static str>) {
    let names = ["ash", "birch", "cedar", "elm", "fir"];
    let sim = Sim::with_nodes(names).await;
    let (replicas, others): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|&name| sim.replicas_of("key").contains(&name.into()));
    sim.partition(&replicas);
    (sim, replicas, others)
}

#[tokio::test(start_paused = true)]
async fn a_write_at_any_is_held_by_another_node_and_handed_off() {
    let (sim, replicas, others) = split_by_key().await;
    assert!(sim.via(others[0]).with_quorum(Quorum::Count(1)).set("key", "refused").await.is_err());
    sim.via(others[0]).with_quorum(Quorum::Any).set("key", "held").await.unwrap();
    for name in &others {
        reboot(&sim, name).await;
    }

    sim.heal();
    sim.until("the holders let go", || others.iter().all(|name| sim.copy_on(name, "key").is_none())).await;
    assert!(replicas.iter().all(|name| sim.copy_on(name, "key").as_deref() == Some("held")));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_leaves_first_hands_off_what_it_holds_for_others() {
    let (sim, replicas, others) = split_by_key().await;
    sim.isolate(others[0]);
    sim.via(others[0]).with_quorum(Quorum::Any).set("key", "held").await.unwrap();
    let handoffs = sim.drop_messages(Traffic::of(Kind::Merge));
    sim.heal_cuts();
    sim.settle().await;

    let leave = sim.change(replicas[0], Change::Leave(others[0].into()));
    let (left, ()) = tokio::join!(biased; leave, async {
        sim.run_for(10 * SECOND).await;
        handoffs.lift();
    });
    left.unwrap();
    sim.settle().await;
    assert_eq!(sim.via(replicas[0]).unrecorded().get("key").await.unwrap().as_deref(), Some("held"));
}

#[tokio::test(start_paused = true)]
async fn a_late_handoff_does_not_undo_a_delete() {
    let (sim, replicas, others) = split_by_key().await;
    sim.via(others[0]).with_quorum(Quorum::Any).set("key", "held").await.unwrap();
    sim.run_for(SECOND).await;
    let client = sim.via(replicas[0]).unrecorded();
    client.set("key", "later").await.unwrap();
    assert!(client.delete("key").await.unwrap());

    let handoffs = sim.drop_messages(Traffic::of(Kind::Merge));
    sim.heal_cuts();
    sim.run_for(40 * SECOND).await;
    assert!(handoffs.caught() > 0);
    assert_eq!(sim.node(replicas[0]).usage().tombstones, 1, "the purge waits for the handoff");
    handoffs.lift();
    purged(&sim, &replicas).await;
    sim.run_for(5 * SECOND).await;
    assert!(sim.names().iter().all(|name| sim.copy_on(name, "key").is_none()));
}

#[tokio::test(start_paused = true)]
async fn a_pass_on_request_mends_at_once_and_says_what_it_missed() {
    let sim = Sim::with_nodes(TREES).await;
    let pass = async || sim.on("birch", async |node| node.repair_cluster(0..PARTITIONS).await).await.unwrap();
    sim.drop_messages(Traffic::of(Kind::Store).or(Kind::Merge).to("cedar"));
    let turns = sim.drop_messages(Traffic::of(Kind::Control).from("cedar"));
    turns.sprung().await;
    fill(sim.via("ash"), 0..200, "missed").await;
    turns.lift();

    let mended = pass().await;
    assert!(mended.iter().all(|member| member.ran && member.unfinished.is_empty()));
    assert!(mended.iter().all(|member| member.records == if member.name == "cedar" { 200 } else { 0 }), "{mended:?}");
    assert_eq!(copies(&sim, "cedar", 0..200, "missed"), 200);

    sim.kill("cedar");
    for member in pass().await {
        assert_eq!(member.ran, member.name != "cedar");
        assert_eq!(member.unfinished.contains("cedar"), member.ran);
    }
}

#[tokio::test(start_paused = true)]
async fn the_repair_lag_grows_only_while_a_fellow_is_out_of_reach() {
    let sim = Sim::with_nodes(TREES).await;
    let lag = || sim.node("ash").repair_report().lag_seconds;
    sim.run_for(20 * SECOND).await;
    assert!(lag() < 3.0);
    sim.isolate("cedar");
    sim.run_for(20 * SECOND).await;
    assert!(lag() >= 20.0);
    sim.heal();
    sim.until("the lag is back to normal", || lag() < 3.0).await;
}
