//! `/api/repair`: compares and mends replicas now, and answers with what each member took.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use roundel_ring::PARTITIONS;
use serde::{Deserialize, Serialize};

use super::{AdminClient, AdminError, AdminState};
use crate::repair::Mended;

const PATH: &str = "/api/repair";

/// The partitions from `from` up to but not including `to`. All of them by default.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Slice {
    from: usize,
    to: usize,
}

impl Default for Slice {
    fn default() -> Self {
        Self { from: 0, to: PARTITIONS }
    }
}

pub fn routes() -> Router<AdminState> {
    Router::new().route(PATH, post(repair))
}

async fn repair(
    State(state): State<AdminState>,
    slice: Option<Json<Slice>>,
) -> Result<Json<Vec<Mended>>, (StatusCode, String)> {
    let Json(Slice { from, to }) = slice.unwrap_or_default();
    if from >= to || to > PARTITIONS {
        return Err((StatusCode::BAD_REQUEST, format!("`from` must be below `to`, and `to` at most {PARTITIONS}\n")));
    }
    match state.node.repair_cluster(from..to).await {
        none if none.is_empty() => Err((
            StatusCode::SERVICE_UNAVAILABLE,
            "this node has not joined its cluster yet; use --node with another\n".into(),
        )),
        members => Ok(Json(members)),
    }
}

impl AdminClient {
    pub fn repair(&self, partitions: std::ops::Range<usize>) -> Result<Vec<Mended>, AdminError> {
        self.post(PATH, &Slice { from: partitions.start, to: partitions.end })
    }
}
