//! Starting and stopping a node, and the one line that each mistake gets.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixDatagram;

use roundel_tests::cluster::{Cluster, PATIENCE, Signal, http, roundel, run, wait_until};
use serde_json::Value;

#[test]
fn a_taken_port_is_named_with_its_flag() {
    let mut cluster = Cluster::empty(&[]);
    let node = cluster.define(&[]);
    // The node claims its ports in the reverse of this order, and reports the first that is taken.
    let _admin = TcpListener::bind(&node.admin).unwrap();
    node.run_to_exit().failure(&[&node.admin, "already in use", "--admin-listen"]);
    let _peer = UdpSocket::bind(&node.peer).unwrap();
    node.run_to_exit().failure(&[&node.peer, "already in use", "--peer-listen"]);
    let _client = TcpListener::bind(&node.address).unwrap();
    node.run_to_exit().failure(&[&node.address, "already in use", "another --listen"]);
}

#[test]
fn a_data_dir_in_use_is_left_alone() {
    let mut cluster = Cluster::start(1);
    cluster[0].client().set("k", "v").unwrap();
    let taken = cluster[0].data_dir.display().to_string();
    cluster.define(&["--data-dir", &taken]).run_to_exit().failure(&[&taken, "in use", "--data-dir"]);
    assert_eq!(cluster[0].client().get("k").unwrap().as_deref(), Some("v"));
}

#[test]
fn a_node_with_the_wrong_secret_is_refused_and_told_where_the_right_one_is() {
    let mut cluster = Cluster::start(1);
    let wrong = cluster.file("wrong", "x".repeat(40));
    cluster.define(&["--secret-file", &wrong]).run_to_exit().failure(&["different cluster secret", "data dir"]);
    wait_until("the refusal is logged", || cluster[0].log().contains("different cluster secret"));
    cluster.settle(1);

    cluster[1].flags.retain(|flag| *flag != wrong);
    cluster[1].flags.pop();
    cluster[1].start();
    cluster.settle(2);
}

#[test]
fn the_founder_makes_the_secret_and_a_joiner_must_be_given_it() {
    let mut cluster = Cluster::empty(&[]);
    cluster.define(&[]).flags.clear();
    cluster[0].start();
    let (seed, secret) = (cluster.seeds(), cluster[0].data_dir.join("secret").display().to_string());

    let joiner = cluster.define(&[]);
    joiner.flags = vec!["--join".into(), seed];
    joiner.run_to_exit().failure(&["--join needs the cluster's secret", "`secret` in its data dir"]);
    joiner.flags.extend(["--secret-file".into(), format!("{secret}.missing")]);
    joiner.run_to_exit().failure(&["secret.missing does not exist", "`secret` in its data dir"]);
    joiner.flags.extend(["--secret-file".into(), secret]);
    joiner.start();

    joiner.stop();
    joiner.flags.clear();
    joiner.run_to_exit().failure(&["was last run with a --secret-file"]);
}

#[test]
fn a_setting_that_conflicts_with_the_clusters_is_refused() {
    let mut cluster = Cluster::start(1);
    for (flags, named) in
        [(&["--cache"][..], "--cache"), (&["--replicas", "2"], "--replicas"), (&["--name", "n1"], "n1")]
    {
        cluster.define(flags).run_to_exit().failure(&[named]);
        cluster.nodes.pop().unwrap().wipe();
    }
    cluster.settle(1);

    cluster[0].client().set("k", "v").unwrap();
    cluster[0].stop();
    run(cluster[0].command().arg("--cache")).failure(&["--cache"]);
    cluster[0].start();
    assert_eq!(cluster[0].client().get("k").unwrap().as_deref(), Some("v"));
}

#[test]
fn a_setting_that_makes_no_sense_stops_the_node_before_it_makes_a_data_dir() {
    let mut cluster = Cluster::empty(&[]);
    let node = cluster.define(&[]);
    for (flags, phrase) in [
        (&["--memory", "4096"][..], "with its unit"),
        (&["--memory", "64MiB", "--max-value", "32MiB"], "four times as much --memory"),
        (&["--read-quorum", "any"], "expected one, quorum, all"),
        (&["--advertise", "0.0.0.0:7211"], "nobody can connect"),
        (&["--listen", "a:b"], "expected HOST:PORT"),
        (&["--threads", "0"], "--threads"),
        (&["--tls-key", "key.pem"], "needs --tls-cert"),
        (&["--config", "/nonexistent/roundel.toml"], "cannot read the config file"),
    ] {
        run(node.command().args(flags)).failure(&[phrase]);
    }
    run(node.command().env("ROUNDEL_WEIGHT", "heavy")).failure(&["ROUNDEL_WEIGHT=\"heavy\""]);
    assert!(!node.data_dir.exists());
}

#[test]
fn a_flag_beats_a_variable_which_beats_a_config_file_saved_on_windows() {
    let mut cluster = Cluster::start(1);
    let secret = fs::read_to_string(cluster.secret_file()).unwrap();
    cluster.file("pasted", format!("\u{feff}{}\r\n\r\n", secret.trim()));
    let settings = format!(
        "\u{feff}# Saved by Notepad\r\nname = 'file'\r\nzone = 'file'\r\nmax_value = '2 KiB'\r\n\
         secret-file = 'pasted'\r\njoin = ['{}']\r\n",
        cluster.seeds()
    );
    let config = cluster.file("roundel.toml", &settings);
    let node = cluster.define(&[]);
    node.flags.clear();
    let mut command = node.command();
    command.envs(
        [("CONFIG", &*config), ("NAME", "variable"), ("ZONE", "variable"), ("JOIN", ""), ("MEMROY", "1GiB")]
            .map(|(name, value)| (format!("ROUNDEL_{name}"), value)),
    );
    node.spawn_as(command);
    node.wait_ready();

    assert!(node.log().contains("did you mean ROUNDEL_MEMORY?"), "{}", node.log());
    assert!(node.client().set("k", &"v".repeat(2049)).unwrap_err().to_string().contains("too large"));
    cluster.settle(2);
    assert_eq!(cluster.status_of("n2")["zone"], "variable");

    cluster.file("roundel.toml", settings.replace("zone", "zoen"));
    run(&mut roundel(&["serve", "--config", &config])).failure(&["roundel.toml line 3", "`zoen`", "`zone`"]);
}

#[test]
fn a_node_tells_systemd_logs_json_and_stops_cleanly_on_either_signal() {
    let mut cluster = Cluster::empty(&["--log-format", "json", "--threads", "1"]);
    let (notices, pid_file) = (cluster.folder().join("notify"), cluster.folder().join("pid"));
    let systemd = UnixDatagram::bind(&notices).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let await_notice = |wanted: &str| {
        let mut notice = [0; 256];
        while systemd.recv(&mut notice).map(|length| notice[..length].trim_ascii() != wanted.as_bytes()).unwrap() {}
    };

    let node = cluster.define(&["--pid-file", pid_file.to_str().unwrap()]);
    for signal in [Signal::TERM, Signal::INT] {
        let mut command = node.command();
        command.env("NOTIFY_SOCKET", &notices);
        node.spawn_as(command);
        await_notice("READY=1");
        assert!(node.is_ready());
        assert_eq!(fs::read_to_string(&pid_file).unwrap().trim(), node.pid().to_string());
        let mut idle = node.client();
        idle.set("k", "v").unwrap();

        node.signal(signal);
        await_notice("STOPPING=1");
        assert!(node.wait_exit().success());
        assert!(!pid_file.exists());
    }
    let lines: Vec<Value> = node.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["level"] == "INFO"), "{lines:#?}");
    assert!(lines.iter().any(|line| line["message"] == "ready" && line["clients"] == node.address));
}

#[test]
fn a_node_is_not_ready_until_it_has_joined() {
    let mut cluster = Cluster::empty(&[]);
    cluster.define(&[]);
    let joiner = cluster.define(&[]);
    joiner.spawn();
    wait_until("the joiner says why it is not ready", || {
        http(&joiner.admin, "GET /ready", &[], "").is_ok_and(|(status, why)| status == 503 && why.contains("joining"))
    });
    cluster.command(&["cluster", "wait", "--nodes", "2", "--timeout", "100ms"]).failure(&["gave up after 100ms"]);

    cluster[0].start();
    cluster[1].wait_ready();
    cluster.settle(2);
}

#[test]
fn the_status_shows_every_node_and_says_when_it_cannot() {
    let mut cluster = Cluster::start_with(3, &["--zone", "east"]);
    cluster[0].client().set("k", "v").unwrap();
    wait_until("every node has the item", || {
        ["n1", "n2", "n3"].iter().all(|name| cluster.status_of(name)["items"] == 1)
    });
    let (first, last) = (cluster.status_of("n1"), cluster.status_of("n3"));
    assert_eq!([&first["zone"], &first["tombstones"], &first["links"]], [&Value::from("east"), &0.into(), &2.into()]);
    assert!(!first["digest"].is_null() && first["digest"] == last["digest"]);

    cluster[2].kill();
    let table = cluster.command(&["cluster", "status"]).success();
    let row = |name| table.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(row("n1").contains(" up ") && row("n3").contains(" down "), "{table}");
    cluster.command(&["cluster", "wait", "--timeout", "0s"]).failure(&["no answer from n3"]);
    cluster.command_via(2, &["cluster", "status"]).failure(&["no node answers at", "--node"]);
    run(&mut roundel(&["cluster", "status", "--node", &cluster[0].address])).failure(&["--admin-listen"]);
}
