//! The one command type that every protocol decodes to, and what comes of running it.

mod backend;
mod failure;

use std::borrow::Cow;

use bytes::Bytes;

pub use backend::{Backend, Scanned, Topology, Usage};
pub use failure::{Cause, Failure};

use crate::settings::Quorum;

pub const MAX_KEY: usize = 250;

/// Whole seconds since the Unix epoch, by the members' median clock.
pub type UnixSeconds = u32;

/// The second from which an item is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Expiry(pub UnixSeconds);

impl Expiry {
    pub const NEVER: Self = Self(0);

    #[inline]
    pub fn has_passed(self, now: UnixSeconds) -> bool {
        self != Self::NEVER && self.0 <= now
    }
}

/// A value and what is kept with it. `V` is `&[u8]` while the value still lies in a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Item<V = Bytes> {
    pub value: V,
    pub flags: u32,
    pub expiry: Expiry,
    /// In an [`Op::Set`], zero asks for a fresh token.
    pub cas: u64,
    /// Marked out of date by a meta command, but still served.
    pub stale: bool,
    /// Some client has been told that it is the one to recompute this item.
    pub claimed: bool,
}

impl<V> Item<V> {
    #[inline]
    pub fn with_value<W>(&self, value: W) -> Item<W> {
        Item { value, flags: self.flags, expiry: self.expiry, cas: self.cas, stale: self.stale, claimed: self.claimed }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Command<'a> {
    /// 1 to [`MAX_KEY`] bytes.
    pub key: Cow<'a, [u8]>,
    pub op: Op<'a>,
    /// Overrides the node's quorum for a plain read or write.
    pub quorum: Option<Quorum>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op<'a> {
    Get(Get),
    /// An unconditional write. One whose expiry has passed removes the old value.
    Set(Item<&'a [u8]>),
    /// Anything whose effect or reply depends on the current item.
    Atomic(Atomic<'a>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Get {}

#[derive(Clone, Debug, PartialEq)]
pub enum Atomic<'a> {
    /// Changes nothing. A read falls back on it when a round in progress hides the current value.
    Read(Get),
    Add(Item<&'a [u8]>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Miss,
    /// `fetched` says whether the replica that served the value had served it before.
    Hit { item: Item, fetched: bool },
    Stored { cas: u64 },
    Failed(Failure),
}
