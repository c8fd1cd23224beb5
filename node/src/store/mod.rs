//! What a node keeps: its records in memory, and the files that make them durable.

pub mod log;
mod preamble;
pub mod state_file;
