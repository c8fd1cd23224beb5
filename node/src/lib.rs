//! Roundel: memcached that survives failures.
//!
//! A request flows one way: `protocol` -> `coordinator` -> `store` or `peer`. Cluster logic reaches
//! the network, the clock and the disk only through the traits in [`host`], so the same code runs
//! in production and in the seeded simulator.

pub mod codec;
pub mod command;
pub mod host;
pub mod settings;
pub mod store;
