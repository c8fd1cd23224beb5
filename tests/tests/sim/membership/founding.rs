//! One cluster from one config, and admitting a node that was started without a seed.

use std::collections::BTreeSet;

use roundel::membership::ChangeError;
use roundel::settings::Settings;
use roundel_ring::ClusterId;
use roundel_tests::sim::Sim;

use super::{FIVE, ITEMS, SECOND, cache, count_items, fill, members};
use crate::TREES;

fn start_identically(sim: &Sim, name: &str) {
    sim.configure(name, |settings| {
        (settings.seeds, settings.bootstrap_expect) = (TREES.map(|seed| format!("{seed}:7211")).into(), Some(3));
    });
    sim.start(name);
}

async fn bootstrapped(seed: u64, names: &[&str], settings: Settings) -> Sim {
    let sim = Sim::empty(seed, settings);
    names.iter().for_each(|name| sim.add_machine(name));
    names.iter().for_each(|name| start_identically(&sim, name));
    let is_whole = || {
        assert!(clusters(&sim).len() <= 1, "seed {seed} founded two clusters");
        names.iter().all(|name| sim.is_ready(name))
    };
    sim.until("all are members", is_whole).await;
    sim
}

fn clusters(sim: &Sim) -> BTreeSet<ClusterId> {
    sim.names()
        .iter()
        .filter(|name| sim.is_ready(name))
        .map(|name| sim.node(name).view().unwrap().map.cluster)
        .collect()
}

fn wipe_and_start(sim: &Sim, names: &[&str]) {
    names.iter().for_each(|name| sim.wipe(name));
    names.iter().for_each(|name| start_identically(sim, name));
}

#[tokio::test(start_paused = true)]
async fn nodes_started_together_with_one_config_found_one_cluster() {
    for seed in 0..4 {
        let names = &FIVE[..3 + seed as usize % 3];
        let sim = bootstrapped(seed, names, Settings::default()).await;
        assert_eq!(members(&sim), names);
        sim.switch_off();
    }
}

#[tokio::test(start_paused = true)]
async fn a_wiped_founder_that_is_cut_off_founds_nothing_and_later_rejoins() {
    let sim = bootstrapped(0, &TREES, Settings::default()).await;
    let (cluster, founder) = (clusters(&sim), &sim.map().unwrap().ring.members()[0].name.clone());
    fill(&sim, founder).await;
    sim.isolate(founder);
    wipe_and_start(&sim, &[founder]);
    sim.run_for(30 * SECOND).await;
    assert!(sim.node(founder).view().is_none());
    sim.heal();
    sim.settle().await;
    assert_eq!((clusters(&sim), count_items(&sim, founder).await), (cluster, ITEMS));
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_lost_most_data_dirs_starts_again_only_once_every_seed_answers() {
    let sim = bootstrapped(0, &TREES, cache()).await;
    fill(&sim, "ash").await;
    sim.wipe("cedar");
    wipe_and_start(&sim, &["birch"]);
    sim.run_for(20 * SECOND).await;
    assert!(sim.via("ash").get("key").await.is_err(), "cedar might only be cut off");

    start_identically(&sim, "cedar");
    sim.settle().await;
    assert_eq!(members(&sim), TREES);
    assert_eq!(count_items(&sim, "ash").await, 0, "the survivor's copies may be stale");
    fill(&sim, "cedar").await;
}

#[tokio::test(start_paused = true)]
async fn a_cache_whose_data_dirs_are_lost_one_after_another_founds_itself_again() {
    let sim = bootstrapped(0, &TREES, cache()).await;
    let old = clusters(&sim);
    wipe_and_start(&sim, &["birch", "cedar"]);
    sim.run_for(2 * SECOND).await;
    assert!(sim.node("birch").view().is_some(), "it has heard of the old cluster");
    wipe_and_start(&sim, &["ash"]);
    sim.until("all are members", || TREES.iter().all(|name| sim.is_ready(name))).await;
    assert!(clusters(&sim).len() == 1 && clusters(&sim) != old);
    fill(&sim, "cedar").await;
}

#[tokio::test(start_paused = true)]
async fn a_store_that_lost_most_data_dirs_waits_for_an_operator() {
    let sim = bootstrapped(0, &TREES, Settings::default()).await;
    fill(&sim, "ash").await;
    sim.settle().await;
    wipe_and_start(&sim, &["birch", "cedar"]);
    sim.run_for(20 * SECOND).await;
    assert!(!sim.is_ready("birch") && !sim.is_ready("cedar"));
    super::recovery::recover(&sim, "ash").await;
    sim.settle().await;
    assert_eq!((members(&sim).len(), count_items(&sim, "cedar").await), (3, ITEMS));
}

#[tokio::test(start_paused = true)]
async fn a_running_node_is_admitted_unless_it_holds_data() {
    let sim = Sim::with_nodes(["ash"]).await;
    fill(&sim, "ash").await;
    for (name, seeds) in [("birch", vec![]), ("cedar", vec!["elsewhere:7211".into()]), ("hoarder", vec![])] {
        sim.add_machine(name);
        sim.configure(name, |settings| settings.seeds = seeds);
        sim.start(name);
    }
    sim.until("the loners are ready", || sim.is_ready("birch") && sim.is_ready("hoarder")).await;
    sim.via("hoarder").set("treasure", "gold").await.unwrap();
    let admit = async |name: &str| {
        let address = format!("{name}:7211");
        sim.on("ash", async move |node| node.admit_node(&address).await).await.unwrap()
    };
    assert!(
        matches!(admit("hoarder").await, Err(ChangeError::CannotJoin { cause, .. }) if cause.contains("holds data"))
    );
    assert_eq!(sim.via("hoarder").get("treasure").await.unwrap().as_deref(), Some("gold"));
    sim.kill("hoarder");
    for name in ["birch", "cedar", "birch"] {
        admit(name).await.unwrap();
    }
    sim.crash("birch");
    sim.start("birch");
    sim.settle().await;
    assert_eq!((members(&sim), count_items(&sim, "birch").await), (TREES.map(String::from).into(), ITEMS));
}
