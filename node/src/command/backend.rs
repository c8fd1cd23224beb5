//! What the protocols need from the cluster behind them.

use std::future::Future;

use bytes::Bytes;
use roundel_ring::{ClusterId, Epoch, Partition};

use super::{Cause, Command, Failure, Item, Outcome, UnixSeconds};

pub trait Backend: Send + Sync + 'static {
    /// Runs `commands` and pushes one outcome for each, in order. Commands on one key take effect
    /// in order. Ends within the request deadline. The future must be polled to its end.
    /// A batch that only reads may be cut short: see [`batch_that_fits`].
    fn execute(&self, commands: &[Command<'_>], outcomes: &mut Vec<Outcome>) -> impl Future<Output = ()> + Send;

    /// Deletes every key in the cluster, now or at a later second. Either replaces a pending flush.
    fn flush_all(&self, at: Option<UnixSeconds>) -> impl Future<Output = Result<(), Failure>> + Send;

    /// The live items of `partitions` whose keys start with `prefix`, each once and at least as new
    /// as when the call began. Values are left empty unless `values` is set. Takes as many
    /// partitions from the front as fit in a few megabytes, at least one, and says how many.
    fn scan(
        &self,
        partitions: &[Partition],
        prefix: &[u8],
        values: bool,
    ) -> impl Future<Output = Result<(usize, Vec<Scanned>), Failure>> + Send;

    /// The cluster's time, against which expiries are set and read. Cheap.
    fn now(&self) -> UnixSeconds;

    /// Whether values live in memory only.
    fn is_cache(&self) -> bool;

    fn usage(&self) -> Usage;

    /// How many messages have reached this node through others, and the hops that they took in all.
    fn routed(&self) -> (u64, u64) {
        (0, 0)
    }

    /// `None` until the node has joined.
    fn topology(&self) -> Option<Topology>;
}

#[derive(Clone, Debug)]
pub struct Scanned {
    pub key: Bytes,
    pub item: Item,
    /// The value's length, even where the value was left out.
    pub length: usize,
}

/// This node's own share of the data.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    pub items: u64,
    pub tombstones: u64,
    /// Memory held by records and their index.
    pub bytes: u64,
    pub tombstone_bytes: u64,
    pub memory_limit: u64,
    pub items_written: u64,
    pub evictions: u64,
    pub expirations: u64,
}

/// What a client needs to send each key straight to a replica.
#[derive(Clone, Debug)]
pub struct Topology {
    pub cluster: ClusterId,
    pub epoch: Epoch,
    /// The client address of each member, in the ring's order, and whether it is up.
    pub members: Vec<(String, bool)>,
    /// The `roundel_ring::Ring` in MessagePack.
    pub ring: Bytes,
}

/// The outcome of a command that was not run, because its batch had too many bytes of values already.
pub const PUT_OFF: Outcome = Outcome::Failed(Failure::NotApplied(Cause::Overloaded));

/// Whether running the batch again would do no harm. Only such a batch has gets put off.
#[inline]
pub fn only_reads(commands: &[Command<'_>]) -> bool {
    !commands.iter().any(Command::may_write)
}

/// If gets were put off, how many commands to run again in place of the whole batch.
#[inline]
pub fn batch_that_fits(commands: &[Command<'_>], outcomes: &[Outcome]) -> Option<usize> {
    let is_put_off = |outcome| matches!(outcome, &Outcome::Failed(_)) && *outcome == PUT_OFF;
    outcomes.iter().position(is_put_off).filter(|&first| first > 0 && only_reads(commands))
}
