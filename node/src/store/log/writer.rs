//! The one job that writes the log: a block, a sync, then word to those who wait.
//!
//! A full disk only makes it wait and try the same bytes again. Any other error ends it for good,
//! because after a failed sync the kernel may have dropped the pages and a second sync would lie.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::reserve::Reserve;
use super::segment::{self, BLOCK_HEADER, Segment};
use super::{Room, Shared, Work};
use crate::host::{Disk, DiskError, DiskFile};
use crate::store::preamble;

/// How often to look for space while there is too little.
pub const RETRY: Duration = Duration::from_millis(250);

/// Added to each commit while the log is above its ceiling. Compaction needs few commits, and clients many.
const BRAKE: Duration = Duration::from_millis(4);

static ZEROS: [u8; 32 << 10] = [0; _];
const MOST_PADDING: u64 = 256 << 10;

/// The segment being written.
pub struct Head {
    pub segment: Segment,
    pub file: Box<dyn DiskFile>,
    /// Where the next block goes.
    pub end: u64,
    /// The file's length. From `end` on it holds zeros, unless it is `torn`.
    pub length: u64,
    pub torn: bool,
}

impl Head {
    /// Makes an empty segment that will survive a power loss.
    pub async fn create(disk: &dyn Disk, segment: Segment) -> Result<Self, DiskError> {
        let name = segment.name();
        let create = async {
            let file = disk.create(&name).await?;
            file.write_at(0, &preamble::encode(segment::MAGIC)).await?;
            file.sync().await?;
            disk.sync_directory().await?;
            Ok(file)
        };
        let file = create.await.map_err(DiskError::of(disk, "create", &name))?;
        Ok(Self { segment, file, end: preamble::LENGTH as u64, length: preamble::LENGTH as u64, torn: false })
    }
}

enum Stop {
    Closed,
    Failed(DiskError),
}

pub struct Writer {
    log: Arc<Shared>,
    head: Head,
    reserve: Reserve,
    /// The log's size and headroom when free space was last looked at.
    surveyed: (u64, u64),
}

impl Writer {
    pub async fn new(log: Arc<Shared>, head: Head) -> Self {
        let mut writer = Self { log, head, reserve: Reserve::default(), surveyed: (0, 0) };
        writer.survey().await;
        writer
    }

    pub async fn run(mut self) {
        if let Err(Stop::Failed(error)) = self.serve().await {
            self.log.fail(error.to_string());
        }
    }

    async fn serve(&mut self) -> Result<(), Stop> {
        let log = self.log.clone();
        let mut spare = Vec::new();
        loop {
            if log.room() == Room::Plenty {
                log.wake.notified().await;
            } else {
                let _ = timeout(RETRY, log.wake.notified()).await;
            }
            if self.size() + self.reserve.held() > log.ceiling.load(Relaxed) {
                sleep(BRAKE).await;
            }
            self.check_open()?;
            let mut last = false;
            while !last {
                let Some(work) = log.pending.lock().take(&mut spare, &mut last) else { break };
                match work {
                    Work::Block(mut block) => {
                        self.append(&mut block).await?;
                        // A burst's buffer is worth keeping only while the burst lasts.
                        if block.capacity() <= (4 * block.len()).clamp(256 << 10, 2 * super::BLOCK_TARGET) {
                            spare = block;
                        }
                    }
                    Work::Roll(rolled) => {
                        self.roll().await?;
                        let _ = rolled.send(self.head.segment);
                    }
                }
            }
            if log.room() != Room::Plenty || self.surveyed != (self.size(), log.headroom.load(Relaxed)) {
                self.survey().await;
            }
        }
    }

    fn check_open(&self) -> Result<(), Stop> {
        if self.log.closed.load(Acquire) || self.log.failure.get().is_some() { Err(Stop::Closed) } else { Ok(()) }
    }

    fn size(&self) -> u64 {
        self.log.sealed_bytes.load(Relaxed) + self.head.length
    }

    async fn append(&mut self, block: &mut [u8]) -> Result<(), Stop> {
        // Replay and compaction take a segment whole, so segments stay small next to the data.
        if self.head.end >= (self.size() / 32).clamp(4 << 20, 64 << 20) {
            self.roll().await?;
        }
        self.write(block).await?;
        self.check_open()?;
        self.log.durable.fetch_add((block.len() - BLOCK_HEADER) as u64, Release);
        self.log.commits.fetch_add(1, Relaxed);
        self.log.progress.notify_waiters();
        Ok(())
    }

    /// The next segment exists before the seal that promises it, and is empty until that is synced.
    async fn roll(&mut self) -> Result<(), Stop> {
        let next = loop {
            match Head::create(&*self.log.disk, self.head.segment.next()).await {
                Ok(next) => break next,
                Err(error) => self.make_room(error).await?,
            }
        };
        self.write(&mut [0; BLOCK_HEADER]).await?;
        let sealed = std::mem::replace(&mut self.head, next);
        self.log.add_sealed(sealed.segment, sealed.length);
        self.log.rolled.notify_one();
        self.publish_size();
        Ok(())
    }

    async fn write(&mut self, block: &mut [u8]) -> Result<(), Stop> {
        self.head.segment.finish_block(self.head.end, block);
        while let Err(cause) = self.try_write(block).await {
            let error = DiskError::of(&*self.log.disk, "write", &self.head.segment.name())(cause);
            self.make_room(error).await?;
        }
        self.head.end += block.len() as u64;
        self.publish_size();
        Ok(())
    }

    async fn try_write(&mut self, block: &[u8]) -> std::io::Result<()> {
        let padding = self.padding_for(block);
        let head = &mut self.head;
        if head.torn {
            head.file.truncate(head.end).await?;
            head.file.sync().await?;
            (head.length, head.torn) = (head.end, false);
        }
        head.file.write_at(head.end, block).await?;
        let end = head.end + block.len() as u64;
        if end > head.length {
            head.length = end;
            while head.length < end + padding {
                head.file.write_at(head.length, &ZEROS).await?;
                head.length += ZEROS.len() as u64;
            }
        }
        let started = Instant::now();
        head.file.sync().await?;
        self.log.sync_seconds.observe(started.elapsed().as_secs_f64());
        Ok(())
    }

    /// Zeros to write after a block that grows the file. A sync that only overwrites them need not
    /// wait for the filesystem's journal. That is not worth writing everything twice for large blocks.
    fn padding_for(&self, block: &[u8]) -> u64 {
        let padding = (self.size() / 16).clamp(ZEROS.len() as u64, MOST_PADDING);
        let is_seal = block.len() == BLOCK_HEADER;
        if is_seal || self.reserve.held() == 0 || block.len() as u64 > padding / 8 { 0 } else { padding }
    }

    /// Returns when the operation that failed is worth another try.
    async fn make_room(&mut self, error: DiskError) -> Result<(), Stop> {
        if !error.is_full() {
            return Err(Stop::Failed(error));
        }
        let had_reserve = self.reserve.held() > 0;
        self.log.set_room(if had_reserve { Room::DeletesOnly } else { Room::None });
        self.reserve.release(&*self.log.disk).await;
        if !had_reserve {
            sleep(RETRY).await;
        }
        self.check_open()
    }

    /// Looks at the free space, sizes the reserve and reports the room.
    async fn survey(&mut self) {
        let disk = &*self.log.disk;
        let (size, headroom) = (self.size(), self.log.headroom.load(Relaxed));
        // Without a figure, a write that fails is the only sign of a full disk.
        let free = disk.free_space().await.unwrap_or(u64::MAX);
        self.reserve.trim(disk, size).await;
        self.reserve.top_up(disk, size, free).await;
        self.surveyed = (size, headroom);
        self.publish_size();
        self.log.set_room(if self.reserve.held() > 0 && free >= headroom { Room::Plenty } else { Room::DeletesOnly });
    }

    fn publish_size(&self) {
        self.log.open_bytes.store(self.head.length + self.reserve.held(), Relaxed);
    }
}
