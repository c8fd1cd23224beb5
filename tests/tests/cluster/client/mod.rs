//! The `roundel-client` crate, as an application uses it.

mod faults;
mod scripted;

use std::time::{Duration, Instant};

use roundel_client::Client;

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A client that has opened its connection to every node.
async fn connect_to_all(address: &str) -> Client {
    let client = Client::connect(address).await.unwrap();
    until("all nodes are connected", async || client.nodes().iter().all(|node| node.connected)).await;
    client
}
