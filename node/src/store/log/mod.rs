//! The write-ahead log: opaque entries in checksummed segments, synced in groups.
//!
//! Entries become durable in the order they were appended. Reopening replays every entry that was
//! ever reported durable, or says that it cannot. Appending only copies to a buffer; one writer
//! turns all that is waiting into one block and one sync. The caller bounds the buffer by watching
//! [`Log::backlog`].

mod reader;
mod recovery;
mod reserve;
mod segment;
mod writer;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use roundel_ring::Life;
use tokio::sync::{Notify, mpsc, oneshot};

pub use self::reader::{Chunk, Reader};
use self::recovery::Found;
use self::segment::{BLOCK_HEADER, ENTRY_HEADER, Segment};
use self::writer::{Head, Writer};
use super::preamble::NewerFormat;
use crate::host::{Disk, DiskError};

/// A block takes no more entries once it is this long.
const BLOCK_TARGET: usize = 2 << 20;

/// A place in the log since it was opened. The default is always durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u64);

/// What opening the log found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recovery {
    Clean,
    /// The last block was incomplete, or damaged after it was synced: the two look alike. The first
    /// commit cuts it off, so until then a restart reports it again.
    TornTail,
    /// Durable entries may be missing. The rest were replayed, the files are untouched, and the
    /// log has [failed](Log::failed) from the start.
    Damaged(String),
}

/// What the disk still has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Plenty,
    /// The reserve is in use, or free space is under the headroom.
    DeletesOnly,
    /// Appended entries wait in memory until space is freed.
    None,
}

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("{0} already exists; a new log needs a new life")]
    Exists(String),
    #[error(transparent)]
    NewerFormat(#[from] NewerFormat),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

/// The log has stopped for good. Nothing more will be reported durable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the log failed: {0}")]
pub struct LogFailure(Arc<str>);

/// A compaction under way. Dropping it abandons the compaction and loses nothing.
#[derive(Debug)]
pub struct Checkpoint(Segment);

/// Dropping it stops the writer; entries that were not yet durable may be lost.
pub struct Log(Arc<Shared>);

struct Shared {
    disk: Arc<dyn Disk>,
    pending: Mutex<Pending>,
    /// Bytes of entries appended, and synced, since the log was opened.
    appended: AtomicU64,
    durable: AtomicU64,
    commits: AtomicU64,
    /// Wakes the writer.
    wake: Notify,
    /// Wakes those who wait for `durable` or `failure`.
    progress: Notify,
    /// Wakes whoever compacts, when a segment is sealed.
    rolled: Notify,
    failure: OnceLock<LogFailure>,
    closed: AtomicBool,
    room: AtomicU8,
    headroom: AtomicU64,
    ceiling: AtomicU64,
    /// Each sealed segment and its length, oldest first.
    sealed: Mutex<Vec<(Segment, u64)>>,
    sealed_bytes: AtomicU64,
    /// The segment being written and the reserve.
    open_bytes: AtomicU64,
    sync_seconds: Histogram,
}

/// What the writer has yet to take.
struct Pending {
    queue: VecDeque<Work>,
    /// The block that is taking entries. It starts with room for its header.
    block: Vec<u8>,
}

enum Work {
    Block(Vec<u8>),
    /// Start a new segment, and say which.
    Roll(oneshot::Sender<Segment>),
}

impl Pending {
    fn close_block(&mut self, mut next: Vec<u8>) {
        if self.block.len() > BLOCK_HEADER {
            next.resize(BLOCK_HEADER, 0);
            self.queue.push_back(Work::Block(std::mem::replace(&mut self.block, next)));
        }
    }

    /// The oldest work. Sets `last` if it had to close the open block for it, reusing `spare`.
    fn take(&mut self, spare: &mut Vec<u8>, last: &mut bool) -> Option<Work> {
        if self.queue.is_empty() && self.block.len() > BLOCK_HEADER {
            self.close_block(std::mem::take(spare));
            *last = true;
        }
        self.queue.pop_front()
    }
}

impl Log {
    /// Starts an empty log for `life`. It is on disk when this returns.
    pub async fn create(disk: Arc<dyn Disk>, life: Life) -> Result<Self, LogError> {
        let log = Self::new(disk.clone());
        let shared = log.0.clone();
        let create = async move {
            let disk = &*shared.disk;
            if let Some(segment) = list_segments(disk).await?.iter().find(|segment| segment.life == life) {
                return Err(LogError::Exists(disk.path(&segment.name())));
            }
            let head = match Head::create(disk, Segment::first(life)).await {
                Err(error) if error.is_full() => {
                    reserve::Reserve::default().release(disk).await;
                    Head::create(disk, Segment::first(life)).await?
                }
                head => head?,
            };
            shared.start_writer(head).await;
            Ok(())
        };
        disk.run(create).await.map(|()| log)
    }

    /// Gives `replay` every entry of `life` since the last finished checkpoint began, oldest first.
    pub async fn open(
        disk: Arc<dyn Disk>,
        life: Life,
        mut replay: impl FnMut(&[u8]) + Send,
    ) -> Result<(Self, Recovery), LogError> {
        let log = Self::new(disk.clone());
        let shared = log.0.clone();
        let (verified, mut segments) = mpsc::channel(1);
        let read = disk.run(async move {
            Ok(match recovery::read(&*shared.disk, life, verified).await? {
                Found::Damaged(damage) => {
                    shared.fail(damage.clone());
                    Recovery::Damaged(damage)
                }
                Found::Sound { sealed, head } => {
                    sealed.into_iter().for_each(|(segment, length)| shared.add_sealed(segment, length));
                    let recovery = if head.torn { Recovery::TornTail } else { Recovery::Clean };
                    shared.start_writer(head).await;
                    recovery
                }
            })
        });
        let apply = async {
            while let Some((bytes, blocks)) = segments.recv().await {
                blocks.into_iter().flat_map(|block| segment::entries(&bytes[block])).for_each(&mut replay);
            }
        };
        let (recovery, ()) = futures_util::future::join(read, apply).await;
        recovery.map(|recovery| (log, recovery))
    }

    /// Deletes the segments of every life but `keep`.
    pub async fn remove_other_lives(disk: Arc<dyn Disk>, keep: Life) -> Result<(), LogError> {
        let job_disk = disk.clone();
        let remove = async move {
            let mut segments = list_segments(&*job_disk).await?;
            segments.retain(|segment| segment.life != keep);
            remove_segments(&*job_disk, &segments).await
        };
        Ok(disk.run(remove).await?)
    }

    fn new(disk: Arc<dyn Disk>) -> Self {
        Self(Arc::new(Shared {
            disk,
            pending: Mutex::new(Pending { queue: VecDeque::new(), block: vec![0; BLOCK_HEADER] }),
            appended: AtomicU64::new(0),
            durable: AtomicU64::new(0),
            commits: AtomicU64::new(0),
            wake: Notify::new(),
            progress: Notify::new(),
            rolled: Notify::new(),
            failure: OnceLock::new(),
            closed: AtomicBool::new(false),
            room: AtomicU8::new(Room::Plenty as u8),
            headroom: AtomicU64::new(0),
            ceiling: AtomicU64::new(u64::MAX),
            sealed: Mutex::default(),
            sealed_bytes: AtomicU64::new(0),
            open_bytes: AtomicU64::new(0),
            sync_seconds: Histogram::new(exponential_buckets(0.000_125, 2.0, 15)),
        }))
    }

    /// Adds the entry that `encode` pushes onto the buffer, whose earlier bytes it must leave alone.
    /// The entry waits there for the next [`commit`](Self::commit).
    #[inline]
    pub fn append(&self, encode: impl FnOnce(&mut Vec<u8>)) -> Lsn {
        let mut pending = self.0.pending.lock();
        let block = &mut pending.block;
        let start = block.len();
        block.extend_from_slice(&[0; ENTRY_HEADER]);
        encode(block);
        let length = block.len() - start;
        block[start..start + ENTRY_HEADER].copy_from_slice(&((length - ENTRY_HEADER) as u32).to_le_bytes());
        if block.len() >= BLOCK_TARGET {
            pending.close_block(Vec::new());
            if self.0.failure.get().is_some() {
                pending.queue.clear();
            }
        }
        // Only written under the lock, so it needs no atomic addition.
        let end = self.0.appended.load(Relaxed) + length as u64;
        self.0.appended.store(end, Release);
        Lsn(end)
    }

    /// Has the writer sync all that was appended so far.
    #[inline]
    pub fn commit(&self) {
        if self.backlog() > 0 {
            self.0.wake.notify_one();
        }
    }

    /// The end of the last entry appended.
    #[inline]
    pub fn appended(&self) -> Lsn {
        Lsn(self.0.appended.load(Acquire))
    }

    /// Every entry up to here is on disk.
    #[inline]
    pub fn durable(&self) -> Lsn {
        Lsn(self.0.durable.load(Acquire))
    }

    /// How many groups of entries have been synced since the log was opened.
    pub fn commits(&self) -> u64 {
        self.0.commits.load(Relaxed)
    }

    /// Commits, and waits until `lsn` is durable. On a full disk that lasts until space is freed.
    /// Cancel-safe.
    pub async fn synced(&self, lsn: Lsn) -> Result<(), LogFailure> {
        if self.durable() < lsn {
            self.commit();
        }
        self.0.wait_for(|| if self.durable() >= lsn { Some(Ok(())) } else { self.failure().map(Err) }).await
    }

    /// Bytes appended and not yet durable.
    #[inline]
    pub fn backlog(&self) -> usize {
        let durable = self.durable();
        self.appended().0.saturating_sub(durable.0) as usize
    }

    /// Bytes of disk in use, with the padding and the reserve: 160 KiB for a log that is nearly empty.
    pub fn size(&self) -> u64 {
        self.0.sealed_bytes.load(Relaxed) + self.0.open_bytes.load(Relaxed)
    }

    #[inline]
    pub fn room(&self) -> Room {
        self.0.room()
    }

    /// Reports [`Room::DeletesOnly`] while the filesystem has less than `bytes` free.
    pub fn set_headroom(&self, bytes: u64) {
        if self.0.headroom.swap(bytes, Relaxed) != bytes {
            self.0.wake.notify_one();
        }
    }

    /// Slows every commit while the log is larger than `bytes`.
    pub fn set_ceiling(&self, bytes: u64) {
        self.0.ceiling.store(bytes, Relaxed);
    }

    /// Resolves once a segment has been sealed since it last did. For one caller.
    pub async fn rolled(&self) {
        self.0.rolled.notified().await;
    }

    /// Why the log stopped, if it has.
    #[inline]
    pub fn failure(&self) -> Option<LogFailure> {
        self.0.failure.get().cloned()
    }

    /// Resolves after a failed sync or any I/O error other than a full disk.
    pub async fn failed(&self) -> LogFailure {
        self.0.wait_for(|| self.failure()).await
    }

    /// How long each sync took.
    pub fn sync_seconds(&self) -> &Histogram {
        &self.0.sync_seconds
    }

    /// Begins a compaction. The caller then appends again everything that it wants to keep.
    pub async fn start_checkpoint(&self) -> Result<Checkpoint, LogFailure> {
        let (rolled, segment) = oneshot::channel();
        {
            let mut pending = self.0.pending.lock();
            pending.close_block(Vec::new());
            pending.queue.push_back(Work::Roll(rolled));
        }
        self.0.wake.notify_one();
        tokio::select! {
            biased;
            failure = self.failed() => Err(failure),
            Ok(segment) = segment => Ok(Checkpoint(segment)),
        }
    }

    /// Syncs, then drops all that was appended before the checkpoint began. One rename decides it,
    /// so after a crash replay sees all of the older segments or none.
    pub async fn finish_checkpoint(&self, checkpoint: Checkpoint) -> Result<(), LogFailure> {
        self.synced(self.appended()).await?;
        let shared = self.0.clone();
        let rebase = async move { shared.rebase(checkpoint.0).await.map_err(|error| shared.fail(error.to_string())) };
        self.0.disk.run(rebase).await
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.0.closed.store(true, Release);
        self.0.wake.notify_one();
    }
}

impl Shared {
    async fn start_writer(self: &Arc<Self>, head: Head) {
        let writer = Writer::new(self.clone(), head).await;
        self.disk.spawn(Box::pin(writer.run()));
    }

    async fn wait_for<T>(&self, ready: impl Fn() -> Option<T>) -> T {
        loop {
            let progress = self.progress.notified();
            match ready() {
                Some(result) => return result,
                None => progress.await,
            }
        }
    }

    fn fail(&self, cause: String) -> LogFailure {
        let failure = self.failure.get_or_init(|| LogFailure(cause.into())).clone();
        self.progress.notify_waiters();
        failure
    }

    #[inline]
    fn room(&self) -> Room {
        [Room::Plenty, Room::DeletesOnly, Room::None][usize::from(self.room.load(Relaxed))]
    }

    fn set_room(&self, room: Room) {
        if self.room.swap(room as u8, Relaxed) != room as u8 {
            let path = self.disk.path("");
            match room {
                Room::Plenty => tracing::info!("the disk under {path} has room again"),
                Room::DeletesOnly => tracing::warn!("the disk under {path} is nearly full; free some space"),
                Room::None => tracing::error!("the disk under {path} is full; free some space"),
            }
        }
    }

    fn add_sealed(&self, segment: Segment, length: u64) {
        self.sealed.lock().push((segment, length));
        self.sealed_bytes.fetch_add(length, Relaxed);
    }

    /// Makes `first` the segment that replay starts from, and deletes those before it.
    async fn rebase(&self, first: Segment) -> Result<(), DiskError> {
        let disk = &*self.disk;
        let (from, to) = (first.name(), Segment { base: true, ..first }.name());
        if self.sealed.lock().first().is_none_or(|(oldest, _)| oldest.number >= first.number) {
            // A later checkpoint has finished already.
            return Ok(());
        }
        while let Err(error) = disk.rename(&from, &to).await.map_err(DiskError::of(disk, "rename", &from)) {
            if !error.is_full() || self.closed.load(Acquire) {
                return Err(error);
            }
            tokio::time::sleep(writer::RETRY).await;
        }
        disk.sync_directory().await.map_err(DiskError::of(disk, "sync", ""))?;
        let mut outdated = list_segments(disk).await?;
        outdated.retain(|segment| segment.life == first.life && segment.number < first.number);
        remove_segments(disk, &outdated).await?;
        for (_, length) in self.sealed.lock().extract_if(.., |(segment, _)| segment.number < first.number) {
            self.sealed_bytes.fetch_sub(length, Relaxed);
        }
        self.wake.notify_one();
        Ok(())
    }
}

/// Every segment in the data dir, by life and then by number.
async fn list_segments(disk: &dyn Disk) -> Result<Vec<Segment>, DiskError> {
    let names = disk.list().await.map_err(DiskError::of(disk, "list", ""))?;
    let mut segments: Vec<_> = names.iter().filter_map(|name| Segment::parse(name)).collect();
    segments.sort();
    Ok(segments)
}

async fn remove_segments(disk: &dyn Disk, segments: &[Segment]) -> Result<(), DiskError> {
    for name in segments.iter().map(|segment| segment.name()) {
        disk.remove(&name).await.map_err(DiskError::of(disk, "remove", &name))?;
    }
    Ok(())
}
