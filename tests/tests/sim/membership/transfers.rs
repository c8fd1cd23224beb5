//! A transfer goes on from where it was, whoever crashes in the middle of it.

use std::time::Duration;

use roundel::events::Event;
use roundel::membership::{Change, Movement};
use roundel::peer::wire::Kind;
use roundel::settings::Quorum;
use roundel_ring::{Slot, Stamp};
use roundel_tests::history::Request;
use roundel_tests::sim::{Fate, Sim, Traffic};

use super::{FIVE, ITEMS, SECOND, count_items, fill, item, members, under_load};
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

#[tokio::test(start_paused = true)]
async fn a_flush_that_hides_records_from_a_transfer_comes_in_their_place() {
    for millis in 0..6 {
        let sim = Sim::with_nodes(["ash"]).await;
        fill(&sim, "ash").await;
        sim.join("birch");
        sim.until("birch starts", || sim.map().unwrap().change.is_some()).await;
        let come_within = async |left: usize| {
            while sim.node("birch").transfer_progress().is_none_or(|it| it.total - it.done > left) {
                sim.run_for(SECOND / 1000).await;
            }
        };

        // During the last lot, a flush that has got no further than the donor.
        come_within(64).await;
        sim.run_for(millis * SECOND / 1000).await;
        let (donor, newcomer) = (sim.node("ash"), sim.node("birch"));
        donor.store().flush(Stamp::new(donor.clock().next_tick(), Slot(0)));
        come_within(0).await;
        let has_all = (0..ITEMS).all(|number| sim.copy_on("birch", &item(number).0).is_some());
        assert!(has_all || newcomer.store().flushed() == donor.store().flushed(), "after {millis} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn weak_writes_that_only_a_leaving_replica_has_are_transferred() {
    let sim = Sim::with_nodes(FIVE).await;
    let on_elm = (0..ITEMS).map(item).filter(|(key, _)| sim.replicas_of(key).contains(&"elm".into()));
    let sets: Vec<_> = on_elm.map(|(key, value)| (key, Request::Set { value, expiry: 0 })).collect();
    sim.drop_messages(Traffic::of(Kind::Store).or(Kind::Merge).from("elm"));
    let answers = sim.via("elm").with_quorum(Quorum::Count(1)).pipeline(sets).await;
    assert!(answers.iter().all(Result::is_ok));

    sim.change("ash", Change::Leave("elm".into())).await.unwrap();
    sim.settle().await;
    assert_eq!(count_items(&sim, "ash").await, answers.len());
}
