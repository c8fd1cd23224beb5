//! The ring for the page to draw.
//!
//! Placement shuffles partitions, so in their own order they would be drawn as noise. Those with the
//! same replicas are gathered into one arc instead.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use roundel_ring::Partition;
use serde::Serialize;

use crate::admin::AdminState;

#[derive(Default, Serialize)]
struct Drawing {
    members: Vec<String>,
    /// Replicas as places in `members`, the first replica first, and how many partitions have them. Sorted.
    arcs: Vec<(Vec<u16>, usize)>,
}

pub fn routes() -> Router<AdminState> {
    Router::new().route("/dashboard/ring.json", get(drawing))
}

async fn drawing(State(state): State<AdminState>) -> Json<Drawing> {
    let Some(view) = state.node.view() else { return Json::default() };
    let (ring, mut arcs) = (&view.map.ring, BTreeMap::new());
    for partition in Partition::all() {
        *arcs.entry(ring.replicas_of(partition)).or_default() += 1;
    }
    Json(Drawing {
        members: ring.members().iter().map(|member| member.name.clone()).collect(),
        arcs: arcs.into_iter().map(|(replicas, partitions)| (replicas.to_vec(), partitions)).collect(),
    })
}
