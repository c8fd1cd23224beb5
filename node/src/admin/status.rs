//! `/api/status`: the whole cluster as this node sees it, in JSON. It shows no key and no value.

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;

use super::{AdminState, tolerance, warnings};
use crate::membership::ClusterStatus;

pub const PATH: &str = "/api/status";

#[derive(Serialize)]
struct Reply {
    #[serde(flatten)]
    status: ClusterStatus,
    tolerance: String,
    warnings: Vec<String>,
}

pub fn routes() -> Router<AdminState> {
    Router::new().route(PATH, get(status))
}

async fn status(State(state): State<AdminState>) -> Json<Reply> {
    let status = state.node.status().await;
    Json(Reply { tolerance: tolerance(&status), warnings: warnings(&status), status })
}
