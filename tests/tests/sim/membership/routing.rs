//! Fingers as a data path: round a broken link, and in place of links that a large cluster lacks.

use roundel::events::Event;
use roundel::membership::Change;
use roundel::settings::Settings;
use roundel_tests::sim::Sim;

use super::{FIVE, ITEMS, SECOND, count_items, fill, under_load, without_errors};
use crate::TREES;

async fn survives_a_cut_link(names: &[&str], replicas: u8) {
    let sim = Sim::with_settings(names.to_vec(), Settings { replicas: Some(replicas), ..Settings::default() }).await;
    let is_anyone_down = || names.iter().any(|name| sim.node(name).view().unwrap().peers().any(|peer| !peer.is_up()));
    let errors = under_load(&sim, &["ash", "birch"], async {
        sim.cut("ash", "birch");
        for _ in 0..250 {
            sim.run_for(SECOND / 10).await;
            assert!(!is_anyone_down());
        }
    })
    .await;
    assert!(errors.iter().all(|error| error.sent < 2 * SECOND), "{errors:#?}");
    assert!(sim.status("ash").await.nodes.iter().all(|node| node.up));
    assert!(sim.count(Event::Routed) > 0 && sim.count(Event::RouteHops) >= 2 * sim.count(Event::Routed));

    let key = sim.key_on(&["birch"]);
    let location = sim.on("ash", async move |node| node.locate(key.as_bytes()).await).await.unwrap().unwrap();
    let birch = &location.replicas[0];
    assert!(birch.held.is_some() && !birch.is_linked && birch.route.len() >= 2, "{birch:?}");
}

#[tokio::test(start_paused = true)]
async fn one_cut_link_among_three_costs_no_error_and_nobody_looks_down() {
    survives_a_cut_link(&TREES, 3).await;
}

#[tokio::test(start_paused = true)]
async fn one_cut_link_costs_no_error_even_where_the_far_end_has_the_only_copy() {
    survives_a_cut_link(&FIVE, 1).await;
}

#[tokio::test(start_paused = true)]
async fn sixteen_nodes_with_bounded_links_serve_every_key_and_let_a_node_leave() {
    let names: Vec<_> = (1..=16).map(|number| format!("n{number}")).collect();
    let settings = Settings { replicas: Some(1), max_links: 4, ..Settings::default() };
    let sim = Sim::with_settings(names.iter().map(String::as_str), settings).await;
    fill(&sim, "n1").await;
    // A link that an earlier ring wanted is spared for 3 s, and then read for 2 s more.
    sim.run_for(6 * SECOND).await;
    for name in &names {
        assert_eq!(count_items(&sim, name).await, ITEMS);
    }
    let links: usize = sim.status("n16").await.nodes.iter().map(|node| node.links).sum();
    assert!(links <= 16 * 10 && sim.count(Event::Routed) > 0, "{links} links");
    without_errors(&sim, &["n2", "n9"], async { sim.change("n5", Change::Leave("n5".into())).await.unwrap() }).await;
    assert_eq!(count_items(&sim, "n16").await, ITEMS);
}
