//! Changing who is in the cluster, and finding each other, while clients carry on.

mod addresses;
mod founding;
mod recovery;
mod reshaping;
mod routing;
mod scale;
mod transfers;

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use roundel::command::Failure;
use roundel::settings::Settings;
use roundel_tests::history::{Reply, Request};
use roundel_tests::sim::Sim;
use tokio::time::Instant;

const SECOND: Duration = Duration::from_secs(1);
const ITEMS: usize = 400;
const FIVE: [&str; 5] = ["ash", "birch", "cedar", "dogwood", "elm"];

fn item(number: usize) -> (String, String) {
    (format!("item:{number}"), format!("value {number}"))
}

async fn fill(sim: &Sim, via: &str) {
    let sets = (0..ITEMS).map(item).map(|(key, value)| (key, Request::Set { value, expiry: 0 }));
    let answers = sim.via(via).unrecorded().pipeline(sets.collect()).await;
    assert!(answers.iter().all(Result::is_ok), "{answers:?}");
}

/// How many of the items are there. Fails on an error or a wrong value.
async fn count_items(sim: &Sim, via: &str) -> usize {
    let gets = (0..ITEMS).map(|number| (item(number).0, Request::Get));
    let answers = sim.via(via).unrecorded().pipeline(gets.collect()).await;
    let is_there = |(number, answer): &(usize, Result<Reply, Failure>)| match answer {
        Ok(Reply::Hit(seen)) if seen.value == item(*number).1 => true,
        Ok(Reply::Miss) => false,
        other => panic!("item {number} through {via} is {other:?}"),
    };
    answers.into_iter().enumerate().filter(is_there).count()
}

/// Sorted.
fn members(sim: &Sim) -> Vec<String> {
    let mut names: Vec<_> = sim.map().unwrap().ring.members().iter().map(|member| member.name.clone()).collect();
    names.sort();
    names
}

fn cache() -> Settings {
    Settings { cache: Some(true), ..Settings::default() }
}

#[derive(Debug)]
struct Error {
    /// When the request was sent, since the story began.
    sent: Duration,
    request: Request,
    #[expect(dead_code, reason = "shown when a test fails")]
    failure: Failure,
}

/// Plays `story` while a client of each of `vias` races plain and atomic commands on shared keys.
/// Checks the history, and returns the errors that they met.
async fn under_load(sim: &Sim, vias: &[&str], story: impl Future<Output = ()>) -> Vec<Error> {
    let (began, is_over, turns) = (Instant::now(), Cell::new(false), Cell::new(0u64));
    let client = async |via: &str| {
        let mut errors = Vec::new();
        while !is_over.get() {
            let turn = turns.replace(turns.get() + 1);
            let (key, value) = (format!("shared:{}", turn % 7 + turn / 200 * 7), (turn * 1000).to_string());
            let request = match turn % 6 {
                0 => Request::Set { value, expiry: 0 },
                1 => Request::Add { value, expiry: 0 },
                2 => Request::Incr(1),
                3 if turn % 5 == 0 => Request::Delete,
                _ => Request::Get,
            };
            let sent = began.elapsed();
            if let Err(failure) = sim.via(via).ask(&key, request.clone()).await {
                errors.push(Error { sent, request, failure });
            }
            sim.run_for(Duration::from_millis(15)).await;
        }
        errors
    };
    let story = async {
        story.await;
        sim.run_for(SECOND).await;
        is_over.set(true);
    };
    let (errors, ()) = tokio::join!(biased; join_all(vias.iter().map(|via| client(via))), story);
    sim.assert_linearizable();
    assert!(sim.history().count(|reply| matches!(reply, Reply::Counted(..))) > 0, "the load did nothing");
    errors.into_iter().flatten().collect()
}

async fn without_errors(sim: &Sim, vias: &[&str], story: impl Future<Output = ()>) {
    let errors = under_load(sim, vias, story).await;
    assert!(errors.is_empty(), "{errors:#?}");
}
