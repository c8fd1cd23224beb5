//! `roundel cluster repair`, and `--memory` as a bound on a real process.

use roundel_tests::cluster::{Cluster, http};

#[test]
fn repair_reports_on_every_member_and_fails_if_one_is_down() {
    let mut cluster = Cluster::start(3);
    cluster[0].client().set("key", "value").unwrap();
    let report = cluster.command(&["cluster", "repair"]).success();
    assert_eq!(report.lines().filter(|line| line.trim_end().ends_with(" complete")).count(), 3, "{report}");
    let status = cluster.status();
    assert!((0..3).all(|node| status["nodes"][node]["items"] == 1), "{status}");

    cluster[2].stop();
    let finished = cluster.command(&["cluster", "repair"]);
    assert!(["did not run", "not compared with n3"].iter().all(|text| finished.stdout.contains(text)), "{finished:?}");
    finished.failure(&["incomplete for n3"]);
}

#[test]
fn the_repair_route_needs_the_token_and_a_sound_range() {
    let cluster = Cluster::start(1);
    let bearer = format!("Authorization: Bearer {}", cluster.command(&["cluster", "token"]).success().trim());
    let post = |headers: &[&str], body| http(&cluster[0].admin, "POST /api/repair", headers, body).unwrap().0;
    assert_eq!(post(&[], ""), 401);
    assert_eq!(post(&[&bearer], ""), 200);
    assert_eq!(post(&[&bearer, "Content-Type: application/json"], r#"{"to": 4097}"#), 400);
}

#[test]
fn a_cache_stays_within_its_memory_as_sizes_shift() {
    const LIMIT: u64 = 64 << 20;
    let cluster = Cluster::start_with(1, &["--cache", "--memory", "64MiB"]);
    let mut client = cluster[0].client();
    for length in [500, 50_000, 3000, 300_000] {
        let value = "x".repeat(length);
        for number in 0..LIMIT as usize / length {
            client.send(format!("set {length}:{number} 0 0 {length} noreply\r\n{value}\r\n")).unwrap();
        }
        client.set("last", &value).unwrap();
        let resident = cluster[0].resident_bytes();
        assert!((LIMIT * 7 / 10..LIMIT * 11 / 10).contains(&resident), "{resident} bytes with values of {length}");
    }
}
