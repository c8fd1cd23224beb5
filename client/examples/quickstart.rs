//! The README's example: `cargo run -p roundel-client --example quickstart [HOST:PORT]`.

use std::time::Duration;

use roundel_client::{Client, Result};

#[tokio::main]
async fn main() -> Result<()> {
    run(&std::env::args().nth(1).unwrap_or("127.0.0.1:11211".into())).await
}

pub async fn run(address: &str) -> Result<()> {
    let client = Client::connect(address).await?;
    let minute = Duration::from_secs(60);

    client.set("greeting", "hello", minute).await?;
    assert_eq!(client.get("greeting").await?.unwrap(), "hello");

    client.set_as("basket", &["tea"], minute).await?;
    let basket = client.update_as("basket", |old| [old.unwrap_or_default(), vec!["milk".to_owned()]].concat()).await?;
    assert_eq!(basket, ["tea", "milk"]);

    let visits = client.increment_or_create("visits", 1, minute).await?;
    println!("visit {visits}: {basket:?}");
    Ok(())
}
