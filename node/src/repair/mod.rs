//! Making replicas equal without any client's help.
//!
//! Read repair belongs to the coordinator. Here are the other two layers, [`hints`] and
//! [`anti_entropy`], and the [`duties`] that a map can set. All but hints rest on one step, a
//! [`pull`] from one peer, whose cost follows the size of the difference.

mod anti_entropy;
mod donor;
mod duties;
mod handoff;
mod hints;
mod lag;
mod on_demand;
mod pull;
mod salvage;
mod tidings;
mod transfer;

pub use donor::{Listing, SyncRequest, leaves, list_keys, root};
pub use hints::Hints;
pub use lag::{Comparisons, RepairReport};
pub use on_demand::Mended;
pub use transfer::TransferProgress;
