//! `get`, `set`, `delete`, `incr` and `scan`.

use std::process::Stdio;

use roundel_tests::cluster::{Cluster, Finished, Ports, roundel, run, run_with_input};

use super::json;

fn one_node() -> Cluster {
    Cluster::start_with(1, &["--cache"])
}

#[track_caller]
fn assert_miss(finished: Finished) {
    assert_eq!((finished.status.code(), finished.stdout.as_str()), (Some(3), ""), "{finished:#?}");
}

fn sorted(text: &str, separator: char) -> Vec<&str> {
    let mut words: Vec<_> = text.split_terminator(separator).collect();
    words.sort();
    words
}

#[test]
fn any_bytes_pass_through_pipes_unchanged() {
    let cluster = one_node();
    let (key, value) = ("AP8gCg==", (0..=255).chain(*b"\r\n").collect::<Vec<u8>>());
    let direct = |verb| roundel(&[verb, key, "--base64", "--server", &cluster[0].address]);
    run_with_input(&mut direct("set"), &value).success();
    assert_eq!(direct("get").output().unwrap().stdout, value);
    assert_eq!(cluster.command(&["scan", "--base64"]).success(), format!("{key}\n"));
    assert_eq!(json(cluster.command(&["scan", "--json"]))["key_base64"], key);
    assert!(json(cluster.command(&["get", key, "--base64", "--json"]))["value_base64"].is_string());
    cluster.command(&["scan"]).failure(&["1 item", "--base64"]);
}

#[test]
fn a_miss_and_a_failure_exit_differently() {
    let cluster = one_node();
    for verb in ["get", "delete", "incr"] {
        assert_miss(cluster.command(&[verb, "nothing"]));
    }
    cluster.command(&["get", &"k".repeat(251)]).failure(&["250 bytes"]);
    let unused = Ports::reserve(1);
    run(&mut roundel(&["get", "k", "--server", &unused.address(0)])).failure(&["cannot connect", "--server"]);
    run(&mut roundel(&["get", "k", "--server", &cluster[0].admin])).failure(&["--server"]);
    cluster.command(&["get", "k", "--server", &cluster[0].address]).failure(&["both --server and --node"]);
}

#[test]
fn set_takes_flags_an_expiry_and_conditions() {
    let cluster = one_node();
    assert_miss(cluster.command(&["set", "k", "0", "--if-present"]));
    cluster.command(&["set", "k", "1", "--if-absent", "--flags", "7", "--ttl", "45d"]).success();
    assert_miss(cluster.command(&["set", "k", "2", "--if-absent"]));

    let item = json(cluster.command(&["get", "k", "--json"]));
    assert!(item["value"] == "1" && item["flags"] == 7 && item["expires_at"].is_u64(), "{item}");
    let swap = ["set", "k", "3", "--cas", item["cas"].as_str().unwrap()];
    cluster.command(&swap).success();
    assert_miss(cluster.command(&swap));
    assert_eq!(cluster.command(&["get", "k", "k"]).success(), "3\n3\n");
}

#[test]
fn incr_counts_both_ways() {
    let cluster = one_node();
    assert_eq!(cluster.command(&["incr", "n", "5", "--create"]).success(), "5\n");
    assert_eq!(cluster.command(&["incr", "n"]).success(), "6\n");
    assert_eq!(json(cluster.command(&["incr", "n", "-2", "--json"]))["value"], 4);
    cluster.command(&["set", "n", "four"]).success();
    cluster.command(&["incr", "n"]).failure(&["non-numeric"]);
}

#[test]
fn delete_by_prefix_takes_what_scan_shows_and_nothing_else() {
    let cluster = one_node();
    for key in ["a:1", "a:2", "a", "b:1"] {
        cluster[0].client().set(key, "v").unwrap();
    }
    assert_eq!(sorted(&cluster.command(&["scan", "a:", "--values"]).success(), '\n'), ["a:1\tv", "a:2\tv"]);
    assert_eq!(cluster.command(&["scan", "--limit", "3"]).success().lines().count(), 3);
    cluster.command(&["delete", "--prefix", ""]).failure(&["every key"]);
    assert_eq!(json(cluster.command(&["delete", "--prefix", "a:", "--json"]))["deleted"], 2);
    assert_eq!(sorted(&cluster.command(&["scan", "-0"]).success(), '\0'), ["a", "b:1"]);
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let cluster = one_node();
    cluster[0].client().set("k", &"v".repeat(500_000)).unwrap();
    let mut get = roundel(&["get", "k", "--server", &cluster[0].address]);
    let mut child = get.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn an_advertised_address_that_leads_to_another_cluster_is_refused() {
    let other = one_node();
    let cluster = Cluster::start_with(1, &["--cache", "--advertise-client", &other[0].address]);
    cluster.command(&["set", "k", "v"]).failure(&["some other server", "--server"]);
    assert_eq!(other[0].client().get("k").unwrap(), None);
}
