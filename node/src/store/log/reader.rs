//! Reading a sealed segment back while the log runs, a few blocks at a time.

use std::io;
use std::ops::Range;

use tokio::sync::mpsc;

use super::segment::{self, BLOCK_HEADER, Segment};
use super::{Checkpoint, Log};
use crate::host::{Disk, DiskError};
use crate::store::preamble;

/// Bytes read at once, unless a block is longer.
const WINDOW: usize = 512 << 10;

pub struct Reader {
    segment: Segment,
    /// The length of its file.
    pub length: u64,
    /// `None` once the seal has been read.
    chunks: Option<mpsc::Receiver<Result<Chunk, DiskError>>>,
}

/// Whole blocks whose checksums hold.
pub struct Chunk {
    bytes: Vec<u8>,
    blocks: Vec<Range<usize>>,
    is_last: bool,
}

impl Chunk {
    pub fn entries(&self) -> impl Iterator<Item = &[u8]> + Send {
        self.blocks.iter().flat_map(|block| segment::entries(&self.bytes[block.clone()]))
    }
}

impl Log {
    /// Starts reading the sealed segment that has `older` others before it, if there is one.
    pub fn read_sealed(&self, older: usize) -> Option<Reader> {
        let (segment, length) = *self.0.sealed.lock().get(older)?;
        let segment = Segment { base: older == 0, ..segment };
        let (disk, (sender, chunks)) = (self.0.disk.clone(), mpsc::channel(2));
        self.0.disk.spawn(Box::pin(async move {
            if let Err(cause) = read(&*disk, segment, &sender).await {
                let _ = sender.send(Err(DiskError::of(&*disk, "read", &segment.name())(cause))).await;
            }
        }));
        Some(Reader { segment, length, chunks: Some(chunks) })
    }
}

impl Reader {
    /// `None` only after every entry of the segment has been given.
    pub async fn next(&mut self) -> Result<Option<Chunk>, DiskError> {
        let Some(chunks) = &mut self.chunks else { return Ok(None) };
        // Only the end of the process cuts the job short, and that ends the caller too.
        let Some(chunk) = chunks.recv().await.transpose()? else { return std::future::pending().await };
        if chunk.is_last {
            self.chunks = None;
        }
        Ok(Some(chunk))
    }

    /// Finishing this drops the segment and all older ones.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.segment.next())
    }
}

async fn read(disk: &dyn Disk, segment: Segment, chunks: &mpsc::Sender<Result<Chunk, DiskError>>) -> io::Result<()> {
    let file = disk.open(&segment.name()).await?;
    let (mut offset, mut window) = (preamble::LENGTH, WINDOW);
    loop {
        let bytes = file.read_at(offset as u64, window).await?;
        let (mut blocks, mut end) = (Vec::new(), 0);
        let next_length = loop {
            let Some((length, checksum)) = segment.read_header(offset + end, &bytes[end..]) else { break None };
            let entries = end + BLOCK_HEADER..end + BLOCK_HEADER + length;
            if length == 0 || !segment::is_whole(bytes.get(entries.clone()), checksum) {
                break Some(length);
            }
            end = entries.end;
            blocks.push(entries);
        };
        let (is_last, wanted) = (next_length == Some(0), BLOCK_HEADER + next_length.unwrap_or(0));
        if end == 0 && !is_last && wanted <= window {
            return Err(io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged at byte {offset}")));
        }
        if chunks.send(Ok(Chunk { bytes, blocks, is_last })).await.is_err() || is_last {
            return Ok(());
        }
        // With the header after it, so that long blocks are read only once.
        (offset, window) = (offset + end, WINDOW.max(wanted + BLOCK_HEADER));
    }
}
