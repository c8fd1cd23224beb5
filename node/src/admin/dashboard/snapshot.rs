//! The cluster's state for the page, gathered at most once a period however many people are looking.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::routing::get;
use bytes::Bytes;
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::admin::{AdminState, tolerance, warnings};
use crate::membership::ClusterStatus;
use crate::protocol::LATENCY_BOUNDS;

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
/// A large cluster is asked less often, so that looking costs at most 50 messages a second.
const PERIOD_PER_MEMBER: Duration = Duration::from_millis(20);

#[derive(Serialize)]
struct Snapshot<'a> {
    served_by: &'a str,
    /// When it is worth asking again.
    period_ms: u128,
    latency_bounds_micros: &'a [u64],
    tolerance: String,
    warnings: Vec<String>,
    status: ClusterStatus,
}

/// The last snapshot, and when it goes stale. Callers queue on the lock while one of them gathers.
#[derive(Default)]
struct Latest(Mutex<Option<(Bytes, Instant)>>);

pub fn routes() -> Router<AdminState> {
    let latest = Arc::new(Latest::default());
    let serve = async move |State(state)| ([(header::CONTENT_TYPE, "application/json")], latest.get(&state).await);
    Router::new().route("/dashboard/state.json", get(serve))
}

impl Latest {
    async fn get(&self, state: &AdminState) -> Bytes {
        let mut latest = self.0.lock().await;
        if let Some((json, _)) = latest.as_ref().filter(|(_, stale)| Instant::now() < *stale) {
            return json.clone();
        }
        let status = state.node.status().await;
        let period = SHORTEST_PERIOD.max(PERIOD_PER_MEMBER * status.nodes.len() as u32);
        let snapshot = Snapshot {
            served_by: state.node.name(),
            period_ms: period.as_millis(),
            latency_bounds_micros: &LATENCY_BOUNDS,
            tolerance: tolerance(&status),
            warnings: warnings(&status),
            status,
        };
        let json = Bytes::from(serde_json::to_vec(&snapshot).expect("our own types serialize"));
        *latest = Some((json.clone(), Instant::now() + period));
        json
    }
}
