//! The async client for Roundel, the memcached that survives failures.
//!
//! ```
//! use std::time::Duration;
//! use roundel_client::Client;
//! # roundel_tests::with_server(async |address| {
//! let client = Client::connect(address).await?; // any one node, such as "127.0.0.1:11211"
//! client.set("greeting", "hello", Duration::from_secs(60)).await?;
//! assert_eq!(client.get("greeting").await?.unwrap(), "hello");
//! # Ok(()) });
//! ```
//!
//! One [`Client`] serves a whole program. It keeps a connection to each node, sends each key straight
//! to a replica, pipelines the calls that are made at the same time, and follows nodes as they fail,
//! join and leave. Every [`Error`] says whether the call was [not applied](Error::NotApplied) or its
//! [outcome is unknown](Error::OutcomeUnknown).
//!
//! | To | Use |
//! | --- | --- |
//! | Read and write bytes | [`Client::get`], [`Client::set`], [`Client::delete`], [`Client::write`] |
//! | Store serde types | [`Client::get_as`], [`Client::set_as`], [`encode`], [`decode`] |
//! | Handle many keys at once | [`Client::get_many`], [`Client::set_many`], [`Client::write_many`] |
//! | Change a value atomically | [`Client::update`], [`Client::add`], [`Client::increment_or_create`] |
//! | Cache a computation | [`Client::get_or_insert_with`] |
//! | List keys | [`Client::scan`] |
//! | Use TLS, a login or other deadlines | [`Builder`] |

#![warn(missing_docs)]

mod backoff;
mod builder;
mod client;
mod cluster;
mod consistency;
mod error;
mod expiry;
mod item;
mod scan;
mod tls;
mod wire;

pub use builder::Builder;
pub use bytes::Bytes;
pub use client::{Client, Node, decode, encode};
pub use consistency::Consistency;
pub use error::{Cause, Error, Result};
pub use expiry::Expiry;
pub use item::{Cas, Entry, Item, Write, Written};
pub use roundel_ring::ClusterId;
/// The version of rustls that [`Tls::with_config`] takes.
pub use rustls;
pub use scan::{Contents, Cursor, Page, Scan};
pub use tls::Tls;
