//! One wrong clock while another node is away, so that no third clock outvotes it.

use std::time::Duration;

use roundel::peer::wire::Kind;
use roundel_tests::sim::{Sim, Traffic};

use crate::TREES;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: i64 = 3_600_000;

async fn restart(sim: &Sim, names: &[&str]) {
    names.iter().for_each(|name| sim.crash(name));
    names.iter().for_each(|name| sim.start(name));
    sim.settle().await;
}

async fn assert_expires_on_time(sim: &Sim, vias: &[&str]) {
    for via in vias {
        sim.via(via).set_for("lease", "held", 4).await.unwrap();
        sim.run_for(2 * SECOND).await;
        assert!(sim.via(via).get("lease").await.unwrap().is_some(), "it expired early on {via}");
        sim.run_for(3 * SECOND).await;
        assert_eq!(sim.via(via).get("lease").await, Ok(None), "it outlived its expiry on {via}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_agreed_time_is_handed_on_through_restarts_in_turn() {
    for skew in [-HOUR, -5000, HOUR] {
        let sim = Sim::with_nodes(TREES).await;
        sim.skew_clock("birch", skew);
        sim.kill("cedar");
        sim.run_for(10 * SECOND).await;
        for name in ["ash", "birch", "ash"] {
            restart(&sim, &[name]).await;
        }
        assert_expires_on_time(&sim, &TREES[..2]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_power_loss_a_clock_that_shows_a_time_long_past_is_not_believed() {
    for skew in [-HOUR, HOUR] {
        let sim = Sim::with_nodes(TREES).await;
        sim.crash("cedar");
        sim.skew_clock("birch", skew);
        restart(&sim, &TREES[..2]).await;
        assert_expires_on_time(&sim, &TREES[..2]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_jumps_in_a_cluster_of_two_is_not_followed() {
    for skew in [-HOUR, HOUR] {
        let sim = Sim::with_nodes(TREES[..2].iter().copied()).await;
        sim.skew_clock("ash", skew);
        assert_expires_on_time(&sim, &TREES[..2]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_clock_of_a_wiped_machine_is_not_counted_twice() {
    let sim = Sim::with_nodes(TREES).await;
    sim.skew_clock("cedar", -HOUR);
    sim.run_for(3 * SECOND).await;
    // Its refill never ends, so the map keeps both its ids.
    let old_id = sim.node("cedar").id();
    sim.wipe("cedar");
    sim.start("cedar");
    sim.until("cedar joins anew", || sim.map().unwrap().target().member(old_id).is_none()).await;
    sim.drop_messages(Traffic::of(Kind::Control).from("cedar"));

    assert_expires_on_time(&sim, &TREES[..2]).await;
    assert!(sim.map().unwrap().change.is_some());
}
