//! The promises about failures, with real processes, sockets and disks.

use std::thread;

use roundel_tests::cluster::{Cluster, Load, wait_until};

#[test]
fn thirty_clients_over_three_nodes_count_to_exactly_100_000() {
    const CLIENTS: usize = 30;
    const TOTAL: usize = 100_000;
    let cluster = Cluster::start(3);
    cluster[0].client().set("counter", "0").unwrap();

    // Each client has a few increments in flight, or a slow disk would make this take minutes.
    let count = |number: usize| {
        let mut client = cluster[number % 3].client();
        let share: Vec<_> = (number..TOTAL).step_by(CLIENTS).collect();
        let mut seen = Vec::new();
        for batch in share.chunks(4 + number % 13) {
            client.send("incr counter 1\r\n".repeat(batch.len())).unwrap();
            let replies = batch.iter().map(|_| client.line().unwrap());
            seen.extend(replies.map(|reply| reply.parse::<usize>().unwrap_or_else(|_| panic!("incr: {reply}"))));
        }
        assert!(seen.is_sorted(), "the counter went backwards for one client");
        seen
    };
    let mut seen: Vec<_> = thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|number| scope.spawn(move || count(number))).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    seen.sort_unstable();
    assert!(seen.into_iter().eq(1..=TOTAL), "each number must be handed out exactly once");
    for node in &cluster.nodes {
        assert_eq!(node.client().get("counter").unwrap().as_deref(), Some("100000"));
    }
}

#[test]
fn killing_one_node_under_load_costs_no_error_on_the_others() {
    let mut cluster = Cluster::start(3);
    let load = Load::through(&cluster.nodes[1..]);
    cluster[0].kill();
    load.advance(200);
    wait_until("n1 is shown as down", || cluster.status_of("n1")["up"] == false);

    cluster[0].start();
    load.advance(50);
    load.finish_without_errors().verify(&cluster[0]);
}

#[test]
fn a_frozen_node_costs_no_error_on_the_others() {
    let mut cluster = Cluster::start(3);
    let load = Load::through(&cluster.nodes[..2]);
    cluster[2].pause();
    load.advance(200);
    cluster[2].resume();
    load.advance(50);
    load.finish_without_errors().verify(&cluster[2]);
}

#[test]
fn killing_every_node_loses_no_acknowledged_write() {
    let mut cluster = Cluster::start(3);
    let load = Load::through(&cluster.nodes);
    load.advance(250);
    // Frozen first, so that none outlives the others.
    cluster.nodes.iter_mut().for_each(|node| node.pause());
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    let written = load.finish();

    cluster.nodes.iter_mut().for_each(|node| node.spawn());
    cluster.nodes.iter_mut().for_each(|node| node.wait_ready());
    cluster.settle(3);
    cluster.nodes.iter().for_each(|node| written.verify(node));
}

#[test]
fn without_a_majority_the_answer_is_an_error_and_never_a_miss() {
    let mut cluster = Cluster::start(3);
    let mut client = cluster[0].client();
    client.set("cart:7", "two apples").unwrap();
    cluster[1].kill();
    cluster[2].kill();
    let reply = client.ask("get cart:7").unwrap();
    assert!(reply.starts_with("SERVER_ERROR not applied:"), "{reply}");

    cluster[1].start();
    wait_until("the key can be read again", || client.get("cart:7").is_ok());
    assert_eq!(client.get("cart:7").unwrap().as_deref(), Some("two apples"));
}

#[test]
fn a_cluster_grows_from_one_node_while_it_serves() {
    let mut cluster = Cluster::start(1);
    let load = Load::through(&cluster.nodes);
    load.advance(200);
    for size in 2..=4 {
        cluster.add(&[]);
        cluster.settle(size);
        load.advance(20);
    }
    let written = load.finish_without_errors();

    cluster[0].kill();
    written.verify(&cluster[3]);
}

#[test]
fn a_rolling_restart_under_load_costs_no_error_on_the_nodes_that_are_up() {
    let mut cluster = Cluster::start(3);
    let mut counted = 0;
    cluster[0].client().set("counter", "0").unwrap();
    for turn in 0..3 {
        let load = Load::through([&cluster[(turn + 1) % 3], &cluster[(turn + 2) % 3]]);
        let mut counter = cluster[(turn + 1) % 3].client();
        thread::scope(|scope| {
            let restart = scope.spawn(|| {
                cluster[turn].stop();
                load.advance(20);
                cluster[turn].start();
                cluster.settle(3);
            });
            while !restart.is_finished() {
                counted += 1;
                assert_eq!(counter.incr("counter", 1).unwrap(), counted);
            }
        });
        load.finish_without_errors().verify(&cluster[turn]);
    }
}
