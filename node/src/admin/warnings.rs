//! What in a cluster's status needs an operator, in plain words and with the next step.

use crate::membership::{ClusterStatus, NodeReport, NodeStatus};

/// Beyond this a clock is not merely drifting. The cluster ignores it, but only while it is outvoted.
const CLOCK_SKEW_SECONDS: f64 = 2.0;
const NEARLY_FULL_PERCENT: u64 = 90;

/// The most urgent first. Empty for a healthy cluster.
pub fn warnings(status: &ClusterStatus) -> Vec<String> {
    let names = |is_meant: &dyn Fn(&NodeStatus) -> bool| {
        let names: Vec<_> = status.nodes.iter().filter(|node| is_meant(node)).map(|node| node.name.as_str()).collect();
        (!names.is_empty()).then(|| names.join(", "))
    };
    let reporting = |is_meant: fn(&NodeReport) -> bool| names(&|node| node.report.as_ref().is_some_and(is_meant));
    let when = |condition: bool, text: &str| condition.then(|| text.to_owned());
    let copies = status.nodes.len().min(status.replicas.into());
    let down = status.nodes.iter().filter(|node| !node.up).count();

    let found = [
        when(status.nodes.is_empty(), "This node has not joined a cluster yet. Its log says why."),
        names(&|node| !node.up).map(|names| {
            let effect = if down > copies.saturating_sub(1) / 2 { "Some keys may be" } else { "No key is" };
            format!("Down: {names}. {effect} unavailable. Start each again, or `roundel cluster remove` it.")
        }),
        reporting(|report| report.disk_full)
            .map(|names| format!("Disk nearly full, so writes are refused: {names}. Free some space, or add a node.")),
        reporting(|report| report.usage.bytes > report.memory_budget / 100 * NEARLY_FULL_PERCENT)
            .filter(|_| !status.cache)
            .map(|names| {
                format!("Memory nearly full: {names}. Writes are refused at the limit; raise --memory, or add a node.")
            }),
        when(
            status.purge_stalled,
            "Tombstones cannot be purged while a member is down, so deleted keys still take memory.",
        ),
        names(&|node| node.up && !node.ready).map(|names| format!("Not ready yet: {names}.")),
        reporting(|report| report.clock_skew_seconds.abs() > CLOCK_SKEW_SECONDS)
            .map(|names| format!("Clock out of step with the cluster's: {names}. Check its time service.")),
        when(
            status.nodes.len() == 2 && copies == 2,
            "Two nodes tolerate no outage, as a majority needs both. Add a third.",
        ),
        when(
            status.nodes.len() > 2 && copies == 2,
            "Two replicas tolerate no outage, as a majority needs both. Raise them to three.",
        ),
        when(copies == 1, "Each key has only one copy. Three nodes with three replicas survive the loss of one."),
    ];
    found.into_iter().flatten().collect()
}
