//! `bench`.

use std::io::{Write, read_to_string};
use std::net::TcpStream;

use roundel_tests::cluster::Cluster;

use super::json;

#[test]
fn bench_reports_percentiles_and_leaves_only_keys_that_expire() {
    let cluster = Cluster::start_with(1, &["--cache"]);
    let text = cluster.command(&["bench", "--duration", "200ms", "--keys", "50", "--batch", "4"]).success();
    assert!(text.contains("p99.9") && text.contains("0 misses"), "{text}");

    let keys = cluster.command(&["scan", "--json"]).success();
    assert_eq!(keys.lines().count(), 50);
    assert!(keys.lines().all(|line| line.contains("roundel-bench:") && !line.contains("null")), "{keys}");
}

#[test]
fn a_fixed_rate_is_never_exceeded() {
    let cluster = Cluster::start_with(1, &["--cache"]);
    let words = ["bench", "--duration", "1", "--rate", "100", "--writes", "0", "--keys", "10", "--json"];
    let results = json(cluster.command(&words));
    assert!((1..=100).contains(&results["reads"]["calls"].as_u64().unwrap()), "{results}");
    assert!(results["reads"]["p50_us"].as_u64() <= results["reads"]["max_us"].as_u64());
    assert_eq!(results["writes"]["calls"], 0);
}

#[test]
fn one_client_calls_every_node_of_a_ring_that_is_larger_than_its_replicas() {
    let cluster = Cluster::start_with(5, &["--cache"]);
    cluster.command(&["bench", "--duration", "2", "--rate", "500", "--writes", "0", "--keys", "200"]).success();
    for node in &cluster.nodes {
        let mut stream = TcpStream::connect(&node.address).unwrap();
        stream.write_all(b"stats\r\nquit\r\n").unwrap();
        let stats = read_to_string(stream).unwrap();
        assert!(stats.contains("STAT cmd_get ") && !stats.contains("STAT cmd_get 0\r"), "{stats}");
    }
}
