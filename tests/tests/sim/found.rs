//! What the random runs have found, each cut down to its story.

use std::time::Duration;

use futures_util::future::join_all;
use roundel::command::Failure;
use roundel::events::Event;
use roundel::membership::Change;
use roundel::peer::wire::Kind;
use roundel::settings::{Quorum, Settings};
use roundel_tests::history::Request;
use roundel_tests::sim::{Sim, Traffic};

use crate::TREES;

const SECOND: Duration = Duration::from_secs(1);

/// Increments through ash from several clients that start a millisecond apart. Returns how many there were.
async fn count_up(sim: &Sim, key: &str, turns: usize) -> usize {
    let client = async |number| {
        sim.run_for(Duration::from_millis(number)).await;
        for _ in 0..turns {
            sim.via("ash").incr(key).await.unwrap();
            sim.run_for(Duration::from_millis(number * number)).await;
        }
    };
    join_all((0..8).map(client)).await.len() * turns
}

#[tokio::test(start_paused = true)]
async fn a_lone_node_loses_no_increment_while_it_renews_its_stamp_lease() {
    let sim = Sim::with_nodes(["ash"]).await;
    sim.via("ash").set("count", "0").await.unwrap();
    sim.run_for(60 * SECOND).await;
    let total = count_up(&sim, "count", 5).await;
    assert_eq!(sim.via("ash").get("count").await, Ok(Some(total.to_string())));
}

#[tokio::test(start_paused = true)]
async fn a_node_left_alone_loses_no_increment_as_it_stops_running_rounds() {
    let sim = Sim::with_nodes(["ash", "birch"]).await;
    sim.via("ash").set("count", "0").await.unwrap();
    sim.change("ash", Change::Leave("birch".into())).await.unwrap();
    sim.run_for(5 * SECOND).await;
    let total = count_up(&sim, "count", 200).await;
    assert_eq!(sim.via("ash").get("count").await, Ok(Some(total.to_string())));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waits_for_a_lease_on_a_slow_disk_keeps_its_deadline() {
    let sim = Sim::with_nodes(TREES).await;
    sim.run_for(60 * SECOND).await;
    sim.disk("ash").set_sync_millis(1500..=1500);
    assert!(matches!(sim.via("ash").set("key", "value").await, Err(Failure::NotApplied(_))));
    sim.via("ash").set("key", "value").await.expect("the lease has been renewed meanwhile");
}

#[tokio::test(start_paused = true)]
async fn a_cache_node_that_restarts_while_leaving_does_not_stall_the_change() {
    let sim = Sim::with_settings(TREES, Settings { cache: Some(true), replicas: Some(1), ..Settings::default() }).await;
    tokio::select! {
        biased;
        result = sim.change("ash", Change::Leave("cedar".into())) => panic!("{result:?} came before the joint map"),
        _ = sim.until("the change begins", || sim.map().unwrap().change.is_some()) => {}
    }
    sim.kill("cedar");
    sim.start("cedar");

    sim.settle().await;
    assert_eq!(sim.map().unwrap().ring.members().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_lone_node_loses_no_increment_while_its_ring_changes() {
    let sim = Sim::with_nodes(["ash"]).await;
    sim.via("ash").set("count", "0").await.unwrap();
    let reshape = async {
        for replicas in [1, 2, 3] {
            sim.change("ash", Change::Replicas(replicas)).await.unwrap();
            sim.run_for(SECOND / 10).await;
        }
    };
    let (total, ()) = tokio::join!(biased; count_up(&sim, "count", 50), reshape);
    assert_eq!(sim.via("ash").get("count").await, Ok(Some(total.to_string())));
}

#[tokio::test(start_paused = true)]
async fn replicas_that_a_split_cache_gives_up_on_have_stopped_serving() {
    for is_paused in [false, true] {
        let settings = Settings { cache: Some(true), replace_after: SECOND, ..Settings::default() };
        let sim = Sim::with_settings(["ash", "birch", "cedar", "elm", "fir"], settings).await;
        let (key, minority) = (&sim.key_on(&["elm", "fir"]), ["elm", "fir"]);
        sim.via("ash").set(key, "old").await.unwrap();
        sim.settle().await;

        sim.partition(&minority);
        minority.iter().filter(|_| is_paused).for_each(|name| sim.pause(name));
        sim.until("the key starts afresh", || sim.count(Event::PartitionEmptied) > 0).await;
        while sim.via("ash").set(key, "new").await.is_err() {}
        minority.iter().for_each(|name| sim.resume(name));
        for _ in 0..50 {
            assert!(sim.via("elm").get(key).await.is_err());
            sim.run_for(SECOND / 10).await;
        }
        let stale = sim.via("elm").with_quorum(Quorum::Count(1)).get(key).await;
        assert_eq!(stale.unwrap().as_deref(), Some("old"), "a weak read is still served");

        // In touch again, but still without the new map.
        sim.heal();
        let maps = sim.drop_messages(Traffic::of(Kind::Control));
        for _ in 0..50 {
            assert!(sim.via("elm").get(key).await.is_err());
            sim.run_for(SECOND / 10).await;
        }
        maps.lift();
        sim.settle().await;
        sim.run_for(SECOND).await;
        assert_eq!(sim.via("elm").get(key).await.unwrap().as_deref(), Some("new"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waits_to_join_and_then_for_a_purge_keeps_its_deadline() {
    let settings = Settings { cache: Some(true), memory: 64 << 10, ..Settings::default() };
    let sim = Sim::with_settings(TREES, settings).await;
    let control = sim.hold_messages(Traffic::of(Kind::Control));
    let deletes = (0..500).map(|number| (format!("gone:{number}"), Request::Delete));
    sim.via("ash").unrecorded().pipeline(deletes.collect()).await;
    sim.kill("cedar");
    sim.start("cedar");
    sim.run_for(SECOND).await;

    // Cedar gets its place in the map just before the write would give up on that.
    let (client, began) = (sim.via("cedar"), sim.unix_time());
    let rejoin = async {
        sim.run_for(SECOND * 14 / 10).await;
        control.lift();
    };
    let _ = tokio::join!(biased; client.set("key", "value"), rejoin);
    assert!(sim.count(Event::WriteSlowed) > 0 && sim.unix_time() - began < 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_leaver_stays_until_the_one_other_node_has_saved_the_last_map() {
    // Each drives the change in one of the two runs.
    for (leaver, stayer) in [("ash", "birch"), ("birch", "ash")] {
        let sim = Sim::with_nodes(["ash", "birch"]).await;
        sim.via("ash").set("key", "value").await.unwrap();
        sim.disk(stayer).set_sync_millis(200..=200);
        sim.disk(leaver).set_sync_millis(1..=1);
        let watch = async {
            sim.until("the leaver has the last map", || {
                sim.ending(leaver).is_some() || sim.node(leaver).view().unwrap().map.ring.members().len() == 1
            })
            .await;
            assert_eq!(sim.node(stayer).view().unwrap().map.ring.members().len(), 1);
        };
        tokio::join!(biased; watch, sim.change(stayer, Change::Leave(leaver.into()))).1.unwrap();
        sim.crash(stayer);
        sim.start(stayer);

        sim.settle().await;
        assert_eq!(sim.map().unwrap().ring.members().len(), 1);
        assert_eq!(sim.via(stayer).get("key").await.unwrap().unwrap(), "value");
    }
}
