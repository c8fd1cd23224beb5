//! Clients that write and read in the background while a test breaks things, and check each reply.
//!
//! Each client has keys of its own, so it knows what every read must return. It stops at its first
//! error, which leaves at most one write whose outcome is unknown.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use super::{Node, TextClient, wait_until};

const CLIENTS_PER_NODE: usize = 4;
const KEYS_PER_CLIENT: u64 = 200;

/// Dropping it stops the clients.
pub struct Load {
    stop: Arc<AtomicBool>,
    clients: Vec<(Arc<AtomicU64>, JoinHandle<Written>)>,
}

/// What the clients were told.
#[derive(Debug, Default)]
pub struct Written {
    /// The last value of each key that was answered with STORED.
    pub acknowledged: BTreeMap<String, String>,
    /// Later values that were sent but not acknowledged.
    pub unknown: BTreeMap<String, String>,
    pub errors: Vec<String>,
}

impl Load {
    /// Returns once every client has done some work.
    pub fn through<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let mut load = Self { stop: Arc::default(), clients: Vec::new() };
        for node in nodes {
            for _ in 0..CLIENTS_PER_NODE {
                let prefix = format!("{}:{:08x}", node.name, rand::random::<u32>());
                let (client, stop, rounds) = (node.client(), load.stop.clone(), Arc::<AtomicU64>::default());
                load.clients.push((rounds.clone(), thread::spawn(move || work(client, &prefix, &stop, &rounds))));
            }
        }
        load.advance(10);
        load
    }

    /// Waits until every client has made `rounds` more writes and reads, or has met an error.
    #[track_caller]
    pub fn advance(&self, rounds: u64) {
        let starts: Vec<_> = self.clients.iter().map(|(done, _)| done.load(Ordering::Relaxed)).collect();
        // One wait for each round, so that only a client that is stuck runs out of patience.
        for round in 1..=rounds {
            wait_until("the load has advanced", || {
                self.clients.iter().zip(&starts).all(|((done, thread), start)| {
                    thread.is_finished() || done.load(Ordering::Relaxed) >= start + round
                })
            });
        }
    }

    /// Stops the clients. Panics if any of them read a wrong value.
    pub fn finish(mut self) -> Written {
        self.stop.store(true, Ordering::Relaxed);
        let mut all = Written::default();
        for (_, thread) in self.clients.drain(..) {
            let written = thread.join().expect("a client read a wrong value");
            all.acknowledged.extend(written.acknowledged);
            all.unknown.extend(written.unknown);
            all.errors.extend(written.errors);
        }
        all
    }

    /// Like [`Self::finish`], and checks that no client met an error.
    #[track_caller]
    pub fn finish_without_errors(self) -> Written {
        let written = self.finish();
        assert!(written.errors.is_empty(), "{:#?}", written.errors);
        written
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

fn work(mut client: TextClient, prefix: &str, stop: &AtomicBool, rounds: &AtomicU64) -> Written {
    let mut written = Written::default();
    let key_of = |round: u64| format!("{prefix}:{}", round % KEYS_PER_CLIENT);
    for round in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let (key, value) = (key_of(round), format!("{key} in round {round}", key = key_of(round)));
        if let Err(error) = client.set(&key, &value) {
            written.errors.push(format!("set {key}: {error}"));
            written.unknown.insert(key, value);
            break;
        }
        written.acknowledged.insert(key, value);

        let key = key_of(rand::random_range(0..=round));
        match client.get(&key) {
            Ok(found) => assert_eq!(found.as_ref(), written.acknowledged.get(&key), "get {key}"),
            Err(error) => {
                written.errors.push(format!("get {key}: {error}"));
                break;
            }
        }
        rounds.fetch_add(1, Ordering::Relaxed);
    }
    written
}

impl Written {
    /// Reads every key through `node`, and checks that no acknowledged write was lost.
    #[track_caller]
    pub fn verify(&self, node: &Node) {
        assert!(!self.acknowledged.is_empty(), "nothing was written");
        let mut client = node.client();
        for (key, value) in &self.acknowledged {
            let found = client.get(key).unwrap_or_else(|error| panic!("get {key} through {}: {error}", node.name));
            let right = found.as_ref().is_some_and(|found| found == value || self.unknown.get(key) == Some(found));
            assert!(right, "{key} through {} is {found:?}, but {value:?} was acknowledged", node.name);
        }
    }
}
