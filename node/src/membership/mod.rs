//! Who is in the cluster, and who is up.
//!
//! [`gossip`] says who is up and never moves data. The cluster map changes only by [`consensus`].
//! A change of ring has three steps: anyone publishes a joint map, every replica of a moving
//! partition merges from a majority of the old ones, and the [`driver`] publishes the new map.

mod admission;
mod change;
mod consensus;
mod driver;
mod founding;
mod gossip;
mod health;
mod install;
mod joining;
mod lease;
mod locate;
mod plan;
mod purge;
mod recovery;
mod status;
mod traffic;

pub use admission::{Errand, Standing};
pub use change::{Change, ChangeError};
pub use consensus::{MapBallot, MapVote};
pub use driver::{Driver, Progress};
pub use gossip::{Gossip, GossipInputs, gossip_config};
pub use health::Health;
pub use lease::Lease;
pub use locate::{Held, Location, Replica};
pub use plan::{Plan, PlannedNode};
pub use status::{ClusterStatus, Movement, NodeReport, NodeStatus};
pub use traffic::{Traffic, TrafficSource};
