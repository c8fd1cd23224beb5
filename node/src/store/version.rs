//! The order of records, which every replica and coordinator must judge alike.

use roundel_ring::Stamp;

/// What a record says about its key. The order breaks ties between equal stamps and ballots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Nothing is known of the key since the flush whose stamp this carries.
    #[default]
    Absent,
    Value,
    /// The tombstone of a write that removed the value.
    Deleted,
    /// The tombstone that expiry or eviction leaves. It has the version of the value it outranks.
    Reaped,
}

impl Kind {
    #[inline]
    pub fn from_bits(bits: u32) -> Self {
        [Self::Absent, Self::Value, Self::Deleted, Self::Reaped][bits as usize % 4]
    }
}

/// A plain write has a new stamp and no ballot. An atomic result keeps the stamp of the value it
/// was computed from and carries its ballot, so no plain write can fall between the two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version {
    pub stamp: Stamp,
    pub ballot: Stamp,
    pub kind: Kind,
}

/// A version's place in the order, under one floor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(Stamp, Stamp, Kind);

impl Version {
    /// Stamps up to the floor compare as zero. Otherwise a result computed on a purged key would
    /// lose to a copy of its tombstone that another replica has yet to purge.
    #[inline]
    pub fn rank(self, floor: Stamp) -> Rank {
        Rank(if self.stamp > floor { self.stamp } else { Stamp::ZERO }, self.ballot, self.kind)
    }

    /// When it was written.
    #[inline]
    pub fn latest(self) -> Stamp {
        self.stamp.max(self.ballot)
    }

    /// Whether a replica that has made `promise` may vote for this version.
    ///
    /// A plain write needs no leave. A reaped one does, even without a ballot: the round that
    /// holds the promise may have read the value while it lived, and would bring it back.
    #[inline]
    pub fn clears(self, promise: Stamp) -> bool {
        self.ballot >= promise || (self.ballot == Stamp::ZERO && self.kind != Kind::Reaped)
    }

    /// What a key in this version adds to a Merkle digest.
    #[inline]
    pub fn digest(self, position: roundel_ring::Position) -> u64 {
        if self.kind == Kind::Absent {
            return 0;
        }
        let words = [position.0, self.stamp.0, self.ballot.0, self.kind as u64].map(u64::to_le_bytes);
        xxhash_rust::xxh3::xxh3_64(words.as_flattened())
    }
}

/// The stamps below which a replica has forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Horizon {
    /// Every key was deleted at this stamp.
    pub flushed: Stamp,
    pub fence: Stamp,
    pub floor: Stamp,
}

impl Horizon {
    /// The version of a key without a record. An atomic result inherits its stamp, which is why
    /// it is never below the floor: a flush that the floor hides must not kill that result.
    #[inline]
    pub fn absent(&self) -> Version {
        Version { stamp: self.flushed.max(self.floor), ..Version::default() }
    }

    /// The age given to a tombstone reaped now. It outlives the purge under way, whose sync may
    /// have passed already, and goes with the next.
    #[inline]
    pub fn reaping_age(&self) -> Stamp {
        Stamp(self.fence.0 + 1)
    }
}
