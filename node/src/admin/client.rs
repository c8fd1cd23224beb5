//! A blocking client of the admin API, for the command line.
//!
//! A read turns to the next address after any failure. A change does so only if it could not
//! connect, so none is sent twice.

use std::io;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{Response, StatusCode};
use ureq::{Agent, Body, Timeout};

use super::{ready, status};
use crate::membership::ClusterStatus;
use crate::secret::AdminToken;

const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
const READ_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("no node answers at {address}: {cause}; start one, or give --node the --admin-listen address of another")]
    Unreachable { address: String, cause: String },
    #[error(
        "the node at {address} did not finish answering: {cause}; `roundel cluster status` shows where things stand"
    )]
    Interrupted { address: String, cause: String },
    #[error("{0} does not answer as a Roundel admin port does; give --node the --admin-listen address of a node")]
    NotRoundel(String),
    #[error("this needs the cluster secret: pass --secret-file; the first node keeps it as `secret` in its data dir")]
    NoSecret,
    #[error("the node at {0} has a different cluster secret; give --secret-file the one that it runs with")]
    WrongSecret(String),
    /// The node's own words.
    #[error("{0}")]
    Refused(String),
}

#[derive(Clone)]
pub struct AdminClient {
    agent: Agent,
    addresses: Vec<String>,
    token: Option<AdminToken>,
}

impl AdminClient {
    /// `addresses` must not be empty.
    pub fn new(addresses: Vec<String>, token: Option<AdminToken>) -> Self {
        // The token must reach neither a proxy from the environment nor the target of a redirect.
        let config = Agent::config_builder().proxy(None).max_redirects(0).max_idle_connections(0);
        let agent = config.http_status_as_error(false).timeout_connect(Some(CONNECT_DEADLINE)).build().new_agent();
        Self { agent, addresses, token }
    }

    pub fn status(&self) -> Result<ClusterStatus, AdminError> {
        self.get(status::PATH)
    }

    /// The status with every field, even those of a newer release.
    pub fn status_json(&self) -> Result<serde_json::Value, AdminError> {
        self.get(status::PATH)
    }

    /// Succeeds if the node would take clients.
    pub fn ready(&self) -> Result<(), AdminError> {
        self.fetch(ready::PATH).map(drop)
    }

    /// Reads an open route. The token is not sent.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, AdminError> {
        decode(self.fetch(path)?)
    }

    /// Calls a guarded route, and waits for as long as the node takes. Both bodies are JSON.
    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, AdminError> {
        let bearer = format!("Bearer {}", self.token.as_ref().ok_or(AdminError::NoSecret)?.expose());
        decode(
            self.call(path, never_connected, |url| {
                self.agent.post(url).header("Authorization", &bearer).send_json(body)
            })?,
        )
    }

    fn fetch(&self, path: &str) -> Result<(&str, Body), AdminError> {
        self.call(path, |_| true, |url| self.agent.get(url).config().timeout_global(Some(READ_DEADLINE)).build().call())
    }

    fn call(
        &self,
        path: &str,
        may_move_on: fn(&ureq::Error) -> bool,
        send: impl Fn(String) -> Result<Response<Body>, ureq::Error>,
    ) -> Result<(&str, Body), AdminError> {
        let mut cause = String::new();
        for address in &self.addresses {
            match send(format!("http://{address}{path}")) {
                Ok(response) => return accepted(address, response).map(|body| (address.as_str(), body)),
                Err(ureq::Error::Protocol(_)) => return Err(AdminError::NotRoundel(address.clone())),
                Err(error) if may_move_on(&error) => cause = plain(error),
                Err(error) => return Err(AdminError::Interrupted { address: address.clone(), cause: plain(error) }),
            }
        }
        Err(AdminError::Unreachable { address: self.addresses.join(" or "), cause })
    }
}

fn never_connected(error: &ureq::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof};
    match error {
        ureq::Error::Io(io) => {
            !matches!(io.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut | UnexpectedEof)
        }
        ureq::Error::Timeout(Timeout::Connect | Timeout::Resolve) => true,
        other => matches!(other, ureq::Error::HostNotFound | ureq::Error::ConnectionFailed),
    }
}

fn plain(error: ureq::Error) -> String {
    match error {
        ureq::Error::Io(io) => io.to_string(),
        ureq::Error::Timeout(_) => "timed out".into(),
        other => other.to_string(),
    }
}

fn accepted(address: &str, response: Response<Body>) -> Result<Body, AdminError> {
    let (status, mut body) = (response.status(), response.into_body());
    match status {
        _ if status.is_success() => Ok(body),
        StatusCode::UNAUTHORIZED => Err(AdminError::WrongSecret(address.to_owned())),
        _ if body.mime_type() != Some("text/plain") => Err(AdminError::NotRoundel(address.to_owned())),
        _ => {
            let reason = body.with_config().limit(4096).read_to_string().unwrap_or_else(|_| status.to_string());
            Err(AdminError::Refused(reason.trim().to_owned()))
        }
    }
}

fn decode<T: DeserializeOwned>((address, mut body): (&str, Body)) -> Result<T, AdminError> {
    body.read_json().map_err(|error| match error {
        ureq::Error::Json(_) => AdminError::NotRoundel(address.to_owned()),
        other => AdminError::Interrupted { address: address.to_owned(), cause: plain(other) },
    })
}
