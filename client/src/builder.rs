//! Settings for a client, and connecting with them.

use std::time::Duration;

use crate::cluster::{Cluster, Options};
use crate::wire::{Dialer, Login};
use crate::{Cause, Client, Consistency, Error, Result, Tls};

const DEFAULT_PORT: u16 = 11211;
/// A healthy node answers within 2 s, if only with an error, so it is never given up on sooner than this.
const LEAST_PATIENCE: Duration = Duration::from_secs(3);
/// Keeps the arithmetic on deadlines from overflowing.
pub(crate) const LONGEST_DEADLINE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Settings for a [`Client`].
///
/// ```
/// use std::time::Duration;
/// use roundel_client::Client;
/// # roundel_tests::with_server(async |address| {
/// let client = Client::builder().deadline(Duration::from_secs(3)).connect(address).await?;
/// assert_eq!(client.get("nothing").await?, None);
/// # Ok(()) });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    options: Options,
    lease: Duration,
    tls: Option<Tls>,
    login: Option<Login>,
}

impl Default for Builder {
    fn default() -> Self {
        let options = Options { deadline: Duration::from_secs(5), consistency: None };
        Self { options, lease: Duration::from_secs(10), tls: None, login: None }
    }
}

impl Builder {
    /// How long a call may take, retries included. The default of 5 s lets one node use up its own
    /// 2 s and another still answer. A write that is cut short ends as outcome unknown.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.options.deadline = deadline.min(LONGEST_DEADLINE);
        self
    }

    /// The consistency of plain reads and writes. By default each node's own setting applies.
    pub fn consistency(mut self, consistency: Consistency) -> Self {
        self.options.consistency = Some(consistency);
        self
    }

    /// How long others wait for the caller that computes a value in [`Client::get_or_insert_with`]
    /// before one of them takes over: 10 s by default, and at least 2 s.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: lease.max(Duration::from_secs(2)), ..self }
    }

    /// Encrypts every connection.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Logs in on every connection. Without [`tls`](Self::tls) the password travels in the clear.
    pub fn login(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { login: Some(Login { user: user.into(), password: password.into() }), ..self }
    }

    /// Connects as [`Client::connect`] does.
    pub async fn connect(self, addresses: impl AsRef<str>) -> Result<Client> {
        let unusable = |reason: &str| Error::NotApplied(Cause::Configuration(reason.into()));
        if self.login.as_ref().is_some_and(|login| login.user.is_empty() || login.user.contains(char::is_whitespace)) {
            return Err(unusable("a user name must not be empty or contain spaces"));
        }
        let seeds = seeds(addresses.as_ref());
        if seeds.is_empty() || seeds.iter().any(|seed| seed.contains('/')) {
            return Err(unusable("expected an address such as 127.0.0.1:11211, or several with commas between"));
        }
        let dialer = Dialer { tls: self.tls, login: self.login, patience: self.options.deadline.max(LEAST_PATIENCE) };
        let cluster = Cluster::connect(&seeds, dialer).await.map_err(Error::NotApplied)?;
        Ok(Client { cluster, options: self.options, lease: self.lease })
    }
}

fn seeds(addresses: &str) -> Vec<String> {
    let with_port = |seed: &str| match seed.contains(':') && !seed.ends_with(']') {
        true => seed.to_owned(),
        false => format!("{seed}:{DEFAULT_PORT}"),
    };
    addresses.split(',').map(str::trim).filter(|seed| !seed.is_empty()).map(with_port).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_port_is_memcacheds() {
        assert_eq!(seeds("a, b:1,[::1],[::1]:2,"), ["a:11211", "b:1", "[::1]:11211", "[::1]:2"]);
    }

    #[test]
    fn debug_output_leaves_out_the_password() {
        assert!(!format!("{:?}", Client::builder().login("ann", "hunter2")).contains("hunter2"));
    }
}
