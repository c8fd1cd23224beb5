//! A node that cannot reach a majority says so within the deadline, and never answers with a miss.

use std::thread;
use std::time::Instant;

use roundel::settings::REQUEST_DEADLINE;
use roundel_tests::cluster::{Cluster, wait_until};

const REQUESTS: [&str; 10] = [
    "get kept",
    "get missing",
    "mg missing v q",
    "gat 600 missing",
    "set other 0 0 1\r\nx",
    "add kept 0 0 1\r\nx",
    "replace missing 0 0 1\r\nx",
    "incr missing 1",
    "delete missing",
    "touch missing 600",
];

#[test]
fn without_a_quorum_every_command_gets_an_error_in_time() {
    for flags in [&[][..], &["--cache"]] {
        let mut cluster = Cluster::start_with(3, flags);
        cluster[0].client().set("kept", "pears").unwrap();
        cluster[1].kill();
        cluster[2].pause();
        thread::scope(|scope| {
            for request in REQUESTS {
                let mut client = cluster[0].client();
                // A busy machine can make one reply late, but a wrong deadline makes them all so.
                let is_in_time = move || {
                    let (began, reply) = (Instant::now(), client.ask(request).unwrap());
                    let errors = ["SERVER_ERROR not applied: ", "SERVER_ERROR outcome unknown: "];
                    assert!(errors.iter().any(|error| reply.starts_with(error)), "{request:?} got {reply:?}");
                    began.elapsed() <= REQUEST_DEADLINE
                };
                scope.spawn(move || wait_until(&format!("{request:?} fails in time"), is_in_time));
            }
        });
        cluster[2].resume();
        wait_until("the quorum is back", || cluster[0].client().get("kept").is_ok_and(|it| it.unwrap() == "pears"));
    }
}
