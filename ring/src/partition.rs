//! Positions on the ring, and the equal partitions that it is cut into.

use serde::{Deserialize, Serialize};

/// How many partitions the ring has. A partition is the unit of placement, repair and transfer.
pub const PARTITIONS: usize = 4096;

/// A point on the ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

impl Position {
    /// Where a key lies: its XXH3-64.
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(key))
    }

    /// The partition that holds this point.
    #[inline]
    pub fn partition(self) -> Partition {
        Partition((self.0 >> (64 - PARTITIONS.ilog2())) as u16)
    }
}

/// One of the [`PARTITIONS`] equal arcs of the ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "u16")]
pub struct Partition(u16);

/// The ring is a circle, so numbers past the last partition wrap round.
impl From<u16> for Partition {
    #[inline]
    fn from(index: u16) -> Self {
        Self(index % PARTITIONS as u16)
    }
}

impl Partition {
    /// The partition that holds `key`.
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Position::of(key).partition()
    }

    /// Every partition, clockwise from zero.
    pub fn all() -> impl ExactSizeIterator<Item = Self> + Clone {
        (0..PARTITIONS as u16).map(Self)
    }

    /// Its number, below [`PARTITIONS`].
    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0) % PARTITIONS
    }
}

const WORDS: usize = PARTITIONS / 64;

/// A set of partitions, one bit each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionSet([[u64; WORDS / 2]; 2]); // serde's arrays stop at 32 elements.

impl Default for PartitionSet {
    fn default() -> Self {
        Self([[0; WORDS / 2]; 2])
    }
}

impl PartitionSet {
    /// Adds a partition.
    #[inline]
    pub fn insert(&mut self, partition: Partition) {
        self.0.as_flattened_mut()[partition.index() / 64] |= 1 << (partition.index() % 64);
    }

    /// Takes a partition out.
    #[inline]
    pub fn remove(&mut self, partition: Partition) {
        self.0.as_flattened_mut()[partition.index() / 64] &= !(1 << (partition.index() % 64));
    }

    /// Whether the set holds `partition`.
    #[inline]
    pub fn contains(&self, partition: Partition) -> bool {
        self.0.as_flattened()[partition.index() / 64] >> (partition.index() % 64) & 1 == 1
    }

    /// How many partitions it holds.
    pub fn len(&self) -> usize {
        self.0.as_flattened().iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its partitions, in ring order.
    pub fn iter(&self) -> impl Iterator<Item = Partition> + '_ {
        Partition::all().filter(|&partition| self.contains(partition))
    }
}

impl FromIterator<Partition> for PartitionSet {
    fn from_iter<I: IntoIterator<Item = Partition>>(partitions: I) -> Self {
        let mut set = Self::default();
        partitions.into_iter().for_each(|partition| set.insert(partition));
        set
    }
}
