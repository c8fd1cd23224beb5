//! A store at its memory limit, and with tombstones that a node that is down keeps it from purging.

use roundel::command::{Backend, Cause, Failure};
use roundel::events::Event;
use roundel::membership::Change;
use roundel::peer::wire::Kind;
use roundel::settings::Settings;
use roundel_tests::history::Request;
use roundel_tests::sim::{Sim, Traffic};

use super::{SECOND, ask_all, copies, do_all, fill, hits, key, purged, small};
use crate::TREES;

const FULL: Failure = Failure::NotApplied(Cause::MemoryFull);

#[tokio::test(start_paused = true)]
async fn a_full_store_refuses_writes_and_keeps_all_that_it_has() {
    for names in [&TREES[..1], &TREES] {
        let settings = Settings { memory: 4 << 20, ..Settings::default() };
        let (sim, value) = (Sim::with_settings(names.iter().copied(), settings).await, "x".repeat(1000));
        let answers = ask_all(sim.via("ash"), 0..6000, Request::Set { value: value.clone(), expiry: 0 }).await;
        let stored = answers.iter().take_while(|answer| answer.is_ok()).count();
        assert!(stored > 3500 && answers[stored..].iter().all(|answer| *answer == Err(FULL)), "{stored}");
        sim.settle().await;

        for name in names {
            let client = sim.via(name).unrecorded();
            assert_eq!(client.set(&key(0), &"y".repeat(2000)).await, Err(FULL));
            assert_eq!(client.ask(&key(1), Request::Append("y".into())).await, Err(FULL));
            assert_eq!(client.add("new", "y").await, Err(FULL));
            assert_eq!(client.touch(&key(2), 3600).await, Ok(true));
            assert_eq!(hits(client, 0..6000, &value).await, stored);
        }
        do_all(sim.via("ash"), 0..500, Request::Delete).await;
        sim.run_for(SECOND).await;
        fill(sim.via("ash"), 6000..6100, &value).await;
        assert_eq!(sim.tally().get("evictions"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_down_is_dropped_only_once_tombstones_pass_a_tenth() {
    let sim = small(2, false).await;
    let is_member = || sim.map().unwrap().ring.named("cedar").is_some();
    fill(sim.via("ash"), 0..5000, "old").await;
    sim.settle().await;
    sim.stop("cedar").await;
    let old_log = sim.disk("cedar").files().into_iter().find(|file| file.ends_with(".base")).unwrap();

    do_all(sim.via("ash"), 0..2000, Request::Delete).await;
    sim.run_for(60 * SECOND).await;
    assert!(is_member() && sim.status("ash").await.purge_stalled);
    do_all(sim.via("ash"), 2000..4900, Request::Delete).await;
    assert!(purged(&sim, &TREES[..2]).await < 20 * SECOND);
    assert!(!is_member());

    sim.isolate("cedar");
    sim.start("cedar");
    sim.run_for(5 * SECOND).await;
    assert!(sim.via("cedar").unrecorded().get(&key(0)).await.is_err());
    sim.heal();
    sim.until("cedar starts afresh", || sim.count(Event::NewLife) == 1).await;
    assert!(sim.disk("cedar").files().contains(&old_log), "its files stay until it is refilled");
    sim.until("cedar is a member again", is_member).await;
    sim.settle().await;
    assert_eq!((sim.node("cedar").usage().items, copies(&sim, "cedar", 4900..5000, "old")), (100, 100));
    sim.until("its old files are removed", || !sim.disk("cedar").files().contains(&old_log)).await;
}

#[tokio::test(start_paused = true)]
async fn a_store_with_a_node_down_takes_ten_times_its_memory_in_short_lived_keys() {
    let sim = small(1, false).await;
    sim.kill("cedar");
    for first in (0..(10 << 20) / 300).step_by(100) {
        let set = Request::Set { value: "x".repeat(290), expiry: sim.unix_seconds() + 2 };
        do_all(sim.via("ash"), first..first + 100, set).await;
        sim.run_for(SECOND / 10).await;
    }
    assert_eq!(sim.count(Event::MemberDropped), 1);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_tombstones_have_filled_still_takes_the_value_that_a_purge_needs() {
    let sim = small(1, false).await;
    let repair = sim.drop_messages(Traffic::of(Kind::Control).or(Kind::Merge));
    let stores = sim.drop_messages(Traffic::of(Kind::Store).to("cedar"));
    fill(sim.via("ash"), 0..10, "missed").await;
    stores.lift();
    for first in (10..).step_by(1000).take_while(|_| !sim.node("cedar").store().memory().is_overfull()) {
        do_all(sim.via("ash"), first..first + 1000, Request::Delete).await;
    }

    repair.lift();
    purged(&sim, &TREES).await;
    assert_eq!(copies(&sim, "cedar", 0..10, "missed"), 10);
    sim.run_for(SECOND).await;
    fill(sim.via("ash"), 0..10, "there is room again").await;
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_full_disk_stalls_the_purge_is_dropped_and_returns_once_it_has_room() {
    let sim = small(2, false).await;
    let is_member = || sim.map().unwrap().target().named("cedar").is_some();
    sim.disk("cedar").set_free_space(500 << 10);
    fill(sim.via("ash"), 0..1000, &"x".repeat(1000)).await;
    fill(sim.via("ash"), 0..5000, "missed").await;

    do_all(sim.via("ash"), 0..2000, Request::Delete).await;
    sim.run_for(30 * SECOND).await;
    assert!(is_member() && sim.status("ash").await.purge_stalled);
    do_all(sim.via("ash"), 2000..4900, Request::Delete).await;
    assert!(purged(&sim, &TREES[..2]).await < 20 * SECOND);
    assert!(!is_member());

    sim.disk("cedar").mend();
    sim.until("cedar is a member again", is_member).await;
    sim.settle().await;
    assert_eq!(copies(&sim, "cedar", 0..5000, "missed"), 100);
}

#[tokio::test(start_paused = true)]
async fn a_node_joins_only_once_its_disk_has_room_for_its_share() {
    let sim = Sim::with_nodes(["ash", "birch"]).await;
    fill(sim.via("ash"), 0..4000, &"x".repeat(1000)).await;
    sim.join("cedar");
    sim.disk("cedar").set_free_space(5 << 20);
    sim.run_for(20 * SECOND).await;
    assert!(sim.map().unwrap().target().named("cedar").is_none());
    assert_eq!(sim.count(Event::ChangeRolledBack), 0);

    sim.disk("cedar").mend();
    sim.until("cedar is a member", || sim.map().unwrap().ring.named("cedar").is_some()).await;
}

#[tokio::test(start_paused = true)]
async fn a_join_is_undone_when_the_newcomer_runs_out_of_disk() {
    let sim = Sim::with_nodes(["ash", "birch"]).await;
    fill(sim.via("ash"), 0..4000, &"x".repeat(1000)).await;
    sim.join("cedar");
    sim.until("the join begins", || sim.map().unwrap().change.is_some()).await;
    sim.disk("cedar").set_free_space(1 << 20);
    sim.until("the join is undone", || sim.map().unwrap().change.is_none()).await;
    sim.run_for(20 * SECOND).await;
    assert!(sim.map().unwrap().target().named("cedar").is_none());
    assert_eq!(sim.count(Event::ChangeRolledBack), 1);
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_disk_is_full_holds_up_neither_a_join_nor_its_own_leave() {
    let sim = Sim::with_nodes(TREES).await;
    sim.disk("cedar").set_free_space(0);
    fill(sim.via("ash"), 0..4000, &"x".repeat(1000)).await;
    sim.join("dogwood");
    sim.until("dogwood is a member", || sim.map().unwrap().ring.named("dogwood").is_some()).await;
    sim.change("ash", Change::Leave("cedar".into())).await.unwrap();
    sim.settle().await;
    assert_eq!(copies(&sim, "dogwood", 0..4000, &"x".repeat(1000)), 4000);
}
