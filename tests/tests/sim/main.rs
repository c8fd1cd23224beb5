//! Tests on the seeded simulator, one module for each topic.

mod log;
mod state_file;
mod random;
