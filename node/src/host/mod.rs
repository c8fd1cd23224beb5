//! Everything that cluster logic needs from the machine, behind traits that a simulator can fake.
//!
//! Timers and tasks come straight from tokio, whose clock the simulator pauses. Randomness comes
//! from one seed.

mod disk;
mod file_disk;
mod machine;
mod network;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub use disk::{Disk, DiskError, DiskFile, Io};
pub use file_disk::{DataDirError, FileDisk};
pub use machine::{RealMachine, allow_huge_pages, available_memory};
pub use network::{FrameReceiver, FrameSender, Link, MAX_FRAME, Network, NetworkError};

pub struct Host {
    pub network: Arc<dyn Network>,
    pub disk: Arc<dyn Disk>,
    pub machine: Arc<dyn Machine>,
    /// Must differ between starts.
    pub seed: u64,
}

/// The machine's calendar and memory gauge.
pub trait Machine: Send + Sync + 'static {
    /// Time since the Unix epoch by this machine's clock, which may be wrong and may jump.
    fn wall_clock(&self) -> Duration;

    /// Bytes of memory that the whole process is using, leaving out freed memory that the
    /// allocator is about to return. `None` where only the store's own count is known.
    fn footprint(&self) -> Option<u64>;

    /// If more than `limit` bytes are resident, has the allocator return all freed memory now.
    /// Otherwise it takes a few microseconds.
    fn trim_to(&self, _limit: u64) {}

    /// Every task of a node passes through here before it is spawned, so that a simulator can freeze it.
    fn supervise(&self, task: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
        task
    }
}
