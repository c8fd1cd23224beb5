//! The backup file: a run of frames, each checksummed together with all those before it.
//!
//! So a flipped bit, or a frame that is missing, repeated or out of place, is always noticed, and
//! the whole frames at the front of an unfinished file can be trusted. `docs/data.md` has the layout.

use std::io::{self, Read, Write};

use bytes::{Buf, BufMut};
use roundel_client::Cursor;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::settings::LARGEST_VALUE;

pub const MAGIC: [u8; 8] = *b"ROUNDELB";
const VERSION: u32 = 1;
const PREAMBLE: usize = 12;
const FRAME_HEAD: usize = 5;

/// A block ends at either size. It is the unit of compression, and of work in a restore.
const BLOCK_BYTES: usize = 512 << 10;
const BLOCK_ITEMS: usize = 2048;
/// A full block, then the largest value, and room for zstd to fail to shrink them.
const LARGEST_FRAME: usize = LARGEST_VALUE + (4 << 20);
const ZSTD_LEVEL: i32 = 1;

const HEADER: u8 = b'H';
const ITEMS: u8 = b'I';
const CHECKPOINT: u8 = b'C';
const END: u8 = b'E';

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("this is not a Roundel backup")]
    NotABackup,
    #[error(
        "this backup is in format {0} and this version reads only {VERSION}; it is damaged, or needs a newer roundel"
    )]
    Version(u32),
    #[error("this backup is damaged near byte {0}; use another copy")]
    Damaged(u64),
    #[error("this backup is cut short or damaged after byte {0}; use a complete copy")]
    Truncated(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The Unix time at which the backup began.
    pub began: u64,
    pub cluster: u64,
    /// What every key in it starts with.
    pub prefix: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub flags: u32,
    /// A Unix time, or zero for never.
    pub expiry: u32,
}

/// Records that are known to be well formed.
#[derive(Debug)]
pub struct Block(Vec<u8>);

impl Block {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || take_record(&mut rest))
    }
}

fn take_record<'a>(bytes: &mut &'a [u8]) -> Option<Record<'a>> {
    let key_length = bytes.try_get_u8().ok()?;
    let [flags, expiry, value_length] = [(); 3].map(|()| bytes.try_get_u32_le().ok());
    let key = bytes.split_off(..usize::from(key_length))?;
    Some(Record { key, value: bytes.split_off(..value_length? as usize)?, flags: flags?, expiry: expiry? })
}

/// How far into a file a reader or writer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub bytes: u64,
    pub items: u64,
    /// Of all so far. At the end it identifies the backup.
    pub checksum: u64,
}

impl Position {
    const START: Self = Self { bytes: PREAMBLE as u64, items: 0, checksum: VERSION as u64 };

    /// Moves past a frame, given without its checksum.
    fn pass(&mut self, frame: &[u8]) {
        self.checksum = xxh3_64_with_seed(frame, self.checksum);
        self.bytes += frame.len() as u64 + 8;
    }
}

pub struct Writer<W> {
    out: W,
    at: Position,
    block: Vec<u8>,
    block_items: usize,
    compressor: zstd::bulk::Compressor<'static>,
}

impl<W: Write> Writer<W> {
    pub fn begin(mut out: W, header: &Header) -> io::Result<Self> {
        out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let mut writer = Self::resume(out, Position::START)?;
        writer.frame(HEADER, &[&header.began.to_le_bytes(), &header.cluster.to_le_bytes(), &header.prefix])?;
        Ok(writer)
    }

    /// Goes on after a checkpoint, at which `out` must stand.
    pub fn resume(out: W, at: Position) -> io::Result<Self> {
        Ok(Self { out, at, block: Vec::new(), block_items: 0, compressor: zstd::bulk::Compressor::new(ZSTD_LEVEL)? })
    }

    pub fn items(&self) -> u64 {
        self.at.items
    }

    pub fn add(&mut self, Record { key, value, flags, expiry }: Record<'_>) -> io::Result<()> {
        self.block.put_u8(key.len().try_into().map_err(io::Error::other)?);
        [flags, expiry, value.len() as u32].into_iter().for_each(|number| self.block.put_u32_le(number));
        self.block.put_slice(key);
        self.block.put_slice(value);
        self.block_items += 1;
        self.at.items += 1;
        if self.block.len() >= BLOCK_BYTES || self.block_items >= BLOCK_ITEMS { self.end_block() } else { Ok(()) }
    }

    /// Notes that the file holds every item before `cursor`.
    pub fn checkpoint(&mut self, cursor: Cursor) -> io::Result<()> {
        self.end_block()?;
        self.frame(CHECKPOINT, &[&cursor.0.to_le_bytes()])
    }

    pub fn finish(mut self) -> io::Result<Position> {
        self.end_block()?;
        self.frame(END, &[&self.at.items.to_le_bytes()])?;
        self.out.flush()?;
        Ok(self.at)
    }

    fn end_block(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.block_items) > 0 {
            let compressed = self.compressor.compress(&self.block)?;
            self.frame(ITEMS, &[&(self.block.len() as u32).to_le_bytes(), &compressed])?;
            self.block.clear();
        }
        Ok(())
    }

    fn frame(&mut self, kind: u8, parts: &[&[u8]]) -> io::Result<()> {
        let mut frame = vec![kind];
        frame.put_u32_le(parts.iter().map(|part| part.len() as u32).sum());
        parts.iter().for_each(|part| frame.put_slice(part));
        self.at.pass(&frame);
        frame.put_u64_le(self.at.checksum);
        self.out.write_all(&frame)
    }
}

#[derive(Debug)]
pub enum Frame {
    Items(Block),
    Checkpoint(Cursor),
}

pub struct Reader<R> {
    input: R,
    at: Position,
}

impl<R: Read> Reader<R> {
    pub fn open(input: R) -> Result<(Self, Header), ArchiveError> {
        let mut reader = Self { input, at: Position::START };
        let mut preamble = Vec::new();
        reader.input.by_ref().take(PREAMBLE as u64).read_to_end(&mut preamble)?;
        match preamble.strip_prefix(&MAGIC).and_then(|mut version| version.try_get_u32_le().ok()) {
            Some(VERSION) => {}
            Some(other) => return Err(ArchiveError::Version(other)),
            None => return Err(ArchiveError::NotABackup),
        }
        let frame = reader.checked_frame()?;
        let mut body = &frame[FRAME_HEAD..];
        match (frame[0], body.try_get_u64_le(), body.try_get_u64_le()) {
            (HEADER, Ok(began), Ok(cluster)) => Ok((reader, Header { began, cluster, prefix: body.to_vec() })),
            _ => Err(ArchiveError::Damaged(PREAMBLE as u64)),
        }
    }

    pub fn position(&self) -> Position {
        self.at
    }

    /// The next frame, or `None` once the file has ended as it should.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, ArchiveError> {
        let damaged = ArchiveError::Damaged(self.at.bytes);
        let frame = self.checked_frame()?;
        match (frame[0], &frame[FRAME_HEAD..]) {
            (ITEMS, body) => self.unpack(body).map(|block| Some(Frame::Items(block))).ok_or(damaged),
            (CHECKPOINT, &[low, high]) => Ok(Some(Frame::Checkpoint(Cursor(u16::from_le_bytes([low, high]))))),
            (END, count) if count == self.at.items.to_le_bytes() && self.input.read(&mut [0])? == 0 => Ok(None),
            _ => Err(damaged),
        }
    }

    fn unpack(&mut self, mut body: &[u8]) -> Option<Block> {
        let length = Some(body.try_get_u32_le().ok()? as usize).filter(|&length| length <= LARGEST_FRAME)?;
        let records = zstd::bulk::decompress(body, length).ok()?;
        let mut rest = &records[..];
        while !rest.is_empty() {
            take_record(&mut rest).filter(|record| (1..=crate::command::MAX_KEY).contains(&record.key.len()))?;
            self.at.items += 1;
        }
        Some(Block(records))
    }

    /// A frame's kind, length and body.
    fn checked_frame(&mut self) -> Result<Vec<u8>, ArchiveError> {
        let (start, mut frame) = (self.at.bytes, Vec::new());
        self.read_more(&mut frame, FRAME_HEAD)?;
        let length = (&frame[1..]).get_u32_le() as usize;
        if length > LARGEST_FRAME {
            return Err(ArchiveError::Damaged(start));
        }
        self.read_more(&mut frame, length + 8)?;
        let stored = frame.split_off(FRAME_HEAD + length);
        self.at.pass(&frame);
        if stored == self.at.checksum.to_le_bytes() { Ok(frame) } else { Err(ArchiveError::Damaged(start)) }
    }

    fn read_more(&mut self, into: &mut Vec<u8>, count: usize) -> Result<(), ArchiveError> {
        into.reserve(count.min(BLOCK_BYTES));
        let read = self.input.by_ref().take(count as u64).read_to_end(into)?;
        if read == count { Ok(()) } else { Err(ArchiveError::Truncated(self.at.bytes)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Record<'_> = Record { key: b"a \0\xff", value: b"\r\n", flags: u32::MAX, expiry: 4_000_000_000 };
    const SECOND: Record<'_> = Record { key: &[b'k'; 250], value: b"", flags: 0, expiry: 0 };

    /// A file of two blocks, and where the first one's frames begin and end.
    fn small_file() -> (Vec<u8>, std::ops::Range<usize>) {
        let mut file = Vec::new();
        let mut writer = Writer::begin(&mut file, &Header { began: 1, cluster: 2, prefix: b"p".into() }).unwrap();
        let start = writer.at.bytes as usize;
        writer.add(FIRST).unwrap();
        writer.checkpoint(Cursor(7)).unwrap();
        let end = writer.at.bytes as usize;
        writer.add(SECOND).unwrap();
        writer.finish().unwrap();
        (file, start..end)
    }

    fn blocks(file: &[u8]) -> Result<Vec<Block>, ArchiveError> {
        let (mut reader, _) = Reader::open(file)?;
        let mut blocks = Vec::new();
        while let Some(frame) = reader.next_frame()? {
            if let Frame::Items(block) = frame {
                blocks.push(block);
            }
        }
        Ok(blocks)
    }

    #[test]
    fn records_come_back_as_they_went_in() {
        let blocks = blocks(&small_file().0).unwrap();
        assert_eq!(blocks.iter().flat_map(Block::records).collect::<Vec<_>>(), [FIRST, SECOND]);
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let (file, _) = small_file();
        for bit in 0..file.len() * 8 {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(blocks(&damaged).is_err(), "bit {bit}");
            assert!(blocks(&file[..bit / 8]).is_err(), "cut at {}", bit / 8);
        }
    }

    #[test]
    fn whole_frames_cannot_be_dropped_repeated_or_added() {
        let (file, first) = small_file();
        assert!(blocks(&[&file[..first.start], &file[first.end..]].concat()).is_err());
        assert!(blocks(&[&file[..first.end], &file[first.start..]].concat()).is_err());
        assert!(blocks(&[&file[..], &file[..]].concat()).is_err());
    }
}
