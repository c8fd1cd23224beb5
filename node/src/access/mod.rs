//! Who may use the memcached port, and how it is encrypted.
//!
//! This module decides and the protocols enforce. A reload takes each file whole or not at all, so
//! a bad edit leaves the old users or certificate in force.

mod password;
#[cfg(test)]
mod tests;
mod tls;
mod user;
mod users_file;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use tokio_rustls::TlsAcceptor;

pub use password::PasswordHash;
pub use tls::{TlsError, TlsFiles};
pub use user::{Account, AccountError, Denied, Role, User};
pub use users_file::{UsersError, UsersFile};

use crate::secret::AdminToken;
use crate::throttle::Throttle;

/// The built-in admin, whose password is the admin token. `roundel backup` and the like log in as it.
pub const OPERATOR: &str = "roundel-admin";

/// A failed login is answered no sooner than this, whether the name or the password was wrong.
const FAILURE_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default)]
pub struct AccessFiles {
    /// `None` lets anyone who can connect do anything.
    pub users: Option<PathBuf>,
    pub tls: Option<TlsFiles>,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error(transparent)]
    Users(#[from] UsersError),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

pub struct Access {
    files: AccessFiles,
    users: RwLock<BTreeMap<Vec<u8>, Arc<User>>>,
    operator: Option<Arc<User>>,
    tls: RwLock<Option<TlsAcceptor>>,
    /// One password is hashed at a time, so that logins cannot take more than a core.
    hashing: Arc<Semaphore>,
    failures: Throttle,
}

impl Access {
    /// No logins and no TLS.
    pub fn anonymous() -> Self {
        Self {
            files: AccessFiles::default(),
            users: RwLock::default(),
            operator: None,
            tls: RwLock::default(),
            hashing: Arc::new(Semaphore::new(1)),
            failures: Throttle::new(),
        }
    }

    pub fn open(files: AccessFiles) -> Result<Self, AccessError> {
        let access = Self { files, ..Self::anonymous() };
        access.reload().into_iter().next().map_or(Ok(access), Err)
    }

    /// Lets holders of the cluster secret log in as [`OPERATOR`].
    pub fn with_operator(self, token: &AdminToken) -> Self {
        let account = Account {
            name: OPERATOR.into(),
            role: Role::Admin,
            password: PasswordHash::UNMATCHED,
            prefix: String::new(),
        };
        let operator = User::new(account);
        operator.remember(token.expose().as_bytes());
        Self { operator: Some(Arc::new(operator)), ..self }
    }

    pub fn requires_login(&self) -> bool {
        self.files.users.is_some()
    }

    /// What a new connection must be wrapped in, if anything.
    pub fn tls(&self) -> Option<TlsAcceptor> {
        self.tls.read().clone()
    }

    /// Reads the files again, and returns what was wrong with each one that it could not use.
    pub fn reload(&self) -> Vec<AccessError> {
        let users = self.files.users.as_deref().and_then(|path| self.reload_users(path).err());
        let tls = self.files.tls.as_ref().and_then(|files| self.reload_tls(files).err());
        users.map(AccessError::from).into_iter().chain(tls.map(AccessError::from)).collect()
    }

    fn reload_tls(&self, files: &TlsFiles) -> Result<(), TlsError> {
        let acceptor = files.acceptor()?;
        *self.tls.write() = Some(acceptor);
        Ok(())
    }

    /// A user whose line did not change stays logged in. Any other loses its open connections' rights.
    fn reload_users(&self, path: &Path) -> Result<(), UsersError> {
        let file = UsersFile::load(path)?;
        let mut users = self.users.write();
        let mut former = std::mem::take(&mut *users);
        for account in file.accounts() {
            let name = account.name.as_bytes();
            let unchanged = former.get(name).is_some_and(|user| user.account() == account);
            let kept = if unchanged { former.remove(name) } else { None };
            users.insert(name.to_vec(), kept.unwrap_or_else(|| Arc::new(User::new(account.clone()))));
        }
        former.values().for_each(|user| user.revoke());
        if users.is_empty() {
            tracing::warn!(file = %path.display(), "the users file names nobody, so no client can log in");
        }
        Ok(())
    }

    /// Only a user's first login pays for the slow hash. `from` names the client in the log.
    pub async fn login(&self, name: &[u8], password: &[u8], from: &str) -> Option<Arc<User>> {
        let began = Instant::now();
        let user =
            if name == OPERATOR.as_bytes() { self.operator.clone() } else { self.users.read().get(name).cloned() };
        if let Some(user) = &user
            && self.verify(user, password).await
        {
            return Some(user.clone());
        }
        if let Some(unlogged) = self.failures.pass() {
            // An unknown name is left out: it may be a password typed in the wrong place.
            let user = user.as_ref().map_or("(unknown)", |user| user.name());
            tracing::warn!(user, from, unlogged, "login failed");
        }
        sleep_until(began + FAILURE_DELAY).await;
        None
    }

    async fn verify(&self, user: &Arc<User>, password: &[u8]) -> bool {
        if let Some(verdict) = user.recognises(password) {
            return verdict;
        }
        let Ok(turn) = self.hashing.clone().acquire_owned().await else { return false };
        let (user, password) = (user.clone(), password.to_vec());
        let hashed = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            // A login ahead in the queue may have done the work.
            user.recognises(&password).unwrap_or_else(|| user.verify_slowly(&password))
        });
        hashed.await.unwrap_or(false)
    }
}
