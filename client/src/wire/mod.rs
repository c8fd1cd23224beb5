//! The meta protocol with Roundel's additions. Every request has exactly one reply, in order.

mod reply;
mod request;
mod socket;

pub(crate) use reply::{Code, Meta, Reply, Topology};
pub(crate) use request::{Dialect, Op, Request};
pub(crate) use socket::{Dialer, Login, Socket};
