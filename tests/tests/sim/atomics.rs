//! Conditional writes and counters, raced through every node and interrupted at their weakest moments.

use std::time::Duration;

use futures_util::future::join_all;
use roundel::command::Failure;
use roundel::peer::wire::Kind;
use roundel::settings::Settings;
use roundel_tests::history::Request;
use roundel_tests::sim::{Client, Sim, Traffic};

use crate::TREES;

/// Ten on each node.
fn thirty_clients(sim: &Sim) -> Vec<Client> {
    TREES.repeat(10).into_iter().map(|name| sim.via(name)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_cas_token_outlives_the_node_that_gave_it() {
    let sim = Sim::with_nodes(TREES).await;
    let key = &sim.key_on(&["ash"]);
    sim.via("ash").set(key, "one").await.unwrap();
    let (_, token) = sim.via("ash").gets(key).await.unwrap().unwrap();

    sim.kill("ash");
    sim.run_for(Duration::from_secs(2)).await;
    assert_eq!(sim.via("birch").cas(key, "two", token).await, Ok(true));
    assert_eq!(sim.via("cedar").cas(key, "three", token).await, Ok(false));
}

#[tokio::test(start_paused = true)]
async fn of_thirty_racing_clients_exactly_one_wins() {
    let sim = Sim::with_nodes(TREES).await;
    let clients = thirty_clients(&sim);
    let winners = |answers: Vec<Result<bool, Failure>>| answers.into_iter().filter(|won| won.unwrap()).count();
    for lock in 0..20 {
        let key = &format!("lock:{lock}");
        assert_eq!(winners(join_all(clients.iter().map(|client| client.add(key, "mine"))).await), 1);
        let (_, token) = clients[lock].gets(key).await.unwrap().unwrap();
        assert_eq!(winners(join_all(clients.iter().map(|client| client.cas(key, "ours", token))).await), 1);
        assert_eq!(winners(join_all(clients.iter().map(|client| client.delete(key))).await), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn no_increment_is_lost_or_doubled_when_the_proposer_dies() {
    for millis in 100..112 {
        let sim = Sim::with_nodes(TREES).await;
        let key = &sim.key_on(&["ash"]);
        sim.via("ash").set(key, "0").await.unwrap();

        let count = async |name| {
            let mut answers = Vec::new();
            for _ in 0..50 {
                answers.push(sim.via(name).incr(key).await);
            }
            answers
        };
        let strike = async {
            sim.run_for(Duration::from_millis(millis)).await;
            sim.crash("ash");
        };
        let (answers, ()) = tokio::join!(biased; join_all(["ash", "birch", "birch"].map(count)), strike);
        let acknowledged = answers.iter().flatten().filter(|answer| answer.is_ok()).count();
        let unknown = answers.iter().flatten().filter(|answer| matches!(answer, Err(Failure::Unknown(_)))).count();

        let total: usize = sim.via("cedar").get(key).await.unwrap().unwrap().parse().unwrap();
        assert!((acknowledged..=acknowledged + unknown).contains(&total), "{acknowledged} + {unknown} gave {total}");
        assert!(acknowledged >= 98, "birch's clients should lose only what was in flight");
        sim.assert_linearizable();
    }
}

#[tokio::test(start_paused = true)]
async fn plain_and_atomic_writes_to_one_key_are_linearizable() {
    let sim = Sim::with_nodes(TREES).await;
    let mix = async |(number, client): (usize, Client)| {
        for turn in number..number + 60 {
            let value = (1000 * (100 * number + turn)).to_string();
            let request = match (turn % 5, client.gets("key").await.unwrap()) {
                (0, _) => Request::Set { value, expiry: 0 },
                (1, _) => Request::Incr(1),
                (2, _) => Request::Append(format!(" {value}")),
                (3, Some((_, token))) => Request::Cas { value, expiry: 0, token },
                _ => Request::Delete,
            };
            client.ask("key", request).await.expect("all nodes are up");
        }
    };
    join_all(thirty_clients(&sim).into_iter().take(9).enumerate().map(mix)).await;
    sim.assert_linearizable();
}

#[tokio::test(start_paused = true)]
async fn a_half_stored_cas_never_makes_reads_go_back() {
    let sim = Sim::with_nodes(TREES).await;
    let key = &sim.key_on(&["ash"]);
    sim.via("ash").set(key, "old").await.unwrap();
    let (_, token) = sim.via("ash").gets(key).await.unwrap().unwrap();

    sim.drop_messages(Traffic::of(Kind::Control));
    let stores = sim.drop_messages(Traffic::of(Kind::Store).or(Kind::Merge).from("ash"));
    assert!(matches!(sim.via("ash").cas(key, "new", token).await, Err(Failure::Unknown(_))));
    assert_eq!(TREES.map(|name| sim.copy_on(name, key).unwrap()), ["new", "old", "old"]);

    let read_without = async |absent, reader| {
        let silence = sim.drop_messages(Traffic::of(Kind::Ask).or(Kind::Store).or(Kind::Merge).to(absent));
        let value = sim.via(reader).get(key).await.unwrap().unwrap();
        silence.lift();
        value
    };
    assert_eq!(read_without("ash", "birch").await, "old");
    stores.lift();
    assert_eq!(read_without("cedar", "ash").await, "new");
    assert_eq!(read_without("ash", "cedar").await, "new");
}

#[tokio::test(start_paused = true)]
async fn a_forwarded_increment_whose_reply_is_lost_is_unknown_and_applies_once() {
    let sim = Sim::with_nodes(TREES).await;
    let key = &sim.key_on(&["ash"]);
    sim.via("ash").set(key, "0").await.unwrap();

    sim.drop_messages(Traffic::answers_to(Kind::Forward));
    assert!(matches!(sim.via("birch").incr(key).await, Err(Failure::Unknown(_))));
    sim.heal();
    sim.run_for(Duration::from_secs(10)).await;
    assert_eq!(sim.via("cedar").get(key).await.unwrap().unwrap(), "1");
}

#[tokio::test(start_paused = true)]
async fn a_proposer_that_sleeps_for_a_minute_applies_its_increment_at_most_once() {
    // Asleep before the command arrives, then at each later step of its round.
    for millis in 0..10 {
        let sim = Sim::with_nodes(TREES).await;
        let (key, birch) = (&sim.key_on(&["ash"]), sim.via("birch"));
        birch.set(key, "0").await.unwrap();

        sim.drop_messages(Traffic::answers_to(Kind::Forward).from("ash"));
        let doze = async {
            sim.run_for(Duration::from_millis(millis)).await;
            sim.pause("ash");
        };
        let (answer, ()) = tokio::join!(biased; birch.incr(key), doze);
        assert!(matches!(answer, Err(Failure::Unknown(_))), "{answer:?}");
        birch.incr(key).await.expect("another replica takes over");

        sim.run_for(Duration::from_secs(60)).await;
        sim.heal();
        sim.resume("ash");
        sim.settle().await;
        let total = sim.via("ash").get(key).await.unwrap().unwrap();
        assert!(total == "1" || total == "2", "two increments gave {total}");
        sim.assert_linearizable();
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_grown_from_both_sides_of_a_partition_keeps_every_acknowledged_element() {
    let sim = Sim::with_nodes(TREES).await;
    sim.via("ash").set("list", "").await.unwrap();

    let grow = async |name| {
        let (client, mut acknowledged) = (sim.via(name), Vec::new());
        for element in (0..150).map(|number| format!("{name}{number}")) {
            if let Ok(Some((list, token))) = client.gets("list").await
                && client.cas("list", &format!("{list} {element}"), token).await == Ok(true)
            {
                acknowledged.push(element);
            }
            sim.run_for(Duration::from_millis(100)).await;
        }
        acknowledged
    };
    let split = async {
        for name in TREES {
            sim.run_for(Duration::from_secs(1)).await;
            sim.isolate(name);
            sim.run_for(Duration::from_secs(5)).await;
            sim.heal();
        }
    };
    let (acknowledged, ()) = tokio::join!(biased; join_all(TREES.map(grow)), split);

    let list = sim.via("birch").get("list").await.unwrap().unwrap();
    assert!(acknowledged.iter().all(|elements| !elements.is_empty()), "each node had its time in the majority");
    for element in acknowledged.iter().flatten() {
        assert_eq!(list.split(' ').filter(|listed| listed == element).count(), 1, "{element} in {list}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_without_a_quorum_gives_an_error_and_never_a_miss() {
    let sim = Sim::with_nodes(TREES).await;
    sim.isolate("ash");
    sim.run_for(Duration::from_secs(1)).await;
    let ash = sim.via("ash");
    assert!(matches!(ash.get("key").await, Err(Failure::NotApplied(_))));
    assert!(matches!(ash.set("key", "1").await, Err(Failure::NotApplied(_))));
    assert!(matches!(ash.add("key", "2").await, Err(Failure::NotApplied(_))));

    sim.heal();
    sim.settle().await;
    assert_eq!(ash.get("key").await, Ok(None), "what was not applied must stay so");
}

#[tokio::test(start_paused = true)]
async fn short_commands_on_many_long_values_all_apply_once_and_in_order() {
    let settings = Settings { memory: 256 << 20, ..Settings::default() };
    let (sim, long) = (Sim::with_settings(TREES, settings).await, "x".repeat(500_000));
    let client = sim.via("ash").unrecorded();
    let keys: Vec<_> = (0..100).map(|number| format!("long{number}")).collect();
    for key in &keys {
        client.set(key, &long).await.unwrap();
    }
    TREES.iter().for_each(|name| sim.disk(name).set_sync_millis(60..=60));

    let appends = |word: &'static str| keys.iter().map(move |key| (key.clone(), Request::Append(word.into())));
    let answers = client.pipeline(appends(" a").chain(appends(" b")).collect()).await;
    assert_eq!(answers.into_iter().find_map(Result::err), None);
    for key in &keys {
        assert_eq!(client.get(key).await.unwrap().unwrap().strip_prefix(&long), Some(" a b"));
    }
}
