//! The one command type that every protocol decodes to, and what comes of running it.

mod apply;
mod backend;
mod failure;
mod wire;

use std::borrow::Cow;

use bytes::Bytes;
use roundel_ring::Stamp;

pub use apply::Context;
pub use backend::{Backend, PUT_OFF, Scanned, Topology, Usage, batch_that_fits, only_reads};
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
    pub const PAST: Self = Self(1);

    /// Reads memcached's `exptime`: zero is never, up to 30 days is from now, and more is a Unix time.
    #[inline]
    pub fn from_exptime(exptime: i64, now: UnixSeconds) -> Self {
        match exptime {
            ..0 => Self::PAST,
            0 => Self::NEVER,
            1..=2_592_000 => Self(now.saturating_add(exptime as u32)),
            _ => Self(exptime.try_into().unwrap_or(UnixSeconds::MAX)),
        }
    }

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
    /// In a command, zero asks for a fresh token.
    pub cas: u64,
    /// Marked out of date by a meta command, but still served.
    pub stale: bool,
    /// Some client has been told that it is the one to recompute this item.
    pub claimed: bool,
}

impl<V> Item<V> {
    /// Seconds since it was written, going by its token. Zero if a client chose a token that is no stamp.
    #[inline]
    pub fn age(&self, now: UnixSeconds) -> u32 {
        const START_OF_2025: u64 = 1_735_689_600;
        const TICKS_PER_SECOND: u64 = 2_000_000;
        match Stamp(self.cas).tick() / TICKS_PER_SECOND {
            0..86_400 => 0,
            seconds => u64::from(now).saturating_sub(START_OF_2025 + seconds) as u32,
        }
    }

    /// Its token in 32 bits, for a client that cannot hold more. Small numbers are never the short form of
    /// a long token, and two long ones share a short form once in four billion.
    pub fn short_cas(&self) -> u64 {
        const LEAST: u64 = 1 << 24;
        match self.cas {
            ..=0xffff_ffff => self.cas,
            long => LEAST + xxhash_rust::xxh3::xxh3_64(&long.to_le_bytes()) % ((1 << 32) - LEAST),
        }
    }

    #[inline]
    pub fn has_cas(&self, token: u64) -> bool {
        token == self.cas || (token <= u32::MAX.into() && token == self.short_cas())
    }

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

impl Op<'_> {
    /// Whether its outcome can carry a value.
    #[inline]
    pub fn is_retrieval(&self) -> bool {
        matches!(self, Self::Get(_) | Self::Atomic(Atomic::Read(_) | Atomic::Touch(Touch { omit_value: false, .. })))
    }
}

impl Command<'_> {
    #[inline]
    pub fn may_write(&self) -> bool {
        !matches!(self.op, Op::Get(get) if !get.may_win && get.create.is_none())
    }
}

/// A read. The default is the classic `get`, which never writes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Get {
    /// Does not count as a use of the item, for eviction or for `fetched`.
    pub peek: bool,
    /// The client understands [`Outcome::Won`], so it may be the one to recompute a stale item.
    pub may_win: bool,
    /// Also wins an item that expires before this second. Zero for none.
    pub win_before: UnixSeconds,
    /// On a miss, stores an empty item with this expiry and wins it.
    pub create: Option<Expiry>,
    /// The token of an item so created. Zero asks for a fresh one.
    pub cas: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Atomic<'a> {
    /// The get, as one step with any write that it calls for. A plain read also falls back on it
    /// when a round in progress hides the current value.
    Read(Get),
    Touch(Touch),
    Add(Item<&'a [u8]>),
    Replace(Item<&'a [u8]>),
    Cas {
        item: Item<&'a [u8]>,
        expected: u64,
        /// A token below the current one still stores the value, marked stale.
        accept_older: bool,
    },
    /// Append or prepend. The item's flags and expiry count only if it is created.
    Concat {
        item: Item<&'a [u8]>,
        in_front: bool,
        create: bool,
        /// Zero matches any token.
        expected: u64,
    },
    Count(Count),
    Delete {
        expected: Option<u64>,
    },
    Invalidate(Invalidate),
}

/// A get that also gives the item a new expiry.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Touch {
    pub get: Get,
    pub expiry: Expiry,
    /// The outcome's value is left empty, so that it need not travel.
    pub omit_value: bool,
    /// The outcome shows the old expiry. Meta flags act in their order, and this is `t` before `T`.
    pub show_old_expiry: bool,
    /// [`Get::win_before`] judges the new expiry: `T` before `R`.
    pub win_by_new_expiry: bool,
}

/// Increment, which wraps, or decrement, which stops at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub delta: u64,
    pub down: bool,
    /// Zero matches any token.
    pub expected: u64,
    /// On a miss, stores `initial` with this expiry, and does not apply the delta.
    pub create: Option<Expiry>,
    pub initial: u64,
    /// A new expiry for a counter that exists.
    pub expiry: Option<Expiry>,
    /// The new token. Zero asks for a fresh one.
    pub cas: u64,
}

/// A meta delete that leaves the item in place, under a new token.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Invalidate {
    pub expected: Option<u64>,
    /// Marks it stale, for the next reader to win.
    pub stale: bool,
    /// Empties the value and sets these flags.
    pub empty: Option<u32>,
    pub expiry: Option<Expiry>,
    /// The new token. Zero asks for a fresh one.
    pub cas: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Miss,
    /// `fetched` says whether the replica that served the value had served it before.
    Hit {
        item: Item,
        fetched: bool,
    },
    /// A hit, and this client alone is to recompute the item.
    Won {
        item: Item,
        created: bool,
    },
    Stored {
        cas: u64,
    },
    /// An append or prepend was stored, and the value is now this long.
    Joined {
        cas: u64,
        length: u64,
    },
    /// The key was there for an add, missing for a replace or an append, or would have grown too large.
    NotStored,
    /// The item's token is not the one expected.
    Exists,
    Deleted,
    Counted {
        value: u64,
        cas: u64,
        expiry: Expiry,
        created: bool,
    },
    NotNumeric,
    Failed(Failure),
}

impl Outcome {
    /// The item that it returns to the client, if any.
    #[inline]
    pub fn item(&self) -> Option<&Item> {
        if let Self::Hit { item, .. } | Self::Won { item, .. } = self { Some(item) } else { None }
    }
}

/// A number of one or more digits and nothing else, if it fits.
#[inline]
pub(crate) fn decimal(digits: &[u8]) -> Option<u64> {
    let mut number = 0u64;
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        number = number.checked_mul(10)?.checked_add(digit.into())?;
    }
    (!digits.is_empty()).then_some(number)
}
