//! Writing items in bulk, for `restore` and `import`.
//!
//! Unlike the client, this repeats a write whose outcome is unknown: the aim is that the key holds
//! a value afterwards, and writing the same one twice does no harm to that.

use std::ops::AddAssign;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::{Stream, TryStreamExt};
use roundel_client::{Cause, Client, Error, Write, Written};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::DataError;
use super::progress::items;
use super::target::Target;
use super::text::{Output, escaped};

/// Enough to keep every node busy while one batch waits for a disk.
const BATCHES_AT_ONCE: usize = 12;
/// A node runs one batch of a connection at a time. Batches from several connections share its syncs.
const CONNECTIONS: usize = 4;
const UNKNOWN_TRIES: u32 = 8;
const UNKNOWN_PAUSE: Duration = Duration::from_millis(100);

/// What became of the items.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub stored: u64,
    /// Left alone, as the key already had a value.
    pub kept: u64,
    /// Expired, or deleted at the source, before they could be copied.
    pub gone: u64,
    pub refused: u64,
    first_refusal: Option<String>,
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.stored + self.kept + self.gone + self.refused
    }

    pub fn refuse(&mut self, key: &[u8], reason: impl std::fmt::Display) {
        self.refused += 1;
        self.first_refusal.get_or_insert_with(|| format!("{}: {reason}", escaped(key)));
    }

    /// Prints the summary. It is a failure if any item could not be copied.
    pub fn report(&self, done: &str, started: Instant, as_json: bool) -> Result<ExitCode, DataError> {
        let (Self { stored, kept, gone, refused, .. }, seconds) = (self, started.elapsed().as_secs_f64());
        if as_json {
            Output::say(
                json!({ "stored": stored, "kept": kept, "gone": gone, "refused": refused, "seconds": seconds }),
            )?;
        } else {
            Output::say(format!("{done} {} in {seconds:.1} s.", items(*stored)))?;
            if *kept > 0 {
                Output::say(format!("Kept the cluster's own value for {}; --overwrite replaces those.", items(*kept)))?;
            }
            if *gone > 0 {
                Output::say(format!("Skipped {} that had expired or been deleted.", items(*gone)))?;
            }
        }
        match &self.first_refusal {
            Some(first) => Err(DataError::Cannot(format!("{} could not be copied, such as {first}", items(*refused)))),
            None => Ok(ExitCode::SUCCESS),
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.stored += other.stored;
        self.kept += other.kept;
        self.gone += other.gone;
        self.refused += other.refused;
        self.first_refusal = self.first_refusal.take().or(other.first_refusal);
    }
}

/// The clients that batches are sent through, in turn.
pub struct Writers {
    clients: Vec<Client>,
    turn: usize,
}

impl Writers {
    pub async fn connect(target: &Target) -> Result<Self, DataError> {
        let mut clients = Vec::new();
        for _ in 0..CONNECTIONS {
            clients.push(target.connect_for_bulk().await?);
        }
        Ok(Self { clients, turn: 0 })
    }

    pub fn take_turn(&mut self) -> Client {
        self.turn += 1;
        self.clients[self.turn % self.clients.len()].clone()
    }
}

/// Stores one batch. An item that is too large is counted and passed over; any other failure ends the load.
pub async fn store(client: &Client, writes: Vec<Write<'_>>, overwrite: bool) -> Result<Tally, DataError> {
    let mut open = if overwrite { writes } else { writes.into_iter().map(Write::if_absent).collect() };
    let (mut tally, mut retry) = (Tally::default(), Retry::default());
    while !open.is_empty() {
        let outcomes = client.write_many(&open).await;
        for (write, outcome) in retry.settle(&mut open, outcomes).await {
            match outcome {
                Ok(Written::Stored(_)) => tally.stored += 1,
                Ok(_) => tally.kept += 1,
                Err(Error::NotApplied(cause @ Cause::ValueTooLarge)) => tally.refuse(write.key(), cause),
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(tally)
}

/// Counts the tries of one batch.
#[derive(Default)]
pub struct Retry(u32);

impl Retry {
    /// Returns the requests that are settled, with their outcomes, and leaves in `open` those to send again.
    pub async fn settle<R, T>(
        &mut self,
        open: &mut Vec<R>,
        outcomes: Vec<Result<T, Error>>,
    ) -> Vec<(R, Result<T, Error>)> {
        self.0 += 1;
        let mut settled = Vec::with_capacity(open.len());
        for (request, outcome) in std::mem::take(open).into_iter().zip(outcomes) {
            match outcome {
                Err(Error::OutcomeUnknown(_)) if self.0 < UNKNOWN_TRIES => open.push(request),
                outcome => settled.push((request, outcome)),
            }
        }
        if !open.is_empty() {
            tokio::time::sleep(UNKNOWN_PAUSE * self.0).await;
        }
        settled
    }
}

/// Runs a few batches at once on the runtime's threads, and gives their tallies in order.
pub fn in_parallel<F>(batches: impl Stream<Item = Result<F, DataError>>) -> impl Stream<Item = Result<Tally, DataError>>
where
    F: Future<Output = Result<Tally, DataError>> + Send + 'static,
{
    let spawn = |batch| {
        let task = AbortOnDropHandle::new(tokio::spawn(batch));
        async { task.await.expect("a batch does not panic") }
    };
    batches.map_ok(spawn).try_buffered(BATCHES_AT_ONCE)
}
