//! The client under load while real nodes die, freeze and join.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use roundel_client::{Client, Error, Expiry};
use roundel_tests::cluster::Cluster;
use tokio::task::JoinSet;

use super::{connect_to_all, until};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(5);

/// Tasks that each write and read keys of their own, and hold every error to its word: a write that
/// was not applied must never show, and one with an unknown outcome shows once at most.
struct Load {
    rounds: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    tasks: JoinSet<()>,
}

impl Load {
    fn through(client: &Client) -> Self {
        let mut load = Self { rounds: Arc::default(), stop: Arc::default(), tasks: JoinSet::new() };
        for task in 0..16 {
            load.tasks.spawn(work(client.clone(), task, load.rounds.clone(), load.stop.clone()));
        }
        load
    }

    async fn advance(&mut self) {
        let target = self.rounds.load(Relaxed) + 300;
        until("the load advances", async || {
            self.tasks.try_join_next().transpose().unwrap();
            self.rounds.load(Relaxed) >= target
        })
        .await;
    }

    async fn finish(self) {
        self.stop.store(true, Relaxed);
        self.tasks.join_all().await;
    }
}

async fn work(client: Client, task: u32, rounds: Arc<AtomicU64>, stop: Arc<AtomicBool>) {
    let (register, counter) = (format!("register{task}"), format!("counter{task}"));
    let (mut acknowledged, mut unknown_values) = (None, Vec::new());
    let (mut counted, mut unknown_counts) = (0, 0);
    for round in (0_u64..).take_while(|_| !stop.load(Relaxed)) {
        match client.set_as(&register, &round, Expiry::Never).await {
            Ok(()) => acknowledged = Some(round),
            Err(Error::OutcomeUnknown(_)) => unknown_values.push(Some(round)),
            Err(Error::NotApplied(_)) => {}
        }
        let value = client.get_as(&register).await.expect("no read may fail");
        assert!(value == acknowledged || unknown_values.contains(&value), "{value:?} after {acknowledged:?}");

        match client.increment_or_create(&counter, 1, Expiry::Never).await {
            Ok(_) => counted += 1,
            Err(Error::OutcomeUnknown(_)) => unknown_counts += 1,
            Err(Error::NotApplied(_)) => {}
        }
        let both: Result<Vec<_>, _> = client.get_many(&[&counter, &register]).await.into_iter().collect();
        let count = both.expect("no read may fail")[0]
            .as_ref()
            .map_or(0, |digits| str::from_utf8(digits).unwrap().parse().unwrap());
        assert!((counted..=counted + unknown_counts).contains(&count), "{count} after {counted}+{unknown_counts}");
        rounds.fetch_add(1, Relaxed);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn losing_a_node_and_adding_another_fails_no_read() {
    let mut cluster = Cluster::start(3);
    let client = connect_to_all(&cluster[0].address).await.with_deadline(DEFAULT_DEADLINE);
    let mut load = Load::through(&client);
    load.advance().await;

    // The only node that the client was told of.
    cluster[0].kill();
    load.advance().await;

    let newcomer = cluster.add(&[]).address.clone();
    let has_newcomer = || client.nodes().iter().any(|node| node.address == newcomer && node.connected);
    until("the client connects to the newcomer", async || has_newcomer()).await;
    load.advance().await;
    load.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_node_that_freezes_restarts_or_leaves_fails_no_read() {
    let mut cluster = Cluster::start(4);
    let client = connect_to_all(&cluster[0].address).await.with_deadline(DEFAULT_DEADLINE);
    let mut load = Load::through(&client);

    cluster[1].pause();
    load.advance().await;
    cluster[1].restart();
    until("the client is back on every node", async || client.nodes().iter().all(|node| node.connected)).await;
    load.advance().await;

    cluster.settle(4);
    cluster.command_via(1, &["cluster", "leave", "n1"]).success();
    until("the client forgets the node", async || client.nodes().len() == 3).await;
    load.advance().await;
    load.finish().await;
}

#[tokio::test]
async fn a_client_outlives_its_whole_cluster() {
    let mut cluster = Cluster::start_with(1, &["--cache"]);
    let client = connect_to_all(&cluster[0].address).await;
    let first = client.cluster_id();
    cluster[0].wipe();
    cluster[0].start();
    assert_eq!(client.get("k").await, Ok(None));
    assert_ne!(client.cluster_id(), first);
}
