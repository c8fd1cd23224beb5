//! Accepts HTTP connections, bounded in number and in how long each may idle.
//!
//! It starts before the node does, so that a probe gets an answer while the log is replayed.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::AdminState;

const MOST_CONNECTIONS: u32 = 128;
/// How long a connection may take to send its next request's headers.
const IDLE_LIMIT: Duration = Duration::from_secs(10);
const LARGEST_HEAD: usize = 32 << 10;
const DRAIN_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct AdminServer {
    routes: Arc<OnceLock<TowerToHyperService<Router>>>,
    places: Arc<Semaphore>,
    draining: CancellationToken,
}

impl AdminServer {
    /// Answers 503 to everything until [`Self::serve`] is called.
    pub fn start(listener: TcpListener) -> Self {
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS as usize));
        let server = Self { routes: Arc::default(), places, draining: CancellationToken::new() };
        tokio::spawn(server.draining.clone().run_until_cancelled_owned(server.clone().accept(listener)));
        server
    }

    pub fn serve(&self, state: AdminState) {
        self.routes.get_or_init(|| TowerToHyperService::new(super::router(state)));
    }

    /// Lets replies that are under way go out, such as the one that tells a node's leaving is done.
    pub async fn drain(&self) {
        self.draining.cancel();
        let _ = tokio::time::timeout(DRAIN_DEADLINE, self.places.acquire_many(MOST_CONNECTIONS)).await;
    }

    async fn accept(self, mut listener: TcpListener) {
        while let Ok(place) = self.places.clone().acquire_owned().await {
            let (stream, from) = Listener::accept(&mut listener).await;
            let _ = stream.set_nodelay(true);
            let server = self.clone();
            tokio::spawn(async move {
                let service = service_fn(|mut request: Request<Incoming>| {
                    request.extensions_mut().insert(ConnectInfo(from));
                    server.answer(request)
                });
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT).max_buf_size(LARGEST_HEAD);
                let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
                if server.draining.run_until_cancelled(connection.as_mut()).await.is_none() {
                    connection.as_mut().graceful_shutdown();
                    let _ = connection.await;
                }
                drop(place);
            });
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response, Infallible> {
        let mut response = match self.routes.get() {
            Some(routes) => routes.call(request).await?,
            None => (StatusCode::SERVICE_UNAVAILABLE, "the node is reading its data dir\n").into_response(),
        };
        // Replies quote names that operators chose, which a browser must never take for a page.
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        Ok(response)
    }
}
