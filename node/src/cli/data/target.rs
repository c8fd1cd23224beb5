//! Which cluster a data command talks to, and as whom.

use std::path::{Path, PathBuf};
use std::time::Duration;

use roundel_client::{Builder, Cause, Client, Error, Tls};

use super::DataError;
use crate::access::OPERATOR;
use crate::admin::AdminError;
use crate::cli::target::Target as AdminTarget;
use crate::cli::values::Address;
use crate::text_file;

pub const MEMCACHED_PORT: u16 = 11211;
/// A long copy should ride out a node's failure and not start over.
pub const BULK_DEADLINE: Duration = Duration::from_secs(30);
const PASSWORD_VARIABLE: &str = "ROUNDEL_PASSWORD";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
#[group(skip)]
pub struct Target {
    /// The memcached address of any node [default: ask the node at --node]
    #[arg(long, env = "ROUNDEL_SERVER", value_name = "HOST:PORT", value_delimiter = ',')]
    server: Vec<Address>,
    #[command(flatten)]
    admin: AdminTarget,
    /// Log in as this user, with the password from --password-file or ROUNDEL_PASSWORD
    #[arg(long, env = "ROUNDEL_LOGIN", value_name = "NAME")]
    user: Option<String>,
    /// A file whose first line is the password
    #[arg(long, env = "ROUNDEL_PASSWORD_FILE", value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, env = "ROUNDEL_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The name in the nodes' certificates [default: the host that each is reached at]
    #[arg(long, env = "ROUNDEL_TLS_NAME", value_name = "NAME", requires = "tls_ca")]
    tls_name: Option<String>,
}

impl Target {
    pub async fn connect_for_bulk(&self) -> Result<Client, DataError> {
        Ok(self.connect().await?.with_deadline(BULK_DEADLINE))
    }

    pub async fn connect(&self) -> Result<Client, DataError> {
        let builder = self.builder()?;
        let (addresses, expected) = self.locate()?;
        let client = match builder.clone().connect(&addresses).await {
            Err(Error::NotApplied(Cause::Login(reason))) if self.user.is_none() => {
                // A secret that was merely found lying here is not offered to a server named by hand.
                let offer = expected.is_some() || self.admin.secret_file.is_some();
                let token = if offer { self.admin.token().map_err(DataError::because)? } else { None };
                let token =
                    token.ok_or_else(|| DataError::Cannot(format!("{reason}; pass --user or --secret-file")))?;
                builder.login(OPERATOR, token.expose()).connect(&addresses).await
            }
            other => other,
        };
        let client = client.map_err(|error| match error.cause() {
            cause @ Cause::Connection(_) => DataError::Cannot(format!("{cause}; check --server and --tls-ca")),
            cause => DataError::because(cause),
        })?;
        if expected.is_some() && expected != client.cluster_id().map(|id| id.to_string()) {
            let remedy =
                "which from here is some other server; pass --server with an address that leads to the cluster";
            return Err(DataError::Cannot(format!("the nodes advertise {addresses}, {remedy}")));
        }
        Ok(client)
    }

    /// The addresses to connect to, and the cluster that must be found there if they came from an admin port.
    fn locate(&self) -> Result<(String, Option<String>), DataError> {
        if !self.server.is_empty() {
            // Either may come from a variable that has been forgotten, and a guess could hit the wrong cluster.
            if !self.admin.node.is_empty() {
                let remedy = "give one, and unset ROUNDEL_SERVER or ROUNDEL_NODE if it is the other";
                return Err(DataError::Cannot(format!("both --server and --node name a cluster; {remedy}")));
            }
            let servers: Vec<_> = self.server.iter().map(|server| server.or_port(MEMCACHED_PORT).to_string()).collect();
            return Ok((servers.join(","), None));
        }
        match self.admin.client().map_err(DataError::because)?.status() {
            Ok(status) if status.cluster.is_empty() => {
                Err(DataError::because("that node has not joined its cluster yet; `roundel cluster wait` waits for it"))
            }
            Ok(status) => {
                let up = status.nodes.iter().filter(|node| node.up);
                let addresses: Vec<_> = up.map(|node| node.addresses.client.as_str()).collect();
                Ok((addresses.join(","), Some(status.cluster)))
            }
            Err(AdminError::Unreachable { .. }) if self.admin.node.is_empty() => {
                Ok((Address::loopback(MEMCACHED_PORT).to_string(), None))
            }
            Err(error) => Err(DataError::because(error)),
        }
    }

    fn builder(&self) -> Result<Builder, DataError> {
        let mut builder = Client::builder();
        if let Some(path) = &self.tls_ca {
            let unusable = |error: Error| DataError::Cannot(format!("{}: {}", path.display(), error.cause()));
            let mut tls = Tls::with_authorities(read(path)?.as_bytes()).map_err(unusable)?;
            if let Some(name) = &self.tls_name {
                tls = tls.server_name(name).map_err(|error| DataError::because(error.cause()))?;
            }
            builder = builder.tls(tls);
        }
        if let Some(user) = &self.user {
            let text = self.password_file.as_deref().map(read).transpose()?.or(std::env::var(PASSWORD_VARIABLE).ok());
            let password = text.as_deref().and_then(|text| text.lines().next()).ok_or_else(|| {
                DataError::Cannot(format!("--user needs a password, in --password-file or {PASSWORD_VARIABLE}"))
            })?;
            builder = builder.login(user, password);
        }
        Ok(builder)
    }
}

fn read(path: &Path) -> Result<String, DataError> {
    text_file::read(path).map_err(DataError::in_file(path))
}
