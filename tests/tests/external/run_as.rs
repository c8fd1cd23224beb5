//! `-u`, which only root can use.

use std::fs;

use roundel_tests::cluster::{Ports, Process, Signal, TextClient, roundel, run, wait_until};

#[test]
#[ignore = "needs root"]
fn a_node_started_as_root_serves_as_the_user_it_is_given() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: not run as root");
    }
    run(&mut roundel(&["memcached", "-u", "no-such-user"])).failure(&["no system user"]);

    let (scratch, ports) = (tempfile::tempdir().unwrap(), Ports::reserve(1));
    let mut command = roundel(&["memcached", "--stop-with-stdin", "-u", "nobody", "-p", &ports.port(0).to_string()]);
    let mut server = Process::start(command.env("TMPDIR", "/tmp"), &scratch.path().join("log"));
    wait_until("it serves", || {
        assert_eq!(server.exit_status(), None);
        TextClient::connect(&ports.address(0)).and_then(|mut client| client.set("k", "v")).is_ok()
    });

    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let ids = |field| status.lines().find_map(|line| line.strip_prefix(field)).unwrap().split_whitespace();
    assert!(ids("Uid:").chain(ids("Gid:")).all(|id| id != "0"), "{status}");
    assert_eq!(ids("Groups:").count(), 0, "{status}");
    server.signal(Signal::TERM);
    assert!(server.wait().success());
}
