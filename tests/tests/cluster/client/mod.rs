//! The `roundel-client` crate, as an application uses it.

mod access;
mod calls;
mod examples;
mod failover;
mod faults;
mod scripted;

use std::time::{Duration, Instant};

use roundel_client::Client;
use roundel_tests::cluster::PATIENCE;

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A client whose calls do not fail only because the machine is busy.
pub async fn patient_client(address: &str) -> Client {
    Client::builder().deadline(PATIENCE / 2).connect(address).await.unwrap()
}

/// A client that has opened its connection to every node.
async fn connect_to_all(address: &str) -> Client {
    let client = patient_client(address).await;
    until("all nodes are connected", async || client.nodes().iter().all(|node| node.connected)).await;
    client
}
