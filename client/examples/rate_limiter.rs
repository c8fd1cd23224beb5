//! A limit on requests per user that holds across any number of servers.
//!
//! `cargo run -p roundel-client --example rate_limiter [HOST:PORT]`

use std::time::Duration;

use roundel_client::{Client, Result};
use tokio::task::JoinSet;

#[derive(Clone)]
struct RateLimiter {
    client: Client,
    limit: u64,
    window: Duration,
}

impl RateLimiter {
    /// A user's window opens with their first request, and closes when its counter expires.
    async fn allows(&self, user: &str) -> Result<bool> {
        let count = self.client.increment_or_create(format!("rate:{user}"), 1, self.window).await?;
        Ok(count <= self.limit)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    run(&std::env::args().nth(1).unwrap_or("127.0.0.1:11211".into())).await
}

pub async fn run(address: &str) -> Result<()> {
    let limiter = RateLimiter { client: Client::connect(address).await?, limit: 10, window: Duration::from_secs(60) };
    let user = format!("user-{}", rand::random::<u32>());

    let mut requests = JoinSet::new();
    for _ in 0..50 {
        let (limiter, user) = (limiter.clone(), user.clone());
        requests.spawn(async move { limiter.allows(&user).await });
    }
    let mut allowed = 0;
    for verdict in requests.join_all().await {
        allowed += u64::from(verdict?);
    }
    assert_eq!(allowed, limiter.limit);
    println!("{allowed} of 50 simultaneous requests were let through");
    Ok(())
}
