//! A name that changes under a client, through an `/etc/hosts` that only the sandbox sees.

use std::fs;
use std::process::Command;

use roundel_client::Client;
use roundel_tests::cluster::{Cluster, run, wait_until};

use super::network::enter_sandbox;

#[test]
#[ignore = "needs root and iproute2"]
fn a_client_follows_a_name_that_fails_and_then_misleads() {
    if !enter_sandbox() {
        return;
    }
    let mut cluster = Cluster::empty(&[]);
    let hosts = cluster.file("hosts", "127.0.0.2 store.test\n");
    run(Command::new("ip").args(["link", "set", "lo", "up"])).success();
    run(Command::new("mount").args(["--bind", &hosts, "/etc/hosts"])).success();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    cluster.define(&[]).address = "127.0.0.2:11211".into();
    cluster[0].start();
    let client = runtime.block_on(Client::connect("store.test")).unwrap();
    runtime.block_on(client.set("key", "value", roundel_client::Expiry::Never)).unwrap();

    cluster[0].kill();
    cluster[0].address = "127.0.0.3:11211".into();
    cluster[0].start();
    for wrong in ["", "127.0.0.2 store.test\n"] {
        fs::write(&hosts, wrong).unwrap();
        assert!(runtime.block_on(client.get("key")).is_err());
    }
    fs::write(&hosts, "127.0.0.3 store.test\n").unwrap();
    wait_until("the client finds the node", || matches!(runtime.block_on(client.get("key")), Ok(Some(_))));
}
