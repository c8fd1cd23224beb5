//! Reshaping clusters of real processes, as an operator would.

mod commands;
mod load;

use roundel_tests::cluster::{Cluster, Node, wait_until};

use self::load::MixedLoad;

const ITEMS: usize = 300;

fn fill(node: &Node) {
    let mut client = node.client();
    let sets: String = (0..ITEMS).map(|number| format!("set item:{number} 0 0 5\r\n{number:05}\r\n")).collect();
    client.send(sets).unwrap();
    (0..ITEMS).for_each(|_| assert_eq!(client.line().unwrap(), "STORED"));
}

#[track_caller]
fn assert_filled(node: &Node) {
    let mut client = node.client();
    let keys: String = (0..ITEMS).map(|number| format!(" item:{number}")).collect();
    client.send(format!("get{keys}\r\n")).unwrap();
    for number in 0..ITEMS {
        assert_eq!(client.line().unwrap(), format!("VALUE item:{number} 0 5"), "through {}", node.name);
        assert_eq!(client.line().unwrap(), format!("{number:05}"));
    }
}

#[test]
fn a_cluster_goes_from_one_node_to_three_to_six_to_three_with_no_client_error() {
    let (mut cluster, mut load) = (Cluster::start(1), MixedLoad::default());
    fill(&cluster[0]);
    load.add_clients(&cluster[0]);
    for size in [3, 6] {
        let newcomers = cluster.nodes.len()..size;
        newcomers.clone().for_each(|_| cluster.define(&[]).spawn());
        for index in newcomers {
            cluster[index].wait_ready();
            load.add_clients(&cluster[index]);
        }
        cluster.settle(size);
        load.advance();
    }
    // The founder leaves through itself, and the others through another node.
    for (leaver, via) in [(0, 0), (1, 3), (2, 5)] {
        load.remove_clients(&cluster[leaver]);
        cluster.command_via(via, &["cluster", "leave", &cluster[leaver].name]).success();
        assert!(cluster[leaver].wait_exit().success());
        load.advance();
    }
    cluster.settle(3);
    load.check();
    cluster.nodes[3..].iter().for_each(assert_filled);
}

#[test]
fn sixteen_nodes_with_bounded_links_serve_every_key_from_every_node() {
    let mut cluster = Cluster::start_with(1, &["--replicas", "1", "--max-links", "4", "--threads", "1"]);
    fill(&cluster[0]);
    (1..16).for_each(|_| _ = cluster.add(&[]));
    cluster.settle(16);
    let total = |field: &str| -> u64 {
        let nodes = cluster.status()["nodes"].as_array().unwrap().clone();
        nodes.iter().map(|node| node["report"][field].as_u64().unwrap_or(16)).sum()
    };
    wait_until("the links to seeds have closed", || total("links") <= 16 * 10);
    let routed = total("routed");
    cluster.nodes.iter().for_each(assert_filled);
    let (links, hops) = (total("links") as f64 / 16.0, total("route_hops") as f64 / total("routed") as f64);
    println!("{links:.1} links per node, {hops:.2} hops per relayed message");
    assert!(links <= 10.0 && total("routed") > routed);
}
