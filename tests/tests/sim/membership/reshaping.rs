//! Planned changes cost nothing, unsafe ones are refused, and dead members are replaced.

use roundel::events::Event;
use roundel::membership::{Change, ChangeError};
use roundel::node::{Ending, StartError};
use roundel::peer::wire::Kind;
use roundel::settings::Settings;
use roundel::store::Manner;
use roundel_ring::{RingError, Stamp};
use roundel_tests::history::Request;
use roundel_tests::sim::{Fate, Sim, Traffic};

use super::{FIVE, ITEMS, SECOND, count_items, fill, members, under_load, without_errors};
use crate::TREES;

const HEIRS: [&str; 3] = ["dogwood", "elm", "fir"];

fn leave(name: &str) -> Change {
    Change::Leave(name.into())
}

fn remove(name: &str) -> Change {
    Change::Remove(name.into())
}

#[tokio::test(start_paused = true)]
async fn replacing_all_three_owners_under_load_costs_no_error() {
    let sim = Sim::with_nodes(TREES).await;
    fill(&sim, "ash").await;
    without_errors(&sim, &TREES, async { drop(sim.clone().with(HEIRS).await) }).await;
    without_errors(&sim, &HEIRS, async {
        for name in TREES {
            sim.change(name, leave(name)).await.unwrap();
            sim.until("the leaver exits", || matches!(sim.ending(name), Some(Ending::Left))).await;
        }
    })
    .await;
    assert_eq!(members(&sim), HEIRS);
    assert_eq!(count_items(&sim, "fir").await, ITEMS);
}

#[tokio::test(start_paused = true)]
async fn replacing_all_three_owners_across_a_partition_gives_no_stale_read() {
    let sim = Sim::with_nodes(TREES).await.with(HEIRS).await;
    fill(&sim, "ash").await;
    under_load(&sim, &["ash", "cedar", "dogwood", "fir"], async {
        let change = sim.on("elm", async |node| node.change_all(&TREES.map(leave)).await);
        let trouble = async {
            sim.until("the change begins", || sim.map().unwrap().change.is_some()).await;
            sim.partition(&["cedar", "dogwood"]);
            sim.run_for(8 * SECOND).await;
            sim.heal();
        };
        tokio::join!(biased; change, trouble).0.unwrap().unwrap();
        sim.settle().await;
    })
    .await;
    assert_eq!(members(&sim), HEIRS);
    assert_eq!(count_items(&sim, "dogwood").await, ITEMS);
}

#[tokio::test(start_paused = true)]
async fn a_new_proposers_promise_on_one_replica_does_not_fail_the_old_proposers_slow_round() {
    let sim = Sim::with_nodes(TREES).await;
    let (key, client) = (&sim.key_on(&["ash"]), sim.via("ash"));
    client.set(key, "1").await.unwrap();
    sim.run_for(SECOND).await;
    sim.meddle(Traffic::of(Kind::Store).to("birch"), Fate::Delay(SECOND / 4));
    let held = sim.hold_messages(Traffic::of(Kind::Store).to("cedar"));
    let rival = async {
        held.sprung().await;
        let store = sim.node("cedar").store();
        let key = store.hasher.key(key.as_bytes());
        assert!(store.access().shard(key.partition()).promise(&key, Stamp(1 << 62), Manner::Forceful).is_ok());
        held.lift();
    };
    assert_eq!(tokio::join!(biased; client.incr(key), rival).0, Ok(Some(2)));
}

#[tokio::test(start_paused = true)]
async fn proposers_hand_hot_keys_over_without_an_error_when_nodes_take_up_a_map_at_different_times() {
    let sim = Sim::with_nodes(FIVE).await;
    FIVE.iter().for_each(|name| sim.disk(name).set_sync_millis(1..=60));
    without_errors(&sim, &[FIVE; 4].concat(), async {
        for weight in [4, 1, 6, 1, 3, 1, 5, 1] {
            sim.change("cedar", Change::Weight("elm".into(), weight)).await.unwrap();
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_join_and_a_removal_at_once_during_a_partition_leave_one_ring() {
    let sim = Sim::with_nodes(FIVE).await;
    fill(&sim, "ash").await;
    sim.kill("elm");
    sim.add_machine("fir");
    sim.isolate("dogwood");
    sim.start("fir");
    let (near, far) = tokio::join!(biased; sim.change("birch", remove("elm")), sim.change("dogwood", remove("elm")));
    assert!(near.is_err(), "some keys have only one replica on this side");
    assert_eq!(far, Err(ChangeError::MajorityDown));

    sim.heal();
    sim.until("dogwood hears of the join", || sim.node("dogwood").view().unwrap().targets.len() == 6).await;
    let (one, other) = tokio::join!(biased; sim.change("birch", remove("elm")), sim.change("ash", remove("elm")));
    assert!(one.is_ok() || other.is_ok(), "{one:?} {other:?}");
    sim.settle().await;
    assert_eq!(members(&sim), ["ash", "birch", "cedar", "dogwood", "fir"]);
    assert_eq!(count_items(&sim, "dogwood").await, ITEMS);
}

#[tokio::test(start_paused = true)]
async fn shrinking_to_two_and_then_one_keeps_a_write_that_the_last_node_missed() {
    let sim = Sim::with_nodes(TREES).await;
    sim.isolate("ash");
    fill(&sim, "birch").await;
    sim.heal();
    // Its hints go with it.
    sim.kill("birch");
    sim.until("ash reaches cedar", || sim.node("ash").view().unwrap().peers().any(|peer| peer.is_linked())).await;
    sim.run_for(SECOND).await;
    sim.change("cedar", remove("birch")).await.unwrap();
    without_errors(&sim, &["ash"], async {
        sim.change("cedar", leave("cedar")).await.unwrap();
        sim.run_for(8 * SECOND).await;
    })
    .await;
    assert_eq!(sim.change("ash", leave("ash")).await, Err(RingError::LastMember.into()));
    sim.crash("ash");
    sim.start("ash");
    sim.settle().await;
    assert_eq!(count_items(&sim, "ash").await, ITEMS);
}

#[tokio::test(start_paused = true)]
async fn weights_and_replica_counts_change_under_load() {
    let sim = Sim::with_nodes(FIVE).await;
    fill(&sim, "ash").await;
    without_errors(&sim, &["ash", "elm"], async {
        for change in [Change::Replicas(1), Change::Weight("elm".into(), 4), Change::Replicas(5), Change::Replicas(2)] {
            sim.change("cedar", change).await.unwrap();
        }
    })
    .await;
    let nodes = sim.status("ash").await.nodes;
    assert!(nodes.iter().all(|node| node.share == if node.name == "elm" { 1.0 } else { 0.25 }), "{nodes:#?}");
    assert_eq!(count_items(&sim, "birch").await, ITEMS);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_would_lose_data_or_stall_is_refused() {
    let sim = Sim::with_nodes(FIVE).await;
    let ring = sim.map().unwrap().ring.clone();
    assert_eq!(sim.change("ash", remove("elm")).await, Err(ChangeError::IsUp("elm".into())));
    sim.kill("elm");
    assert_eq!(sim.change("ash", leave("elm")).await, Err(ChangeError::IsDown("elm".into())));
    assert_eq!(sim.change("ash", leave("birch")).await, Err(ChangeError::NeedsMember("elm".into())));
    sim.kill("dogwood");
    assert!(matches!(sim.change("ash", remove("elm")).await, Err(ChangeError::WouldLoseData(_))));
    sim.kill("cedar");
    assert_eq!(sim.change("ash", remove("elm")).await, Err(ChangeError::MajorityDown));
    assert_eq!(sim.map().unwrap().target(), &ring);
}

#[tokio::test(start_paused = true)]
async fn losing_one_zone_of_three_costs_no_get_or_set() {
    let sim = Sim::empty(0, Settings::default());
    for (name, zone) in TREES.into_iter().chain(HEIRS).zip(["east", "west", "north"].into_iter().cycle()) {
        sim.add_machine(name);
        sim.configure(name, |settings| settings.zone = zone.into());
        sim.start(name);
    }
    sim.settle().await;
    fill(&sim, "ash").await;
    assert!(sim.status("birch").await.health.zone_loss_tolerated);

    let errors = under_load(&sim, &["birch", "cedar", "fir"], async {
        sim.run_for(SECOND).await;
        sim.crash("ash");
        sim.crash("dogwood");
        sim.run_for(10 * SECOND).await;
    })
    .await;
    let is_atomic = |request: &Request| !matches!(request, Request::Get | Request::Set { .. });
    assert!(errors.iter().all(|error| is_atomic(&error.request) && error.sent < 2 * SECOND), "{errors:#?}");
    let health = sim.status("birch").await.health;
    assert_eq!((health.unavailable_partitions, health.failures_tolerated), (0, 0));

    sim.on("elm", async |node| node.change_all(&["ash", "dogwood"].map(remove)).await).await.unwrap().unwrap();
    assert_eq!(count_items(&sim, "elm").await, ITEMS);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_stays_down_is_replaced_only_while_enough_are_left_and_returns_empty() {
    let sim =
        Sim::with_settings(FIVE[..4].to_vec(), Settings { replace_after: 20 * SECOND, ..Settings::default() }).await;
    fill(&sim, "ash").await;
    let key = &sim.key_on(&["ash"]);
    sim.via("ash").set(key, "doomed").await.unwrap();
    sim.kill("ash");
    assert!(sim.until("ash is replaced", || members(&sim).len() == 3).await > 20 * SECOND);
    assert!(sim.via("birch").delete(key).await.unwrap());
    sim.settle().await;
    assert!(sim.status("birch").await.nodes.iter().all(|node| node.items == ITEMS as u64));

    sim.kill("dogwood");
    sim.run_for(40 * SECOND).await;
    assert_eq!(members(&sim).len(), 3, "two nodes could not hold three copies");
    sim.start("dogwood");
    sim.start("ash");
    sim.settle().await;
    assert_eq!((members(&sim).len(), sim.count(Event::NewLife)), (4, 1));
    assert_eq!((sim.copy_on("ash", key), count_items(&sim, "ash").await), (None, ITEMS));
}

#[tokio::test(start_paused = true)]
async fn a_name_is_printable_and_passes_to_a_stranger_only_while_its_holder_is_down() {
    let sim = Sim::with_nodes(TREES).await;
    fill(&sim, "ash").await;
    sim.add_machine("spare");
    let try_name = async |name: String| {
        sim.configure("spare", |settings| settings.name = Some(name));
        sim.start("spare");
        sim.until("it exits", || sim.ending("spare").is_some()).await;
        sim.ending("spare").unwrap()
    };
    for name in ["a\nb".into(), "x".repeat(129), String::new()] {
        assert!(matches!(try_name(name).await, Ending::Refused(StartError::Ring(RingError::BadLabel(_)))));
    }
    assert!(matches!(try_name("cedar".into()).await, Ending::Refused(StartError::NameTaken(_))));

    sim.kill("cedar");
    sim.start("spare");
    sim.until("the stranger has taken over", || sim.is_ready("spare")).await;
    assert_eq!((members(&sim), count_items(&sim, "spare").await), (TREES.map(String::from).into(), ITEMS));
    sim.start("cedar");
    sim.until("the old holder exits", || sim.ending("cedar").is_some()).await;
    assert!(matches!(sim.ending("cedar"), Some(Ending::Refused(StartError::NameTaken(_)))));
}

#[tokio::test(start_paused = true)]
async fn a_round_in_flight_on_a_node_that_leaves_ends_before_its_successor_begins() {
    // Each takes a turn, since only one end of a link closes it.
    for leaver in FIVE {
        let sim = Sim::with_nodes(FIVE).await;
        let (key, via) = (&sim.key_on(&[leaver]), FIVE.into_iter().find(|&name| name != leaver).unwrap());
        sim.via(via).set(key, "0").await.unwrap();
        let is_changing = || sim.node(via).view().unwrap().map.change.is_some();
        let race = async {
            sim.until("the change begins", is_changing).await;
            let votes = sim.hold_messages(Traffic::answers_to(Kind::Store).to(leaver));
            let after_the_change = async {
                sim.until("the change ends", || !is_changing()).await;
                assert!(votes.caught() > 0);
                let let_go = async {
                    sim.run_for(SECOND / 5).await;
                    votes.lift();
                };
                tokio::join!(biased; async { sim.via(via).incr(key).await }, let_go).0
            };
            tokio::join!(biased; async { sim.via(via).incr(key).await }, after_the_change)
        };
        let (left, (first, second)) = tokio::join!(biased; sim.change(via, leave(leaver)), race);
        assert!(left.is_ok() && first.is_ok() && second.is_ok(), "{leaver}: {left:?}, {first:?}, {second:?}");
        assert_eq!(sim.via(via).get(key).await.unwrap().unwrap(), "2");
    }
}
