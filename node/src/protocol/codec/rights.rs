//! What the client on one connection may do.

use std::sync::Arc;

use super::{Action, Refusal};
use crate::access::{Denied, Role, User};

#[derive(Clone, Debug)]
pub enum Rights {
    /// The port has no users, so anyone may do anything.
    Open,
    /// The client has yet to log in, and can do nothing else.
    Stranger,
    User(Arc<User>),
}

impl Rights {
    #[inline]
    pub(super) fn is_stranger(&self) -> bool {
        matches!(self, Self::Stranger)
    }

    #[inline]
    pub(super) fn may_write(&self) -> bool {
        self.check_user(|user| user.may_unkeyed(Role::Write)).is_ok()
    }

    #[inline]
    pub(super) fn check(&self, key: &[u8], writes: bool) -> Result<(), Refusal> {
        self.check_user(|user| user.may(if writes { Role::Write } else { Role::Read }, key))
    }

    pub fn check_action(&self, action: &Action<'_>) -> Result<(), Refusal> {
        match action {
            Action::Login { .. } => Ok(()),
            Action::Flush { .. } | Action::ResetStats => self.check_user(|user| user.may_everywhere(Role::Admin)),
            Action::Stats(_) | Action::List { .. } | Action::Ring { .. } | Action::Discover => {
                self.check_user(|user| user.may_unkeyed(Role::Read))
            }
        }
    }

    #[inline]
    fn check_user(&self, check: impl FnOnce(&User) -> Result<(), Denied>) -> Result<(), Refusal> {
        match self {
            Self::Open => Ok(()),
            Self::Stranger => Err(Refusal::NO_LOGIN),
            Self::User(user) => check(user).map_err(Refusal::Forbidden),
        }
    }

    /// Whether the user has been changed or removed since logging in.
    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.user().is_some_and(|user| user.may_unkeyed(Role::Read) == Err(Denied::Revoked))
    }

    pub fn user(&self) -> Option<&User> {
        if let Self::User(user) = self { Some(user) } else { None }
    }

    /// The prefix of the keys that start with `wanted` and that this client may see, if any can.
    pub fn narrow<'a>(&'a self, wanted: &'a [u8]) -> Option<&'a [u8]> {
        let own = self.user().map(User::prefix).unwrap_or_default();
        let (short, long) = if wanted.len() < own.len() { (wanted, own) } else { (own, wanted) };
        long.starts_with(short).then_some(long)
    }
}
