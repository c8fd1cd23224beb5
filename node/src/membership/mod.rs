//! Who is in the cluster, and who is up.
//!
//! [`gossip`] says who is up and never moves data. The cluster map changes only by [`consensus`].
//! A change of ring has three steps: anyone publishes a joint map, every replica of a moving
//! partition merges from a majority of the old ones, and the [`driver`] publishes the new map.

mod change;
mod consensus;
mod driver;
mod gossip;
mod install;
mod joining;
mod purge;
mod status;
mod traffic;

pub use change::{Change, ChangeError};
pub use consensus::{MapBallot, MapVote};
pub use driver::{Driver, Progress};
pub use gossip::{Gossip, GossipInputs};
pub use status::{ClusterStatus, NodeReport, NodeStatus};
pub use traffic::{Traffic, TrafficSource};
