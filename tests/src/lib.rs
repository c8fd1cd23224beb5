//! Roundel's simulator and the harness for real-process tests.

pub mod client_contract;
pub mod cluster;
mod doctest;
pub mod history;
pub mod sim;

pub use doctest::{with_client, with_server};
