//! Where Roundel keeps each key, and how a message finds its way there.
//!
//! This crate is pure: no I/O, no clock, no randomness. Nodes and clients that hold the same
//! [`ClusterMap`] compute the same answers.

#![warn(missing_docs)]

mod ids;
mod partition;

pub use ids::{ClusterId, Epoch, Life, NodeId, Slot, Stamp};
pub use partition::{PARTITIONS, Partition, PartitionSet, Position};
