//! The figures of the node behind the port: its place in the cluster, its data and its repairs.

use std::fmt;

use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;

use super::Page;
use crate::events::Event;
use crate::node::Node;
use crate::store::log::Room;
use crate::view::View;

pub fn write(page: &mut Page<'_>, node: &Node) -> fmt::Result {
    page.gauge("ready", "1 while the node serves requests and holds its share of the data", node.is_ready().into())?;
    page.seconds("uptime_seconds", "Time since the node started", node.clock.uptime_micros() as f64 / 1e6)?;
    page.seconds("clock_skew_seconds", "How far this clock is from the members' median", node.clock.skew_seconds())?;
    page.gauge("peer_links", "Open links to other nodes", node.peers.link_count() as u64)?;
    let repair = node.repair_report();
    page.seconds("repair_lag_seconds", "Age of the oldest comparison with a fellow replica", repair.lag_seconds)?;
    page.gauge("hint_bytes", "Writes waiting for a replica that is not answering", repair.hint_bytes)?;
    if let Some(view) = node.view() {
        membership(page, node, &view)?;
    }
    storage(page, node)?;
    Event::ALL.iter().try_for_each(|&event| page.counter(event.name(), event.meaning(), node.events().count(event)))
}

fn membership(page: &mut Page<'_>, node: &Node, view: &View) -> fmt::Result {
    let map = &view.map;
    let labels = [
        ("name", node.name().to_owned()),
        ("zone", map.member(node.id()).map_or(&node.settings().zone, |me| &me.zone).clone()),
        ("cluster_id", map.cluster.to_string()),
        ("mode", if map.cache { "cache" } else { "store" }.into()),
        ("version", env!("CARGO_PKG_VERSION").into()),
    ];
    page.metric("node", "Who this node is", &Info::new(labels))?;
    let down = view.peers().filter(|peer| !peer.is_up()).count() as u64;
    let members = [("up", ConstGauge::new(view.targets.len() as u64 - down)), ("down", ConstGauge::new(down))];
    page.family("members", "Members of the cluster, as this node's gossip sees them", "state", &members)?;
    page.gauge("copies", "Copies of each key: the replicas, capped by the members", map.ring.copies() as u64)?;
    page.gauge("map_epoch", "The number of this node's cluster map", map.epoch.0)?;
    page.gauge("ring_changing", "1 while partitions are moving to a new ring", map.change.is_some().into())?;
    let remaining = node.transfer_progress().map_or(0, |progress| progress.total.saturating_sub(progress.done));
    page.gauge("transfer_remaining_partitions", "Partitions that this node has yet to fetch", remaining as u64)?;
    page.gauge("partitions", "Partitions, of 4096, that this node is a replica of", view.owned.len() as u64)
}

fn storage(page: &mut Page<'_>, node: &Node) -> fmt::Result {
    let store = node.store();
    let usage = store.usage();
    page.gauge("items", "Live items that this node holds a copy of", usage.items)?;
    page.gauge("tombstones", "Deleted keys that are not yet purged", usage.tombstones)?;
    page.gauge("tombstone_bytes", "Memory held by tombstones", usage.tombstone_bytes)?;
    page.counter("evictions", "Items evicted to make room", usage.evictions)?;
    page.counter("expirations", "Items removed at their expiry", usage.expirations)?;
    page.gauge("memory_used_bytes", "Memory held by records and their index", usage.bytes)?;
    page.gauge("memory_budget_bytes", "What records may take of the limit", store.memory().budget())?;
    page.gauge("memory_limit_bytes", "The --memory setting", usage.memory_limit)?;
    if let Some(footprint) = node.host.machine.footprint() {
        page.gauge("memory_process_bytes", "Memory in use by the whole process", footprint)?;
    }
    let Some(log) = store.log() else { return Ok(()) };
    page.gauge("disk_bytes", "The size of the log", log.size())?;
    page.gauge("disk_full", "1 while writes are refused for want of disk", (store.disk_room() != Room::Plenty).into())?;
    page.metric("fsync_duration_seconds", "Time to sync one group commit", log.sync_seconds())
}
