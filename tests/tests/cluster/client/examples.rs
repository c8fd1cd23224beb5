//! The programs in `client/examples`, which check their own results.

#![allow(dead_code, reason = "each example's `main` is unused here")]

use roundel_tests::cluster::Cluster;

#[path = "../../../../client/examples/lock.rs"]
mod lock;
#[path = "../../../../client/examples/quickstart.rs"]
mod quickstart;
#[path = "../../../../client/examples/rate_limiter.rs"]
mod rate_limiter;
#[path = "../../../../client/examples/session_store.rs"]
mod session_store;

#[tokio::test]
async fn the_examples_run() {
    let cluster = Cluster::start(3);
    quickstart::run(&cluster[0].address).await.unwrap();
    session_store::run(&cluster[1].address).await.unwrap();
    rate_limiter::run(&cluster[2].address).await.unwrap();
    lock::run(&cluster[0].address).await.unwrap();
}

#[test]
fn the_readme_shows_the_quickstart() {
    let (_comment, program) = include_str!("../../../../client/examples/quickstart.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../../../client/README.md").contains(program));
}
