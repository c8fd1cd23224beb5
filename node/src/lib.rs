//! Roundel: memcached that survives failures.
//!
//! A request flows one way: `protocol` -> `coordinator` -> `store` or `peer`. Cluster logic reaches
//! the network, the clock and the disk only through the traits in [`host`], so the same code runs
//! in production and in the seeded simulator.

pub mod access;
pub mod codec;
pub mod command;
mod crypto;
pub mod host;
pub mod peer;
pub mod protocol;
pub mod secret;
pub mod settings;
pub mod store;
mod text_file;
mod throttle;
