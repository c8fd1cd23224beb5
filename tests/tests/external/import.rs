//! `roundel import` and the Rust client, against a real memcached.

use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use roundel_client::{Client, Expiry, Write};
use roundel_tests::cluster::{Cluster, PATIENCE, Ports, Process, TextClient, roundel, wait_until};
use serde_json::Value;

struct Memcached {
    address: String,
    _process: Process,
    _ports: Ports,
}

impl Memcached {
    fn start(beside: &Cluster, flags: &[&str]) -> Self {
        let ports = Ports::reserve(1);
        let mut command = Command::new("memcached");
        command.args(["-u", "nobody", "-l", "127.0.0.1", "-U", "0", "-m", "256", "-p", &ports.port(0).to_string()]);
        let process = Process::start(command.args(flags), &beside.folder().join("memcached.log"));
        wait_until("memcached listens", || TcpStream::connect(ports.address(0)).is_ok());
        Self { address: ports.address(0), _process: process, _ports: ports }
    }

    fn url(&self) -> String {
        format!("memcached://{}", self.address)
    }
}

async fn connect(address: &str) -> Client {
    Client::builder().deadline(PATIENCE).connect(address).await.unwrap()
}

#[tokio::test]
#[ignore = "needs memcached"]
async fn the_client_works_against_a_plain_memcached() {
    let folder = Cluster::empty(&[]);
    let memcached = Memcached::start(&folder, &[]);
    let client = connect(&memcached.address).await;
    roundel_tests::client_contract::check(&client).await;
    assert!(client.scan("").try_next().await.is_err());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs memcached"]
async fn a_memcached_that_is_being_read_is_copied_whole() {
    let cluster = Cluster::start(3);
    let memcached = Memcached::start(&cluster, &[]);
    let (source, target) = (connect(&memcached.address).await, connect(&cluster[0].address).await);
    let mut keys: Vec<_> = (0..30_000).map(|number| format!("key{number}").into_bytes()).collect();
    keys.extend([b"a b%20+\r\n\xff\0".to_vec(), vec![0xfe; 250]]);
    let expiries = [Expiry::Never, Duration::from_secs(600).into(), Duration::from_secs(90 * 86_400).into()];
    let writes = keys.iter().zip(0..).map(|(key, n)| Write::new(key, key).flags(n).expiry(expiries[n as usize % 3]));
    assert!(source.write_many(&writes.collect::<Vec<_>>()).await.iter().all(Result::is_ok));
    target.set("key0", "newer", Expiry::Never).await.unwrap();

    let (reader, read) = (source.clone(), keys[..2000].to_vec());
    let reading = tokio::spawn(async move { while reader.get_many(&read).await.iter().all(Result::is_ok) {} });
    let summary: Value =
        serde_json::from_str(&cluster.command(&["import", &memcached.url(), "--json"]).success()).unwrap();
    reading.abort();
    assert!(summary["stored"] == keys.len() - 1 && summary["kept"] == 1, "{summary}");
    assert_eq!(target.get("key0").await.unwrap().unwrap(), "newer");

    cluster.command(&["import", &memcached.url(), "--overwrite"]).success();
    for (theirs, ours) in source.get_items(&keys).await.into_iter().zip(target.get_items(&keys).await) {
        let (theirs, ours) = (theirs.unwrap().unwrap(), ours.unwrap().unwrap());
        assert_eq!((&theirs.value, theirs.flags), (&ours.value, ours.flags));
        assert!(theirs.expiry.to_unix().abs_diff(ours.expiry.to_unix()) <= 3, "{theirs:?} became {ours:?}");
    }
}

#[tokio::test]
#[ignore = "needs memcached"]
async fn a_cluster_that_stalls_does_not_stall_the_source() {
    let mut cluster = Cluster::start(2);
    let memcached = Memcached::start(&cluster, &[]);
    let source = connect(&memcached.address).await;
    // Their list is more than the sockets can hold.
    let keys: Vec<_> = (0..100_000).map(|number| format!("{number:0200}")).collect();
    let pairs: Vec<_> = keys.iter().map(|key| (key, "v")).collect();
    assert!(source.set_many(&pairs, Expiry::Never).await.iter().all(Result::is_ok));

    cluster[1].pause();
    let mut import = roundel(&["import", &memcached.url(), "--server", &cluster[0].address]);
    let _import = Process::start(&mut import, &cluster.folder().join("import.log"));
    let mut watcher = TextClient::connect(&memcached.address).unwrap();
    wait_until("the import fetches items", || watcher.stats("stats").unwrap()["cmd_get"] != "0");
    assert!(source.with_deadline(PATIENCE / 4).get_many(&keys).await.iter().all(Result::is_ok));
}

#[test]
#[ignore = "needs memcached"]
fn a_source_that_cannot_be_listed_is_an_error() {
    let cluster = Cluster::start(1);
    assert!(cluster.command(&["import", &Memcached::start(&cluster, &[]).url()]).success().contains("0 items"));
    cluster.command(&["import", &Memcached::start(&cluster, &["-X"]).url()]).failure(&["metadump"]);
    cluster.command(&["import", &cluster[0].address]).failure(&["backup and restore"]);
}
