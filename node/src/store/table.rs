//! The records of a run of partitions: an index each, over one arena.
//!
//! The table keeps its counts and Merkle digests right through every change. It does not judge
//! versions: that is [`super::Access`].

use std::ops::Deref;

use bytes::Bytes;
use roundel_ring::{Partition, Position, Stamp};

use super::arena::{Arena, Handle};
use super::index::{Bucket, Index, ShortHash};
use super::log::Lsn;
use super::record::{Body, LONGEST_INLINE, Packed, Record, Votes};
use crate::command::{Expiry, UnixSeconds};

/// A key with its hashes worked out.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    pub position: Position,
    hash: ShortHash,
}

impl Key<'_> {
    #[inline]
    pub fn partition(&self) -> Partition {
        self.position.partition()
    }
}

/// A position is public, so buckets are chosen by a second hash whose secret clients cannot know.
#[derive(Clone)]
pub struct KeyHasher([u8; 192]);

impl KeyHasher {
    pub fn new(random: &mut impl rand::Rng) -> Self {
        let mut secret = [0; 192];
        random.fill_bytes(&mut secret);
        Self(secret)
    }

    #[inline]
    pub fn hash(&self, bytes: &[u8]) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_secret(bytes, &self.0)
    }

    /// A hasher for a short-lived map of clients' keys.
    pub fn for_maps(&self) -> foldhash::fast::FixedState {
        foldhash::fast::FixedState::with_seed(self.hash(&[]))
    }

    #[inline]
    pub fn key<'a>(&self, bytes: &'a [u8]) -> Key<'a> {
        Key { bytes, position: Position::of(bytes), hash: ShortHash::from_hash(self.hash(bytes)) }
    }
}

/// A value where it lies in the table.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Inline(&'a [u8]),
    /// Long enough to be shared rather than copied.
    Shared(&'a Bytes),
}

impl Default for Value<'_> {
    fn default() -> Self {
        Self::Inline(&[])
    }
}

impl Deref for Value<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Value<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// All that the table holds for a key.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    pub record: Record<Value<'a>>,
    pub votes: Votes,
}

/// A bucket in use. Any insertion or removal in its partition makes it meaningless.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub partition: Partition,
    pub bucket: usize,
}

#[derive(Default)]
pub struct Part {
    pub index: Index,
    /// The sum of its records' digests: a leaf of the Merkle tree.
    pub digest: u64,
    /// The log position of its last change. Nothing in it may be reported before that is on disk.
    pub lsn: Lsn,
    /// No item expires before this.
    pub next_expiry: Expiry,
    pub chore: Chore,
}

/// Housework that a partition is owed. Until it is done, readers skip what it would remove.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    #[default]
    None,
    /// The floor has risen: look at marked records.
    Purge,
    /// There has been a flush: look at all records.
    Flush,
    /// The node has given the partition up: remove everything, before any use.
    Drop,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub values: u64,
    pub tombstones: u64,
    /// Tombstones, and values with a promise that a purge can drop.
    pub marked: u64,
    /// Records that have been read lately.
    pub warm: u64,
    /// Memory held by records, long values and indexes.
    pub bytes: u64,
    pub tombstone_bytes: u64,
    /// About what the records would take in the log.
    pub packed_bytes: u64,
}

pub struct Table {
    parts: Box<[Part]>,
    arena: Arena,
    long_values: Vec<Bytes>,
    vacant_long_values: Vec<u32>,
    pub hasher: KeyHasher,
    /// The record being written.
    draft: Vec<u8>,
    pub counts: Counts,
}

impl Table {
    /// A table for `partitions` consecutive partitions, a power of two, starting at a multiple of it.
    pub fn new(partitions: usize, hasher: KeyHasher) -> Self {
        Self {
            parts: (0..partitions).map(|_| Part::default()).collect(),
            arena: Arena::default(),
            long_values: Vec::new(),
            vacant_long_values: Vec::new(),
            hasher,
            draft: Vec::new(),
            counts: Counts::default(),
        }
    }

    #[inline]
    pub fn part(&self, partition: Partition) -> &Part {
        &self.parts[partition.index() & (self.parts.len() - 1)]
    }

    #[inline]
    pub fn part_mut(&mut self, partition: Partition) -> &mut Part {
        &mut self.parts[partition.index() & (self.parts.len() - 1)]
    }

    pub fn parts_mut(&mut self) -> &mut [Part] {
        &mut self.parts
    }

    #[inline]
    pub fn bucket(&self, place: Place) -> Bucket {
        self.part(place.partition).index.buckets[place.bucket]
    }

    #[inline]
    pub fn prefetch_bucket(&self, key: &Key) {
        let index = &self.part(key.partition()).index;
        if let Some(bucket) = index.buckets.get(index.home(key.hash)) {
            prefetch(bucket);
        }
    }

    /// Starts loading up to `LINES` cache lines' worth of the key's record.
    #[inline]
    pub fn prefetch_record<const LINES: usize>(&self, key: &Key) {
        self.part(key.partition()).index.find(key.hash, |handle| {
            prefetch_front::<LINES>(self.arena.get(handle));
            true
        });
    }

    #[inline]
    pub fn prefetch_handle(&self, handle: Handle) {
        prefetch_front::<4>(self.arena.get(handle));
    }

    #[inline]
    pub fn find(&self, key: &Key) -> Option<Place> {
        let partition = key.partition();
        let has_key = |handle| Packed::key_of(self.arena.get(handle)) == Some(key.bytes);
        self.part(partition).index.find(key.hash, has_key).map(|bucket| Place { partition, bucket })
    }

    #[inline(always)]
    fn packed(arena: &Arena, handle: Handle) -> Packed<'_> {
        Packed::read(&mut arena.get(handle)).expect("the table packed this record itself")
    }

    #[inline(always)]
    pub fn entry(&self, place: Place) -> Entry<'_> {
        let Packed { key, record, votes } = Self::packed(&self.arena, self.bucket(place).handle());
        let value = match record.item.value {
            Body::Inline(value) => Value::Inline(value),
            Body::Long(number) => Value::Shared(&self.long_values[number as usize]),
        };
        Entry { key, record: record.with_value(value), votes }
    }

    /// The partition's entries, after starting to load them all.
    pub fn entries(&self, partition: Partition, marked_only: bool) -> impl Iterator<Item = Entry<'_>> {
        self.prefetch_partition(partition, marked_only);
        let buckets = self.part(partition).index.buckets.iter().enumerate();
        let wanted = buckets.filter(move |(_, bucket)| bucket.is_wanted(marked_only));
        wanted.map(move |(bucket, _)| self.entry(Place { partition, bucket }))
    }

    /// Returns how many records it started to load.
    pub fn prefetch_partition(&self, partition: Partition, marked_only: bool) -> usize {
        let wanted = self.part(partition).index.buckets.iter().filter(|bucket| bucket.is_wanted(marked_only));
        wanted.inspect(|bucket| prefetch(&self.arena.get(bucket.handle())[0])).count()
    }

    #[inline]
    pub fn set_heat(&mut self, place: Place, heat: u8) {
        let old = self.bucket(place);
        self.counts.warm = self.counts.warm + u64::from(heat > 0) - u64::from(old.heat() > 0);
        self.part_mut(place.partition).index.buckets[place.bucket] =
            Bucket::new(old.hash(), old.handle(), heat, old.is_marked());
    }

    /// Makes `record` the key's record. `place` is what [`Table::find`] said of the key.
    #[inline]
    pub fn put(&mut self, key: &Key, place: Option<Place>, record: &Record<&[u8]>, votes: Votes, floor: Stamp) {
        let value = record.item.value;
        let body = if value.len() > LONGEST_INLINE { self.keep_long(value) } else { Body::Inline(value) };
        self.draft.clear();
        Packed { key: key.bytes, record: record.with_value(body), votes }.write(&mut self.draft);
        let marked = !record.is_value() || votes.promise > floor;
        let bucket = match place {
            Some(place) => {
                self.forget(place, key.position);
                self.overwrite(place, marked)
            }
            None => {
                let bucket = Bucket::new(key.hash, self.arena.insert(&self.draft), 0, marked);
                self.with_index(key.partition(), |index| index.insert(bucket));
                bucket
            }
        };
        self.count(bucket, record.is_value(), u64::wrapping_add);
        let part = self.part_mut(key.partition());
        part.digest = part.digest.wrapping_add(record.version.digest(key.position));
        part.note_expiry(record.item.expiry);
    }

    /// Changes a key's votes and keeps its record.
    pub fn set_votes(&mut self, place: Place, votes: Votes, floor: Stamp) {
        let old = self.bucket(place);
        let packed = Self::packed(&self.arena, old.handle());
        let is_value = packed.record.is_value();
        self.draft.clear();
        Packed { votes, ..packed }.write(&mut self.draft);
        self.count(old, is_value, u64::wrapping_sub);
        let new = self.overwrite(place, !is_value || votes.promise > floor);
        self.count(new, is_value, u64::wrapping_add);
    }

    /// Removes a key. A later bucket may move into its place.
    pub fn remove(&mut self, place: Place) {
        let handle = self.bucket(place).handle();
        self.forget(place, Position::of(Self::packed(&self.arena, handle).key));
        self.part_mut(place.partition).index.remove(place.bucket);
        self.free(handle);
    }

    pub fn shrink(&mut self, partition: Partition) {
        self.with_index(partition, Index::shrink_if_sparse);
    }

    fn with_index(&mut self, partition: Partition, change: impl FnOnce(&mut Index)) {
        let index = &mut self.part_mut(partition).index;
        let before = index.bytes() as u64;
        change(index);
        let after = index.bytes() as u64;
        self.counts.bytes = self.counts.bytes + after - before;
    }

    /// Takes the record at `place` out of the counts and the digest, and frees its long value.
    #[inline]
    fn forget(&mut self, place: Place, position: Position) {
        let bucket = self.bucket(place);
        let record = Self::packed(&self.arena, bucket.handle()).record;
        let (digest, is_value) = (record.version.digest(position), record.is_value());
        if let Body::Long(number) = record.item.value {
            let length = std::mem::take(&mut self.long_values[number as usize]).len();
            self.vacant_long_values.push(number);
            self.counts.bytes -= long_value_cost(length);
            self.counts.packed_bytes -= length as u64;
        }
        self.count(bucket, is_value, u64::wrapping_sub);
        let part = self.part_mut(place.partition);
        part.digest = part.digest.wrapping_sub(digest);
    }

    fn keep_long(&mut self, value: &[u8]) -> Body<'static> {
        let number = self.vacant_long_values.pop().unwrap_or_else(|| {
            self.long_values.push(Bytes::new());
            self.long_values.len() as u32 - 1
        });
        self.long_values[number as usize] = Bytes::copy_from_slice(value);
        self.counts.bytes += long_value_cost(value.len());
        self.counts.packed_bytes += value.len() as u64;
        Body::Long(number)
    }

    #[inline(always)]
    fn count(&mut self, bucket: Bucket, is_value: bool, apply: impl Fn(u64, u64) -> u64) {
        let size = self.arena.get(bucket.handle()).len() as u64;
        let counts = &mut self.counts;
        counts.bytes = apply(counts.bytes, size);
        counts.packed_bytes = apply(counts.packed_bytes, size);
        counts.marked = apply(counts.marked, bucket.is_marked().into());
        counts.warm = apply(counts.warm, (bucket.heat() > 0).into());
        if is_value {
            counts.values = apply(counts.values, 1);
        } else {
            counts.tombstones = apply(counts.tombstones, 1);
            // Its share of the index is about one and a half buckets.
            counts.tombstone_bytes = apply(counts.tombstone_bytes, size + 12);
        }
    }

    /// Puts the draft where the record at `place` is, or in another class if its size calls for it.
    #[inline]
    fn overwrite(&mut self, place: Place, marked: bool) -> Bucket {
        let old = self.bucket(place);
        let room = self.arena.get_mut(old.handle());
        let handle = if room.len() == Arena::size_for(self.draft.len()) {
            room[..self.draft.len()].copy_from_slice(&self.draft);
            old.handle()
        } else {
            self.arena.insert(&self.draft)
        };
        let new = Bucket::new(old.hash(), handle, old.heat(), marked);
        self.part_mut(place.partition).index.buckets[place.bucket] = new;
        if handle != old.handle() {
            self.free(old.handle());
        }
        new
    }

    /// Frees a record that no bucket names, and tells the index if another moves into the hole.
    fn free(&mut self, hole: Handle) {
        let Some(moved_from) = self.arena.remove(hole) else { return };
        let Key { position, hash, .. } = self.hasher.key(Self::packed(&self.arena, hole).key);
        let index = &mut self.part_mut(position.partition()).index;
        let at = index.find(hash, |handle| handle == moved_from).expect("every record is indexed");
        let old = index.buckets[at];
        index.buckets[at] = Bucket::new(hash, hole, old.heat(), old.is_marked());
    }
}

impl Part {
    #[inline]
    pub fn note_expiry(&mut self, expiry: Expiry) {
        if expiry != Expiry::NEVER && (self.next_expiry == Expiry::NEVER || expiry.0 < self.next_expiry.0) {
            self.next_expiry = expiry;
        }
    }

    pub fn has_expired_items(&self, now: UnixSeconds) -> bool {
        self.next_expiry.has_passed(now)
    }
}

/// The allocator has four size classes to each doubling, and a shared buffer has two small headers.
fn long_value_cost(length: usize) -> u64 {
    (length.next_multiple_of(length.next_power_of_two() / 8) + 64) as u64
}

#[inline(always)]
fn prefetch_front<const LINES: usize>(record: &[u8]) {
    let last = record.len().min(LINES * 64 - 24) - 1;
    (0..=LINES).for_each(|line| prefetch(&record[last.min(line * 64)]));
}

/// Starts loading the cache line of `target` without waiting for it, so that a batch's misses
/// overlap. Waiting for them is the largest single cost of a batched get.
#[inline(always)]
#[allow(unsafe_code)]
fn prefetch<T>(target: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of every x86-64, and a prefetch reads nothing that the program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch(std::ptr::from_ref(target).cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = target;
}
