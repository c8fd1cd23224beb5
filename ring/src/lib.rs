//! Where Roundel keeps each key, and how a message finds its way there.
//!
//! This crate is pure: no I/O, no clock, no randomness. Nodes and clients that hold the same
//! [`ClusterMap`] compute the same answers.

#![warn(missing_docs)]

mod encoding;
mod fingers;
mod ids;
mod map;
mod member;
mod partition;
mod placement;
mod quota;
mod ring;
mod seating;
#[cfg(test)]
mod tests;
mod zones;

pub use fingers::{Fingers, MAX_HOPS, neighbours};
pub use ids::{ClusterId, Epoch, Life, NodeId, Slot, Stamp};
pub use map::{ClusterMap, Purge, RingChange};
pub use member::{MAX_LABEL, MAX_MEMBERS, MAX_REPLICAS, MAX_WEIGHT, Member, RingError};
pub use partition::{PARTITIONS, Partition, PartitionSet, Position};
pub use ring::{Moves, Ring};
