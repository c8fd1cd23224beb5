//! Tests that need root, Docker or other programs. Each is ignored unless asked for.

mod client_crate;
mod clients;
mod dashboard;
mod deploy;
mod faults;
mod import;
mod protocol;
mod run_as;
