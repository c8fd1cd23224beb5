//! Mistakes that pass every ordinary test: votes not yet on disk, reused stamps, and wrong clocks.

use std::time::Duration;

use roundel::command::{Backend, Failure};
use roundel::peer::wire::Kind;
use roundel::settings::Quorum;
use roundel_ring::{Partition, Stamp};
use roundel_tests::sim::{Sim, Traffic};
use tokio::time::timeout;

use crate::TREES;

const HOUR: i64 = 3_600_000;

async fn token(sim: &Sim, via: &str, key: &str) -> u64 {
    sim.via(via).gets(key).await.unwrap().unwrap().1
}

async fn purge(sim: &Sim) {
    sim.until("tombstones are purged", || sim.names().iter().all(|name| sim.node(name).usage().tombstones == 0)).await;
}

#[tokio::test(start_paused = true)]
async fn neither_a_write_nor_a_read_answers_with_what_is_only_in_memory() {
    let sim = Sim::with_nodes(TREES).await;
    sim.via("ash").set("key", "old").await.unwrap();
    TREES.iter().for_each(|name| sim.disk(name).set_sync_millis(1000..=1000));

    let soon = Duration::from_millis(400);
    assert!(timeout(soon, sim.via("ash").set("key", "new")).await.is_err());
    assert_eq!(TREES.map(|name| sim.copy_on(name, "key").unwrap()), ["new"; 3]);
    assert!(timeout(soon, sim.via("birch").get("key")).await.is_err(), "a power loss could still undo the new value");
}

#[tokio::test(start_paused = true)]
async fn a_promise_survives_a_power_loss() {
    let sim = Sim::with_nodes(TREES).await;
    let key = &sim.key_on(&["ash"]);
    let promise = || -> Vec<Stamp> {
        let (store, partition) = (sim.node("birch").store(), Partition::of(key.as_bytes()));
        store.access().shard(partition).promises(partition).map(|(_, promise)| promise).collect()
    };
    sim.isolate("cedar");
    let stores = sim.drop_messages(Traffic::of(Kind::Store));
    let ash = sim.via("ash");
    tokio::select! {
        biased;
        answer = ash.add(key, "mine") => panic!("no store got through, yet {answer:?}"),
        () = stores.sprung() => {}
    }
    let given = promise();
    assert_eq!(given.len(), 1);

    sim.isolate("birch");
    sim.crash("birch");
    sim.start("birch");
    sim.until("birch is back", || sim.is_ready("birch")).await;
    assert_eq!(promise(), given);
}

#[tokio::test(start_paused = true)]
async fn tokens_are_not_reused_after_a_restart_with_the_clocks_set_back() {
    for names in [&TREES[..1], &TREES] {
        let sim = Sim::with_nodes(names.iter().copied()).await;
        sim.via("ash").set("key", "before").await.unwrap();
        let before = token(&sim, "ash", "key").await;
        sim.via("ash").delete("key").await.unwrap();
        purge(&sim).await;

        for name in names {
            sim.crash(name);
            sim.skew_clock(name, -HOUR);
            sim.start(name);
        }
        sim.settle().await;
        sim.via("ash").set("key", "after").await.unwrap();
        assert!(token(&sim, "ash", "key").await > before);
        assert_eq!(sim.via("ash").cas("key", "stale", before).await, Ok(false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_is_the_same_everywhere_and_survives_all_that_leaves_the_value_alone() {
    let sim = Sim::with_nodes(TREES).await;
    sim.via("ash").add("key", "text").await.unwrap();
    let first = token(&sim, "ash", "key").await;

    assert_eq!(sim.via("birch").touch("key", 600).await, Ok(true));
    assert_eq!(sim.via("cedar").add("key", "other").await, Ok(false));
    assert_eq!(sim.via("cedar").incr("key").await, Ok(None));
    sim.run_for(Duration::from_secs(30)).await;
    for name in TREES {
        assert_eq!(sim.via(name).with_quorum(Quorum::Count(1)).gets("key").await, Ok(Some(("text".into(), first))));
    }

    sim.via("ash").delete("key").await.unwrap();
    purge(&sim).await;
    sim.via("ash").add("key", "text").await.unwrap();
    assert_ne!(token(&sim, "ash", "key").await, first);
}

#[tokio::test(start_paused = true)]
async fn an_expired_item_does_not_uncover_an_older_value() {
    let sim = Sim::with_nodes(TREES).await;
    sim.via("ash").set("key", "for ever").await.unwrap();
    sim.settle().await;
    sim.isolate("cedar");
    sim.via("ash").set_for("key", "brief", 2).await.unwrap();
    sim.run_for(Duration::from_secs(60)).await;
    assert_eq!(sim.copy_on("cedar", "key").unwrap(), "for ever");

    sim.heal();
    assert_eq!(sim.via("ash").get("key").await, Ok(None));
    sim.settle().await;
    purge(&sim).await;
    assert_eq!(TREES.map(|name| sim.copy_on(name, "key")), [None, None, None]);
}

#[tokio::test(start_paused = true)]
async fn an_item_seen_to_expire_is_not_revived_by_slower_clocks_or_a_touch() {
    let sim = Sim::with_nodes(TREES).await;
    sim.via("ash").set_for("key", "brief", 2).await.unwrap();
    while sim.via("ash").get("key").await.unwrap().is_some() {}

    for name in TREES {
        sim.crash(name);
        sim.skew_clock(name, -HOUR);
    }
    sim.start("birch");
    sim.start("cedar");
    sim.settle().await;
    assert_eq!(sim.via("birch").touch("key", 600).await, Ok(false));
    assert_eq!(sim.via("cedar").get("key").await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn the_later_write_wins_whatever_the_clocks_say() {
    let sim = Sim::with_nodes(TREES).await;
    // Restarted with only birch in reach, ash has no median to put its clock right.
    sim.kill("ash");
    sim.skew_clock("ash", HOUR);
    sim.drop_messages(Traffic::of(Kind::Pong).to("ash"));
    sim.cut("ash", "cedar");
    sim.start("ash");
    sim.until("ash is back", || sim.is_ready("ash")).await;

    for turn in 0..5 {
        sim.via("ash").set("key", "first").await.unwrap();
        sim.via(TREES[1 + turn % 2]).set("key", "second").await.unwrap();
        assert_eq!(sim.via("ash").get("key").await.unwrap().unwrap(), "second");
    }
}

#[tokio::test(start_paused = true)]
async fn one_wrong_clock_expires_nothing_even_when_it_restarts_alone() {
    let sim = Sim::with_nodes(TREES).await;
    let key = &sim.key_on(&["ash"]);
    sim.via("birch").set_for(key, "1", 600).await.unwrap();
    sim.skew_clock("ash", 24 * HOUR);
    sim.run_for(Duration::from_secs(10)).await;
    assert_eq!(sim.via("ash").incr(key).await, Ok(Some(2)));

    sim.isolate("ash");
    sim.kill("ash");
    sim.start("ash");
    sim.run_for(Duration::from_secs(10)).await;
    sim.heal();
    sim.settle().await;
    for name in TREES {
        assert_eq!(sim.via(name).get(key).await.unwrap().unwrap(), "2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_half_stored_flush_that_was_seen_is_written_back() {
    let sim = Sim::with_nodes(TREES).await;
    sim.via("ash").set("key", "old").await.unwrap();
    sim.settle().await;
    sim.drop_messages(Traffic::of(Kind::Control));
    let stores = sim.drop_messages(Traffic::of(Kind::Store));
    assert!(matches!(sim.via("ash").flush_all().await, Err(Failure::Unknown(_))));
    stores.lift();
    assert_eq!(sim.via("ash").get("key").await, Ok(None));

    sim.crash("ash");
    assert_eq!(sim.via("cedar").get("key").await, Ok(None));
}
