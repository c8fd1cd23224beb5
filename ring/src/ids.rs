//! The identifiers and counters that nodes agree on.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

random_id! {
    /// Drawn when a cluster is founded. It tells apart two clusters that share a secret.
    ClusterId
}

random_id! {
    /// Drawn when a data dir is created. A node votes on the map under this id, wherever it listens.
    NodeId
}

random_id! {
    /// One unbroken run of a node's memory of records and promises. A node that comes back empty
    /// draws a new life, and so is a new replica that has to be refilled before it counts.
    Life
}

/// A member's small number, unique within a map. It makes that member's stamps unique.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot(pub u16);

impl Slot {
    /// Bits of a [`Stamp`] that hold the slot.
    pub const BITS: u32 = 11;
    /// Slots in all, and so the most members that a map can hold.
    pub const COUNT: u16 = 1 << Self::BITS;
}

/// The number of a cluster map. Each decision raises it by one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch(pub u64);

impl Epoch {
    /// The epoch of the map that follows.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A hybrid logical time that no two members ever both issue: a tick, then the issuer's [`Slot`].
/// Stamps order plain writes, and also serve as ballots and cas tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp(pub u64);

impl Stamp {
    /// Below every stamp that is issued.
    pub const ZERO: Self = Self(0);

    /// The stamp that `slot` issues at `tick`.
    pub fn new(tick: u64, slot: Slot) -> Self {
        Self(tick << Slot::BITS | u64::from(slot.0))
    }

    /// The time part.
    pub fn tick(self) -> u64 {
        self.0 >> Slot::BITS
    }

    /// The member that issued it.
    pub fn slot(self) -> Slot {
        Slot(self.0 as u16 % Slot::COUNT)
    }
}
