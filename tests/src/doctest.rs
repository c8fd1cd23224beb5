//! A node of its own for each example in the client's documentation.

use roundel_client::{Client, Result};

use crate::cluster::Cluster;

/// Runs `example` with the address of a fresh node, and panics if it fails.
pub fn with_server(example: impl AsyncFnOnce(&str) -> Result<()>) {
    let cluster = Cluster::start_with(1, &["--cache"]);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(example(&cluster[0].address)).unwrap();
}

/// Like [`with_server`], with a client already connected.
pub fn with_client(example: impl AsyncFnOnce(Client) -> Result<()>) {
    with_server(async |address| example(Client::connect(address).await?).await);
}
