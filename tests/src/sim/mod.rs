//! A cluster of real nodes on a simulated network, clock and disk, driven by one seed.
//!
//! Everything runs on one thread on tokio's paused clock, so a run repeats exactly and waiting is
//! free. A story is a `#[tokio::test(start_paused = true)]` that starts with [`Sim::with_nodes`];
//! [`random`] makes up its own. `ROUNDEL_SIM_LOG=debug` (or `trace`) shows what the nodes log.

mod client;
mod dice;
mod disk;
mod faults;
mod machine;
mod meddler;
mod network;
mod nodes;
mod observe;
mod platter;
mod process;
pub mod random;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use roundel::settings::Settings;
use tokio::time::Instant;
use tracing_subscriber::fmt::format::Writer;

pub use self::client::{Answer, Client};
pub use self::dice::Dice;
pub use self::disk::{DiskFault, SimDisk};
pub use self::faults::Rule;
use self::machine::SimMachine;
pub use self::meddler::{Fate, Traffic, Weather};
use self::network::Fabric;
pub use self::observe::Tally;
pub use self::process::Process;
use crate::history::History;

/// Clones are handles on the same cluster.
#[derive(Clone)]
pub struct Sim(Arc<World>);

struct World {
    dice: Dice,
    began: Instant,
    fabric: Fabric,
    /// What a new node's settings start from.
    settings: Settings,
    machines: Mutex<Vec<SimMachine>>,
    history: History,
    /// Of the processes that have ended.
    past: Mutex<Tally>,
    panics: Mutex<Vec<String>>,
    /// For each start of a node, the Unix times until it first knew an agreed time.
    doubts: Mutex<Vec<Range<Duration>>>,
}

impl Sim {
    /// A settled cluster with default settings. The first node founded it.
    pub async fn with_nodes<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self::with_settings(names, Settings::default()).await
    }

    pub async fn with_settings<'a>(names: impl IntoIterator<Item = &'a str>, settings: Settings) -> Self {
        Self::empty(story_seed(), settings).with(names).await
    }

    /// No machines yet: see [`add_machine`](Self::add_machine) and [`join`](Self::join).
    pub fn empty(seed: u64, settings: Settings) -> Self {
        let dice = Dice::new(seed);
        let (machines, history, past, panics, doubts) = Default::default();
        let fabric = Fabric::new(dice.fork());
        let began = Instant::now();
        let sim = Self(Arc::new(World { dice, began, fabric, settings, machines, history, past, panics, doubts }));
        show_logs(sim.0.began);
        sim
    }

    /// Joins the nodes and waits until the cluster has settled.
    pub async fn with<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        names.into_iter().for_each(|name| self.join(name));
        self.settle().await;
        self
    }

    /// The true time.
    pub fn unix_time(&self) -> Duration {
        machine::unix_time(self.0.began)
    }

    pub fn unix_seconds(&self) -> u32 {
        self.unix_time().as_secs() as u32
    }

    pub fn history(&self) -> &History {
        &self.0.history
    }
}

/// Stories run under seed 0, or under `ROUNDEL_SEED` to shake them.
fn story_seed() -> u64 {
    std::env::var("ROUNDEL_SEED").map_or(0, |seed| seed.parse().expect("ROUNDEL_SEED must be a number"))
}

fn show_logs(began: Instant) {
    thread_local!(static BEGAN: std::cell::Cell<Option<Instant>> = const { std::cell::Cell::new(None) });
    let Ok(level) = std::env::var("ROUNDEL_SIM_LOG") else { return };
    let level: tracing::Level = level.parse().expect("ROUNDEL_SIM_LOG must be warn, info, debug or trace");
    BEGAN.set(Some(began));
    let seconds: fn(&mut Writer<'_>) -> std::fmt::Result =
        |out| write!(out, "{:8.3}", BEGAN.get().map_or(0.0, |began| began.elapsed().as_secs_f64()));
    let logs = tracing_subscriber::fmt().with_max_level(level).with_timer(seconds).with_target(false);
    let _ = logs.with_ansi(false).with_test_writer().try_init();
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic").to_owned()
}
