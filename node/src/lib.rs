//! Roundel: memcached that survives failures.
//!
//! A request flows one way: `protocol` -> `coordinator` -> `store` or `peer`. Cluster logic reaches
//! the network, the clock and the disk only through the traits in [`host`], so the same code runs
//! in production and in the seeded simulator.

pub mod access;
pub mod admin;
pub mod cli;
pub mod clock;
pub mod codec;
pub mod command;
mod coordinator;
pub mod crypto;
pub mod events;
pub mod host;
pub mod membership;
pub mod node;
pub mod peer;
pub mod protocol;
pub mod repair;
pub mod replica;
pub mod secret;
pub mod settings;
pub mod store;
mod tasks;
mod text_file;
mod throttle;
pub mod view;
