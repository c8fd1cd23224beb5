//! Forced recovery saves all that is left, never answers from less, and shuts the lost nodes out.

use roundel::membership::{ChangeError, Plan};
use roundel::node::{Ending, StartError};
use roundel_ring::PARTITIONS;
use roundel_tests::sim::{Fate, Sim, Traffic};

use super::{FIVE, ITEMS, SECOND, count_items, fill, item, members};
use crate::TREES;

pub async fn recover(sim: &Sim, via: &str) -> Plan {
    let recovery = sim.on(via, async |node| {
        let plan = node.plan_recovery().await?;
        node.recover(&plan.fenced).await.map(|()| plan)
    });
    recovery.await.unwrap().unwrap()
}

/// Breaks one block early in the log, and starts the node again.
fn restart_with_damage(sim: &Sim, name: &str) {
    sim.kill(name);
    let disk = sim.disk(name);
    let has_canary = |file: &String| Some((file.clone(), disk.read(file).windows(6).position(|it| it == b"canary")?));
    let (file, at) = disk.files().iter().find_map(has_canary).unwrap();
    disk.tamper(&file, |bytes| bytes[at] ^= 1);
    sim.start(name);
}

#[tokio::test(start_paused = true)]
async fn one_survivor_of_three_goes_on_and_the_lost_majority_is_fenced_when_it_returns() {
    let sim = Sim::with_nodes(TREES).await;
    fill(&sim, "ash").await;
    sim.settle().await;
    sim.kill("ash");
    assert_eq!(
        sim.on("cedar", async |node| node.plan_recovery().await).await,
        Some(Err(ChangeError::NothingToRecover))
    );
    sim.kill("birch");
    assert!(sim.status("cedar").await.health.needs_recovery(false));
    let plan = recover(&sim, "cedar").await;
    assert_eq!((plan.fenced, plan.doubtful_partitions), (vec!["ash".into(), "birch".into()], PARTITIONS));
    assert_eq!(count_items(&sim, "cedar").await, ITEMS);
    sim.via("cedar").set("key", "recovered").await.unwrap();

    // Cut off, the two carry on by themselves, through maps of their own.
    sim.isolate("cedar");
    sim.start("ash");
    sim.start("birch");
    sim.run_for(5 * SECOND).await;
    sim.via("ash").unrecorded().set("key", "astray").await.unwrap();
    sim.join("dogwood");
    sim.cut("cedar", "dogwood");
    sim.run_for(5 * SECOND).await;
    sim.kill("dogwood");
    sim.heal();
    let is_fenced = |name| matches!(sim.ending(name), Some(Ending::Refused(StartError::Fenced(_))));
    sim.until("both have stopped", || is_fenced("ash") && is_fenced("birch")).await;
    assert_eq!(sim.via("cedar").get("key").await.unwrap().as_deref(), Some("recovered"));
    sim.isolate("ash");
    sim.start("ash");
    sim.until("it refuses to start", || is_fenced("ash")).await;

    sim.heal();
    sim.wipe("ash");
    sim.start("ash");
    sim.settle().await;
    assert_eq!((members(&sim).len(), count_items(&sim, "ash").await), (2, ITEMS));
}

#[tokio::test(start_paused = true)]
async fn keys_with_one_copy_left_are_errors_and_never_misses_until_they_are_saved() {
    let sim = Sim::with_nodes(FIVE).await;
    fill(&sim, "ash").await;
    sim.settle().await;
    let is_doubtful =
        |(key, _): &(String, String)| sim.replicas_of(key).iter().filter(|name| name.as_str() > "cedar").count() == 2;
    let (key, value) = (0..ITEMS).map(item).find(is_doubtful).unwrap();
    sim.kill("dogwood");
    sim.kill("elm");
    let read = async |via: &str| {
        while members(&sim).len() > 3 {
            let answer = sim.via(via).unrecorded().get(&key).await;
            assert!(answer.is_err() || answer == Ok(Some(value.clone())), "{answer:?}");
            sim.run_for(SECOND / 200).await;
        }
    };
    let (plan, ..) = tokio::join!(biased; recover(&sim, "birch"), read("ash"), read("birch"), read("cedar"));
    assert!(plan.doubtful_partitions > 0 && plan.lost_partitions == 0, "{plan:?}");
    assert_eq!(count_items(&sim, "ash").await, ITEMS);
}

#[tokio::test(start_paused = true)]
async fn writes_that_only_two_damaged_logs_hold_are_salvaged() {
    let sim = Sim::with_nodes(TREES).await;
    sim.via("ash").set("canary", "sings").await.unwrap();
    // Until every copy is in a block of its own: damage to the last block passes for a torn tail.
    sim.run_for(SECOND).await;
    sim.kill("ash");
    fill(&sim, "birch").await;
    restart_with_damage(&sim, "birch");
    restart_with_damage(&sim, "cedar");
    sim.start("ash");
    sim.run_for(8 * SECOND).await;
    assert_eq!(sim.status("ash").await.health.stranded_partitions, PARTITIONS);

    assert!(recover(&sim, "ash").await.fenced.is_empty());
    assert_eq!(sim.node("ash").store().counts().values, ITEMS as u64 + 1);
    sim.settle().await;
    assert_eq!(count_items(&sim, "cedar").await, ITEMS);
}

#[tokio::test(start_paused = true)]
async fn a_lone_node_with_a_damaged_log_starts_only_to_be_salvaged() {
    let sim = Sim::with_nodes(["ash"]).await;
    sim.via("ash").set("canary", "sings").await.unwrap();
    fill(&sim, "ash").await;
    restart_with_damage(&sim, "ash");
    sim.until("it refuses", || matches!(sim.ending("ash"), Some(Ending::Refused(StartError::OnlyCopyDamaged(_)))))
        .await;
    sim.configure("ash", |settings| settings.salvage = true);
    sim.start("ash");
    sim.run_for(3 * SECOND).await;
    assert!(sim.via("ash").unrecorded().get(&item(0).0).await.is_err());
    recover(&sim, "ash").await;
    assert_eq!(count_items(&sim, "ash").await, ITEMS);
}

#[tokio::test(start_paused = true)]
async fn a_second_disk_lost_before_the_first_refill_is_announced_needs_a_recovery_that_loses_nothing() {
    let sim = Sim::with_nodes(TREES).await;
    fill(&sim, "ash").await;
    sim.settle().await;
    let is_changing = |name: &&str| sim.node(name).view().is_some_and(|view| view.map.change.is_some());
    sim.wipe("birch");
    sim.start("birch");
    sim.until("all know of the refill", || ["ash", "cedar", "birch"].iter().all(is_changing)).await;
    sim.meddle(Traffic::map_decisions(), Fate::LastWord);
    sim.until("the driver has ended it", || !TREES.iter().all(is_changing)).await;
    let (driver, survivor) = if is_changing(&"ash") { ("cedar", "ash") } else { ("ash", "cedar") };
    sim.wipe(driver);
    sim.heal();
    sim.start(driver);

    sim.run_for(20 * SECOND).await;
    assert!(sim.status(survivor).await.health.needs_recovery(false));
    recover(&sim, survivor).await;
    sim.settle().await;
    assert_eq!(count_items(&sim, survivor).await, ITEMS);
}
