//! The members of a ring, and the reasons that a change to them can be refused.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Life, NodeId, Slot};

/// The most members that a ring can have.
pub const MAX_MEMBERS: usize = 1024;
/// The most copies that a ring can keep of each partition.
pub const MAX_REPLICAS: u8 = 7;
/// The greatest weight that a member can have. The least is 1.
pub const MAX_WEIGHT: u32 = 1000;

/// The most bytes in a member's name or zone.
pub const MAX_LABEL: usize = 128;

const WEIGHTS: RangeInclusive<u32> = 1..=MAX_WEIGHT;

/// A node, as the ring knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Its identity.
    pub node: NodeId,
    /// The run of its memory that holds its copies.
    pub life: Life,
    /// The number that makes its stamps unique.
    pub slot: Slot,
    /// What operators call it.
    pub name: String,
    /// The members that it may fail together with. An empty zone is shared with nobody.
    pub zone: String,
    /// How much it should hold, relative to the others.
    pub weight: u32,
}

/// Why a ring was not made. The ring that a change started from is untouched.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RingError {
    /// Two members would have the same name.
    #[error("the cluster already has a member named {0:?}; choose another --name")]
    DuplicateName(String),
    /// A name is empty, or a name or zone is too long or has a control character.
    #[error("{0:?} cannot be a --name or --zone; use 1 to {MAX_LABEL} bytes of printable text")]
    BadLabel(String),
    /// Two members would have the same identity.
    #[error("node {0} is already a member; give each node a data dir of its own, not a copy of another's")]
    DuplicateNode(NodeId),
    /// Two members would issue the same stamps.
    #[error("slot {} already belongs to another member; try the change again", .0.0)]
    DuplicateSlot(Slot),
    /// A slot does not fit in a stamp.
    #[error("slot {} is out of range; slots are below {}", .0.0, Slot::COUNT)]
    SlotOutOfRange(Slot),
    /// The change names a node that is not a member.
    #[error("node {0} is not a member; `roundel cluster status` lists the members")]
    UnknownNode(NodeId),
    /// The ring would have no members.
    #[error("the last member cannot leave, as its data would have nowhere to go; join another node first")]
    LastMember,
    /// A weight is zero or above [`MAX_WEIGHT`].
    #[error("weight {0} is out of range; use 1 to {MAX_WEIGHT}")]
    WeightOutOfRange(u32),
    /// A replica count is zero or above [`MAX_REPLICAS`].
    #[error("a cluster cannot keep {0} replicas; use 1 to {MAX_REPLICAS}")]
    ReplicasOutOfRange(u8),
    /// The ring would have more than [`MAX_MEMBERS`].
    #[error("a cluster cannot have more than {MAX_MEMBERS} members; remove one first")]
    TooManyMembers,
    /// Decoded virtual nodes do not give every partition a valid set of replicas.
    #[error("the ring is damaged: its virtual nodes do not match its members")]
    Damaged,
}

/// Checks that these members and this replica count can make a ring.
pub(crate) fn check(members: &[Member], replicas: u8) -> Result<(), RingError> {
    if !(1..=MAX_REPLICAS).contains(&replicas) {
        return Err(RingError::ReplicasOutOfRange(replicas));
    }
    if members.is_empty() {
        return Err(RingError::LastMember);
    }
    if members.len() > MAX_MEMBERS {
        return Err(RingError::TooManyMembers);
    }
    for member in members {
        let is_bad = |label: &&String| label.len() > MAX_LABEL || label.contains(char::is_control);
        let unnamed = member.name.is_empty().then_some(&member.name);
        if let Some(label) = [&member.name, &member.zone].into_iter().find(is_bad).or(unnamed) {
            return Err(RingError::BadLabel(label.chars().take(MAX_LABEL).collect()));
        }
        if !WEIGHTS.contains(&member.weight) {
            return Err(RingError::WeightOutOfRange(member.weight));
        }
        if member.slot.0 >= Slot::COUNT {
            return Err(RingError::SlotOutOfRange(member.slot));
        }
    }
    if let Some(node) = repeated(members.iter().map(|member| member.node)) {
        return Err(RingError::DuplicateNode(node));
    }
    if let Some(name) = repeated(members.iter().map(|member| member.name.as_str())) {
        return Err(RingError::DuplicateName(name.to_owned()));
    }
    repeated(members.iter().map(|member| member.slot)).map_or(Ok(()), |slot| Err(RingError::DuplicateSlot(slot)))
}

fn repeated<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values: Vec<T> = values.collect();
    values.sort_unstable();
    values.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
}
