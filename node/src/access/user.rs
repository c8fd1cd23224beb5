//! A user, and what that user may do.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use ring::hmac;

use super::{OPERATOR, PasswordHash};
use crate::command::MAX_KEY;

const LONGEST_NAME: usize = 64;

/// Each role includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Read,
    Write,
    Admin,
}

impl FromStr for Role {
    type Err = AccountError;

    fn from_str(word: &str) -> Result<Self, AccountError> {
        let named = |role: &Self| role.to_string().eq_ignore_ascii_case(word);
        [Self::Read, Self::Write, Self::Admin].into_iter().find(named).ok_or(AccountError::Role)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        })
    }
}

/// None of these repeats the text at fault, which may be a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AccountError {
    #[error("expected NAME ROLE HASH and optionally PREFIX, as `roundel user add` writes them")]
    Shape,
    #[error("a name has 1 to {LONGEST_NAME} bytes, no spaces, and no # at its start")]
    Name,
    #[error("the name {OPERATOR} is reserved for holders of the cluster secret; choose another")]
    Reserved,
    #[error("the role must be read, write or admin")]
    Role,
    #[error("the password must be a hash made by `roundel user add`")]
    Hash,
    #[error("a prefix has at most {MAX_KEY} bytes, no spaces, and no # at its start")]
    Prefix,
    #[error("an earlier line has the same name; remove one of the two")]
    Repeated,
}

/// One line of the users file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub role: Role,
    pub password: PasswordHash,
    /// Empty allows every key.
    pub prefix: String,
}

impl Account {
    /// Whether the account would read back the same from a line of text.
    pub(super) fn check(&self) -> Result<(), AccountError> {
        let is_word = |text: &str, longest| {
            text.len() <= longest
                && !text.starts_with('#')
                && !text.chars().any(|c| c.is_whitespace() || c.is_control())
        };
        if self.name.is_empty() || !is_word(&self.name, LONGEST_NAME) {
            return Err(AccountError::Name);
        }
        if self.name == OPERATOR {
            return Err(AccountError::Reserved);
        }
        is_word(&self.prefix, MAX_KEY).then_some(()).ok_or(AccountError::Prefix)
    }
}

/// Why a command was refused. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("permission denied: this command needs the {0} role")]
    Role(Role),
    #[error("permission denied: this user is limited to keys with its prefix")]
    Prefix,
    #[error("permission denied: this user was changed or removed; log in again")]
    Revoked,
}

/// An account as a running node holds it, shared by every connection that logged in as it.
pub struct User {
    account: Account,
    revoked: AtomicBool,
    /// A quick digest of the password, under a key that never leaves this process, once one login
    /// has matched the slow hash. PHP opens a connection, and so logs in, for each request.
    proven: OnceLock<(hmac::Key, hmac::Tag)>,
}

impl User {
    pub(super) fn new(account: Account) -> Self {
        Self { account, revoked: AtomicBool::new(false), proven: OnceLock::new() }
    }

    pub fn name(&self) -> &str {
        &self.account.name
    }

    pub fn role(&self) -> Role {
        self.account.role
    }

    /// Empty if the user may reach every key.
    pub fn prefix(&self) -> &[u8] {
        self.account.prefix.as_bytes()
    }

    /// For a command on one key.
    #[inline]
    pub fn may(&self, needed: Role, key: &[u8]) -> Result<(), Denied> {
        self.may_unkeyed(needed)?;
        key.starts_with(self.prefix()).then_some(()).ok_or(Denied::Prefix)
    }

    /// For a command that reaches every key, such as `flush_all`.
    pub fn may_everywhere(&self, needed: Role) -> Result<(), Denied> {
        self.may(needed, b"")
    }

    /// For a command that names no key, such as `stats`, or that the caller confines to the prefix.
    #[inline]
    pub fn may_unkeyed(&self, needed: Role) -> Result<(), Denied> {
        if self.revoked.load(Ordering::Relaxed) {
            return Err(Denied::Revoked);
        }
        (self.account.role >= needed).then_some(()).ok_or(Denied::Role(needed))
    }

    pub(super) fn account(&self) -> &Account {
        &self.account
    }

    pub(super) fn revoke(&self) {
        self.revoked.store(true, Ordering::Relaxed);
    }

    /// `None` until a login has succeeded.
    pub(super) fn recognises(&self, password: &[u8]) -> Option<bool> {
        self.proven.get().map(|(key, digest)| hmac::verify(key, password, digest.as_ref()).is_ok())
    }

    pub(super) fn verify_slowly(&self, password: &[u8]) -> bool {
        // PBKDF2 pads a password with zero bytes, so one that ends in them would match too, and
        // would then be remembered in place of the true one.
        let right = !password.ends_with(&[0]) && self.account.password.verify(password);
        if right {
            self.remember(password);
        }
        right
    }

    pub(super) fn remember(&self, password: &[u8]) {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        let digest = hmac::sign(&key, password);
        let _ = self.proven.set((key, digest));
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.account.fmt(f)
    }
}
