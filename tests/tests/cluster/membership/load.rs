//! Clients that race plain and atomic commands on shared keys, and record all that they are told.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use roundel_tests::cluster::{Node, TextClient, wait_until};
use roundel_tests::history::{Allowances, History, Reply, Request, Seen};

#[derive(Default)]
pub struct MixedLoad {
    shared: Arc<Shared>,
    clients: Vec<(String, Arc<AtomicBool>, JoinHandle<()>)>,
}

#[derive(Default)]
struct Shared {
    history: History,
    turns: AtomicU64,
}

impl MixedLoad {
    pub fn add_clients(&mut self, node: &Node) {
        for _ in 0..2 {
            let (shared, name, client, stop) =
                (self.shared.clone(), node.name.clone(), node.client(), Arc::<AtomicBool>::default());
            self.clients.push((name.clone(), stop.clone(), thread::spawn(move || shared.work(&name, client, &stop))));
        }
    }

    pub fn remove_clients(&mut self, node: &Node) {
        self.stop(|name| name == node.name);
    }

    /// Waits until more work has been done.
    pub fn advance(&self) {
        let goal = self.shared.turns.load(Relaxed) + 200;
        wait_until("the load has advanced", || {
            assert!(!self.clients.iter().any(|(.., thread)| thread.is_finished()), "a client met an error");
            self.shared.turns.load(Relaxed) >= goal
        });
    }

    /// Stops the clients, and checks that they met no error and saw one linearizable store.
    pub fn check(mut self) {
        self.stop(|_| true);
        let history = &self.shared.history;
        history.check(Allowances::default()).unwrap_or_else(|violation| panic!("{violation}"));
        assert!(history.count(|reply| matches!(reply, Reply::Counted(..))) > 0);
        println!("{} commands", history.count(|_| true));
    }

    fn stop(&mut self, is_meant: impl Fn(&str) -> bool) {
        for (_, stop, thread) in self.clients.extract_if(.., |(name, ..)| is_meant(name)) {
            stop.store(true, Relaxed);
            thread.join().expect("a client met an error");
        }
    }
}

impl Drop for MixedLoad {
    fn drop(&mut self) {
        self.clients.iter().for_each(|(_, stop, _)| stop.store(true, Relaxed));
    }
}

impl Shared {
    fn work(&self, name: &str, mut client: TextClient, stop: &AtomicBool) {
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap();
        while !stop.load(Relaxed) {
            let turn = self.turns.fetch_add(1, Relaxed);
            let (key, value) = (format!("shared:{}", turn / 300 * 11 + turn % 11), (turn * 1000).to_string());
            let mut ask = |request: Request| {
                let ticket = self.history.begin(name, &key, request.clone(), now());
                let reply = send(&mut client, &key, &request);
                self.history.end(ticket, reply.clone(), now());
                reply
            };
            let request = match rand::random_range(0..10) {
                0 | 1 => Request::Set { value, expiry: 0 },
                2 => Request::Add { value, expiry: 0 },
                3 | 4 => Request::Incr(1),
                5 => Request::Delete,
                6 => match ask(Request::Get) {
                    Reply::Hit(Seen { token: Some(token), .. }) => Request::Cas { value, expiry: 0, token },
                    _ => Request::Replace { value, expiry: 0 },
                },
                _ => Request::Get,
            };
            ask(request);
            // Keeps the history short enough to check, on a fast machine too.
            thread::sleep(Duration::from_millis(2));
        }
    }
}

fn send(client: &mut TextClient, key: &str, request: &Request) -> Reply {
    let storage = |verb: &str, value: &str, token: &str| format!("{verb} {key} 0 0 {}{token}\r\n{value}", value.len());
    let command = match request {
        Request::Get => format!("gets {key}"),
        Request::Set { value, .. } => storage("set", value, ""),
        Request::Add { value, .. } => storage("add", value, ""),
        Request::Replace { value, .. } => storage("replace", value, ""),
        Request::Cas { value, token, .. } => storage("cas", value, &format!(" {token}")),
        Request::Incr(delta) => format!("incr {key} {delta}"),
        Request::Delete => format!("delete {key}"),
        other => panic!("this load does not send {other:?}"),
    };
    let line = client.ask(&command).unwrap();
    match line.split(' ').collect::<Vec<_>>()[..] {
        ["END" | "NOT_FOUND"] => Reply::Miss,
        ["STORED"] => Reply::Stored(None),
        ["NOT_STORED"] => Reply::NotStored,
        ["EXISTS"] => Reply::Exists,
        ["DELETED"] => Reply::Done,
        ["VALUE", _, _, _, token] => {
            let value = client.line().unwrap();
            assert_eq!(client.line().unwrap(), "END");
            Reply::Hit(Seen { value, token: Some(token.parse().unwrap()), expiry: None })
        }
        _ => Reply::Counted(line.parse().unwrap_or_else(|_| panic!("{command:?} got {line:?}")), None),
    }
}
