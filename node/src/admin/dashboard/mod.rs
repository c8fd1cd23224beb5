//! The read-only dashboard at `/`: a page built into the program, and the two JSON files that it polls.
//!
//! The page loads nothing from elsewhere, and its policy forbids turning text into markup, so a
//! node's name can only ever be shown.

mod ring;
mod snapshot;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;

use super::AdminState;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Path, media type and contents.
const FILES: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/dashboard/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/dashboard/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/dashboard/main.js", SCRIPT, include_str!("page/main.js")),
    ("/dashboard/display.js", SCRIPT, include_str!("page/display.js")),
    ("/dashboard/health.js", SCRIPT, include_str!("page/health.js")),
    ("/dashboard/nodes.js", SCRIPT, include_str!("page/nodes.js")),
    ("/dashboard/ring.js", SCRIPT, include_str!("page/ring.js")),
    ("/dashboard/traffic.js", SCRIPT, include_str!("page/traffic.js")),
];

pub fn routes() -> Router<AdminState> {
    let mut router = snapshot::routes().merge(ring::routes());
    for (path, media_type, contents) in FILES {
        router = router.route(path, get(async move || ([(header::CONTENT_TYPE, media_type)], contents)));
    }
    router.route_layer(map_response(confine))
}

async fn confine(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    // An upgraded node must not be read by the last release's script.
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
