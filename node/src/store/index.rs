//! One partition's hash index: eight bytes a key, with linear probing.
//!
//! It is our own because a batch must be able to prefetch its buckets, and because eviction and
//! purging walk it without touching records. Each partition grows by itself, so no rehash is large.

use super::arena::Handle;

const MARK: u64 = 1 << Handle::BITS;
const HEAT_SHIFT: u32 = Handle::BITS + 1;
const HASH_SHIFT: u32 = HEAT_SHIFT + 2;
const HASH_BITS: u32 = 64 - HASH_SHIFT;

/// The part of a key's seeded hash that the index keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShortHash(u32);

impl ShortHash {
    #[inline]
    pub fn from_hash(hash: u64) -> Self {
        Self((hash >> HASH_SHIFT) as u32)
    }
}

/// A key's hash, how often it is read, whether a purge has work to do on it, and its record's handle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bucket(u64);

impl Bucket {
    pub const HOTTEST: u8 = 3;

    #[inline]
    pub fn new(hash: ShortHash, handle: Handle, heat: u8, marked: bool) -> Self {
        let mark = if marked { MARK } else { 0 };
        Self(u64::from(hash.0) << HASH_SHIFT | u64::from(heat) << HEAT_SHIFT | mark | handle.0)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn hash(self) -> ShortHash {
        ShortHash::from_hash(self.0)
    }

    #[inline]
    pub fn handle(self) -> Handle {
        Handle(self.0 % MARK)
    }

    #[inline]
    pub fn heat(self) -> u8 {
        (self.0 >> HEAT_SHIFT) as u8 & Self::HOTTEST
    }

    #[inline]
    pub fn is_marked(self) -> bool {
        self.0 & MARK != 0
    }

    /// One test and not two, since a walk could not predict which buckets are empty.
    #[inline]
    pub fn is_wanted(self, marked_only: bool) -> bool {
        self.0 & if marked_only { MARK } else { u64::MAX } != 0
    }
}

#[derive(Default)]
pub struct Index {
    pub buckets: Box<[Bucket]>,
    len: u32,
}

impl Index {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.buckets)
    }

    /// Where the probe for `hash` starts. Multiplying lets the table have any size.
    #[inline]
    pub fn home(&self, hash: ShortHash) -> usize {
        ((u64::from(hash.0) * self.buckets.len() as u64) >> HASH_BITS) as usize
    }

    #[inline]
    fn after(&self, at: usize) -> usize {
        if at + 1 == self.buckets.len() { 0 } else { at + 1 }
    }

    #[inline]
    pub fn find(&self, hash: ShortHash, mut is_match: impl FnMut(Handle) -> bool) -> Option<usize> {
        let mut at = self.home(hash);
        loop {
            let bucket = *self.buckets.get(at).filter(|bucket| !bucket.is_empty())?;
            if bucket.hash() == hash && is_match(bucket.handle()) {
                return Some(at);
            }
            at = self.after(at);
        }
    }

    pub fn insert(&mut self, bucket: Bucket) {
        self.len += 1;
        if self.len() * 5 > self.buckets.len() * 4 {
            self.resize();
        }
        self.place(bucket);
    }

    fn place(&mut self, bucket: Bucket) {
        let mut at = self.home(bucket.hash());
        while !self.buckets[at].is_empty() {
            at = self.after(at);
        }
        self.buckets[at] = bucket;
    }

    /// Empties a bucket, and closes the gap with later ones so that no probe is cut short.
    pub fn remove(&mut self, mut gap: usize) {
        self.len -= 1;
        let mut at = self.after(gap);
        while !self.buckets[at].is_empty() {
            let home = self.home(self.buckets[at].hash());
            let stays = if gap < at { gap < home && home <= at } else { gap < home || home <= at };
            if !stays {
                self.buckets[gap] = self.buckets[at];
                gap = at;
            }
            at = self.after(at);
        }
        self.buckets[gap] = Bucket::default();
    }

    pub fn shrink_if_sparse(&mut self) {
        if self.len == 0 || self.buckets.len() > 3 * self.len() + 4 {
            self.resize();
        }
    }

    /// Leaves the table a little over half full, in a size that allocators have a class for.
    fn resize(&mut self) {
        let least = self.len() * 3 / 2 + usize::from(self.len > 0);
        let step = (least.next_power_of_two() / 8).max(2);
        let fresh = vec![Bucket::default(); least.next_multiple_of(step)].into_boxed_slice();
        for bucket in std::mem::replace(&mut self.buckets, fresh) {
            if !bucket.is_empty() {
                self.place(bucket);
            }
        }
    }
}
