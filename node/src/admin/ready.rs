//! `/ready`: 200 while clients should be sent to this node, and otherwise 503 with the reason.

use std::sync::atomic::Ordering;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use super::AdminState;

pub const PATH: &str = "/ready";

pub fn routes() -> Router<AdminState> {
    Router::new().route(PATH, get(ready))
}

async fn ready(State(state): State<AdminState>) -> (StatusCode, &'static str) {
    if !state.node.is_ready() {
        (StatusCode::SERVICE_UNAVAILABLE, "the node is joining its cluster or being refilled\n")
    } else if !state.accepting.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "the node is starting or stopping\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}
