//! Clients of every node that race all kinds of command on a few keys, and record what they are told.
//!
//! Each value written is a new number and each append a new word, so a reply shows which writes made it.

use std::collections::HashMap;
use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rand::random_range;
use roundel_tests::cluster::{TextClient, wait_until};
use roundel_tests::history::{History, Reply, Request, Seen};

use super::NODES;

const CLIENTS_PER_NODE: usize = 2;
/// The busy keys change twice a second, so that unknown outcomes do not pile up on one.
const KEYS: u64 = 400;
/// Clients wake together, so that they collide.
const BEAT_MILLIS: u64 = 40;
const GIVE_UP_AFTER: Duration = Duration::from_secs(3);

pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

fn key(number: u64) -> String {
    format!("key{}", number % KEYS)
}

pub fn keys() -> impl Iterator<Item = String> {
    (0..KEYS).map(key)
}

pub struct Clients {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    addresses: Vec<String>,
    history: History,
    stop: AtomicBool,
    numbers: AtomicU64,
    /// The last token that anyone was shown for each key.
    tokens: Mutex<HashMap<String, u64>>,
    /// For each node, the requests in a row that it has answered without an error.
    streaks: [AtomicU64; NODES],
}

impl Clients {
    pub fn start(addresses: Vec<String>) -> Self {
        let shared = Arc::new(Shared { addresses, ..Shared::default() });
        let spawn = |number: usize| {
            let shared = shared.clone();
            thread::spawn(move || match number / NODES {
                CLIENTS_PER_NODE => shared.churn(number % NODES),
                _ => shared.race(number % NODES),
            })
        };
        Self { threads: (0..NODES * (CLIENTS_PER_NODE + 1)).map(spawn).collect(), shared }
    }

    pub fn history(&self) -> &History {
        &self.shared.history
    }

    pub fn wait_for_progress(&self) {
        assert!(!self.threads.iter().any(JoinHandle::is_finished), "a client met a reply that it does not know");
        self.shared.streaks.iter().for_each(|streak| streak.store(0, Relaxed));
        wait_until("every node serves again", || self.shared.streaks.iter().all(|streak| streak.load(Relaxed) >= 20));
    }

    /// Ends with a read of every key through every node.
    pub fn finish(self) -> History {
        self.shared.stop.store(true, Relaxed);
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
        let reads: Vec<_> = keys().map(|key| (key, Request::Get)).collect();
        for node in 0..NODES {
            self.shared.streaks[node].store(0, Relaxed);
            let mut client = TextClient::connect(&self.shared.addresses[node]).unwrap();
            self.shared.exchange(node, &mut client, &reads).unwrap();
            assert_eq!(self.shared.streaks[node].load(Relaxed), KEYS, "a read failed after the faults had ended");
        }
        Arc::into_inner(self.shared).unwrap().history
    }
}

impl Shared {
    /// Calls `work` on each beat, with a new connection after each failure.
    fn keep_calling(&self, node: usize, work: impl Fn(&mut TextClient) -> io::Result<()>) {
        let connect = || {
            let stream = TcpStream::connect_timeout(&self.addresses[node].parse().unwrap(), GIVE_UP_AFTER).ok()?;
            stream.set_nodelay(true).and(stream.set_read_timeout(Some(GIVE_UP_AFTER))).ok()?;
            Some(TextClient::over(stream))
        };
        let mut client = None;
        while !self.stop.load(Relaxed) {
            thread::sleep(Duration::from_millis(BEAT_MILLIS - now().as_millis() as u64 % BEAT_MILLIS));
            client = client.or_else(connect).and_then(|mut client| work(&mut client).is_ok().then_some(client));
        }
    }

    fn race(&self, node: usize) {
        self.keep_calling(node, |client| {
            let count = if rand::random_bool(0.2) { random_range(2..=4) } else { 1 };
            self.exchange(node, client, &(0..count).map(|_| self.draw()).collect::<Vec<_>>())
        });
    }

    /// Writes short-lived items under ever new keys, which expiry, purging and compaction must clear away.
    fn churn(&self, node: usize) {
        let value = "x".repeat(6000);
        self.keep_calling(node, |client| {
            client.ask(&format!("set churn{} 0 2 {}\r\n{value}", self.number(), value.len())).map(drop)
        });
    }

    fn number(&self) -> u64 {
        self.numbers.fetch_add(1, Relaxed) + 1
    }

    fn draw(&self) -> (String, Request) {
        let season = now().as_millis() as u64 / 500;
        // Now and then, look at a key that has rested through several faults.
        if rand::random_bool(0.1) {
            return (key(random_range(0..KEYS)), Request::Get);
        }
        let (key, value) = (key(season + random_range(0..3)), (self.number() * 1000).to_string());
        let expiry = if rand::random_bool(0.15) { now().as_secs() as u32 + random_range(1..=4) } else { 0 };
        let request = match (random_range(0..20), self.tokens.lock().get(&key)) {
            (0..=2, _) => Request::Set { value, expiry },
            (3..=4, _) => Request::Add { value, expiry },
            (5, _) => Request::Replace { value, expiry },
            (6..=7, Some(&token)) => Request::Cas { value, expiry, token },
            (8..=10, _) => Request::Incr(1),
            (11, _) => Request::Append(format!(" +{value}")),
            (12, _) => Request::Touch { expiry },
            (13, _) => Request::Delete,
            (14, _) if rand::random() => Request::Claim { expiry },
            (14, _) => Request::Invalidate,
            _ => Request::Get,
        };
        (key, request)
    }

    /// Sends the requests as one pipeline. Those that get no reply stay unknown.
    fn exchange(&self, node: usize, client: &mut TextClient, requests: &[(String, Request)]) -> io::Result<()> {
        let name = format!("n{}", node + 1);
        let begin = |(key, request): &(String, Request)| self.history.begin(&name, key, request.clone(), now());
        let tickets: Vec<_> = requests.iter().map(begin).collect();
        self.history.pipelined(&tickets);
        client.send(requests.iter().map(|(key, request)| encode(key, request) + "\r\n").collect::<String>())?;
        for (ticket, (key, request)) in tickets.into_iter().zip(requests) {
            let reply = read_reply(client, request)?;
            self.history.end(ticket, reply.clone(), now());
            match reply {
                Reply::NotApplied | Reply::Unknown => self.streaks[node].store(0, Relaxed),
                _ => _ = self.streaks[node].fetch_add(1, Relaxed),
            }
            if let Reply::Hit(Seen { token: Some(token), .. }) | Reply::Stored(Some(token)) = reply {
                self.tokens.lock().insert(key.clone(), token);
            }
        }
        Ok(())
    }
}

fn encode(key: &str, request: &Request) -> String {
    let store = |value: &str, flags: String| format!("ms {key} {} c {flags}\r\n{value}", value.len());
    match request {
        Request::Get => format!("gets {key}"),
        Request::Touch { expiry } => format!("gats {expiry} {key}"),
        Request::Set { value, expiry } => store(value, format!("T{expiry}")),
        Request::Add { value, expiry } => store(value, format!("T{expiry} ME")),
        Request::Replace { value, expiry } => store(value, format!("T{expiry} MR")),
        Request::Cas { value, expiry, token } => store(value, format!("T{expiry} C{token}")),
        Request::Append(suffix) => store(suffix, "MA".into()),
        Request::Incr(delta) => format!("ma {key} c v D{delta}"),
        Request::Claim { expiry } => format!("mg {key} c v N{expiry}"),
        Request::Invalidate => format!("md {key} I"),
        Request::Delete => format!("delete {key}"),
        Request::Flush => "flush_all".into(),
    }
}

fn read_reply(client: &mut TextClient, request: &Request) -> io::Result<Reply> {
    let line = client.line()?;
    let words: Vec<_> = line.split(' ').collect();
    let token = words.iter().find_map(|word| word.strip_prefix('c')?.parse().ok());
    Ok(match words[..] {
        ["END" | "EN" | "NF" | "NOT_FOUND", ..] => Reply::Miss,
        ["VALUE", _, _, _, token] => {
            let seen = Seen { value: client.line()?, token: token.parse().ok(), expiry: None };
            assert_eq!(client.line()?, "END");
            Reply::Hit(seen)
        }
        ["VA", ..] if matches!(request, Request::Incr(_)) => Reply::Counted(client.line()?.parse().unwrap(), token),
        ["VA", ..] if words.contains(&"W") => Reply::Won(Seen { value: client.line()?, token, expiry: None }),
        ["VA", ..] => Reply::Hit(Seen { value: client.line()?, token, expiry: None }),
        ["HD" | "DELETED" | "OK"] => Reply::Done,
        ["HD", _] => Reply::Stored(token),
        ["NS", ..] => Reply::NotStored,
        ["EX", ..] => Reply::Exists,
        ["CLIENT_ERROR", "cannot", "increment", ..] => Reply::NotNumeric,
        ["SERVER_ERROR", "not", "applied:", ..] => Reply::NotApplied,
        ["SERVER_ERROR", "outcome", "unknown:", ..] => Reply::Unknown,
        _ => panic!("{request:?} was answered with {line:?}"),
    })
}
