//! `bench`: a load generator.
//!
//! At a fixed rate, a call that starts late because the cluster is behind is timed from when it was
//! due. Otherwise a stall would count as one slow call, and hide all those that it held up.

use std::num::{NonZeroU32, NonZeroU64};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use roundel_client::{Bytes, Client, Consistency, Error, Expiry, Write};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::target::Target;
use super::text::{self, Output};
use super::{DataError, load};
use crate::settings::LARGEST_VALUE;

/// Every key is under this prefix and expires, so a run neither touches real data nor leaves any.
const PREFIX: &str = "roundel-bench:";
const KEYS_OUTLIVE_RUN_BY: Duration = Duration::from_secs(600);
const LONGEST_RUN: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const PERCENTILES: [(&str, f64); 5] = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

#[derive(Debug, clap::Args)]
pub struct Bench {
    /// How long to run
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = run_length)]
    duration: Duration,
    /// Calls in flight at once
    #[arg(long, value_name = "COUNT", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    concurrency: u32,
    /// Calls to start each second [default: as many as the cluster answers]
    #[arg(long, value_name = "COUNT")]
    rate: Option<NonZeroU32>,
    /// The share of calls that are writes
    #[arg(long, value_name = "PERCENT", default_value_t = 10, value_parser = clap::value_parser!(u32).range(0..=100))]
    writes: u32,
    /// Keys in each call
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    batch: u32,
    /// Keys to choose from at random; all are written before the run
    #[arg(long, value_name = "COUNT", default_value = "100000")]
    keys: NonZeroU64,
    /// Bytes in each value
    #[arg(long, value_name = "BYTES", default_value_t = 100, value_parser = clap::value_parser!(u32).range(..=LARGEST_VALUE as i64))]
    value_size: u32,
    /// Replicas to wait for: any, one, quorum, all or a number [default: the nodes' setting]
    #[arg(long, value_name = "LEVEL")]
    consistency: Option<Consistency>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

fn run_length(text: &str) -> Result<Duration, String> {
    Some(text::duration(text)?)
        .filter(|span| !span.is_zero() && *span <= LONGEST_RUN)
        .ok_or("expected 1ms to 7d".into())
}

struct Run {
    bench: Bench,
    client: Client,
    value: Vec<u8>,
    expiry: Expiry,
    start: Instant,
    /// At a fixed rate, how many calls have been given their time.
    scheduled: AtomicU64,
}

/// Latencies are in microseconds, of the calls that succeeded.
struct Results {
    reads: Histogram<u64>,
    writes: Histogram<u64>,
    misses: u64,
    not_applied: u64,
    unknown: u64,
    first_error: Option<Error>,
}

impl Bench {
    pub async fn run(self) -> Result<ExitCode, DataError> {
        let client = self.target.connect().await?;
        let value = (0..self.value_size).map(|_| rand::random()).collect();
        let expiry = (self.duration + KEYS_OUTLIVE_RUN_BY).into();
        let mut run = Run { bench: self, client, value, expiry, start: Instant::now(), scheduled: 0.into() };
        run.write_every_key().await?;
        // Only now, or the run would begin with keys that a weak write had left off some replicas.
        run.client = super::keys::at_level(run.client, run.bench.consistency);
        run.start = Instant::now();
        let run = Arc::new(run);
        let mut results = Results::new();
        for worker in join_all((0..run.bench.concurrency).map(|_| tokio::spawn(run.clone().work()))).await {
            results.merge(worker.expect("a worker does not panic"));
        }
        results.report(&run.bench, run.start.elapsed().max(run.bench.duration))
    }
}

fn name_key(key: &mut Vec<u8>, number: u64) {
    key.clear();
    key.extend_from_slice(PREFIX.as_bytes());
    key.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

impl Run {
    async fn write_every_key(&self) -> Result<(), DataError> {
        let (count, step) = (self.bench.keys.get(), ((1 << 20) / self.value.len().max(1)).clamp(1, 4096));
        for first in (0..count).step_by(step) {
            let mut keys = vec![Vec::new(); step.min((count - first) as usize)];
            keys.iter_mut().zip(first..).for_each(|(key, number)| name_key(key, number));
            if load::store(&self.client, self.writes(&keys), true).await?.refused > 0 {
                return Err(DataError::Cannot("--value-size is larger than the cluster's --max-value".into()));
            }
        }
        Ok(())
    }

    fn writes<'a>(&'a self, keys: &'a [Vec<u8>]) -> Vec<Write<'a>> {
        keys.iter().map(|key| Write::new(key, &self.value).expiry(self.expiry)).collect()
    }

    async fn work(self: Arc<Self>) -> Results {
        let (mut results, mut random) = (Results::new(), Xoshiro256PlusPlus::seed_from_u64(rand::random()));
        let mut keys = vec![Vec::new(); self.bench.batch as usize];
        while let Some(began) = self.next_turn().await {
            keys.iter_mut().for_each(|key| name_key(key, random.random_range(0..self.bench.keys.get())));
            let write = random.random_ratio(self.bench.writes, 100);
            match self.call(&keys, write).await {
                Ok(misses) => {
                    results.misses += misses;
                    let latencies = if write { &mut results.writes } else { &mut results.reads };
                    latencies.record(began.elapsed().as_micros() as u64).expect("the histogram grows as needed");
                }
                Err(error) => results.fail(error),
            }
        }
        results
    }

    /// Waits until this worker's next call is due, and returns the time to measure it from.
    async fn next_turn(&self) -> Option<Instant> {
        let (now, end) = (Instant::now(), self.start + self.bench.duration);
        let due = self.bench.rate.map_or(now, |rate| {
            self.start + Duration::from_secs(self.scheduled.fetch_add(1, Ordering::Relaxed)) / rate.get()
        });
        if due.max(now) >= end {
            return None;
        }
        if due <= now {
            return Some(due);
        }
        // Timers are up to a millisecond late, which is no fault of the cluster's.
        sleep_until(due).await;
        Some(Instant::now())
    }

    /// Returns how many keys were missing.
    async fn call(&self, keys: &[Vec<u8>], write: bool) -> Result<u64, Error> {
        let miss = |value: Result<Option<Bytes>, Error>| value.map(|value| u64::from(value.is_none()));
        match (keys, write) {
            ([key], false) => miss(self.client.get(key).await),
            ([key], true) => self.client.set(key, &self.value, self.expiry).await.map(|()| 0),
            (_, false) => self.client.get_many(keys).await.into_iter().map(miss).sum(),
            (_, true) => self.client.write_many(&self.writes(keys)).await.into_iter().map(|w| w.map(|_| 0)).sum(),
        }
    }
}

impl Results {
    fn new() -> Self {
        let histogram = || Histogram::new(2).expect("two digits of precision are allowed");
        Self { reads: histogram(), writes: histogram(), misses: 0, not_applied: 0, unknown: 0, first_error: None }
    }

    fn fail(&mut self, error: Error) {
        *if error.is_outcome_unknown() { &mut self.unknown } else { &mut self.not_applied } += 1;
        self.first_error.get_or_insert(error);
    }

    fn merge(&mut self, other: Self) {
        self.reads += other.reads;
        self.writes += other.writes;
        self.misses += other.misses;
        self.not_applied += other.not_applied;
        self.unknown += other.unknown;
        self.first_error = self.first_error.take().or(other.first_error);
    }

    fn report(self, bench: &Bench, elapsed: Duration) -> Result<ExitCode, DataError> {
        let Self { reads, writes, misses, not_applied, unknown, first_error } = self;
        let seconds = elapsed.as_secs_f64();
        let calls_per_second = ((reads.len() + writes.len()) as f64 / seconds).round() as u64;
        let keys_per_second = calls_per_second * u64::from(bench.batch);
        if bench.json {
            Output::say(json!({
                "seconds": seconds, "calls_per_second": calls_per_second, "keys_per_second": keys_per_second,
                "reads": latency_json(&reads), "writes": latency_json(&writes),
                "misses": misses, "not_applied": not_applied, "outcome_unknown": unknown,
            }))?;
        } else {
            let (calls, keys) = (HumanCount(calls_per_second), HumanCount(keys_per_second));
            Output::say(format!("{calls} calls/s, {keys} keys/s over {seconds:.1} s"))?;
            let names = PERCENTILES.map(|(name, _)| format!("{name:>9}")).concat();
            Output::say(format!("{:6}{:>13}{names}  (ms)", "", "calls"))?;
            for (name, latencies) in [("reads", &reads), ("writes", &writes)].into_iter().filter(|(_, l)| !l.is_empty())
            {
                let times = PERCENTILES.map(|(_, at)| format!("{:9.3}", latencies.value_at_quantile(at) as f64 / 1e3));
                Output::say(format!("{name:6}{:>13}{}", HumanCount(latencies.len()).to_string(), times.concat()))?;
            }
            Output::say(format!("{misses} misses, {not_applied} calls not applied, {unknown} with unknown outcome"))?;
        }
        if let Some(rate) = bench.rate.filter(|rate| (calls_per_second as f64) < 0.95 * f64::from(rate.get())) {
            eprintln!("warning: fell short of --rate {rate}; the cluster is at its limit, or --concurrency is too low");
        }
        match first_error {
            Some(error) => Err(DataError::Cannot(format!("{} calls failed, such as: {error}", not_applied + unknown))),
            None => Ok(ExitCode::SUCCESS),
        }
    }
}

fn latency_json(latencies: &Histogram<u64>) -> Value {
    let mut object = json!({ "calls": latencies.len() });
    for (name, at) in PERCENTILES {
        object[format!("{}_us", name.replace('.', ""))] = latencies.value_at_quantile(at).into();
    }
    object
}
