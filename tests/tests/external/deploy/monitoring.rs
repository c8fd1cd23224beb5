//! The alert rules and the Grafana dashboard, against Prometheus itself.

use std::process::Command;

use roundel_tests::cluster::{Cluster, Ports, Process, http, run, wait_until};
use serde_json::{Value, json};

use super::shipped;

#[test]
#[ignore = "needs prometheus"]
fn the_alert_rules_are_valid_and_fire_when_they_should() {
    run(Command::new("promtool").args(["check", "rules", "--lint-fatal"]).arg(shipped("monitoring/alerts.yml")))
        .success();
    run(Command::new("promtool").args(["test", "rules"]).arg(shipped("monitoring/alerts.test.yml"))).success();
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_scrapes_a_node_and_has_data_for_every_graph() {
    const NAME: &str = r#"a"b\c} 1"#;
    let (cluster, ports) = (Cluster::start_with(1, &["--name", NAME]), Ports::reserve(1));
    cluster[0].client().set("cart", "pears").unwrap();
    let job =
        json!({"job_name": "roundel", "scrape_interval": "1s", "static_configs": [{"targets": [cluster[0].admin]}]});
    let config = cluster.file("prometheus.yml", json!({"scrape_configs": [job]}).to_string());
    let mut command = Command::new("prometheus");
    command.args(["--config.file", &config, "--web.listen-address", &ports.address(0), "--storage.tsdb.path"]);
    let _prometheus =
        Process::start(command.arg(cluster.folder().join("tsdb")), &cluster.folder().join("prometheus.log"));

    let first_series = |query: &str| -> Option<Value> {
        let form = format!("query={}", query.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>());
        let headers = ["Content-Type: application/x-www-form-urlencoded"];
        let (_, body) = http(&ports.address(0), "POST /api/v1/query", &headers, &form).ok()?;
        serde_json::from_str::<Value>(&body).ok()?["data"]["result"].get(0).cloned()
    };
    wait_until("there are two scrapes", || first_series("rate(roundel_hedges_total[1m])").is_some());
    assert_eq!(first_series("roundel_node_info").unwrap()["metric"]["name"], NAME);

    let grafana: Value = serde_json::from_slice(&std::fs::read(shipped("monitoring/grafana.json")).unwrap()).unwrap();
    for panel in grafana["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row") {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap();
            let query = query.replace("$job", "roundel").replace("$instance", ".*").replace("$__rate_interval", "1m");
            assert!(first_series(&query).is_some(), "no data for {query}");
        }
    }
}
