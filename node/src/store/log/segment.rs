//! The names and bytes of the log's files; `docs/formats.md` has the layout.
//!
//! A block is written only after the one before it was synced. So a sound header anywhere after a
//! bad block proves that the bad one had been durable, which tells damage from a torn tail. A
//! header's checksum covers its place in the log, so a value that contains a block cannot pass for one.

use std::ops::Range;

use bytes::Buf;
use roundel_ring::Life;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::store::preamble;

pub const MAGIC: &[u8; 8] = b"RNDL-LOG";
pub const BLOCK_HEADER: usize = 24;
pub const ENTRY_HEADER: usize = 4;
const BLOCK_MARK: &[u8; 4] = b"\xd2blk";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    pub life: Life,
    pub number: u64,
    /// Replay starts at the newest base: everything in older segments is repeated from it on.
    pub base: bool,
}

impl Segment {
    pub fn first(life: Life) -> Self {
        Self { life, number: 1, base: true }
    }

    pub fn next(self) -> Self {
        Self { number: self.number + 1, base: false, ..self }
    }

    pub fn name(self) -> String {
        format!("log-{}-{:08}{}", self.life, self.number, if self.base { ".base" } else { "" })
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (life, rest) = name.strip_prefix("log-")?.split_once('-')?;
        let number = rest.strip_suffix(".base");
        let life = Life(u64::from_str_radix(life, 16).ok()?);
        let segment = Self { life, number: number.unwrap_or(rest).parse().ok()?, base: number.is_some() };
        (segment.name() == name).then_some(segment)
    }

    /// Fills in the header at the front of `block`. One with no entries seals the segment.
    pub fn finish_block(self, offset: u64, block: &mut [u8]) {
        let (header, entries) = block.split_at_mut(BLOCK_HEADER);
        let length = u32::try_from(entries.len()).expect("a block is closed long before 4 GiB");
        header[..4].copy_from_slice(BLOCK_MARK);
        header[4..8].copy_from_slice(&length.to_le_bytes());
        header[8..16].copy_from_slice(&xxh3_64(entries).to_le_bytes());
        let checksum = self.header_checksum(offset, &header[..16]);
        header[16..].copy_from_slice(&checksum.to_le_bytes());
    }

    fn header_checksum(self, offset: u64, header: &[u8]) -> u64 {
        xxh3_64_with_seed(header, self.life.0 ^ self.number.rotate_left(32) ^ offset)
    }

    /// Where the entries of the block at `offset` lie and their checksum, if its header is sound.
    fn header_at(self, file: &[u8], offset: usize) -> Option<(Range<usize>, u64)> {
        let (length, checksum) = self.read_header(offset, file.get(offset..)?)?;
        Some((offset + BLOCK_HEADER..offset + BLOCK_HEADER + length, checksum))
    }

    /// The length and checksum of a block's entries, given the file's `bytes` from its `offset` on.
    pub fn read_header(self, offset: usize, bytes: &[u8]) -> Option<(usize, u64)> {
        let header = bytes.get(..BLOCK_HEADER)?;
        let mut fields = header.strip_prefix(BLOCK_MARK)?;
        let (length, checksum) = (fields.get_u32_le() as usize, fields.get_u64_le());
        (fields.get_u64_le() == self.header_checksum(offset as u64, &header[..16])).then_some((length, checksum))
    }

    /// Finds every whole block in `file`, stepping over damage.
    pub fn scan(self, file: &[u8]) -> Scan {
        let mut scan = Scan { blocks: Vec::new(), damage: None, end: preamble::LENGTH, tail: Tail::Open };
        loop {
            if let Some((entries, checksum)) = self.header_at(file, scan.end)
                && is_whole(file.get(entries.clone()), checksum)
            {
                scan.end = entries.end;
                if entries.is_empty() {
                    return Scan { tail: Tail::Sealed, ..scan };
                }
                scan.blocks.push(entries);
                continue;
            }
            let rest = file.get(scan.end..).unwrap_or_default();
            if rest.iter().fold(0, |bits, byte| bits | byte) == 0 {
                return scan;
            }
            let mut marks = memchr::memmem::find_iter(rest, BLOCK_MARK).map(|at| scan.end + at);
            match marks.find(|&at| at > scan.end && self.header_at(file, at).is_some()) {
                Some(later) => (scan.damage, scan.end) = (scan.damage.or(Some(scan.end)), later),
                None => return Scan { tail: Tail::Torn, ..scan },
            }
        }
    }
}

pub struct Scan {
    /// The entries of each whole block.
    pub blocks: Vec<Range<usize>>,
    /// The first bad block that is known to have been synced.
    pub damage: Option<usize>,
    /// Where the next block would go.
    pub end: usize,
    pub tail: Tail,
}

/// What follows the last whole block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tail {
    /// Zeros, or nothing.
    Open,
    /// Part of a block.
    Torn,
    /// The seal, which promises that the next segment exists.
    Sealed,
}

pub fn is_whole(entries: Option<&[u8]>, checksum: u64) -> bool {
    entries.is_some_and(|entries| xxh3_64(entries) == checksum)
}

/// The entries of a block whose checksum holds.
pub fn entries(mut block: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = block.try_get_u32_le().ok()?;
        block.split_off(..length as usize)
    })
}
