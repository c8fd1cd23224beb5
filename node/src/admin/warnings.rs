//! What in a cluster's status needs an operator, in plain words and with the next step.

use roundel_ring::PARTITIONS;

use crate::membership::{ClusterStatus, NodeReport, NodeStatus};

/// Beyond this a clock is not merely drifting. The cluster ignores it, but only while it is outvoted.
const CLOCK_SKEW_SECONDS: f64 = 2.0;
const NEARLY_FULL_PERCENT: u64 = 90;

/// How many more failures the cluster can take, as a sentence.
pub fn tolerance(status: &ClusterStatus) -> String {
    let health = &status.health;
    let zone = if health.zone_loss_tolerated { ", or any one whole zone," } else { "" };
    match health.failures_tolerated {
        _ if status.nodes.is_empty() => "No key can be served yet.".into(),
        _ if health.unavailable_partitions > 0 => "More nodes have failed than the cluster can take.".into(),
        0 => "Every key is served, but one more failure could make some unavailable.".into(),
        1 => format!("Any 1 more node{zone} can fail with every key still served."),
        nodes => format!("Any {nodes} more nodes{zone} can fail with every key still served."),
    }
}

/// The most urgent first. Empty for a healthy cluster.
pub fn warnings(status: &ClusterStatus) -> Vec<String> {
    let names = |is_meant: &dyn Fn(&NodeStatus) -> bool| {
        let names: Vec<_> = status.nodes.iter().filter(|node| is_meant(node)).map(|node| node.name.as_str()).collect();
        (!names.is_empty()).then(|| names.join(", "))
    };
    let reporting = |is_meant: fn(&NodeReport) -> bool| names(&|node| node.report.as_ref().is_some_and(is_meant));
    let when = |condition: bool, text: &str| condition.then(|| text.to_owned());
    let copies = status.nodes.len().min(status.replicas.into());
    let health = &status.health;
    let percent = |partitions: usize| (100 * partitions).div_ceil(PARTITIONS);

    let found = [
        when(status.nodes.is_empty(), "This node has not joined a cluster yet. Its log says why."),
        names(&|node| !node.up).map(|names| {
            let effect = match health.unavailable_partitions {
                0 => "No key is unavailable".into(),
                partitions => format!("{}% of the keys are unavailable", percent(partitions)),
            };
            let remedy = if health.needs_recovery(status.cache) { "if they are lost for good, see `roundel cluster recover`" } else { "`roundel cluster remove` it" };
            format!("Down: {names}. {effect}. Start each again, or {remedy}.")
        }),
        when(
            !status.nodes.is_empty() && !health.has_map_majority,
            "A majority of the members is down, so no node can join, leave or be removed.",
        ),
        (health.stranded_partitions > 0 && status.nodes.iter().all(|node| node.up)).then(|| {
            let keys = percent(health.stranded_partitions);
            format!("{keys}% of the keys lost most of their copies, and are unavailable. `roundel cluster recover` saves what is left.")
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
            "Tombstones cannot be purged while a member is down or out of disk, so deleted keys still take memory.",
        ),
        names(&|node| node.up && !node.ready && node.movement.is_none()).map(|names| format!("Not ready yet: {names}.")),
        reporting(|report| report.clock_skew_seconds.abs() > CLOCK_SKEW_SECONDS)
            .map(|names| format!("Clock out of step with the cluster's: {names}. Check its time service.")),
        when(
            status.nodes.len() == 2 && copies == 2,
            "Two nodes tolerate no outage, as a majority needs both. Add a third.",
        ),
        when(
            status.nodes.len() > 2 && copies == 2,
            "Two replicas tolerate no outage, as a majority needs both. Run `roundel cluster replicas 3`.",
        ),
        when(copies == 1, "Each key has only one copy. Three nodes with three replicas survive the loss of one."),
    ];
    found.into_iter().flatten().collect()
}
