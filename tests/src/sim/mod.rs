//! A cluster of real nodes on a simulated network, clock and disk, driven by one seed.

mod dice;
mod disk;
mod platter;
mod process;

pub use dice::Dice;
pub use disk::{DiskFault, SimDisk};
pub use process::Process;
