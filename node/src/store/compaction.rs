//! Keeping the log near the size of the live data, while the node serves.
//!
//! The log is a queue. Compaction reads its oldest segment, appends again what is still current,
//! and drops the segment. So it keeps step with the writes, and needs little room of its own. Where
//! few records are live, or a segment cannot be read, it appends them all and drops everything older.
//!
//! Neither way keeps an old segment and drops a newer one, so neither can undo a delete.

use std::time::Duration;

use roundel_ring::Partition;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::journal::{self, Claim};
use super::log::{Chunk, Log, LogFailure, Lsn, Room};
use super::record::Record;
use super::table::Entry;
use super::{Key, Shard, Store};
use crate::events::Event;

/// Garbage in the log: a percentage of the live records, but no less than a number of bytes.
struct Garbage(u64, u64);

/// Compaction starts here. Under load it waits longer, as older segments have less to copy.
const DUE_WHEN_IDLE: Garbage = Garbage(50, 1 << 20);
const DUE_WHEN_BUSY: Garbage = Garbage(70, 8 << 20);
/// From here writes are slowed, until compaction catches up.
const TOO_MUCH: Garbage = Garbage(90, 16 << 20);

/// Bytes that the log adds to a packed record.
const ENTRY_OVERHEAD: u64 = 5;
/// The most that a client's write finds ahead of it in the log, unless clients write as much themselves.
const STEP: u64 = 256 << 10;
/// Records looked at between two chances for clients to run.
const VISITS: usize = 4096;
/// Keys whose cache misses overlap.
const BATCH: usize = 64;
const TICK: Duration = Duration::from_millis(200);

impl Garbage {
    fn on_top_of(&self, live: u64) -> u64 {
        live + (live * self.0 / 100).max(self.1)
    }
}

impl Store {
    /// Compacts whenever that is due. Returns only if there is no log, or it has failed.
    pub async fn keep_compact(&self, is_busy: impl Fn() -> bool) -> Result<(), LogFailure> {
        let Some(log) = self.log() else { return Ok(()) };
        let mut compactor = Compactor::new(self, log);
        loop {
            let _ = timeout(TICK, log.rolled()).await;
            while compactor.step(is_busy()).await? {}
        }
    }

    /// Leaves the log with only the live records.
    pub async fn compact(&self) -> Result<(), LogFailure> {
        let Some(log) = self.log() else { return Ok(()) };
        Compactor::new(self, log).rewrite().await
    }
}

struct Compactor<'a> {
    store: &'a Store,
    log: &'a Log,
    /// The size at which writes are slowed.
    ceiling: u64,
    /// Bytes read, and bytes copied, since it last finished going round the log.
    lap: (u64, u64),
    /// Records looked at since clients last had a turn.
    visits: usize,
    /// Bytes copied since it last waited for the disk, and how many it may copy before it waits again.
    unsynced: u64,
    allowance: u64,
    /// The log's end, and its count of commits, when `unsynced` was zero.
    since: (Lsn, u64),
}

impl<'a> Compactor<'a> {
    fn new(store: &'a Store, log: &'a Log) -> Self {
        let since = (log.appended(), log.commits());
        Self { store, log, ceiling: u64::MAX, lap: (0, 0), visits: 0, unsynced: 0, allowance: STEP, since }
    }

    /// Returns whether anything was due.
    async fn step(&mut self, busy: bool) -> Result<bool, LogFailure> {
        let (log, counts) = (self.log, self.store.counts());
        let (live, size) = (counts.packed_bytes + ENTRY_OVERHEAD * (counts.values + counts.tombstones), log.size());
        // Keep room for a whole copy, or a full disk could never be emptied by deleting.
        log.set_headroom(live.next_multiple_of(1 << 20));
        // Garbage that deletes have left is no reason to slow writes, so the ceiling follows the size down.
        let ceiling = TOO_MUCH.on_top_of(live);
        self.ceiling = ceiling.max(self.ceiling.min(size + ceiling - DUE_WHEN_BUSY.on_top_of(live)));
        log.set_ceiling(self.ceiling);

        let due = if busy && log.room() == Room::Plenty { DUE_WHEN_BUSY } else { DUE_WHEN_IDLE }.on_top_of(live);
        if size < due {
            return Ok(false);
        }
        // A crash in mid-compaction leaves records twice in the log, and both copies pass for current.
        let lap = if self.lap.0 >= size { std::mem::take(&mut self.lap) } else { (0, 0) };
        let has_doubles = lap.1 > lap.0 / 6 * 5;
        if has_doubles || size > 4 * live || !self.drop_oldest(size - due).await? {
            log.set_ceiling(self.ceiling.max(size + live + live / 2));
            self.rewrite().await?;
        }
        Ok(true)
    }

    /// Drops old segments with about `excess` bytes of garbage. Returns whether it could drop any.
    async fn drop_oldest(&mut self, excess: u64) -> Result<bool, LogFailure> {
        let (mut read, mut copied, mut checkpoint) = (0, 0, None);
        for mut reader in (0..).map_while(|older| self.log.read_sealed(older)) {
            loop {
                match reader.next().await {
                    Ok(Some(chunk)) => copied += self.copy_current(&chunk).await?,
                    Ok(None) => break,
                    Err(error) => {
                        tracing::warn!("{error}; writing the log afresh from memory");
                        return Ok(false);
                    }
                }
            }
            (read, checkpoint) = (read + reader.length, Some(reader.checkpoint()));
            // Until the drop, what is copied takes up room twice.
            if read > excess + copied || copied > reader.length / 2 {
                break;
            }
        }
        let Some(checkpoint) = checkpoint else { return Ok(false) };
        self.log.finish_checkpoint(checkpoint).await?;
        self.lap = (self.lap.0 + read, self.lap.1 + copied);
        self.store.common.events.note(Event::Compaction);
        Ok(true)
    }

    /// Returns the bytes that it appended.
    async fn copy_current(&mut self, chunk: &Chunk) -> Result<u64, LogFailure> {
        let (mut batch, mut bytes, mut total) = (Vec::with_capacity(BATCH), 0, 0);
        let mut entries = chunk.entries().peekable();
        while let Some(entry) = entries.next() {
            if journal::flush_stamp(entry).is_some_and(|stamp| stamp == self.store.flushed()) {
                self.log.append(|out| out.extend_from_slice(entry));
            }
            batch.extend(Claim::of(entry).map(|(key, claim)| (self.store.hasher.key(key), claim)));
            bytes += entry.len() as u64;
            if batch.len() == BATCH || bytes >= STEP || entries.peek().is_none() {
                let copied = {
                    let mut access = self.store.access();
                    access.warm(batch.iter().map(|(key, _)| key));
                    batch.iter().map(|(key, claim)| access.shard(key.partition()).copy_if_current(key, claim)).sum()
                };
                self.pace(batch.len(), copied).await?;
                batch.clear();
                (bytes, total) = (0, total + copied);
            }
        }
        Ok(total)
    }

    async fn rewrite(&mut self) -> Result<(), LogFailure> {
        let checkpoint = self.log.start_checkpoint().await?;
        let flushed = self.store.flushed();
        self.log.append(|out| journal::flush(flushed, out));
        for partition in Partition::all() {
            let (visits, copied) = {
                let mut access = self.store.access();
                let shard = access.shard(partition);
                let visits = shard.tidy(partition) + shard.entry_count(partition);
                (visits, shard.table.entries(partition, false).map(|entry| shard.copy(&entry)).sum())
            };
            self.pace(visits, copied).await?;
        }
        self.log.finish_checkpoint(checkpoint).await?;
        self.lap = (0, 0);
        self.store.common.events.note(Event::Compaction);
        Ok(())
    }

    /// Shares the processor and the disk with clients. The more they write, the more it may copy.
    async fn pace(&mut self, visits: usize, copied: u64) -> Result<(), LogFailure> {
        (self.visits, self.unsynced) = (self.visits + visits + (copied >> 8) as usize, self.unsynced + copied);
        if self.unsynced >= self.allowance {
            self.log.synced(self.log.appended()).await?;
            let now = (self.log.appended(), self.log.commits());
            let by_clients = (now.0.0 - self.since.0.0).saturating_sub(self.unsynced);
            let in_each_commit = by_clients / (now.1 - self.since.1).max(1);
            // A run of segments with no garbage frees nothing, so it must be passed much faster than clients write.
            let lead = if self.log.size() > self.ceiling { 16 } else { 4 };
            // Well under the backlog at which a replica refuses writes.
            let most = (self.store.memory().limit() / 64).clamp(1 << 20, 8 << 20);
            (self.unsynced, self.allowance, self.since) = (0, (lead * in_each_commit).clamp(STEP, most), now);
        }
        if self.visits >= VISITS {
            self.visits = 0;
            yield_now().await;
        }
        Ok(())
    }
}

impl Shard {
    /// Every change is logged, so an entry that does not match the table has a later one that does.
    fn copy_if_current(&self, key: &Key, claim: &Claim) -> u64 {
        let Some(entry) = self.table.find(key).map(|place| self.table.entry(place)) else { return 0 };
        if !self.is_forgotten(&entry.record) {
            return if claim.version == entry.record.version { self.copy(&entry) } else { 0 };
        }
        // Of a record that is flushed, purged or was never there, only a promise may still matter.
        let is_owed = entry.votes.promise > self.horizon.floor && claim.promise == entry.votes.promise;
        if is_owed { self.copy(&Entry { record: Record::default(), ..entry }) } else { 0 }
    }

    /// Returns the bytes that it appended.
    fn copy(&self, entry: &Entry) -> u64 {
        let mut length = 0;
        self.common.record(|out| {
            let start = out.len();
            journal::put(entry.key, &entry.record.borrowed(), entry.votes, out);
            length = out.len() - start;
        });
        length as u64 + ENTRY_OVERHEAD - 1
    }
}
