//! Requests that are about no one key, and errors, in terms that every protocol shares.

use std::ops::Range;

use super::Output;
use super::binary::Echo;
use crate::access::Denied;
use crate::command::{Expiry, Failure, UnixSeconds};

/// `Debug` gives only the name, since a login holds a password.
pub enum Action<'a> {
    Flush {
        at: Option<UnixSeconds>,
    },
    Stats(Report),
    ResetStats,
    List {
        form: Listing,
        partitions: Range<u16>,
        prefix: Vec<u8>,
    },
    /// `mr`, with the epoch of the ring that the client holds.
    Ring {
        known: Option<u64>,
    },
    /// `config get cluster`.
    Discover,
    Login {
        user: &'a [u8],
        password: &'a [u8],
    },
}

impl Action<'_> {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Flush { .. } => "flush_all",
            Self::Stats(_) => "stats",
            Self::ResetStats => "stats reset",
            Self::List { .. } => "list keys",
            Self::Ring { .. } => "mr",
            Self::Discover => "config get cluster",
            Self::Login { .. } => "login",
        }
    }

    /// What `stats` asks for when this word, or none, follows it.
    pub(super) fn stats(group: &[u8]) -> Option<Self> {
        Some(match group {
            b"" => Self::Stats(Report::General),
            b"settings" => Self::Stats(Report::Settings),
            b"items" => Self::Stats(Report::Items),
            b"slabs" => Self::Stats(Report::Slabs),
            b"sizes" => Self::Stats(Report::Sizes),
            b"conns" => Self::Stats(Report::Connections),
            b"reset" => Self::ResetStats,
            _ => return None,
        })
    }

    pub(super) fn flush(delay: i64, now: UnixSeconds) -> Self {
        Self::Flush { at: Some(Expiry::from_exptime(delay, now).0).filter(|&at| at > now) }
    }
}

impl std::fmt::Debug for Action<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Report {
    General,
    Settings,
    Items,
    Slabs,
    Sizes,
    Connections,
}

/// The forms in which items can be listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// `lru_crawler metadump`.
    Metadump,
    /// `stats cachedump`, which stops after `limit` keys.
    Cachedump { limit: usize },
    /// `mk`.
    Keys { values: bool },
}

/// Why a request is answered with an error. Only after [`Failure::Unknown`] can it have taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    UnknownCommand,
    Malformed(&'static str),
    NotNumeric,
    TooLarge,
    /// The client has not logged in, or has just failed to.
    Unauthenticated(&'static str),
    Forbidden(Denied),
    FlushDisabled,
    Failed(Failure),
}

impl Refusal {
    pub(super) const BAD_LINE: Self = Self::Malformed("bad command line format");
    pub(super) const NO_LOGIN: Self = Self::Unauthenticated("unauthenticated");
    pub const BAD_LOGIN: Self = Self::Unauthenticated("authentication failure");
}

/// How a request is to be answered.
#[derive(Clone, Copy, Debug)]
pub enum Voice {
    /// `quiet` is `noreply`, which silences errors too: a stray line would put the client out of step.
    Text {
        quiet: bool,
    },
    Binary(Echo),
}

impl Voice {
    pub(super) const TEXT: Self = Self::Text { quiet: false };

    pub fn refuse(self, refusal: Refusal, out: &mut Output) {
        match (self, refusal) {
            (Self::Text { quiet: true }, _) => {}
            (Self::Binary(echo), _) => echo.refuse(refusal, out),
            (_, Refusal::UnknownCommand) => write!(out, "ERROR\r\n"),
            (_, Refusal::Malformed(why) | Refusal::Unauthenticated(why)) => write!(out, "CLIENT_ERROR {why}\r\n"),
            (_, Refusal::Forbidden(why)) => write!(out, "CLIENT_ERROR {why}\r\n"),
            (_, Refusal::FlushDisabled) => write!(out, "CLIENT_ERROR flush_all not allowed\r\n"),
            (_, Refusal::NotNumeric) => write!(out, "CLIENT_ERROR cannot increment or decrement non-numeric value\r\n"),
            (_, Refusal::TooLarge) => write!(out, "SERVER_ERROR object too large for cache\r\n"),
            (_, Refusal::Failed(failure)) => write!(out, "SERVER_ERROR {failure}\r\n"),
        }
    }

    /// Reports success, for which the text protocol has a different `word` after each action.
    pub fn done(self, word: &str, out: &mut Output) {
        match self {
            Self::Text { quiet: true } => {}
            Self::Text { quiet: false } => write!(out, "{word}\r\n"),
            Self::Binary(echo) => echo.done(out),
        }
    }

    pub fn stat(self, name: &str, value: &str, out: &mut Output) {
        match self {
            Self::Text { .. } => write!(out, "STAT {name} {value}\r\n"),
            Self::Binary(echo) => echo.stat(name, value, out),
        }
    }
}
