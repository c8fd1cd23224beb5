//! One simulated machine: its disk, its clock, and the node process that it may be running.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use roundel::host::Machine;
use roundel::node::{Ending, Node};
use roundel::settings::Settings;
use tokio::time::Instant;

use super::{Process, SimDisk};

/// The true Unix time at which every simulation begins.
const DAWN: Duration = Duration::from_secs(1_800_000_000);

pub fn unix_time(began: Instant) -> Duration {
    DAWN + began.elapsed()
}

pub struct SimMachine {
    pub name: String,
    /// For the next start.
    pub settings: Settings,
    pub secret: u64,
    pub disk: SimDisk,
    /// Milliseconds that its wall clock is ahead.
    pub skew: Arc<AtomicI64>,
    pub process: Process,
    /// `None` while down, and until the log has been replayed.
    pub node: Option<Arc<Node>>,
    /// Why its last process exited by itself.
    pub ending: Option<Ending>,
}

/// The machine as one process sees it.
pub struct Hardware {
    pub began: Instant,
    pub skew: Arc<AtomicI64>,
    pub process: Process,
}

impl Machine for Hardware {
    fn wall_clock(&self) -> Duration {
        let millis = unix_time(self.began).as_millis() as u64;
        Duration::from_millis(millis.saturating_add_signed(self.skew.load(Relaxed)))
    }

    fn footprint(&self) -> Option<u64> {
        None
    }

    fn supervise(&self, task: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
        Box::pin(self.process.clone().supervise(task))
    }
}
