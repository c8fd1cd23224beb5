//! Tests on the seeded simulator, one module for each topic.

mod log;
mod state_file;
mod random;
mod atomics;
mod traps;

/// The nodes of most stories.
const TREES: [&str; 3] = ["ash", "birch", "cedar"];
