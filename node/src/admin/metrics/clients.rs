//! The memcached port's figures: in full for Prometheus, and in brief for the other members.

use std::fmt;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;

use super::Page;
use crate::membership::Traffic;
use crate::node::Node;
use crate::protocol::{CommandKind, Counter, LATENCY_BOUNDS, Latency, Server};

const COUNTERS: [(Counter, &str, &str); 9] = [
    (Counter::GetHits, "get_hits", "Reads that found their key"),
    (Counter::GetMisses, "get_misses", "Reads that did not find their key"),
    (Counter::TotalConnections, "connections_accepted", "Clients accepted"),
    (Counter::RejectedConnections, "connections_rejected", "Clients refused at --max-connections"),
    (Counter::StalledConnections, "connections_stalled", "Stalled clients closed to free their buffers"),
    (Counter::AuthErrors, "logins_failed", "Logins with a wrong name or password"),
    (Counter::BytesRead, "client_received_bytes", "Bytes read from clients"),
    (Counter::BytesWritten, "client_sent_bytes", "Bytes written to clients"),
    (Counter::CmdFlush, "flush_commands", "flush_all commands from this node's clients"),
];

const ERRORS: [(Counter, &str); 4] = [
    (Counter::NotApplied, "not_applied"),
    (Counter::OutcomeUnknown, "outcome_unknown"),
    (Counter::StoreTooLarge, "too_large"),
    (Counter::PermissionDenied, "permission_denied"),
];

pub fn write(page: &mut Page<'_>, server: &Server<Node>) -> fmt::Result {
    let stats = server.stats();
    let latencies = CommandKind::ALL.map(|kind| (kind.name(), server.latency(kind)));
    page.family("command_duration_seconds", "Time from decoding a command to its outcome", "command", &latencies)?;
    let errors = ERRORS.map(|(counter, kind)| (kind, ConstCounter::new(stats[counter])));
    page.family("command_errors", "Commands that failed or were refused", "kind", &errors)?;
    page.gauge("connections", "Clients connected now", server.connections() as u64)?;
    COUNTERS.iter().try_for_each(|&(counter, name, help)| page.counter(name, help, stats[counter]))
}

pub fn traffic(server: &Server<Node>) -> Traffic {
    let stats = server.stats();
    let mut traffic = Traffic {
        connections: server.connections(),
        hits: stats[Counter::GetHits],
        misses: stats[Counter::GetMisses],
        errors: stats[Counter::NotApplied] + stats[Counter::OutcomeUnknown],
        latency: Latency::default().buckets.into(),
        ..Traffic::default()
    };
    for kind in CommandKind::ALL {
        let latency = server.latency(kind);
        *(if kind == CommandKind::Get { &mut traffic.reads } else { &mut traffic.writes }) += latency.count();
        traffic.latency.iter_mut().zip(latency.buckets).for_each(|(sum, count)| *sum += count);
    }
    traffic
}

impl EncodeMetric for Latency {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let seconds = |micros: u64| micros as f64 / 1e6;
        // The encoder writes the largest float as +Inf.
        let buckets: Vec<_> = LATENCY_BOUNDS.into_iter().map(seconds).chain([f64::MAX]).zip(self.buckets).collect();
        encoder.encode_histogram::<NoLabelSet>(seconds(self.total_micros), self.count(), &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
