//! The guarded routes that reshape the cluster, and the one that shows where a key lives.
//!
//! A change is answered once its data has moved, and goes on if the caller hangs up. A refusal is a
//! 409 whose text says why.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::AdminState;
use crate::membership::{Change, ChangeError, Location, Plan};

pub const PLAN_PATH: &str = "/api/plan";
pub const CHANGE_PATH: &str = "/api/change";
pub const LOCATE_PATH: &str = "/api/locate";

const LONGEST_KEY: usize = 250;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// Made as one change.
    Changes(Vec<Change>),
    /// The peer address of a running node that holds no data.
    Join(String),
    /// The members to give up on, as the plan named them. Planning ignores the list.
    Recover(Vec<String>),
}

#[derive(Serialize, Deserialize)]
pub struct Locate {
    pub key: String,
}

type Reply<T> = Result<Json<T>, (StatusCode, String)>;

pub fn routes() -> Router<AdminState> {
    Router::new().route(PLAN_PATH, post(plan)).route(CHANGE_PATH, post(change)).route(LOCATE_PATH, post(locate))
}

async fn plan(State(AdminState { node, .. }): State<AdminState>, Json(order): Json<Order>) -> Reply<Plan> {
    reply(match order {
        Order::Changes(changes) => node.plan_changes(&changes).await,
        Order::Join(address) => node.plan_admission(&address).await,
        Order::Recover(_) => node.plan_recovery().await,
    })
}

async fn change(State(AdminState { node, .. }): State<AdminState>, Json(order): Json<Order>) -> Reply<()> {
    tracing::info!("asked for {order:?}");
    reply(match order {
        Order::Changes(changes) => node.change_all(&changes).await,
        Order::Join(address) => node.admit_node(&address).await,
        Order::Recover(fenced) => node.recover(&fenced).await,
    })
}

async fn locate(State(state): State<AdminState>, Json(Locate { key }): Json<Locate>) -> Reply<Location> {
    if !(1..=LONGEST_KEY).contains(&key.len()) {
        return Err((StatusCode::BAD_REQUEST, format!("a key has 1 to {LONGEST_KEY} bytes, not {}\n", key.len())));
    }
    reply(state.node.locate(key.as_bytes()).await)
}

fn reply<T>(result: Result<T, ChangeError>) -> Reply<T> {
    result.map(Json).map_err(|error| (StatusCode::CONFLICT, format!("{error}\n")))
}
