//! The layout of peer frames. Numbers are little-endian.
//!
//! ```text
//! frame    cluster u64 | clock u64 | message...
//! message  kind u8 | signals u8 | length u32 | call u64 | epoch u64 | body
//! ```

use roundel_ring::{ClusterId, Epoch, Stamp};

use crate::codec::Take;

pub const FRAME_HEADER: usize = 16;
pub const MESSAGE_HEADER: usize = 22;

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident,)*) => {
        /// A kind's place in this list is its number, so new ones go last.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind {
            $($(#[$doc])* $kind,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];
        }
    };
}

kinds! {
    /// Opens a link.
    Hello,
    /// Tests one link and carries the time. Never relayed.
    Ping,
    Pong,
    /// Tests whether a node can be reached by any route.
    Probe,
    /// Wraps a message for another node.
    Relay,
    /// Answers a call.
    Reply,
    /// Refuses a call made under an older map.
    Stale,
    /// Refuses a call, having done nothing.
    Unavailable,
    /// The first round: asks for versions, values or promises.
    Ask,
    /// The second round: asks for votes.
    Store,
    /// Atomic commands for their proposer to run. The one kind that is not safe to repeat.
    Forward,
    /// Records to keep if they are newer.
    Merge,
    /// Keys that were read at another replica.
    Reads,
    Gossip,
    /// A [`super::control::Request`].
    Control,
}

/// What every message says about the state of its sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signals(pub u8);

impl Signals {
    pub const MEMORY_FULL: Self = Self(1);
    pub const DISK_FULL: Self = Self(2);
    /// Tombstones are outrunning the purge.
    pub const CROWDED: Self = Self(4);
    /// Shutting down, or not yet able to vote.
    pub const ASIDE: Self = Self(8);

    #[inline]
    pub fn has(self, signal: Self) -> bool {
        self.0 & signal.0 != 0
    }

    #[inline]
    pub fn with(self, signal: Self, on: bool) -> Self {
        if on { Self(self.0 | signal.0) } else { self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameHeader {
    /// Zero from a node that has yet to learn its cluster.
    pub cluster: ClusterId,
    /// The sender's highest stamp, which keeps all nodes' stamps close together.
    pub clock: Stamp,
}

impl FrameHeader {
    pub fn to_bytes(self) -> [u8; FRAME_HEADER] {
        (u128::from(self.clock.0) << 64 | u128::from(self.cluster.0)).to_le_bytes()
    }

    pub fn read(input: &mut &[u8]) -> Option<Self> {
        Some(Self { cluster: ClusterId(input.take_u64()?), clock: Stamp(input.take_u64()?) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub signals: Signals,
    /// Echoed in the answer. Zero asks for none.
    pub call: u64,
    /// The map that the sender acted under.
    pub epoch: Epoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub header: Header,
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.reserve(MESSAGE_HEADER + self.body.len());
        out.extend_from_slice(&[self.header.kind as u8, self.header.signals.0]);
        out.extend_from_slice(&(self.body.len() as u32).to_le_bytes());
        out.extend_from_slice(&self.header.call.to_le_bytes());
        out.extend_from_slice(&self.header.epoch.0.to_le_bytes());
        out.extend_from_slice(self.body);
    }

    #[inline]
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        let kind = *Kind::ALL.get(usize::from(input.take_u8()?))?;
        let (signals, length) = (Signals(input.take_u8()?), input.take_u32()?);
        let header = Header { kind, signals, call: input.take_u64()?, epoch: Epoch(input.take_u64()?) };
        Some(Self { header, body: Take::take(input, length as usize)? })
    }

    /// The message inside a relay, or this one if it is no relay.
    pub fn unwrapped(self) -> Self {
        if self.header.kind == Kind::Relay { Relay::read(self.body).map_or(self, |relay| relay.message) } else { self }
    }
}

/// The body of a [`Kind::Relay`]: `target u64 | hops u8 | node u64 per hop | message`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relay<'a> {
    pub target: roundel_ring::NodeId,
    /// The nodes that have sent it so far, its origin first.
    pub path: Vec<roundel_ring::NodeId>,
    pub message: Message<'a>,
}

impl<'a> Relay<'a> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = self.target.0.to_le_bytes().to_vec();
        out.push(self.path.len() as u8);
        out.extend(self.path.iter().flat_map(|node| node.0.to_le_bytes()));
        self.message.write(&mut out);
        out
    }

    pub fn read(mut body: &'a [u8]) -> Option<Self> {
        let target = roundel_ring::NodeId(body.take_u64()?);
        let hops = body.take_u8().filter(|&hops| hops > 0)?;
        let path = (0..hops).map(|_| body.take_u64().map(roundel_ring::NodeId)).collect::<Option<_>>()?;
        Some(Self { target, path, message: Message::read(&mut body)? })
    }
}

/// A frame's header and messages, or `None` if any of it is malformed.
pub fn split(mut frame: &[u8]) -> Option<(FrameHeader, Vec<Message<'_>>)> {
    let header = FrameHeader::read(&mut frame)?;
    let mut messages = Vec::new();
    while !frame.is_empty() {
        messages.push(Message::read(&mut frame)?);
    }
    Some((header, messages))
}

pub fn join(header: FrameHeader, messages: &[Message]) -> Vec<u8> {
    let mut frame = header.to_bytes().to_vec();
    messages.iter().for_each(|message| message.write(&mut frame));
    frame
}

/// MessagePack with field names, so that a later version can add fields.
pub fn pack(value: &impl serde::Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("our own types serialize")
}

pub fn unpack<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    rmp_serde::from_slice(bytes).ok()
}
