//! What a node's own clients have asked of it, as it tells the other members.
//!
//! These are totals since the node started. Whoever wants a rate takes two and divides.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::node::Node;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    /// When the totals were read. It goes back when the node restarts.
    pub uptime_micros: u64,
    pub connections: usize,
    pub reads: u64,
    pub writes: u64,
    pub hits: u64,
    pub misses: u64,
    pub errors: u64,
    /// Commands of every kind in each bucket of [`crate::protocol::LATENCY_BOUNDS`].
    pub latency: Vec<u64>,
}

/// The client port knows the node and not the other way round, so it leaves a way to ask it here.
#[derive(Default)]
pub struct TrafficSource(OnceLock<Box<dyn Fn() -> Traffic + Send + Sync>>);

impl Node {
    /// Only the first call counts.
    pub fn report_traffic_from(&self, source: impl Fn() -> Traffic + Send + Sync + 'static) {
        self.traffic_source.0.get_or_init(|| Box::new(source));
    }

    pub(super) fn traffic(&self) -> Traffic {
        let totals = self.traffic_source.0.get().map(|source| source()).unwrap_or_default();
        Traffic { uptime_micros: self.clock.uptime_micros(), ..totals }
    }
}
