//! Keeping the log near the size of the live data, while the node serves.
//!
//! Compaction appends every live record again and then drops everything older. As it never keeps
//! an old segment and drops a newer one, a delete cannot be undone by it.

use std::time::Duration;

use roundel_ring::Partition;

use super::log::{LogFailure, Room};
use super::{Store, journal};
use crate::events::Event;

/// Below this, compacting would cost more syncs than it saves space.
const LEAST_GARBAGE: u64 = 1 << 20;
const LEAST_GARBAGE_WHEN_BUSY: u64 = 16 << 20;
/// The most that a client's write should find ahead of it in the log.
const STEP: usize = 256 << 10;
/// Bytes that the log adds to a packed record.
const ENTRY_OVERHEAD: u64 = 5;

impl Store {
    /// Compacts if the log has grown to one and a half times the live data. `busy` allows it twice,
    /// because a compaction that is overtaken by writes at once only slows them.
    pub async fn compact_if_due(&self, busy: bool) -> Result<(), LogFailure> {
        let Some(log) = self.log() else { return Ok(()) };
        let counts = self.counts();
        let live = counts.packed_bytes + ENTRY_OVERHEAD * (counts.values + counts.tombstones);
        // Keep room for the copy, or a full disk could never be emptied by deleting.
        log.set_headroom(live.next_multiple_of(1 << 20));
        let allowed = if busy && log.room() == Room::Plenty { live.max(LEAST_GARBAGE_WHEN_BUSY) } else { live / 2 };
        if log.size() < live + allowed.max(LEAST_GARBAGE) {
            return Ok(());
        }
        self.compact().await
    }

    pub async fn compact(&self) -> Result<(), LogFailure> {
        let Some(log) = self.log() else { return Ok(()) };
        let checkpoint = log.start_checkpoint().await?;
        let flushed = self.flushed();
        log.append(|out| journal::flush(flushed, out));
        let mut copied = 0;
        for partition in Partition::all() {
            copied += self.copy_to_log(partition);
            if copied >= STEP {
                copied = 0;
                log.synced(log.appended()).await?;
                tokio::time::sleep(Duration::from_micros(500)).await;
            }
        }
        log.finish_checkpoint(checkpoint).await?;
        self.common.events.note(Event::Compaction);
        Ok(())
    }

    fn copy_to_log(&self, partition: Partition) -> usize {
        let mut access = self.access();
        let shard = access.shard(partition);
        shard.tidy(partition);
        let copy = |entry: super::table::Entry| {
            self.common.record(|out| journal::put(entry.key, &entry.record.borrowed(), entry.votes, out));
            entry.key.len() + entry.record.item.value.len()
        };
        shard.table.entries(partition, false).map(copy).sum()
    }
}
