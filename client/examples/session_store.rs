//! Web sessions that survive the loss of a node, and end after half an hour without a request.
//!
//! `cargo run -p roundel-client --example session_store [HOST:PORT]`

use std::time::Duration;

use roundel_client::{Client, Result, Written, decode, encode};
use serde::{Deserialize, Serialize};

const IDLE_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Serialize, Deserialize)]
struct Session {
    user: String,
    cart: Vec<String>,
}

struct Sessions(Client);

impl Sessions {
    /// Returns the id for the cookie.
    async fn log_in(&self, user: &str) -> Result<String> {
        let id = format!("{:032x}", rand::random::<u128>());
        self.0.set_as(key(&id), &Session { user: user.into(), cart: Vec::new() }, IDLE_LIMIT).await?;
        Ok(id)
    }

    /// `None` means logged out. An outage is an error, so it logs nobody out.
    async fn load(&self, id: &str) -> Result<Option<Session>> {
        self.0.get_and_touch(key(id), IDLE_LIMIT).await?.as_deref().map(decode).transpose()
    }

    /// Loses no change made from another tab, and unlike `update_as` never recreates an ended session.
    async fn change(&self, id: &str, change: impl Fn(&mut Session)) -> Result<bool> {
        while let Some(item) = self.0.get_item(key(id)).await? {
            let mut session = decode(&item.value)?;
            change(&mut session);
            if let Written::Stored(_) =
                self.0.compare_and_swap(key(id), encode(&session)?, IDLE_LIMIT, item.cas).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn log_out(&self, id: &str) -> Result<()> {
        self.0.delete(key(id)).await.map(drop)
    }
}

fn key(id: &str) -> String {
    format!("session:{id}")
}

#[tokio::main]
async fn main() -> Result<()> {
    run(&std::env::args().nth(1).unwrap_or("127.0.0.1:11211".into())).await
}

pub async fn run(address: &str) -> Result<()> {
    let sessions = Sessions(Client::connect(address).await?);
    let id = sessions.log_in("ann").await?;

    let add = |product: &'static str| sessions.change(&id, move |session| session.cart.push(product.into()));
    tokio::try_join!(add("tea"), add("milk"))?;
    let session = sessions.load(&id).await?.expect("ann is logged in");
    assert_eq!(session.cart.len(), 2, "both tabs' changes are kept");
    println!("{} has {:?}", session.user, session.cart);

    sessions.log_out(&id).await?;
    assert!(!add("biscuits").await?, "a late request does not bring the session back");
    assert!(sessions.load(&id).await?.is_none());
    Ok(())
}
