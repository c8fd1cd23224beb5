//! What `/metrics` and the dashboard's JSON say of a real cluster, and that what we ship agrees with it.

use std::collections::BTreeSet;
use std::time::Instant;

use roundel_tests::cluster::{Cluster, Node, http, wait_until};
use serde_json::Value;

const ALERTS: &str = include_str!("../../../deploy/monitoring/alerts.yml");
const GRAFANA: &str = include_str!("../../../deploy/monitoring/grafana.json");
const MONITORING_PAGE: &str = include_str!("../../../docs/monitoring.md");
const OPERATIONS_PAGE: &str = include_str!("../../../docs/operations.md");

fn fetch(node: &Node, path: &str) -> String {
    let (status, body) = http(&node.admin, &format!("GET {path}"), &[], "").unwrap();
    assert_eq!(status, 200, "{body}");
    body
}

#[track_caller]
fn sample(node: &Node, series: &str) -> f64 {
    let page = fetch(node, "/metrics");
    let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("roundel_")).collect()
}

#[test]
fn metrics_count_commands_by_kind_and_follow_the_loss_of_a_majority() {
    let mut cluster = Cluster::start(3);
    let mut client = cluster[0].client();
    client.set("visits", "1").unwrap();
    client.incr("visits", 1).unwrap();
    assert_eq!(client.ask("get none nor this").unwrap(), "END");
    assert_eq!(client.get("visits").unwrap().unwrap(), "2");
    for (command, count) in [("get", 4.0), ("set", 1.0), ("incr", 1.0), ("delete", 0.0)] {
        let series = format!(r#"roundel_command_duration_seconds_count{{command="{command}"}}"#);
        assert_eq!(sample(&cluster[0], &series), count, "{command}");
    }
    assert!(sample(&cluster[0], r#"roundel_command_duration_seconds_sum{command="set"}"#) > 0.0);
    assert_eq!(sample(&cluster[0], "roundel_get_misses_total"), 3.0);
    assert_eq!(sample(&cluster[0], "roundel_items"), 1.0);
    // The other two may have made the quorum.
    wait_until("this node has synced too", || sample(&cluster[0], "roundel_fsync_duration_seconds_count") > 0.0);

    let seen_elsewhere: Value = serde_json::from_str(&fetch(&cluster[1], "/dashboard/state.json")).unwrap();
    let n1 = seen_elsewhere["status"]["nodes"].as_array().unwrap().iter().find(|node| node["name"] == "n1").unwrap();
    assert_eq!([&n1["report"]["traffic"]["reads"], &n1["report"]["traffic"]["writes"]], [4, 2]);

    cluster[1].kill();
    cluster[2].kill();
    client.get("visits").unwrap_err();
    assert_eq!(sample(&cluster[0], "roundel_quorum_failures_total"), 1.0);
    assert_eq!(sample(&cluster[0], r#"roundel_command_errors_total{kind="not_applied"}"#), 1.0);
    wait_until("both are counted as down", || sample(&cluster[0], r#"roundel_members{state="down"}"#) == 2.0);
}

#[test]
fn alerts_graphs_and_the_manual_name_only_metrics_that_exist() {
    let cluster = Cluster::start(1);
    let page = fetch(&cluster[0], "/metrics");
    let exported = metric_names(&page);
    for text in [ALERTS, GRAFANA, MONITORING_PAGE, OPERATIONS_PAGE] {
        assert_eq!(&metric_names(text) - &exported, BTreeSet::new());
    }
}

#[test]
fn every_alert_has_its_runbook() {
    let headings = OPERATIONS_PAGE.lines().filter_map(|line| line.strip_prefix("### "));
    let anchors: BTreeSet<_> = headings.map(|heading| heading.to_lowercase().replace(' ', "-")).collect();
    for alert in ALERTS.split("- alert: ").skip(1) {
        let runbook = alert.lines().find_map(|line| line.trim().strip_prefix("runbook: operations.md#"));
        assert!(runbook.is_some_and(|anchor| anchors.contains(anchor)), "{alert}");
    }
}

#[test]
fn many_viewers_of_the_dashboard_cost_one_gathering_a_second() {
    let cluster = Cluster::start(1);
    let began = Instant::now();
    // Each gathering carries the uptime at which it was made.
    let gatherings: BTreeSet<_> = (0..50).map(|_| fetch(&cluster[0], "/dashboard/state.json")).collect();
    assert!(gatherings.len() as u64 <= 1 + began.elapsed().as_secs());
}
