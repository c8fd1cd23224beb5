//! Tests on the seeded simulator, one module for each topic.

mod alone;
mod atomics;
mod clocks;
mod found;
mod log;
mod membership;
mod random;
mod state_file;
mod traps;
mod upkeep;

/// The nodes of most stories.
const TREES: [&str; 3] = ["ash", "birch", "cedar"];
