//! A cache evicts what is cold, never answers with a stale value, and comes back by itself.

use roundel::command::Backend;
use roundel::events::Event;
use roundel::peer::wire::Kind;
use roundel::settings::Quorum;
use roundel_tests::sim::{Sim, Traffic};

use super::{SECOND, copies, fill, hits, small};
use crate::TREES;

fn assert_within_limit(sim: &Sim) {
    for name in TREES.iter().filter(|name| sim.is_up(name)) {
        let usage = sim.node(name).usage();
        assert!(usage.bytes <= usage.memory_limit, "{name}: {usage:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_lost_one_process_keeps_everything() {
    let sim = small(64, true).await;
    fill(sim.via("ash"), 0..1000, "kept").await;
    for name in TREES {
        sim.kill(name);
        sim.start(name);
        sim.settle().await;
        assert_eq!(copies(&sim, name, 0..1000, "kept"), 1000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_lost_most_or_all_processes_comes_back_with_nothing_stale() {
    for lost in [&TREES[..2], &TREES[1..], &TREES] {
        let sim = small(64, true).await;
        fill(sim.via("ash"), 0..300, "old").await;
        sim.settle().await;
        // A survivor misses the last writes.
        let stale = TREES.into_iter().find(|name| !lost.contains(name)).unwrap_or("cedar");
        sim.isolate(stale);
        fill(sim.via("birch"), 0..300, "new").await;

        lost.iter().for_each(|name| sim.kill(name));
        sim.heal();
        lost.iter().for_each(|name| sim.start(name));
        assert!(sim.settle().await < 15 * SECOND);
        for name in TREES {
            assert_eq!(hits(sim.via(name), 0..300, "new").await, 0);
        }
        fill(sim.via("cedar"), 0..300, "fresh").await;
        assert_eq!(hits(sim.via("ash"), 0..300, "fresh").await, 300);
    }
}

#[tokio::test(start_paused = true)]
async fn keys_read_at_one_replica_survive_a_scan_of_ten_times_the_memory() {
    let (sim, value) = (small(2, true).await, "x".repeat(1000));
    let hot = 0..300;
    fill(sim.via("ash"), hot.clone(), &value).await;
    for first in (1000..21_000).step_by(1000) {
        let found = hits(sim.via("ash").with_quorum(Quorum::Count(1)), hot.clone(), &value).await;
        assert_eq!(found, hot.len(), "after {first} keys");
        fill(sim.via("birch"), first..first + 1000, &value).await;
        assert_within_limit(&sim);
    }
    sim.settle().await;
    assert_eq!(TREES.map(|name| copies(&sim, name, hot.clone(), &value)), [hot.len(); 3]);
}

#[tokio::test(start_paused = true)]
async fn keys_that_come_back_soon_after_their_eviction_survive_a_scan() {
    let (sim, value) = (small(2, true).await, "x".repeat(1000));
    for keys in [0..300, 1000..4000, 0..300, 5000..9000] {
        fill(sim.via("ash"), keys, &value).await;
    }
    assert!(hits(sim.via("birch"), 0..300, &value).await > 150);
}

#[tokio::test(start_paused = true)]
async fn a_working_set_that_moves_displaces_the_old_one() {
    let (sim, value) = (small(2, true).await, "x".repeat(1000));
    for keys in [0..1400, 2000..3400, 4000..5400] {
        let mut found = 0;
        for _ in 0..16 {
            found = 0;
            for number in keys.clone().step_by(20) {
                let batch = number..number + 20;
                match hits(sim.via("ash"), batch.clone(), &value).await {
                    20 => found += 20,
                    _ => fill(sim.via("ash"), batch, &value).await,
                }
            }
        }
        assert!(found > 1400 * 9 / 10, "{found} of {keys:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn memory_follows_the_values_when_their_size_shifts_even_with_a_node_down() {
    for down in [None, Some("cedar")] {
        let sim = small(2, true).await;
        down.inspect(|name| sim.kill(name));
        let mut next = 0;
        for length in [300, 5000, 1000, 3000] {
            let (value, fit) = ("x".repeat(length), (2 << 20) / (length + 100));
            fill(sim.via("ash"), next..next + 3 * fit, &value).await;
            assert_within_limit(&sim);
            let kept = hits(sim.via("birch"), next..next + 3 * fit, &value).await;
            // Reading made these warm, which must not keep the next size out.
            assert!(kept > fit / 8, "{kept} of {length} bytes, where {fit} fit");
            next += 3 * fit;
        }
        assert_eq!(sim.count(Event::MemberDropped), u64::from(down.is_some()));
    }
}

#[tokio::test(start_paused = true)]
async fn an_eviction_never_uncovers_an_older_value() {
    let (sim, value) = (small(2, true).await, "x".repeat(1000));
    fill(sim.via("ash"), 0..100, "old").await;
    sim.settle().await;
    let deaf = sim.drop_messages(Traffic::of(Kind::Store).or(Kind::Merge).to("cedar"));
    let mute = sim.drop_messages(Traffic::of(Kind::Control).from("cedar"));
    fill(sim.via("ash"), 0..100, &value).await;
    fill(sim.via("ash"), 100..4000, &value).await;
    assert!(copies(&sim, "ash", 0..100, &value) < 50 && copies(&sim, "cedar", 0..100, "old") == 100);

    deaf.lift();
    mute.lift();
    hits(sim.via("cedar"), 0..50, &value).await;
    sim.run_for(20 * SECOND).await;
    hits(sim.via("cedar"), 0..100, &value).await;
    assert_eq!(copies(&sim, "cedar", 0..100, "old"), 0);
}
