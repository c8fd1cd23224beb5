//! How nodes talk to each other.
//!
//! A message is queued on a [`link`], which sends all that is waiting as one frame. Without a
//! working link it goes round by [`routing`]. Any message may be lost; whoever needs an answer
//! waits on a [`calls::Mailbox`] and asks again.

pub mod calls;
pub mod control;
mod directory;
mod handshake;
mod inbound;
mod link;
pub mod quic;
mod routing;
pub(crate) mod upkeep;
pub mod wire;

pub use directory::{Contact, Directory, Peer};
pub(crate) use inbound::Inbound;
pub use link::Urgency;
