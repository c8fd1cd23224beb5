//! What a node keeps: its records in memory, and the files that make them durable.
//!
//! ```text
//! Store ── Shard (one lock) ── Table ── Index per partition
//!   │        votes, eviction,     └──── Arena of packed records
//!   │        sweeps
//!   └───── Log (not in a cache)
//! ```
//!
//! A change is logged under its shard's lock, so the log has each key's changes in order and replay
//! needs no judgement: the last entry wins.

mod arena;
mod compaction;
mod eviction;
mod ghosts;
mod index;
mod journal;
pub mod log;
mod memory;
mod preamble;
mod record;
mod shard;
pub mod state_file;
mod sweep;
mod table;
#[cfg(test)]
mod tests;
mod version;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use roundel_ring::{Life, PARTITIONS, Partition, Purge, Stamp};
use tokio::sync::Notify;

pub use self::eviction::Tidings;
use self::log::{Log, LogError, LogFailure, Lsn, Recovery, Room};
pub use self::memory::Memory;
pub use self::record::Record;
pub use self::shard::{Manner, Refusal, Report, Shard};
use self::table::Chore;
pub use self::table::{Counts, Key, KeyHasher, Value};
pub use self::version::{Horizon, Kind, Version};
use crate::clock::Clock;
use crate::command::Usage;
use crate::events::{Event, Events};
use crate::host::Disk;

/// Each shard has part-filled pages of its own, so a small node gets few.
const LEAST_SHARD_MEMORY: u64 = 64 << 20;
const MOST_SHARD_MEMORY: u64 = 128 << 30;

pub struct StoreOptions {
    pub life: Life,
    pub memory: u64,
    pub threads: usize,
    pub evict: bool,
    pub hasher: KeyHasher,
    pub clock: Arc<Clock>,
    pub events: Arc<Events>,
}

/// What all shards share.
struct Common {
    log: std::sync::OnceLock<Log>,
    clock: Arc<Clock>,
    events: Arc<Events>,
    memory: Memory,
    evict: bool,
    /// This node is the whole cluster, so nothing older can come from elsewhere: it needs no tombstones.
    solo: AtomicBool,
    /// Wakes whoever passes [`Tidings`] on.
    tidings_waiting: Notify,
}

pub struct Store {
    pub life: Life,
    pub hasher: KeyHasher,
    shards: Box<[Mutex<Shard>]>,
    /// A partition's shard is its number shifted right by this.
    shard_shift: u32,
    /// Taken before any shard's lock.
    last_flush: Mutex<(Stamp, Lsn)>,
    common: Arc<Common>,
}

impl Store {
    /// A store that keeps nothing on disk.
    pub fn in_memory(options: StoreOptions) -> Self {
        // Four for each other thread that could be holding one.
        let wanted = 4 * (options.threads as u64).saturating_sub(1);
        let count = wanted.min(options.memory / LEAST_SHARD_MEMORY).max(options.memory / MOST_SHARD_MEMORY);
        let count = (count as usize).next_power_of_two().min(PARTITIONS);
        let common = Arc::new(Common {
            log: Default::default(),
            clock: options.clock,
            events: options.events,
            memory: Memory::new(options.memory, count),
            evict: options.evict,
            solo: AtomicBool::new(false),
            tidings_waiting: Notify::new(),
        });
        let each = PARTITIONS / count;
        let shard = |number| Mutex::new(Shard::new(number * each, each, options.hasher.clone(), common.clone()));
        let shards = (0..count).map(shard).collect();
        Self {
            life: options.life,
            hasher: options.hasher,
            shards,
            shard_shift: each.ilog2(),
            last_flush: Mutex::default(),
            common,
        }
    }

    /// An empty store with a new log.
    pub async fn create(options: StoreOptions, disk: Arc<dyn Disk>) -> Result<Self, LogError> {
        let log = Log::create(disk, options.life).await?;
        let store = Self::in_memory(options);
        store.common.log.get_or_init(|| log);
        Ok(store)
    }

    /// The store as its log left it.
    pub async fn open(options: StoreOptions, disk: Arc<dyn Disk>) -> Result<(Self, Recovery), LogError> {
        let store = Self::in_memory(options);
        let mut replay = journal::Replay::new(&store);
        let (log, recovery) = Log::open(disk, store.life, |entry| replay.take(entry)).await?;
        let all_read = replay.finish();
        store.common.log.get_or_init(|| log);
        Ok((store, if all_read { recovery } else { Recovery::Damaged("a log entry is malformed".into()) }))
    }

    /// Whatever can still be read from a life's log, in memory only.
    pub async fn salvage(options: StoreOptions, disk: Arc<dyn Disk>) -> Result<Self, LogError> {
        let store = Self::in_memory(options);
        let mut replay = journal::Replay::new(&store);
        Log::open(disk, store.life, |entry| replay.take(entry)).await?;
        replay.finish();
        Ok(store)
    }

    #[inline]
    pub fn access(&self) -> Access<'_> {
        Access { store: self, held: None, lsn: Lsn::default() }
    }

    #[inline]
    pub fn log(&self) -> Option<&Log> {
        self.common.log.get()
    }

    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.common.memory
    }

    #[inline]
    pub fn evicts(&self) -> bool {
        self.common.evict
    }

    #[inline]
    pub fn disk_room(&self) -> Room {
        self.log().map_or(Room::Plenty, Log::room)
    }

    /// Whether it would take a new value from another replica.
    pub fn has_room(&self) -> bool {
        self.disk_room() == Room::Plenty && (self.evicts() || !self.memory().is_overfull())
    }

    #[inline]
    pub fn is_durable(&self, lsn: Lsn) -> bool {
        self.log().is_none_or(|log| log.durable() >= lsn)
    }

    pub async fn synced(&self, lsn: Lsn) -> Result<(), LogFailure> {
        match self.log() {
            Some(log) => log.synced(lsn).await,
            None => Ok(()),
        }
    }

    /// Waits until every change so far is on disk.
    pub async fn sync(&self) -> Result<(), LogFailure> {
        self.synced(self.log().map(Log::appended).unwrap_or_default()).await
    }

    #[inline]
    pub fn is_solo(&self) -> bool {
        self.common.solo.load(Relaxed)
    }

    pub fn set_solo(&self, solo: bool) {
        self.common.solo.store(solo, Relaxed);
    }

    pub fn set_purge(&self, purge: &Purge) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            shard.horizon.fence = purge.fence;
            if purge.floor > shard.horizon.floor {
                shard.horizon.floor = purge.floor;
                shard.assign(Chore::Purge);
            }
        }
    }

    /// The stamp of the last flush.
    pub fn flushed(&self) -> Stamp {
        self.last_flush.lock().0
    }

    /// Deletes every key at `stamp`. The memory comes back as partitions are swept.
    pub fn flush(&self, stamp: Stamp) -> Lsn {
        let mut last = self.last_flush.lock();
        if stamp > last.0 {
            self.common.clock.observe(stamp);
            self.common.events.note(Event::Flush);
            *last = (stamp, self.common.record(|out| journal::flush(stamp, out)));
            self.shards.iter().for_each(|shard| shard.lock().flush(last.0, last.1));
        }
        last.1
    }

    pub fn counts(&self) -> Counts {
        self.shards.iter().fold(Counts::default(), |sum, shard| {
            let counts = shard.lock().table.counts;
            Counts {
                values: sum.values + counts.values,
                tombstones: sum.tombstones + counts.tombstones,
                marked: sum.marked + counts.marked,
                warm: sum.warm + counts.warm,
                bytes: sum.bytes + counts.bytes,
                tombstone_bytes: sum.tombstone_bytes + counts.tombstone_bytes,
                packed_bytes: sum.packed_bytes + counts.packed_bytes,
            }
        })
    }

    pub fn usage(&self) -> Usage {
        let Counts { values, tombstones, bytes, tombstone_bytes, .. } = self.counts();
        let memory_limit = self.memory().limit();
        let mut usage = Usage { items: values, tombstones, bytes, tombstone_bytes, memory_limit, ..Usage::default() };
        for shard in &self.shards {
            let shard = shard.lock();
            usage.items_written += shard.items_written;
            usage.evictions += shard.evictions;
            usage.expirations += shard.expirations;
        }
        usage
    }
}

impl Common {
    #[inline]
    fn record(&self, encode: impl FnOnce(&mut Vec<u8>)) -> Lsn {
        self.log.get().map_or(Lsn::default(), |log| log.append(encode))
    }
}

/// A cursor that holds one shard's lock at a time, and keeps it for as long as a batch stays there.
pub struct Access<'a> {
    store: &'a Store,
    held: Option<(usize, MutexGuard<'a, Shard>)>,
    lsn: Lsn,
}

impl Access<'_> {
    #[inline(always)]
    pub fn shard(&mut self, partition: Partition) -> &mut Shard {
        let shard = self.lock(partition);
        if shard.table.part(partition).chore == Chore::Drop {
            shard.tidy(partition);
        }
        shard
    }

    #[inline(always)]
    fn lock(&mut self, partition: Partition) -> &mut Shard {
        let number = partition.index() >> self.store.shard_shift;
        if self.held.as_ref().is_none_or(|(held, _)| *held != number) {
            self.release();
        }
        &mut self.held.get_or_insert_with(|| (number, self.store.shards[number].lock())).1
    }

    #[inline(never)]
    fn release(&mut self) {
        if let Some((_, mut shard)) = self.held.take() {
            self.lsn = self.lsn.max(std::mem::take(&mut shard.relied_on));
            shard.publish();
        }
    }

    /// Starts loading the buckets and then the records of a whole batch, so that its cache misses overlap.
    #[inline]
    pub fn warm<'k>(&mut self, keys: impl Iterator<Item = &'k Key<'k>> + Clone) {
        self.warm_lines::<4>(keys);
    }

    /// The two halves of [`Self::warm`] for one key, for a caller that has other work to do after each.
    #[inline]
    pub fn warm_bucket(&mut self, key: &Key) {
        self.lock(key.partition()).table.prefetch_bucket(key);
    }

    #[inline]
    pub fn warm_record(&mut self, key: &Key) {
        self.lock(key.partition()).table.prefetch_record::<4>(key);
    }

    /// As [`Self::warm`], for a batch that seldom needs more of a record than its version and key.
    #[inline]
    pub fn warm_versions<'k>(&mut self, keys: impl Iterator<Item = &'k Key<'k>> + Clone) {
        self.warm_lines::<1>(keys);
    }

    #[inline]
    fn warm_lines<'k, const LINES: usize>(&mut self, keys: impl Iterator<Item = &'k Key<'k>> + Clone) {
        if keys.clone().nth(1).is_some() {
            keys.clone().for_each(|key| self.lock(key.partition()).table.prefetch_bucket(key));
            keys.for_each(|key| self.lock(key.partition()).table.prefetch_record::<LINES>(key));
        }
    }

    /// Takes a record that a coordinator sent, and votes for it if the rules allow.
    #[inline]
    pub fn vote(&mut self, key: &Key, record: &Record<&[u8]>) -> Result<(), Refusal> {
        if record.version.kind != Kind::Absent {
            return self.shard(key.partition()).vote(key, record);
        }
        // A read is writing a flush back.
        if record.version.stamp > self.shard(key.partition()).horizon.floor {
            self.flush(record.version.stamp);
        }
        Ok(())
    }

    pub fn flush(&mut self, stamp: Stamp) {
        self.release();
        self.lsn = self.lsn.max(self.store.flush(stamp));
    }

    /// The log position that must be on disk before anything seen or done here is told to anyone.
    #[inline]
    pub fn finish(mut self) -> Lsn {
        self.release();
        self.lsn
    }
}

impl Drop for Access<'_> {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}
