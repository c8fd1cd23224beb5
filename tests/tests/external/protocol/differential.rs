//! Sends the same random requests to Roundel and to memcached, and expects the same replies.
//!
//! `ROUNDEL_SEED` replays one run, and `ROUNDEL_SEEDS` sets how many are made.

use std::net::TcpStream;
use std::process::Command;

use roundel_tests::cluster::{Cluster, Ports, Process, wait_until};

use super::requests::Requests;
use super::session::Session;

const PIPELINES_PER_SEED: usize = 400;

#[test]
#[ignore = "needs memcached"]
fn a_store_answers_as_memcached_does() {
    compare(false);
}

#[test]
#[ignore = "needs memcached"]
fn a_cache_answers_as_memcached_does() {
    compare(true);
}

fn compare(cache: bool) {
    let cluster = Cluster::start_with(3, if cache { &["--cache"] } else { &[] });
    let ports = Ports::reserve(1);
    let mut command = Command::new("memcached");
    command.args(["-u", "nobody", "-t", "1", "-l", &ports.address(0)]);
    let _memcached = Process::start(&mut command, &cluster.folder().join("memcached.log"));
    wait_until("memcached listens", || TcpStream::connect(ports.address(0)).is_ok());

    let variable = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let seeds = variable("ROUNDEL_SEED").map_or(0..variable("ROUNDEL_SEEDS").unwrap_or(4), |seed| seed..seed + 1);
    let mut compared = 0;
    for seed in seeds {
        let (mut roundel, mut memcached) = (Session::open(&cluster.addresses()), Session::open(&[ports.address(0)]));
        let mut requests = Requests::new(seed, cache);
        let mut story = Vec::new();
        for turn in 0..PIPELINES_PER_SEED {
            let pipeline = requests.pipeline();
            let replies = roundel.run(turn, &pipeline).into_iter().zip(memcached.run(turn, &pipeline));
            for (request, (ours, theirs)) in pipeline.iter().zip(replies) {
                story.push((request.key, format!("{request} -> {theirs:.200}")));
                let of_this_key = story.iter().rev().filter(|(key, _)| *key == request.key).map(|(_, line)| line);
                assert!(
                    ours == theirs,
                    "ROUNDEL_SEED={seed}: Roundel answered {ours:.200}\nmemcached, latest first: {:#?}",
                    of_this_key.take(8).collect::<Vec<_>>()
                );
                compared += 1;
            }
        }
    }
    println!("{compared} requests got the same replies");
}
