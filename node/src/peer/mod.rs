//! How nodes talk to each other.

pub mod quic;
