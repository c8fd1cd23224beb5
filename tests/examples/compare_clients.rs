//! `roundel-client` against async-memcached with a connection per task, on one and the same server.
//!
//! `cargo run --release -p roundel-tests --features compare-clients --example compare_clients HOST:PORT`
//!
//! The two take turns in short rounds, so that a change in the machine's load hits both, and each
//! figure is the median of its rounds. Nine calls in ten are gets, and every reply is checked.

use std::time::{Duration, Instant};

use async_memcached::AsciiProtocol;
use futures_util::future::join_all;
use tokio::runtime::Builder;

const KEYS: usize = 10_000;
const VALUE: &[u8] = &[b'v'; 100];
const TTL: Duration = Duration::from_secs(600);
const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(250);

enum Caller {
    Ours(roundel_client::Client),
    Theirs(async_memcached::Client),
}

impl Caller {
    async fn call(&mut self, key: &str, write: bool) {
        match (self, write) {
            (Self::Ours(client), true) => client.set(key, VALUE, TTL).await.unwrap(),
            (Self::Ours(client), false) => assert_eq!(client.get(key).await.unwrap().unwrap(), VALUE),
            (Self::Theirs(client), true) => client.set(key, VALUE, Some(TTL.as_secs() as i64), None).await.unwrap(),
            (Self::Theirs(client), false) => {
                assert_eq!(client.get(key).await.unwrap().unwrap().data.unwrap(), VALUE);
            }
        }
    }
}

/// Runs each caller in a task of its own for one round, and returns the calls made per second.
async fn round(callers: &mut Vec<Caller>, keys: &'static [String]) -> f64 {
    let started = Instant::now();
    let tasks = callers.drain(..).map(|mut caller| {
        tokio::spawn(async move {
            let (first, mut calls) = (rand::random_range(0..KEYS), 0);
            while started.elapsed() < ROUND {
                caller.call(&keys[(first + calls) % KEYS], (first + calls) % 10 == 0).await;
                calls += 1;
            }
            (caller, calls)
        })
    });
    let calls: Vec<usize>;
    (*callers, calls) = join_all(tasks).await.into_iter().map(Result::unwrap).unzip();
    calls.iter().sum::<usize>() as f64 / started.elapsed().as_secs_f64()
}

async fn compare(address: &str, tasks: usize, keys: &'static [String]) -> [f64; 2] {
    let client = roundel_client::Client::connect(address).await.unwrap();
    let pairs: Vec<_> = keys.iter().map(|key| (key, VALUE)).collect();
    client.set_many(&pairs, TTL).await.into_iter().for_each(Result::unwrap);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..tasks {
        ours.push(Caller::Ours(client.clone()));
        theirs.push(Caller::Theirs(async_memcached::Client::new(format!("tcp://{address}")).await.unwrap()));
    }
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        rates[0].push(round(&mut ours, keys).await);
        rates[1].push(round(&mut theirs, keys).await);
    }
    rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[ROUNDS / 2]
    })
}

fn main() {
    let address = std::env::args().nth(1).expect("usage: compare_clients HOST:PORT");
    let keys = Vec::leak((0..KEYS).map(|number| format!("compare-clients:{number}")).collect());
    println!("{:15}{:>6}{:>18}{:>18}{:>7}", "runtime", "tasks", "roundel-client/s", "async-memcached/s", "ratio");
    for (name, mut runtime) in
        [("current-thread", Builder::new_current_thread()), ("multi-thread", Builder::new_multi_thread())]
    {
        let runtime = runtime.enable_all().build().unwrap();
        for tasks in [1, 64] {
            let [ours, theirs] = runtime.block_on(compare(&address, tasks, keys));
            println!("{name:15}{tasks:6}{ours:18.0}{theirs:18.0}{:7.2}", ours / theirs);
        }
    }
}
