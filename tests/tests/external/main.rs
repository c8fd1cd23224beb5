//! Tests that need root, Docker or other programs. Each is ignored unless asked for.

mod client_crate;
mod dashboard;
mod deploy;
mod import;
mod protocol;
mod run_as;
