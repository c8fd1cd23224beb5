//! The ring: which members hold each partition, and the changes that lead from one ring to the next.
//!
//! Each partition's arc carries one virtual node per copy, so its replicas are its first successors
//! and finding them is one array lookup. A ring never changes; a change makes a new one.

use std::collections::BTreeMap;
use std::fmt;

use crate::member::check;
use crate::placement::place;
use crate::seating::{VACANT, tally};
use crate::zones::Zones;
use crate::{MAX_MEMBERS, Member, NodeId, PARTITIONS, Partition, PartitionSet, RingError};

/// The members of a cluster and their virtual nodes.
///
/// Every ring, decoded ones included, gives each partition [`copies`](Self::copies) distinct
/// members, spread over the zones as evenly as they can be.
///
/// ```
/// use roundel_ring::{Life, Member, NodeId, Partition, Ring, Slot};
///
/// let member = |number: u16, name: &str| Member {
///     node: NodeId(number.into()),
///     life: Life(1),
///     slot: Slot(number),
///     name: name.to_owned(),
///     zone: String::new(),
///     weight: 1,
/// };
/// let ring = Ring::founded(member(0, "ash"), 2)?.with_member(member(1, "birch"))?;
/// let ring = ring.with_member(member(2, "cedar"))?.with_weight(NodeId(2), 2)?;
///
/// assert_eq!(ring.shares(), [2048, 2048, 4096]);
/// assert!(ring.replicas_of(Partition::of(b"cart:7")).contains(&2));
/// # Ok::<(), roundel_ring::RingError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Ring {
    members: Vec<Member>,
    replicas: u8,
    /// The owner of each virtual node, clockwise, as an index into `members`.
    owners: Vec<u16>,
    /// Each member's index, sorted by node.
    by_node: Vec<(NodeId, u16)>,
}

/// What a change of ring means for one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moves {
    /// The node.
    pub node: NodeId,
    /// Its name.
    pub name: String,
    /// Partition copies that it must fetch.
    pub gained: usize,
    /// Partition copies that it gives up.
    pub lost: usize,
}

impl Ring {
    /// The ring of a new cluster, which will keep `replicas` copies once it has that many members.
    pub fn founded(member: Member, replicas: u8) -> Result<Self, RingError> {
        Self::placed(vec![member], replicas, &[VACANT; PARTITIONS])
    }

    /// Adds a member, last in [`members`](Self::members). It takes its share from the fullest.
    pub fn with_member(&self, member: Member) -> Result<Self, RingError> {
        let members = self.members.iter().cloned().chain([member]).collect();
        Self::placed(members, self.replicas, &self.owners)
    }

    /// Takes a member out and shares its virtual nodes among the rest. Later members' indexes fall by one.
    pub fn without(&self, node: NodeId) -> Result<Self, RingError> {
        let leaver = self.known(node)?;
        let mut members = self.members.clone();
        members.remove(leaver.into());
        let renumbered = |&owner: &u16| if owner == leaver { VACANT } else { owner - u16::from(owner > leaver) };
        Self::placed(members, self.replicas, &self.owners.iter().map(renumbered).collect::<Vec<_>>())
    }

    /// Changes a member's weight.
    pub fn with_weight(&self, node: NodeId, weight: u32) -> Result<Self, RingError> {
        let mut members = self.members.clone();
        members[usize::from(self.known(node)?)].weight = weight;
        Self::placed(members, self.replicas, &self.owners)
    }

    /// Changes how many copies are kept of each partition.
    pub fn with_replicas(&self, replicas: u8) -> Result<Self, RingError> {
        Self::placed(self.members.clone(), replicas, &self.owners)
    }

    /// Puts `member` in the place of `old`, with `old`'s index, weight and virtual nodes. It may be
    /// the same node in a new life. Nothing else moves, unless a change of zone calls for it.
    pub fn with_replaced(&self, old: NodeId, member: Member) -> Result<Self, RingError> {
        let index = usize::from(self.known(old)?);
        let mut members = self.members.clone();
        members[index] = Member { weight: members[index].weight, ..member };
        if members[index].zone != self.members[index].zone {
            return Self::placed(members, self.replicas, &self.owners);
        }
        Self::from_parts(members, self.replicas, self.owners.clone())
    }

    /// The members, in the order they joined.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Where `node` is in [`members`](Self::members).
    pub fn index_of(&self, node: NodeId) -> Option<u16> {
        self.by_node.binary_search_by_key(&node, |&(node, _)| node).ok().map(|at| self.by_node[at].1)
    }

    /// The member with this identity.
    pub fn member(&self, node: NodeId) -> Option<&Member> {
        self.index_of(node).map(|index| &self.members[usize::from(index)])
    }

    /// The member with this name.
    pub fn named(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    /// The number of replicas as configured, which may exceed the number of members.
    pub fn replicas(&self) -> u8 {
        self.replicas
    }

    /// The number of copies that each partition has: the replicas, capped by the number of members.
    #[inline]
    pub fn copies(&self) -> usize {
        self.owners.len() / PARTITIONS
    }

    /// A partition's replicas in successor order, as indexes into [`members`](Self::members).
    ///
    /// The first runs the partition's atomic commands. To keep that work balanced, a change may
    /// reorder the replicas of a partition without moving any of its copies.
    #[inline]
    pub fn replicas_of(&self, partition: Partition) -> &[u16] {
        &self.owners[partition.index() * self.copies()..][..self.copies()]
    }

    /// Every member once, clockwise from `partition`: its replicas, then the stand-ins for them.
    pub fn successors(&self, partition: Partition) -> impl Iterator<Item = u16> + '_ {
        let (behind, ahead) = self.owners.split_at(partition.index() * self.copies());
        let mut seen = [false; MAX_MEMBERS];
        let clockwise = ahead.iter().chain(behind).copied();
        clockwise.filter(move |&owner| !std::mem::replace(&mut seen[usize::from(owner)], true)).take(self.members.len())
    }

    /// The partitions that `node` holds a copy of: none if it is not a member.
    pub fn partitions_of(&self, node: NodeId) -> PartitionSet {
        let Some(index) = self.index_of(node) else { return PartitionSet::default() };
        Partition::all().filter(|&partition| self.replicas_of(partition).contains(&index)).collect()
    }

    /// How many partition copies each member holds, in the order of [`members`](Self::members).
    pub fn shares(&self) -> Vec<usize> {
        tally(&self.owners, self.members.len())
    }

    /// What each node of either ring gains and loses on the way to `next`: this ring's members, then
    /// the newcomers. A node in a new life has lost all its old copies and gains all its new ones.
    pub fn moves_to(&self, next: &Self) -> Vec<Moves> {
        let mut kept = BTreeMap::<NodeId, usize>::new();
        for partition in Partition::all() {
            for old in self.holders(partition) {
                if next.holders(partition).any(|new| (new.node, new.life) == (old.node, old.life)) {
                    *kept.entry(old.node).or_default() += 1;
                }
            }
        }
        let (before, after) = (self.shares(), next.shares());
        let newcomers = next.members.iter().filter(|member| self.index_of(member.node).is_none());
        let moves = |member: &Member| {
            let Member { node, name, .. } = next.member(member.node).unwrap_or(member);
            let kept = kept.get(node).copied().unwrap_or(0);
            let moved = |ring: &Self, shares: &[usize]| ring.index_of(*node).map_or(0, |at| shares[at as usize] - kept);
            Moves { node: *node, name: name.clone(), gained: moved(next, &after), lost: moved(self, &before) }
        };
        self.members.iter().chain(newcomers).map(moves).collect()
    }

    pub(crate) fn owners(&self) -> &[u16] {
        &self.owners
    }

    /// A ring with exactly these virtual nodes, if they keep every promise of the type.
    pub(crate) fn from_parts(members: Vec<Member>, replicas: u8, owners: Vec<u16>) -> Result<Self, RingError> {
        check(&members, replicas)?;
        let copies = members.len().min(replicas.into());
        let zones = Zones::new(&members, copies);
        let sound = owners.len() == copies * PARTITIONS
            && owners.iter().all(|&owner| usize::from(owner) < members.len())
            && owners.chunks_exact(copies).all(|replicas| zones.allows(replicas))
            && !tally(&owners, members.len()).contains(&0);
        if sound { Ok(Self::indexed(members, replicas, owners)) } else { Err(RingError::Damaged) }
    }

    fn placed(members: Vec<Member>, replicas: u8, before: &[u16]) -> Result<Self, RingError> {
        check(&members, replicas)?;
        let owners = place(&members, members.len().min(replicas.into()), before);
        Ok(Self::indexed(members, replicas, owners))
    }

    fn indexed(members: Vec<Member>, replicas: u8, owners: Vec<u16>) -> Self {
        let mut by_node: Vec<_> = members.iter().map(|member| member.node).zip(0..).collect();
        by_node.sort_unstable();
        Self { members, replicas, owners, by_node }
    }

    fn known(&self, node: NodeId) -> Result<u16, RingError> {
        self.index_of(node).ok_or(RingError::UnknownNode(node))
    }

    fn holders(&self, partition: Partition) -> impl Iterator<Item = &Member> {
        self.replicas_of(partition).iter().map(|&index| &self.members[usize::from(index)])
    }
}

/// Shows shares in place of thousands of virtual nodes.
impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ring")
            .field("members", &self.members)
            .field("replicas", &self.replicas)
            .field("shares", &self.shares())
            .finish_non_exhaustive()
    }
}
