//! A lock with a lease, so that a holder that dies does not keep it.
//!
//! A holder that stalls past its lease loses the lock without knowing. Keep the lease well above the
//! work's length, and use a durable cluster: a cache may evict the lock.
//!
//! `cargo run -p roundel-client --example lock [HOST:PORT]`

use std::time::Duration;

use roundel_client::{Cas, Client, Error, Result, Write, Written};

const LEASE: Duration = Duration::from_secs(30);

struct Lock<'a> {
    client: &'a Client,
    key: &'a str,
    token: Cas,
}

impl<'a> Lock<'a> {
    async fn acquire(client: &'a Client, key: &'a str) -> Result<Self> {
        let me = format!("{:032x}", rand::random::<u128>());
        loop {
            match client.write(Write::new(key, &me).expiry(LEASE).if_absent()).await {
                Ok(Written::Stored(token)) => return Ok(Self { client, key, token }),
                Ok(_) | Err(Error::OutcomeUnknown(_)) => {}
                Err(error) => return Err(error),
            }
            // A try whose outcome was unknown may have taken the lock, even some time after it.
            match client.get_item(key).await? {
                Some(holder) if holder.value == me => return Ok(Self { client, key, token: holder.cas }),
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    /// Returns false if the lease had run out. It never releases the lock of a later holder.
    async fn release(self) -> Result<bool> {
        self.client.delete_if_unchanged(self.key, self.token).await
    }
}

/// A read and a write that would lose updates without the lock.
async fn deposit(client: &Client, amount: u64) -> Result<()> {
    let lock = Lock::acquire(client, "lock:balance").await?;
    let balance: u64 = client.get_as("balance").await?.unwrap_or(0);
    client.set_as("balance", &(balance + amount), LEASE).await?;
    assert!(lock.release().await?, "the work took longer than the lease");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    run(&std::env::args().nth(1).unwrap_or("127.0.0.1:11211".into())).await
}

pub async fn run(address: &str) -> Result<()> {
    let client = Client::connect(address).await?;
    client.delete("balance").await?;
    tokio::try_join!(deposit(&client, 1), deposit(&client, 20), deposit(&client, 300))?;
    assert_eq!(client.get_as("balance").await?, Some(321_u64));
    println!("three deposits at once, and none was lost");
    Ok(())
}
