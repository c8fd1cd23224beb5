//! `import`: copies a running memcached, by listing its keys and fetching their items.

use std::pin::pin;
use std::process::ExitCode;
use std::time::Instant;

use futures_util::{TryStreamExt, stream};
use roundel_client::{Cause, Client, Error, Write};

use super::DataError;
use super::load::{self, Tally, Writers};
use super::metadump::{KeyList, Keys, unreadable};
use super::progress::Progress;
use super::target::{BULK_DEADLINE, MEMCACHED_PORT, Target};
use crate::cli::values::Address;

#[derive(Debug, clap::Args)]
pub struct Import {
    /// The server to copy, which must be memcached 1.6 or later
    #[arg(value_name = "memcached://HOST:PORT", value_parser = source_address)]
    source: String,
    /// Replace the values of keys that the cluster already has
    #[arg(long)]
    overwrite: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

fn source_address(url: &str) -> Result<String, &'static str> {
    let address = url.strip_prefix("memcached://").unwrap_or(url).trim_end_matches('/').parse::<Address>();
    let address = address.map_err(|_| "expected memcached://HOST:PORT: one server, with no login")?;
    Ok(address.or_port(MEMCACHED_PORT).to_string())
}

impl Import {
    pub async fn run(self) -> Result<ExitCode, DataError> {
        let started = Instant::now();
        let mut writers = Writers::connect(&self.target).await?;
        let source = Client::builder().deadline(BULK_DEADLINE).connect(&self.source).await.map_err(at_source)?;
        if source.cluster_id().is_some() {
            return Err(DataError::Cannot(format!("{} is a Roundel node; use backup and restore", self.source)));
        }
        let expected = source.stats().await.into_values().find_map(|stats| stats.ok()?.get("curr_items")?.parse().ok());
        let keys = KeyList::fetch(&self.source)?;
        let mut progress = Progress::new("Importing", expected.unwrap_or(0));
        let copies = stream::iter(keys).map_ok(|keys| copy(source.clone(), writers.take_turn(), keys, self.overwrite));
        let (mut tallies, mut total) = (pin!(load::in_parallel(copies)), Tally::default());
        while let Some(tally) = tallies.try_next().await? {
            total += tally;
            progress.show(total.total(), total.total());
        }
        drop(progress);
        total.report("Imported", started, self.json)
    }
}

async fn copy(source: Client, target: Client, keys: Keys, overwrite: bool) -> Result<Tally, DataError> {
    let keys: Vec<_> = keys.iter().collect();
    let found = source.get_items(&keys).await;
    let (mut tally, mut writes) = (Tally::default(), Vec::with_capacity(keys.len()));
    for (key, item) in keys.iter().zip(&found) {
        match item {
            Ok(Some(item)) => writes.push(Write::new(key, &item.value).flags(item.flags).expiry(item.expiry)),
            Ok(None) => tally.gone += 1,
            // memcached's meta commands cannot name a key of over 186 bytes that holds a space.
            Err(Error::NotApplied(cause @ Cause::Refused(_))) => tally.refuse(key, cause),
            Err(error) => return Err(at_source(error.clone())),
        }
    }
    tally += load::store(&target, writes, overwrite).await?;
    Ok(tally)
}

fn at_source(error: Error) -> DataError {
    unreadable(error.cause())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_is_one_plain_server() {
        assert_eq!(source_address("memcached://cache/").as_deref(), Ok("cache:11211"));
        assert_eq!(source_address("[::1]:7").as_deref(), Ok("[::1]:7"));
        for bad in ["redis://cache:6379", "memcached://", "memcached://ann:pw@cache", "memcached://a,b"] {
            assert!(source_address(bad).is_err(), "{bad}");
        }
    }
}
