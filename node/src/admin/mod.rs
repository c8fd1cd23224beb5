//! The HTTP port for people, probes and admin commands, with one file for each group of routes.
//!
//! Looking is open to whoever can connect. A route that changes anything or shows keys belongs in
//! `guarded`, where it needs the token derived from the cluster secret.

pub mod changes;
mod client;
mod dashboard;
mod guard;
mod metrics;
mod ready;
mod repair;
mod server;
mod status;
mod warnings;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::middleware::from_fn_with_state;

pub use client::{AdminClient, AdminError};
pub use server::AdminServer;
pub use warnings::{tolerance, warnings};

use crate::node::Node;
use crate::protocol::Server;
use crate::secret::AdminToken;

#[derive(Clone)]
pub struct AdminState {
    pub node: Arc<Node>,
    pub server: Arc<Server<Node>>,
    token: AdminToken,
    accepting: Arc<AtomicBool>,
}

impl AdminState {
    pub fn new(node: Arc<Node>, server: Arc<Server<Node>>, token: AdminToken) -> Self {
        // Weak, as the server holds the node.
        let port = Arc::downgrade(&server);
        node.report_traffic_from(move || port.upgrade().map(|port| metrics::traffic(&port)).unwrap_or_default());
        Self { node, server, token, accepting: Arc::default() }
    }

    /// Records whether the memcached port takes new connections, without which the node is not ready.
    pub fn set_accepting(&self, accepting: bool) {
        self.accepting.store(accepting, Ordering::Relaxed);
    }
}

fn router(state: AdminState) -> Router {
    let open = Router::new()
        .merge(ready::routes())
        .merge(status::routes())
        .merge(metrics::routes())
        .merge(dashboard::routes());
    let guarded = Router::new().merge(guard::routes()).merge(repair::routes()).merge(changes::routes());
    open.merge(guarded.route_layer(from_fn_with_state(state.token.clone(), guard::require_token))).with_state(state)
}
