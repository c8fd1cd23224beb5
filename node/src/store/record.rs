//! A record, and the one packed layout it has in memory, in the log and on the wire.
//!
//! ```text
//! header u32 | stamp u64 | [ballot u64] [promise u64] [cas u64] [flags u32] [expiry u32] | key | body
//! ```
//!
//! The header says which bracketed fields are present, so a plain item pays 12 bytes.

use roundel_ring::Stamp;

use super::version::{Kind, Version};
use crate::codec::Take;
use crate::command::{Expiry, Item};

/// The longest value that is packed in line. With the longest key it still fits the largest size class.
pub const LONGEST_INLINE: usize = 3800;

const VALUE_LENGTH_SHIFT: u32 = 8;
const KIND_SHIFT: u32 = 20;
const BALLOT: u32 = 1 << 22;
const PROMISE: u32 = 1 << 23;
const CAS: u32 = 1 << 24;
const FLAGS: u32 = 1 << 25;
const EXPIRY: u32 = 1 << 26;
const STALE: u32 = 1 << 27;
const CLAIMED: u32 = 1 << 28;
const VOTED: u32 = 1 << 29;
const HELD: u32 = 1 << 30;
const LONG: u32 = 1 << 31;

/// One version of one key. A tombstone's item is blank, but a reaped one keeps its age in `cas`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Record<V> {
    pub version: Version,
    pub item: Item<V>,
}

impl<V> Record<V> {
    #[inline]
    pub fn blank(version: Version) -> Self
    where
        V: Default,
    {
        Self { version, item: Item::default() }
    }

    /// The tombstone that outranks this record. A purge drops it once the floor reaches `age`.
    pub fn reaped<W: Default>(&self, age: Stamp) -> Record<W> {
        Record { version: Version { kind: Kind::Reaped, ..self.version }, item: Item { cas: age.0, ..Item::default() } }
    }

    #[inline]
    pub fn with_value<W>(&self, value: W) -> Record<W> {
        Record { version: self.version, item: self.item.with_value(value) }
    }

    #[inline]
    pub fn is_value(&self) -> bool {
        self.version.kind == Kind::Value
    }

    /// Whether it is a tombstone that a purge up to `floor` drops.
    #[inline]
    pub fn is_purged(&self, floor: Stamp) -> bool {
        !self.is_value() && self.version.latest().max(Stamp(self.item.cas)) <= floor
    }
}

impl<V: AsRef<[u8]>> Record<V> {
    #[inline]
    pub fn borrowed(&self) -> Record<&[u8]> {
        self.with_value(self.item.value.as_ref())
    }

    /// Appends the record, with its whole value and without any votes, as peers exchange it.
    #[inline]
    pub fn encode(&self, key: &[u8], out: &mut Vec<u8>) {
        encode_with_votes(key, &self.borrowed(), Votes::default(), out);
    }
}

impl<'a> Record<&'a [u8]> {
    /// Reads what [`Record::encode`] wrote: the key and the record.
    #[inline]
    pub fn decode(input: &mut &'a [u8]) -> Option<(&'a [u8], Self)> {
        decode_with_votes(input).map(|(key, record, _)| (key, record))
    }
}

/// What a replica has pledged about a key. It stays with the replica when the record travels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Votes {
    /// The highest ballot promised or taken.
    pub promise: Stamp,
    /// The replica voted for the version it holds, whatever it has promised since.
    pub voted: bool,
    /// The round that got the promise has neither stored nor given up.
    pub held: bool,
}

/// A packed value.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Inline(&'a [u8]),
    /// In memory, the number of the heap block that holds it. Elsewhere, the length that follows.
    Long(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Packed<'a> {
    pub key: &'a [u8],
    pub record: Record<Body<'a>>,
    pub votes: Votes,
}

impl<'a> Packed<'a> {
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let Self { key, record: Record { version, item }, votes } = self;
        let bit = |set: bool, bit: u32| if set { bit } else { 0 };
        let header = key.len() as u32
            | (version.kind as u32) << KIND_SHIFT
            | bit(version.ballot != Stamp::ZERO, BALLOT)
            | bit(votes.promise > version.ballot, PROMISE)
            | bit(item.cas != implied_cas(*version), CAS)
            | bit(item.flags != 0, FLAGS)
            | bit(item.expiry != Expiry::NEVER, EXPIRY)
            | bit(item.stale, STALE)
            | bit(item.claimed, CLAIMED)
            | bit(votes.voted, VOTED)
            | bit(votes.held, HELD)
            | match item.value {
                Body::Inline(value) => (value.len() as u32) << VALUE_LENGTH_SHIFT,
                Body::Long(_) => LONG,
            };
        out.extend_from_slice(&header.to_le_bytes());
        out.extend_from_slice(&version.stamp.0.to_le_bytes());
        for (bit, field) in [(BALLOT, version.ballot.0), (PROMISE, votes.promise.0), (CAS, item.cas)] {
            if header & bit != 0 {
                out.extend_from_slice(&field.to_le_bytes());
            }
        }
        for (bit, field) in [(FLAGS, item.flags), (EXPIRY, item.expiry.0)] {
            if header & bit != 0 {
                out.extend_from_slice(&field.to_le_bytes());
            }
        }
        out.extend_from_slice(key);
        match item.value {
            Body::Inline(value) => out.extend_from_slice(value),
            Body::Long(number) => out.extend_from_slice(&number.to_le_bytes()),
        }
    }

    #[inline(always)]
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        let header = input.take_u32()?;
        let has = |bit: u32| header & bit != 0;
        let stamp = Stamp(input.take_u64()?);
        let ballot = Stamp(if has(BALLOT) { input.take_u64()? } else { 0 });
        let version = Version { stamp, ballot, kind: Kind::from_bits(header >> KIND_SHIFT) };
        let promise = if has(PROMISE) { Stamp(input.take_u64()?) } else { ballot };
        let cas = if has(CAS) { input.take_u64()? } else { implied_cas(version) };
        let flags = if has(FLAGS) { input.take_u32()? } else { 0 };
        let expiry = Expiry(if has(EXPIRY) { input.take_u32()? } else { 0 });
        let key = Take::take(input, usize::from(header as u8))?;
        let value = if has(LONG) {
            Body::Long(input.take_u32()?)
        } else {
            Body::Inline(Take::take(input, (header >> VALUE_LENGTH_SHIFT & 0xfff) as usize)?)
        };
        let item = Item { value, flags, expiry, cas, stale: has(STALE), claimed: has(CLAIMED) };
        Some(Self {
            key,
            record: Record { version, item },
            votes: Votes { promise, voted: has(VOTED), held: has(HELD) },
        })
    }

    /// The key of the packed record that `bytes` starts with, without reading the rest.
    #[inline]
    pub fn key_of(mut bytes: &[u8]) -> Option<&[u8]> {
        let header = bytes.take_u32()?;
        let fields =
            8 * (header & (BALLOT | PROMISE | CAS)).count_ones() + 4 * (header & (FLAGS | EXPIRY)).count_ones();
        bytes.get(8 + fields as usize..)?.get(..usize::from(header as u8))
    }
}

/// A plain write's token is its stamp.
#[inline]
fn implied_cas(version: Version) -> u64 {
    if version.kind == Kind::Value { version.stamp.0 } else { 0 }
}

#[inline]
pub fn encode_with_votes(key: &[u8], record: &Record<&[u8]>, votes: Votes, out: &mut Vec<u8>) {
    let value = record.item.value;
    let is_long = value.len() > LONGEST_INLINE;
    let body = if is_long { Body::Long(value.len() as u32) } else { Body::Inline(value) };
    Packed { key, record: record.with_value(body), votes }.write(out);
    if is_long {
        out.extend_from_slice(value);
    }
}

/// A key, its record and its votes.
type Decoded<'a> = (&'a [u8], Record<&'a [u8]>, Votes);

#[inline]
pub fn decode_with_votes<'a>(input: &mut &'a [u8]) -> Option<Decoded<'a>> {
    let Packed { key, record, votes } = Packed::read(input)?;
    let value = match record.item.value {
        Body::Inline(value) => value,
        Body::Long(length) => Take::take(input, length as usize)?,
    };
    Some((key, record.with_value(value), votes))
}
