//! A transfer goes on from where it was, whoever crashes in the middle of it.

use std::time::Duration;

use roundel::events::Event;
use roundel::membership::Movement;
use roundel::peer::wire::Kind;
use roundel_tests::sim::{Fate, Sim, Traffic};

use super::{FIVE, ITEMS, SECOND, count_items, fill, members, under_load};
use crate::TREES;

/// A cluster in which dogwood has received part of its share, slowly.
async fn half_joined() -> Sim {
    let sim = Sim::with_nodes(TREES).await;
    fill(&sim, "ash").await;
    sim.join("dogwood");
    sim.meddle(Traffic::answers_to(Kind::Control).to("dogwood"), Fate::Delay(Duration::from_millis(40)));
    sim.until("the join begins", || sim.map().unwrap().change.is_some()).await;
    let progress = || sim.node("dogwood").transfer_progress().unwrap_or_default();
    sim.until("a third has arrived", || 3 * progress().done > progress().total).await;
    assert!(progress().done < progress().total);
    sim
}

async fn finishes_after_a_crash_of(victim: &str) -> Sim {
    let sim = half_joined().await;
    under_load(&sim, &["birch"], async {
        sim.crash(victim);
        if victim == "dogwood" {
            sim.start(victim);
        }
        sim.until("dogwood is a member", || members(&sim).len() == 4).await;
    })
    .await;
    sim.heal();
    sim.start(victim);
    sim.settle().await;
    assert_eq!(count_items(&sim, "dogwood").await, ITEMS);
    assert_eq!(sim.count(Event::ChangeRolledBack) + sim.count(Event::NewLife), 0);
    sim
}

#[tokio::test(start_paused = true)]
async fn a_transfer_ends_without_a_donor_that_crashed() {
    finishes_after_a_crash_of("cedar").await;
}

#[tokio::test(start_paused = true)]
async fn a_transfer_ends_without_the_driver_that_crashed() {
    finishes_after_a_crash_of("ash").await;
}

#[tokio::test(start_paused = true)]
async fn a_receiver_that_crashed_fetches_only_what_it_lacks() {
    let sim = finishes_after_a_crash_of("dogwood").await;
    let node = sim.node("dogwood");
    let held = node.store().counts().values;
    assert!(node.events().count(Event::RecordRepaired) < held * 3 / 4, "it began again from nothing");
}

#[tokio::test(start_paused = true)]
async fn a_transfer_draws_on_every_donor_and_shows_in_the_status() {
    let sim = half_joined().await;
    let status = sim.status("cedar").await;
    let (transfer, joiner) = (status.transfer.unwrap(), status.nodes.last().unwrap());
    assert!(transfer.total == 3072 && (1024..3072).contains(&transfer.done) && transfer.records > 0, "{transfer:?}");
    assert_eq!((joiner.movement, joiner.share, joiner.target_share), (Some(Movement::Joining), 0.0, 0.75));

    let given = || TREES.map(|name| sim.node(name).events().count(Event::RepairBytes));
    let before = given();
    sim.run_for(SECOND / 2).await;
    assert!(before.iter().zip(given()).all(|(&before, after)| after > before));
}

#[tokio::test(start_paused = true)]
async fn a_join_is_undone_if_the_newcomer_stays_down() {
    let sim = half_joined().await;
    sim.kill("dogwood");
    sim.until("the join is undone", || sim.map().unwrap().change.is_none()).await;
    assert_eq!((members(&sim).len(), count_items(&sim, "ash").await), (3, ITEMS));
    sim.heal();
    sim.start("dogwood");
    sim.until("it has joined after all", || members(&sim) == FIVE[..4]).await;
    assert_eq!(count_items(&sim, "dogwood").await, ITEMS);
}
