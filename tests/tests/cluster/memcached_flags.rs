//! `roundel memcached`, started as memcached would be.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use roundel_tests::cluster::{Cluster, Ports, Process, Signal, TextClient, roundel, run, wait_until};

/// Runs with `scratch`'s folder as both its working and its temporary folder.
fn memcached(scratch: &Cluster, flags: &str) -> Process {
    let mut command = roundel(&["memcached", "--stop-with-stdin"]);
    command.args(flags.split(' ')).current_dir(scratch.folder()).env("TMPDIR", scratch.folder());
    Process::start(&mut command, &scratch.folder().join("log"))
}

fn connect(address: &str) -> TextClient {
    let mut client = None;
    wait_until("the port opens", || {
        client = TextClient::connect(address).ok();
        client.is_some()
    });
    client.unwrap()
}

#[test]
fn the_flags_keep_their_meanings_and_units() {
    let (scratch, ports) = (Cluster::empty(&[]), Ports::reserve(2));
    let flags = format!("-p {} -l 127.0.0.1 -m 128 -c 50 -I 2m -t1 -U 0 -MF -P pid", ports.port(0));
    let mut servers = [memcached(&scratch, &flags), memcached(&scratch, &format!("--port={}", ports.port(1)))];
    let mut client = connect(&ports.address(0));

    let settings = client.stats("stats settings").unwrap();
    let shown = ["maxbytes", "maxconns", "item_size_max", "num_threads", "evictions"].map(|name| &settings[name]);
    assert_eq!(shown, ["134217728", "50", "2097152", "1", "off"]);
    client.set("k", &"v".repeat(2 << 20)).unwrap();
    assert!(client.ask("flush_all").unwrap().starts_with("CLIENT_ERROR"));
    assert_eq!(fs::read_to_string(scratch.folder().join("pid")).unwrap().trim(), servers[0].pid().to_string());

    let mut neighbour = connect(&ports.address(1));
    assert_eq!(neighbour.get("k").unwrap(), None);
    assert_eq!(neighbour.stats("stats settings").unwrap()["maxbytes"], "67108864");

    for server in &mut servers {
        server.signal(Signal::TERM);
        assert!(server.wait().success());
    }
    assert_eq!(servers[0].output(), "");
    let mut left: Vec<_> = fs::read_dir(scratch.folder()).unwrap().map(|file| file.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["log", "secret"], "like memcached, it leaves nothing behind");
}

#[test]
fn a_unix_socket_replaces_tcp_and_survives_a_crash() {
    let (scratch, ports) = (Cluster::empty(&[]), Ports::reserve(1));
    let path = scratch.folder().join("socket");
    for _ in 0..2 {
        let _killed_at_the_end = memcached(&scratch, &format!("-s socket -a 660 -p {}", ports.port(0)));
        wait_until("the socket opens", || UnixStream::connect(&path).is_ok());
        TextClient::over(UnixStream::connect(&path).unwrap()).set("k", "v").unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);
        assert!(TextClient::connect(&ports.address(0)).is_err());
        run(roundel(&["memcached", "-s"]).arg(&path)).failure(&["already in use"]);
    }
}

#[test]
fn the_long_flags_of_serve_make_it_a_member_of_a_cluster() {
    let mut cluster = Cluster::start_with(1, &["--cache"]);
    cluster[0].client().set("k", "v").unwrap();
    let node = cluster.define(&[]);
    let mut command = roundel(&["memcached", "-l", &node.address, "-m", "256"]);
    command.args(["--peer-listen", &node.peer, "--admin-listen", &node.admin]).args(&node.flags);
    command.arg("--data-dir").arg(&node.data_dir);
    node.spawn_as(command);
    node.wait_ready();
    assert_eq!(node.client().get("k").unwrap().as_deref(), Some("v"));
}

#[test]
fn an_unsupported_flag_says_what_to_use_instead() {
    for (flags, advice) in [
        (&["-d"][..], "systemd"),
        (&["-vS"], "--users-file"),
        (&["--auth-file=users"], "--users-file"),
        (&["-o", "modern"], "--tls-cert"),
        (&["-U", "11211"], "-U 0"),
        (&["-l", "0.0.0.0"], "--allow-anonymous"),
    ] {
        run(roundel(&["memcached"]).args(flags)).failure(&[advice]);
    }
}
