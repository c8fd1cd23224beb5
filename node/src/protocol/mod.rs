//! The client port: memcached's text, meta and binary protocols.
//!
//! ```text
//! socket -> server::connection -> codec::Decoder -> Batch of Commands -> Backend
//! socket <- server::connection <- codec::Output  <- Batch of Outcomes <-'
//! ```
//!
//! [`codec`] turns bytes into commands and outcomes into bytes, and knows no socket. [`Server`]
//! owns the sockets and the memory spent on them, and knows no syntax.

pub mod codec;
mod server;

pub use server::{CommandKind, Counter, LATENCY_BOUNDS, Latency, Listener, Options, Server, Stats, buffer_budget};

/// Clients parse this and choose features by it, so it starts with the memcached that Roundel follows.
pub const VERSION: &str = concat!("1.6.45-roundel-", env!("CARGO_PKG_VERSION"));

#[cfg(test)]
mod tests;
