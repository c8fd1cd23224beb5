//! Lets a request through only with `Authorization: Bearer TOKEN`, and logs who changed what.
//!
//! A web page cannot make a browser add that header, so it cannot forge an admin call either.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::AdminState;
use crate::secret::AdminToken;
use crate::throttle::Throttle;

/// Does nothing but pass the guard, so that a script can check its token.
pub fn routes() -> Router<AdminState> {
    Router::new().route("/api/token", get(async || "the token is right\n"))
}

pub async fn require_token(
    State(token): State<AdminToken>,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    static REFUSALS: Throttle = Throttle::new();
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let offered = request.headers().get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    if !offered.is_some_and(|(scheme, offered)| scheme.eq_ignore_ascii_case(b"Bearer ") && token.matches(offered)) {
        if let Some(unlogged) = REFUSALS.pass() {
            tracing::warn!(%from, path, unlogged, "refused an admin call without the right token");
        }
        let advice = "this call needs `Authorization: Bearer TOKEN`; `roundel cluster token` prints the token\n";
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], advice).into_response();
    }
    let response = next.run(request).await;
    if !method.is_safe() {
        tracing::info!(%from, %method, path, status = response.status().as_u16(), "admin call");
    }
    response
}
