//! Identity is a stored id. Addresses and names may change, go stale, or pass to strangers.

use roundel::events::Event;
use roundel_tests::sim::Sim;

use super::{ITEMS, SECOND, count_items, fill, members};
use crate::TREES;

#[tokio::test(start_paused = true)]
async fn a_cluster_restarted_on_new_addresses_forms_again_and_moves_nothing() {
    let sim = Sim::with_nodes(TREES).await.with(["dogwood"]).await;
    fill(&sim, "ash").await;
    sim.settle().await;
    let (ring, moved) = (sim.map().unwrap().ring.clone(), sim.count(Event::PartitionTransferred));
    let (ashs, birchs) = (sim.address("ash"), sim.address("birch"));
    sim.names().iter().for_each(|name| sim.kill(name));
    sim.move_to("ash", &birchs);
    sim.move_to("birch", &ashs);
    sim.move_to_new_address("cedar");
    sim.move_to_new_address("dogwood");
    sim.names().iter().for_each(|name| sim.start(name));
    sim.settle().await;

    assert_eq!((&sim.map().unwrap().ring, sim.count(Event::PartitionTransferred)), (&ring, moved));
    assert_eq!(count_items(&sim, "ash").await, ITEMS);
    assert!(sim.status("cedar").await.nodes.iter().all(|node| node.addresses.peer == sim.address(&node.name)));
}

#[tokio::test(start_paused = true)]
async fn a_seed_name_that_fails_and_then_misleads_is_tried_until_it_is_right() {
    let sim = Sim::with_nodes(["ash"]).await;
    sim.add_machine("birch");
    sim.configure("birch", |settings| settings.seeds = vec!["seed:7211".into()]);
    sim.start("birch");
    for address in [None, Some("10.0.0.99:7211")] {
        sim.resolve("seed:7211", address);
        sim.run_for(10 * SECOND).await;
        assert!(sim.is_up("birch") && sim.node("birch").view().is_none());
    }
    sim.resolve("seed:7211", Some(&sim.address("ash")));
    sim.settle().await;
    assert_eq!(members(&sim), ["ash", "birch"]);
}

/// Gives cedar's address to a node with the same secret and these seeds.
async fn with_a_squatter(seeds: Vec<String>) -> Sim {
    let sim = Sim::with_nodes(TREES).await;
    fill(&sim, "ash").await;
    sim.kill("cedar");
    sim.add_machine("squatter");
    sim.move_to("squatter", &sim.address("cedar"));
    sim.configure("squatter", |settings| settings.seeds = seeds);
    sim.start("squatter");
    sim.run_for(15 * SECOND).await;
    let status = sim.status("ash").await;
    assert!(status.nodes.len() == 3 && status.nodes.iter().all(|node| node.up == (node.name != "cedar")));
    assert_eq!(count_items(&sim, "ash").await, ITEMS);
    sim
}

#[tokio::test(start_paused = true)]
async fn another_clusters_node_on_a_freed_address_is_kept_apart() {
    let sim = with_a_squatter(Vec::new()).await;
    let status = sim.status("squatter").await;
    assert_eq!((status.nodes.len(), status.nodes[0].items, status.nodes[0].links), (1, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_node_still_waiting_for_its_own_cluster_is_not_drawn_in_by_a_freed_address() {
    let sim = with_a_squatter(vec!["elsewhere:7211".into()]).await;
    assert!(sim.node("squatter").view().is_none());
}
