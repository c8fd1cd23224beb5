//! Roundel's simulator and the harness for real-process tests.

pub mod cluster;
pub mod history;
pub mod sim;
