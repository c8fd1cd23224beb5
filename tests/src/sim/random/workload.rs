//! Clients that race every kind of command on a few keys, through every node.
//!
//! Each value written is a new number and each append a new word after a blank, so any value can be
//! incremented and shows which writes made it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use roundel::command::Failure;
use roundel::peer::wire::Kind;
use roundel::settings::Quorum;
use roundel_ring::{ClusterMap, Epoch};
use tokio::time::{Instant, sleep};

use super::Plan;
use crate::history::{Reply, Request, Seen};
use crate::sim::{Client, Dice, Sim, Traffic};

/// The busiest key changes this often, so that the others rest long enough to expire and be purged.
const SEASON: Duration = Duration::from_millis(1500);

pub struct Workload<'a> {
    sim: &'a Sim,
    plan: &'a Plan,
    dice: Dice,
    began: Instant,
    numbers: AtomicU64,
    /// The last token that anyone was shown for each key.
    tokens: Mutex<BTreeMap<String, u64>>,
    /// The map that was first seen for each epoch.
    maps: Mutex<BTreeMap<Epoch, Arc<ClusterMap>>>,
    /// Keys that were each written once, at a weak quorum, and acknowledged.
    pub weakly_written: Mutex<Vec<String>>,
}

impl<'a> Workload<'a> {
    pub fn new(sim: &'a Sim, plan: &'a Plan, dice: Dice) -> Self {
        let (numbers, tokens, maps, weakly_written) = Default::default();
        Self { sim, plan, dice, began: Instant::now(), numbers, tokens, maps, weakly_written }
    }

    pub fn keys(&self) -> impl Iterator<Item = String> {
        (0..self.plan.keys).map(|number| format!("key{number}"))
    }

    pub async fn run(&self) {
        let clients = join_all((0..self.plan.clients).map(|_| self.client()));
        tokio::join!(biased; clients, self.ballast());
    }

    fn is_over(&self) -> bool {
        self.began.elapsed() > self.plan.length
    }

    fn any_node(&self) -> Client {
        let names = self.sim.names();
        let name = (0..5).map(|_| self.dice.pick(&names)).find(|name| self.sim.is_up(name));
        self.sim.via(&name.unwrap_or_else(|| names[0].clone()))
    }

    /// Clients wake at the same moments and fire a few requests each, so that they collide.
    async fn client(&self) {
        let beat = self.plan.length.as_millis() as u64 / 40;
        while !self.is_over() {
            let into_beat = self.began.elapsed().as_millis() as u64 % beat;
            sleep(Duration::from_millis(beat - into_beat) + self.dice.millis(0..=self.dice.pick(&[0, 5, beat]))).await;
            self.assert_one_map_per_epoch();
            for _ in 0..self.dice.roll(1..=4) {
                match self.dice.below(100) {
                    _ if self.is_over() => break,
                    0 if self.plan.flushes && self.dice.chance(0.3) => self.stranded_flush().await,
                    0 if self.plan.flushes => drop(self.any_node().flush_all().await),
                    1..=6 if self.plan.weak_quorums => self.weak_request().await,
                    7..=20 => self.batch(self.dice.roll(2..=5)).await,
                    _ => self.batch(1).await,
                }
            }
        }
    }

    async fn batch(&self, length: u64) {
        let requests: Vec<_> = (0..length).map(|_| self.key()).map(|key| (key.clone(), self.request(&key))).collect();
        let answers = self.any_node().pipeline(requests.clone()).await;
        for ((key, _), answer) in requests.into_iter().zip(answers) {
            if let Ok(Reply::Hit(Seen { token: Some(token), .. }) | Reply::Stored(Some(token))) = answer {
                self.tokens.lock().insert(key, token);
            }
        }
    }

    /// A flush that at first reaches only its coordinator, while every key is read through each node in turn.
    async fn stranded_flush(&self) {
        let (sim, names) = (self.sim, self.sim.names());
        let coordinator = self.dice.pick(&names);
        let rule = sim.drop_messages(Traffic::of(Kind::Store).from(&coordinator));
        let reads = async {
            sleep(self.dice.millis(2..=20)).await;
            for name in (0..names.len() + 1).map(|_| self.dice.pick(&names)).filter(|name| *name != coordinator) {
                sim.via(&name).pipeline(self.keys().map(|key| (key, Request::Get)).collect()).await;
            }
            rule.lift();
        };
        let client = sim.via(&coordinator);
        _ = tokio::join!(biased; client.flush_all(), reads);
    }

    fn assert_one_map_per_epoch(&self) {
        for view in self.sim.nodes().iter().filter_map(|node| node.view()) {
            let mut maps = self.maps.lock();
            let first = maps.entry(view.epoch()).or_insert_with(|| view.map.clone());
            assert!(Arc::ptr_eq(first, &view.map) || *first == view.map, "epoch {} has two maps", view.epoch());
        }
    }

    fn key(&self) -> String {
        let season = (self.began.elapsed().as_millis() / SEASON.as_millis()) as usize;
        let behind = if self.dice.chance(0.75) { 0 } else { self.dice.below(2) + 1 };
        format!("key{}", (season + behind) % self.plan.keys)
    }

    fn number(&self) -> u64 {
        self.numbers.fetch_add(1, Relaxed) + 1
    }

    fn value(&self) -> String {
        (self.number() * 1000).to_string()
    }

    fn request(&self, key: &str) -> Request {
        let expires = self.plan.expiry && self.dice.chance(0.4);
        let expiry = if expires { self.sim.unix_seconds() + self.dice.pick(&[0, 1, 1, 1, 2, 3, 600]) } else { 0 };
        match (self.dice.below(100), self.tokens.lock().get(key)) {
            (0..=14, _) => Request::Set { value: self.value(), expiry },
            (15..=22, _) => Request::Add { value: self.value(), expiry },
            (23..=25, _) => Request::Replace { value: self.value(), expiry },
            (26..=33, Some(&token)) => Request::Cas { value: self.value(), expiry, token },
            (34..=45, _) => Request::Incr(1),
            (46..=51, _) => Request::Append(format!(" +{}", self.number())),
            (52..=55, _) => Request::Touch { expiry },
            (56..=63, _) => Request::Delete,
            (64..=66, _) => Request::Claim { expiry },
            (67..=68, _) => Request::Invalidate,
            _ => Request::Get,
        }
    }

    async fn weak_request(&self) {
        let (sim, key, value) = (self.sim, self.key(), self.value());
        let client = self.any_node().with_quorum(self.dice.pick(&[Quorum::Any, Quorum::Any, Quorum::Count(1)]));
        if self.dice.chance(0.5) {
            let key = format!("weak{value}");
            if client.set(&key, &value).await.is_ok() {
                self.weakly_written.lock().push(key);
            }
        } else if self.dice.chance(0.5) {
            let ticket =
                sim.history().begin_weak(&key, Request::Set { value: value.clone(), expiry: 0 }, sim.unix_time());
            if let Err(Failure::NotApplied(_)) = client.set(&key, &value).await {
                sim.history().end(ticket, Reply::NotApplied, sim.unix_time());
            }
        } else if let Ok(Some(seen)) = client.with_quorum(Quorum::Count(1)).get(&key).await {
            let number = seen.split_whitespace().next().map_or(Ok(0), str::parse::<u64>);
            assert!(number.is_ok_and(|number| number / 1000 <= self.numbers.load(Relaxed)), "nobody wrote {seen:?}");
        }
    }

    /// Writes that nobody reads, to fill the memory or the log.
    async fn ballast(&self) {
        while (self.plan.cramped || self.plan.bulky) && !self.is_over() {
            let (keys, bytes) =
                if self.plan.cramped { (100_000, self.dice.pick(&[20, 300, 900])) } else { (2, 20_000) };
            // A store must have room again by the end.
            let expiry = if self.plan.cache { 0 } else { self.sim.unix_seconds() + 2 };
            let write =
                |_| (format!("ballast{}", self.dice.below(keys)), Request::Set { value: "x".repeat(bytes), expiry });
            self.any_node().unrecorded().pipeline((0..self.dice.roll(1..=12)).map(write).collect()).await;
            sleep(self.plan.length / 50).await;
        }
    }
}
