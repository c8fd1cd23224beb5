//! `get`, `set`, `delete` and `incr`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use roundel_client::{Cas, Client, Consistency, Contents, Cursor, Expiry, Write, Written};
use serde_json::json;

use super::DataError;
use super::error::success_if;
use super::load::Retry;
use super::progress::{Progress, items};
use super::target::Target;
use super::text::{self, Output, Style, escaped};
use crate::settings::LARGEST_VALUE;

#[derive(Debug, clap::Args)]
pub struct Get {
    /// With several keys, a newline follows each value
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<OsString>,
    /// Replicas to read: one, quorum, all or a number [default: the node's setting]
    #[arg(long, value_name = "LEVEL")]
    consistency: Option<Consistency>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    target: Target,
}

impl Get {
    pub async fn run(self) -> Result<ExitCode, DataError> {
        let keys = self.style.keys(&self.keys)?;
        let client = at_level(self.target.connect().await?, self.consistency);
        let items = client.get_items(&keys).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut output = Output::new();
        let end = if keys.len() > 1 || output.is_terminal { "\n" } else { "" };
        for (key, item) in keys.iter().zip(&items) {
            let object = || self.style.object(key).with("found", item.is_some());
            match item {
                Some(item) if self.style.json => {
                    let details = object().with_details(item.value.len(), item.flags, item.expiry, item.cas);
                    output.json(details.with_bytes("value", &item.value))?;
                }
                Some(item) => output.bytes(&item.value, end)?,
                None if self.style.json => output.json(object())?,
                None => not_found(key),
            }
        }
        output.flush()?;
        Ok(success_if(items.iter().all(Option::is_some)))
    }
}

#[derive(Debug, clap::Args)]
pub struct Set {
    key: OsString,
    /// [default: all of standard input]
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    /// How long the item lives, such as 90s, 15m or 7d; 0 is for ever
    #[arg(long, value_name = "TIME", value_parser = text::ttl, default_value = "0")]
    ttl: Expiry,
    /// The number that memcached clients keep with a value
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    flags: u32,
    /// Store only if the key has no value
    #[arg(long, group = "condition")]
    if_absent: bool,
    /// Store only if the key has a value
    #[arg(long, group = "condition")]
    if_present: bool,
    /// Store only if the item still has this token, from `get --json`
    #[arg(long, group = "condition", value_name = "TOKEN")]
    cas: Option<u64>,
    /// Replicas to wait for: any, one, quorum, all or a number [default: the node's setting]
    #[arg(long, value_name = "LEVEL", conflicts_with = "condition")]
    consistency: Option<Consistency>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    target: Target,
}

impl Set {
    pub async fn run(self) -> Result<ExitCode, DataError> {
        let key = self.style.key(&self.key)?;
        let client = at_level(self.target.connect().await?, self.consistency);
        let value = self.value.map_or_else(standard_input, |value| Ok(value.into_encoded_bytes()))?;
        let write = Write::new(&key, &value).flags(self.flags).expiry(self.ttl);
        let write = match self.cas {
            Some(token) => write.if_unchanged(Cas(token)),
            None if self.if_absent => write.if_absent(),
            None if self.if_present => write.if_present(),
            None => write,
        };
        let written = client.write(write).await?;
        let object = self.style.object(&key).with("stored", written.is_stored());
        match written {
            Written::Stored(cas) if self.style.json => Output::say(object.with_cas(cas))?,
            _ if self.style.json => Output::say(object)?,
            Written::Stored(_) => {}
            Written::Exists if self.if_absent => eprintln!("not stored: {} has a value", escaped(&key)),
            Written::Exists => eprintln!("not stored: {} has changed", escaped(&key)),
            Written::Missing => eprintln!("not stored: {} has no value", escaped(&key)),
        }
        Ok(success_if(written.is_stored()))
    }
}

fn standard_input() -> Result<Vec<u8>, DataError> {
    if io::stdin().is_terminal() {
        eprintln!("Type the value, then Ctrl-D.");
    }
    let mut value = Vec::new();
    match io::stdin().take(LARGEST_VALUE as u64 + 1).read_to_end(&mut value) {
        Ok(length) if length <= LARGEST_VALUE => Ok(value),
        Ok(_) => Err(DataError::Cannot(format!("no cluster takes a value over {} MiB", LARGEST_VALUE >> 20))),
        Err(error) => Err(DataError::Cannot(format!("cannot read the value from standard input: {error}"))),
    }
}

#[derive(Debug, clap::Args)]
pub struct Delete {
    #[arg(required_unless_present = "prefix", value_name = "KEY")]
    keys: Vec<OsString>,
    /// Delete every key that starts with this; `roundel scan PREFIX` shows them first
    #[arg(long, conflicts_with = "keys")]
    prefix: Option<OsString>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    target: Target,
}

impl Delete {
    pub async fn run(self) -> Result<ExitCode, DataError> {
        if let Some(prefix) = &self.prefix {
            return self.under(&self.style.key(prefix)?).await;
        }
        let keys = self.style.keys(&self.keys)?;
        let outcomes = self.target.connect().await?.delete_many(&keys).await;
        for (key, outcome) in keys.iter().zip(&outcomes) {
            match outcome {
                Ok(deleted) if self.style.json => {
                    Output::say(self.style.object(key).with("deleted", *deleted))?;
                }
                Ok(false) => not_found(key),
                Err(error) if keys.len() > 1 => eprintln!("{}: {error}", escaped(key)),
                Ok(true) | Err(_) => {}
            }
        }
        let all_deleted = outcomes.iter().all(|outcome| *outcome == Ok(true));
        let gravest = outcomes.into_iter().filter_map(Result::err).max_by_key(|error| error.is_outcome_unknown());
        gravest.map_or(Ok(success_if(all_deleted)), |error| Err(error.into()))
    }

    async fn under(&self, prefix: &[u8]) -> Result<ExitCode, DataError> {
        // An unset shell variable must not empty the cluster.
        if prefix.is_empty() {
            return Err(DataError::Cannot("an empty --prefix would delete every key; use flush_all for that".into()));
        }
        let client = self.target.connect_for_bulk().await?;
        let mut progress = Progress::new("Deleting", Cursor::END.0.into());
        let mut pages = client.scan_pages(prefix, Contents::Keys, Cursor::START);
        let mut deleted = 0;
        while let Some(page) = pages.try_next().await? {
            let mut keys: Vec<_> = page.entries.into_iter().map(|entry| entry.key).collect();
            let mut retry = Retry::default();
            while !keys.is_empty() {
                let outcomes = client.delete_many(&keys).await;
                for (_, outcome) in retry.settle(&mut keys, outcomes).await {
                    deleted += u64::from(outcome?);
                }
            }
            progress.show(page.next.0.into(), deleted);
        }
        drop(progress);
        match self.style.json {
            true => Output::say(json!({ "deleted": deleted }))?,
            false => Output::say(format!("Deleted {}.", items(deleted)))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Debug, clap::Args)]
pub struct Incr {
    key: OsString,
    /// How much to add; a negative number subtracts, stopping at 0
    #[arg(default_value = "1", allow_negative_numbers = true, value_parser = step)]
    by: Step,
    /// Start a missing counter from 0
    #[arg(long)]
    create: bool,
    /// How long a counter made by --create lives; 0 is for ever
    #[arg(long, value_name = "TIME", value_parser = text::ttl, default_value = "0", requires = "create")]
    ttl: Expiry,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Up(u64),
    Down(u64),
}

fn step(text: &str) -> Result<Step, std::num::ParseIntError> {
    text.strip_prefix('-').map_or_else(|| text.parse().map(Step::Up), |digits| digits.parse().map(Step::Down))
}

impl Incr {
    pub async fn run(self) -> Result<ExitCode, DataError> {
        let key = self.style.key(&self.key)?;
        let client = self.target.connect().await?;
        let count = match self.by {
            Step::Up(by) if self.create => Some(client.increment_or_create(&key, by, self.ttl).await?),
            Step::Up(by) => client.increment(&key, by).await?,
            Step::Down(by) => {
                if self.create {
                    client.add(&key, "0", self.ttl).await?;
                }
                client.decrement(&key, by).await?
            }
        };
        match count {
            _ if self.style.json => Output::say(self.style.object(&key).with("value", count))?,
            Some(count) => Output::say(count)?,
            None => eprintln!("not found: {}; --create starts a counter", escaped(&key)),
        }
        Ok(success_if(count.is_some()))
    }
}

pub fn at_level(client: Client, consistency: Option<Consistency>) -> Client {
    consistency.map(|level| client.with_consistency(level)).unwrap_or(client)
}

fn not_found(key: &[u8]) {
    eprintln!("not found: {}", escaped(key));
}
