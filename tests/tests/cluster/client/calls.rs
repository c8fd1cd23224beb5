//! Each kind of call, on real nodes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use roundel_client::{Bytes, Cause, Client, Consistency, Contents, Cursor, Error, Expiry, Write};
use roundel_tests::cluster::{Cluster, PATIENCE};
use tokio::sync::oneshot;

use super::{connect_to_all, patient_client, until};

const HOUR: Duration = Duration::from_secs(3600);

async fn one_node() -> (Cluster, Client) {
    let cluster = Cluster::start_with(1, &["--cache"]);
    let client = patient_client(&cluster[0].address).await;
    (cluster, client)
}

async fn a_client_for_each(cluster: &Cluster) -> Vec<Client> {
    join_all(cluster.nodes.iter().map(|node| connect_to_all(&node.address))).await
}

#[tokio::test]
async fn every_operation_does_what_it_says() {
    let cluster = Cluster::start(3);
    let client = connect_to_all(&cluster[0].address).await;
    roundel_tests::client_contract::check(&client).await;

    let longest_binary_key = [b' '; 250];
    client.set(longest_binary_key, "v", HOUR).await.unwrap();
    assert_eq!(client.get(longest_binary_key).await.unwrap().unwrap(), "v");
    let just_connected = patient_client(&cluster[0].address).await;
    assert_eq!(just_connected.stats().await.into_values().flatten().count(), 3);
}

#[tokio::test]
async fn consistency_decides_what_works_with_a_replica_down() {
    let mut cluster = Cluster::start(3);
    let client = connect_to_all(&cluster[0].address).await;
    client.with_consistency(Consistency::All).set("k", "v", HOUR).await.unwrap();
    cluster[1].kill();
    cluster[2].kill();

    assert_eq!(client.with_consistency(Consistency::One).get("k").await.unwrap().unwrap(), "v");
    assert!(matches!(client.with_deadline(Duration::from_millis(300)).get("k").await, Err(Error::NotApplied(_))));
}

#[tokio::test]
async fn racing_updates_lose_nothing_and_keep_flags_and_expiry() {
    let cluster = Cluster::start(3);
    let clients = a_client_for_each(&cluster).await;
    clients[0].write(Write::new("tally", "").flags(9).expiry(HOUR)).await.unwrap();
    let before = clients[0].get_item("tally").await.unwrap().unwrap();

    let racers = clients.iter().cycle().take(30);
    let updates = racers.map(|client| client.update("tally", |old| [old.unwrap(), b"|"].concat()));
    assert!(join_all(updates).await.iter().all(Result::is_ok));

    let after = clients[0].get_item("tally").await.unwrap().unwrap();
    assert_eq!((after.value.len(), after.flags, after.expiry), (30, 9, before.expiry));
}

#[tokio::test]
async fn a_stampede_computes_once() {
    let cluster = Cluster::start(3);
    let (clients, computed) = (a_client_for_each(&cluster).await, AtomicU32::new(0));
    let compute = || async { format!("computation {}", computed.fetch_add(1, Ordering::Relaxed)) };
    let callers = clients.iter().cycle().take(60).map(|client| client.get_or_insert_with("page", HOUR, compute));
    for value in join_all(callers).await {
        assert_eq!(value.unwrap(), "computation 0");
    }
}

#[tokio::test]
async fn a_computation_that_fails_or_is_dropped_lets_the_next_caller_in() {
    let (cluster, _) = one_node().await;
    let client = Client::builder().lease(HOUR).connect(&cluster[0].address).await.unwrap();
    let failure = Error::NotApplied(Cause::Refused("the database is down".into()));
    let failed = client.get_or_try_insert_with("k", HOUR, || async { Err::<Bytes, _>(failure.clone()) }).await;
    assert_eq!(failed, Err(failure));

    let (started, has_started) = oneshot::channel();
    let endless = client.get_or_insert_with("k", HOUR, || {
        started.send(()).unwrap();
        std::future::pending::<Bytes>()
    });
    tokio::select! {
        _ = endless => unreachable!(),
        started = tokio::time::timeout(PATIENCE, has_started) => started.unwrap().unwrap(),
    }

    let next = tokio::time::timeout(PATIENCE, client.get_or_insert_with("k", HOUR, || async { "third" })).await;
    assert_eq!(next.unwrap().unwrap(), "third");
}

#[tokio::test]
async fn a_value_computed_before_a_delete_is_not_stored() {
    let (_cluster, client) = one_node().await;
    let compute = || async {
        assert_eq!(client.get("k").await, Ok(None), "the placeholder is no value");
        client.delete("k").await.unwrap();
        "outdated"
    };
    assert_eq!(client.get_or_insert_with("k", HOUR, compute).await.unwrap(), "outdated");
    assert_eq!(client.get("k").await, Ok(None));
}

#[tokio::test]
async fn a_value_that_outlasts_its_lease_is_still_stored() {
    let (cluster, _) = one_node().await;
    let client = Client::builder().lease(Duration::ZERO).connect(&cluster[0].address).await.unwrap();
    let compute = || async {
        until("the placeholder expires", async || cluster[0].client().get("k").unwrap().is_none()).await;
        "slow"
    };
    client.get_or_insert_with("k", HOUR, compute).await.unwrap();
    assert_eq!(client.get("k").await.unwrap().unwrap(), "slow");
}

#[tokio::test]
async fn a_scan_gives_each_matching_key_once_and_can_be_resumed() {
    let cluster = Cluster::start_with(4, &["--cache"]);
    let client = connect_to_all(&cluster[0].address).await;
    let pairs: Vec<_> = (0..9000).map(|n| (format!("{} {n}", ["red", "blue"][n % 2]), n.to_string())).collect();
    assert!(client.set_many(&pairs, Expiry::Never).await.iter().all(Result::is_ok));
    let red = pairs.into_iter().step_by(2).map(|(key, value)| (Bytes::from(key), Bytes::from(value)));
    let red: BTreeMap<_, _> = red.collect();

    let found: Vec<_> = client.scan("red ").map_ok(|entry| (entry.key, entry.value)).try_collect().await.unwrap();
    assert_eq!(found.len(), red.len());
    assert_eq!(BTreeMap::from_iter(found), red);

    let (mut keys, mut cursor) = (Vec::new(), Cursor::START);
    while let Some(page) = client.scan_pages("red ", Contents::Keys, cursor).try_next().await.unwrap() {
        keys.extend(page.entries.into_iter().map(|entry| entry.key));
        cursor = page.next;
        if cursor.0 >= 20 {
            break;
        }
    }
    for page in client.scan_pages("red ", Contents::Keys, cursor).try_collect::<Vec<_>>().await.unwrap() {
        keys.extend(page.entries.into_iter().map(|entry| entry.key));
    }
    keys.sort();
    assert!(keys.iter().eq(red.keys()));
}
