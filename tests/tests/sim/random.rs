//! Runs that seeds make up. `docs/testing.md` says how to run more of them, and how to replay one.

use roundel_tests::sim::random::{self, Campaign};

#[test]
fn random_faults_break_no_promise() {
    let findings = Campaign::from_environment(0..30).run();
    assert!(findings.failures.is_empty(), "{findings}");
    println!("{findings}");
}

#[test]
fn a_seed_replays_frame_for_frame() {
    for seed in 0..3 {
        assert_eq!(random::run(seed), random::run(seed), "seed {seed}");
    }
}
