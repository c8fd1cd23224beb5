//! The Rust client for Roundel.
