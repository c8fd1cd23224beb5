//! What is deleted, expired or flushed gives its memory back and never returns.

use roundel::command::Backend;
use roundel::events::Event;
use roundel::membership::Change;
use roundel::peer::wire::Kind;
use roundel::settings::Settings;
use roundel_tests::history::Request;
use roundel_tests::sim::{DiskFault, Sim, Traffic};

use super::{SECOND, do_all, emptied, fill, hits, purged, reboot, small};
use crate::TREES;

async fn assert_gone(sim: &Sim, key: &str) {
    for name in sim.names().iter().filter(|name| sim.is_up(name)) {
        assert_eq!((sim.via(name).get(key).await.unwrap(), sim.copy_on(name, key)), (None, None), "on {name}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_cluster_purges_within_twenty_seconds() {
    let sim = Sim::with_nodes(TREES).await;
    // The second lot comes just too late for the purge of the first.
    for wait in [0, 1, 3] {
        fill(sim.via("ash"), 0..1000, "brief").await;
        do_all(sim.via("birch"), 0..500, Request::Delete).await;
        sim.run_for(wait * SECOND).await;
        do_all(sim.via("birch"), 500..1000, Request::Delete).await;
        assert!(sim.node("birch").usage().tombstones >= 500);
        assert!(emptied(&sim).await < 20 * SECOND);
    }
    sim.run_for(10 * SECOND).await;
    let epoch = sim.map().unwrap().epoch;
    sim.run_for(30 * SECOND).await;
    assert_eq!(sim.map().unwrap().epoch, epoch, "with nothing to purge, the map rests");
}

#[tokio::test(start_paused = true)]
async fn a_busy_cluster_purges_much_garbage_soon_and_a_little_within_two_minutes() {
    let sim = Sim::with_nodes(TREES).await;
    fill(sim.via("ash"), 0..2000, "value").await;
    let keep_busy = async {
        loop {
            fill(sim.via("ash"), 2000..2001, "value").await;
            sim.run_for(SECOND / 50).await;
        }
    };
    let delete = async {
        do_all(sim.via("birch"), 0..5, Request::Delete).await;
        sim.run_for(30 * SECOND).await;
        assert_eq!(sim.count(Event::Purge), 0);
        assert!(purged(&sim, &TREES).await < 90 * SECOND);

        do_all(sim.via("birch"), 5..500, Request::Delete).await;
        assert!(purged(&sim, &TREES).await < 20 * SECOND);
    };
    tokio::select! {
        biased;
        () = keep_busy => {}
        () = delete => {}
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_outlasts_an_absence_of_days() {
    let sim = Sim::with_nodes(TREES).await;
    sim.via("ash").set("key", "old").await.unwrap();
    sim.settle().await;
    sim.stop("cedar").await;
    sim.via("ash").delete("key").await.unwrap();

    sim.run_for(30 * SECOND).await;
    TREES.iter().for_each(|name| sim.skew_clock(name, 30 * 86_400_000));
    for name in ["ash", "birch"] {
        reboot(&sim, name).await;
    }
    sim.run_for(60 * SECOND).await;
    assert!(sim.status("ash").await.purge_stalled);
    assert_eq!(sim.node("ash").usage().tombstones, 1, "no time is long enough to drop it");

    sim.start("cedar");
    sim.settle().await;
    purged(&sim, &TREES).await;
    reboot(&sim, "cedar").await;
    sim.settle().await;
    assert_gone(&sim, "key").await;
}

#[tokio::test(start_paused = true)]
async fn a_node_replaced_while_away_brings_back_nothing() {
    let settings = Settings { replace_after: 20 * SECOND, ..Settings::default() };
    let sim = Sim::with_settings(["ash", "birch", "cedar", "elm"], settings).await;
    let key = &sim.key_on(&["cedar"]);
    sim.via("ash").set(key, "old").await.unwrap();
    sim.settle().await;
    sim.stop("cedar").await;
    sim.via("ash").delete(key).await.unwrap();
    purged(&sim, &["ash", "birch", "elm"]).await;

    sim.start("cedar");
    sim.until("cedar is a member again", || sim.map().unwrap().ring.named("cedar").is_some()).await;
    sim.settle().await;
    assert_gone(&sim, key).await;
}

#[tokio::test(start_paused = true)]
async fn a_former_owner_does_not_undo_a_delete() {
    let sim = Sim::with_nodes(TREES).await;
    fill(sim.via("ash"), 0..200, "old").await;
    sim.settle().await;
    sim.join("elm");
    sim.settle().await;
    let moved = (0..200).map(super::key).find(|key| !sim.replicas_of(key).contains(&"ash".into())).unwrap();
    assert!(sim.via("birch").unrecorded().delete(&moved).await.unwrap());
    purged(&sim, &["ash", "birch", "cedar", "elm"]).await;

    sim.change("birch", Change::Leave("elm".into())).await.unwrap();
    sim.until("elm has exited", || !sim.is_up("elm")).await;
    reboot(&sim, "ash").await;
    sim.settle().await;
    assert_gone(&sim, &moved).await;
    assert_eq!(hits(sim.via("ash"), 0..200, "old").await, 199);
}

#[tokio::test(start_paused = true)]
async fn compaction_cut_short_at_any_point_does_not_undo_a_delete() {
    for (names, purge_first) in [(&TREES[..1], false), (&TREES, false), (&TREES, true)] {
        let sim = Sim::with_nodes(names.iter().copied()).await;
        let compact = async || sim.on("ash", async |node| node.store().compact().await.unwrap()).await;
        sim.via("ash").set("kept", "value").await.unwrap();
        for operations in 0.. {
            sim.via("ash").set("key", "old").await.unwrap();
            // Rolls the log, so that the delete is in a newer segment than the value.
            sim.on("ash", async |node| drop(node.store().log().unwrap().start_checkpoint().await)).await;
            sim.via("ash").delete("key").await.unwrap();
            if purge_first {
                purged(&sim, names).await;
            }
            sim.disk("ash").after(operations, DiskFault::Kill);
            let finished = compact().await.is_some();
            sim.disk("ash").mend();
            reboot(&sim, "ash").await;
            sim.settle().await;
            assert_gone(&sim, "key").await;
            assert_eq!(sim.copy_on("ash", "kept").as_deref(), Some("value"));
            if finished {
                break;
            }
        }
        assert_eq!(sim.count(Event::NewLife), 0, "a crash is no damage");
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_stays_near_the_size_of_the_live_data() {
    let sim = Sim::with_nodes(TREES).await;
    let mut value = String::new();
    for letter in 'a'..='u' {
        value = letter.to_string().repeat(2000);
        fill(sim.via("ash"), 0..500, &value).await;
    }
    sim.run_for(3 * SECOND).await;
    assert!(TREES.iter().all(|name| sim.disk(name).used() < 500 * 2000 * 5 / 2));
    TREES.iter().for_each(|name| sim.crash(name));
    TREES.iter().for_each(|name| sim.start(name));
    sim.settle().await;
    assert_eq!(hits(sim.via("birch"), 0..500, &value).await, 500);
}

/// `ROUNDEL_KEYS=1000000` runs it at full size.
#[tokio::test(start_paused = true)]
async fn expiry_and_eviction_leave_no_work_for_repair() {
    let keys = std::env::var("ROUNDEL_KEYS").map_or(30_000, |keys| keys.parse().unwrap());
    let sim = small(2, true).await;
    sim.skew_clock("birch", 700);
    sim.skew_clock("cedar", -3_600_000);
    for (first, name) in (0..keys).step_by(1000).zip(TREES.iter().cycle()) {
        let set = Request::Set { value: "x".repeat(200), expiry: sim.unix_seconds() + 2 + first as u32 % 3 };
        do_all(sim.via(name), first..first + 1000, set).await;
    }
    assert!(emptied(&sim).await < 30 * SECOND);
    assert!(sim.tally().get("evictions") > 0 && sim.tally().get("expirations") > 0);

    let (bytes, records) = (sim.bytes_sent(Traffic::all()), sim.count(Event::RecordRepaired));
    sim.run_for(20 * SECOND).await;
    assert!(sim.bytes_sent(Traffic::all()) - bytes < 20 * 10_000);
    assert_eq!(sim.count(Event::RecordRepaired), records);
}

#[tokio::test(start_paused = true)]
async fn an_item_that_expired_while_a_replica_was_away_uncovers_nothing() {
    let sim = Sim::with_nodes(TREES).await;
    sim.via("ash").set("key", "for ever").await.unwrap();
    sim.settle().await;
    sim.stop("cedar").await;
    sim.via("ash").set_for("key", "brief", 2).await.unwrap();
    sim.until("it has expired unread", || sim.node("ash").usage().items + sim.node("birch").usage().items == 0).await;
    reboot(&sim, "ash").await;

    sim.start("cedar");
    sim.settle().await;
    emptied(&sim).await;
    assert_gone(&sim, "key").await;
}

#[tokio::test(start_paused = true)]
async fn a_flush_gives_memory_and_disk_back_even_on_a_node_that_missed_it() {
    let sim = Sim::with_nodes(TREES).await;
    fill(sim.via("ash"), 0..3000, &"x".repeat(1000)).await;
    sim.settle().await;
    sim.drop_messages(Traffic::of(Kind::Store).or(Kind::Merge).to("cedar"));
    sim.via("ash").flush_all().await.unwrap();
    assert_eq!(sim.node("cedar").usage().items, 3000);

    assert!(emptied(&sim).await < 5 * SECOND);
    sim.until("the logs shrink", || TREES.iter().all(|name| sim.disk(name).used() < 1 << 20)).await;
    reboot(&sim, "cedar").await;
    assert_eq!(hits(sim.via("cedar"), 0..3000, "").await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_delayed_flush_outlives_the_node_that_took_it() {
    for cache in [false, true] {
        let sim = small(64, cache).await;
        fill(sim.via("ash"), 0..500, "before").await;
        let second = sim.unix_seconds() + 10;
        sim.on("ash", async move |node| node.flush_all(Some(second)).await).await.unwrap().unwrap();
        reboot(&sim, "ash").await;
        fill(sim.via("birch"), 500..1000, "before").await;
        assert_eq!(hits(sim.via("cedar"), 0..1000, "before").await, 1000);

        emptied(&sim).await;
        assert!((second..second + 3).contains(&sim.unix_seconds()));
        fill(sim.via("birch"), 0..10, "after").await;
        sim.run_for(10 * SECOND).await;
        assert_eq!(hits(sim.via("cedar"), 0..1000, "after").await, 10);
    }
}
