//! What each `roundel cluster` verb prints, changes and refuses.

use roundel_tests::cluster::{Cluster, Process, http, roundel, run, wait_until};

use super::{assert_filled, fill};

#[track_caller]
fn assert_says(cluster: &Cluster, words: &[&str], phrases: &[&str]) {
    let output = cluster.command(&[&["cluster"], words].concat()).success();
    assert!(phrases.iter().all(|phrase| output.contains(phrase)), "expected {phrases:?} in:\n{output}");
}

#[test]
fn an_operator_looks_previews_and_reshapes() {
    let mut cluster = Cluster::empty(&[]);
    ["east", "west", "north"].iter().for_each(|zone| _ = cluster.add(&["--zone", zone]));
    cluster.settle(3);
    fill(&cluster[0]);
    assert_says(&cluster, &["status"], &["Any 1 more node, or any one whole zone, can fail", "100.0%"]);
    assert_says(&cluster, &["ring"], &["4096 partitions x 3 copies", "33.3%", "COPIES PER KEY"]);
    assert_says(&cluster, &["locate", "item:7"], &["item:7 is in partition", "5 bytes", "local", "n1 > n2"]);
    cluster.command(&["cluster", "locate", &"k".repeat(251)]).failure(&["1 to 250 bytes"]);

    let loner = cluster.define(&["--zone", "east"]);
    let seeds = loner.flags.iter().position(|flag| flag == "--join").unwrap();
    loner.flags.drain(seeds..seeds + 2);
    loner.start();
    let (address, mut client) = (loner.peer.clone(), loner.client());
    client.set("mine", "precious").unwrap();
    cluster.command(&["cluster", "join", &address]).failure(&["holds data"]);
    assert_eq!(client.ask("delete mine").unwrap(), "DELETED");
    assert_says(&cluster, &["join", &address, "--dry-run"], &["2048 partition copies move", "Nothing was changed"]);
    assert!(cluster.status_of("n4").is_null());
    assert_says(&cluster, &["join", &address], &["Done in"]);
    cluster.settle(4);
    assert_filled(&cluster[3]);

    assert_says(&cluster, &["weight", "n4", "3"], &["75.0%", "Done in"]);
    assert_says(&cluster, &["replicas", "2", "--dry-run"], &["no node can fail"]);
    assert_says(&cluster, &["replicas", "4"], &["Done in"]);
    cluster.command(&["cluster", "remove", "n2"]).failure(&["is up", "cluster leave"]);
    cluster.command(&["cluster", "leave", "n9"]).failure(&["no member is named"]);
    cluster.command(&["cluster", "weight", "n1", "0"]).failure(&["1..=1000"]);
    cluster[1].kill();
    assert_says(&cluster, &["status"], &["Down: n2. No key is unavailable", "one more failure"]);
    assert_says(&cluster, &["remove", "n2"], &["Done in"]);
    cluster.settle(3);
    assert_filled(&cluster[2]);
}

#[test]
fn recovery_needs_its_flag_and_shuts_out_the_nodes_that_it_gave_up() {
    let mut cluster = Cluster::start(3);
    fill(&cluster[0]);
    wait_until("n1 has every item", || cluster.status_of("n1")["items"] == super::ITEMS);
    cluster.command(&["cluster", "recover", "--accept-data-loss"]).failure(&["nothing to force"]);
    cluster[1].kill();
    cluster[2].kill();
    assert_says(&cluster, &["status"], &["100% of the keys are unavailable", "roundel cluster recover"]);
    cluster.command(&["cluster", "remove", "n2", "n3"]).failure(&["majority", "cluster recover"]);
    let refused = cluster.command(&["cluster", "recover"]);
    assert!(refused.stdout.contains("may be lost") && refused.stdout.contains("n2, n3"), "{refused:?}");
    refused.failure(&["--accept-data-loss"]);
    assert_says(&cluster, &["recover", "--accept-data-loss"], &["Done in"]);
    cluster.settle(1);
    assert_filled(&cluster[0]);

    cluster[1].run_to_exit().failure(&["gave this node up for lost"]);
    cluster[1].wipe();
    cluster[1].start();
    assert_filled(&cluster[1]);
}

#[test]
fn three_processes_with_one_config_found_one_cluster() {
    let mut cluster = Cluster::empty(&[]);
    (0..3).for_each(|_| _ = cluster.define(&[]));
    let seeds = cluster.seeds();
    run(cluster[0].command().args(["--bootstrap-expect", "3"])).failure(&["all 3 nodes in --join"]);
    for node in &mut cluster.nodes {
        node.flags.truncate(node.flags.iter().position(|flag| flag == "--join").unwrap_or(node.flags.len()));
        node.flags.extend(["--join", &seeds, "--bootstrap-expect", "3"].map(String::from));
        node.spawn();
    }
    cluster.settle(3);
    assert_eq!(cluster.nodes.iter().filter(|node| node.log().contains("this one founds it")).count(), 1);
}

#[test]
fn two_clusters_that_meet_at_a_recycled_address_both_log_why_they_refuse() {
    let mut cluster = Cluster::start(2);
    cluster[1].wipe();
    let stranger = &mut cluster[1];
    stranger.flags.truncate(stranger.flags.iter().position(|flag| flag == "--join").unwrap());
    stranger.start();
    wait_until("both have said why", || cluster.nodes.iter().all(|node| node.log().contains("it belongs to cluster")));
    assert_eq!(cluster.status_of("n2")["up"], false);
}

#[test]
fn changes_need_the_token_a_watch_goes_on_and_the_shell_completes_every_verb() {
    let cluster = Cluster::start(1);
    for path in ["plan", "change", "locate"] {
        assert_eq!(http(&cluster[0].admin, &format!("POST /api/{path}"), &[], "{}").unwrap().0, 401);
    }
    let mut watch = roundel(&["cluster", "status", "--watch", "--json", "--node", &cluster[0].admin]);
    let watch = Process::start(&mut watch, &cluster.folder().join("watch"));
    wait_until("it has printed twice", || watch.output().lines().filter(|line| line.contains("\"n1\"")).count() >= 2);

    let script = run(&mut roundel(&["completions", "bash"])).success();
    for word in ["locate", "leave", "recover", "--dry-run", "--accept-data-loss", "--bootstrap-expect"] {
        assert!(script.contains(word), "{word}");
    }
}
