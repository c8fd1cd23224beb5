//! `/metrics`: this node's own figures, in OpenMetrics text, for Prometheus.
//!
//! A scrape reads counters that are kept anyway and asks no other node, so it works in a partition.

mod clients;
mod node;
mod page;

use std::fmt;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::registry::Registry;

pub use clients::traffic;

use super::AdminState;
use page::Page;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes() -> Router<AdminState> {
    Router::new().route("/metrics", get(scrape))
}

async fn scrape(State(state): State<AdminState>) -> impl IntoResponse {
    let (mut registry, mut body) = (Registry::with_prefix("roundel"), String::new());
    registry.register_collector(Box::new(Scrape(state)));
    text::encode(&mut body, &registry).expect("a String takes any text");
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], body)
}

struct Scrape(AdminState);

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page(encoder);
        clients::write(&mut page, &self.0.server)?;
        node::write(&mut page, &self.0.node)
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}
