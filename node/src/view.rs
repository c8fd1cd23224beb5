//! One cluster map as this node uses it, with everything that a request needs worked out beforehand.
//!
//! A round keeps the view that it began under, so all its votes are counted by one map.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use roundel_ring::{ClusterMap, Epoch, Fingers, Member, NodeId, Partition, PartitionSet, Ring, Slot, Stamp};
use smallvec::SmallVec;

use crate::coordinator::FormerRings;
use crate::peer::Peer;
use crate::settings::Quorum;
use crate::store::Store;

/// A member's place in [`View::targets`].
pub type TargetId = u16;

/// Some members of a [`Group`], one bit each.
pub type Seats = u16;

pub struct Target {
    pub node: NodeId,
    /// `None` for this node.
    pub peer: Option<Arc<Peer>>,
}

impl Target {
    /// Whether it is worth asking, to someone who will wait no longer than `patience`. This node always is.
    #[inline]
    pub fn is_responsive(&self, now: u64, patience: Duration) -> bool {
        self.peer.as_ref().is_none_or(|peer| peer.is_responsive(now, patience))
    }
}

/// The replicas in one ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Side {
    pub seats: Seats,
    /// How many there are, with any that are known to have lost their data and so have no seat.
    pub size: u8,
}

impl Side {
    #[inline]
    pub fn is_met_by(self, seats: Seats, quorum: Quorum) -> bool {
        (seats & self.seats).count_ones() >= quorum.of(self.size.into())
    }
}

/// The replicas that some partitions share.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    /// In the order to ask them: this node, then those after it, so that load goes round evenly
    /// and one node's requests share frames.
    pub members: SmallVec<[TargetId; 16]>,
    /// The old replicas and the new. They are the same unless the partition is moving.
    pub sides: [Side; 2],
}

impl Group {
    #[inline]
    pub fn is_met_by(&self, seats: Seats, quorum: Quorum) -> bool {
        let [old, new] = self.sides;
        new.is_met_by(seats, quorum) && (old == new || old.is_met_by(seats, quorum))
    }

    /// Whether `quorum` falls short of a majority.
    #[inline]
    pub fn is_weak(&self, quorum: Quorum) -> bool {
        quorum != Quorum::Majority
            && self.sides.iter().any(|side| quorum.of(side.size.into()) < Quorum::Majority.of(side.size.into()))
    }

    #[inline]
    pub fn everyone(&self) -> Seats {
        self.sides[0].seats | self.sides[1].seats
    }

    #[inline]
    pub fn seated(&self) -> impl Iterator<Item = (Seats, TargetId)> + '_ {
        self.members.iter().enumerate().map(|(seat, &target)| (1 << seat, target))
    }
}

pub struct View {
    pub map: Arc<ClusterMap>,
    pub store: Arc<Store>,
    /// `None` while the map has no place for this node in its present life.
    pub slot: Option<Slot>,
    /// The slot that a node which has just left still issues stamps with, while its clients finish.
    pub parting_slot: Option<Slot>,
    pub targets: Vec<Target>,
    pub groups: Vec<Group>,
    group_ids: Vec<u16>,
    /// For each member of the old ring and of the new, its target, unless it has lost its data.
    ring_targets: [Vec<Option<TargetId>>; 2],
    /// The partitions that this node is a replica of, in either ring.
    pub owned: PartitionSet,
    pub fingers: Fingers,
    pub(crate) former_rings: FormerRings,
    /// Whether every node links to every other.
    pub is_mesh: bool,
    /// Sorted.
    links: Vec<NodeId>,
}

impl View {
    pub fn new(
        map: Arc<ClusterMap>,
        store: Arc<Store>,
        me: NodeId,
        max_links: usize,
        peer: impl Fn(NodeId) -> Arc<Peer>,
    ) -> Self {
        let members: Vec<&Member> = map.members().collect();
        let target_ids: BTreeMap<NodeId, TargetId> = members.iter().map(|member| member.node).zip(0..).collect();
        let is_alive = |member: &Member| {
            let life = if member.node == me { Some(store.life) } else { map.member(member.node).map(|m| m.life) };
            life == Some(member.life)
        };
        let targets_of = |ring: &Ring| -> Vec<_> {
            ring.members().iter().map(|member| is_alive(member).then(|| target_ids[&member.node])).collect()
        };
        let target = |node| Target { node, peer: (node != me).then(|| peer(node)) };
        let mut view = Self {
            slot: map.member(me).filter(|member| is_alive(member)).map(|member| member.slot),
            targets: members.iter().map(|member| target(member.node)).collect(),
            parting_slot: None,
            former_rings: FormerRings::default(),
            groups: Vec::new(),
            group_ids: Vec::new(),
            ring_targets: [targets_of(&map.ring), targets_of(map.target())],
            owned: PartitionSet::default(),
            fingers: Fingers::new(if map.target().member(me).is_some() { map.target() } else { &map.ring }, me),
            is_mesh: members.len() <= max_links + 1,
            links: Vec::new(),
            map: map.clone(),
            store: store.clone(),
        };
        view.form_groups(target_ids.get(&me).copied());
        let everyone = view.peers().filter(|_| view.is_mesh);
        let fellows = view.fellows().into_iter().map(|(peer, _)| peer.node);
        let mut links: Vec<_> = everyone.map(|peer| peer.node).chain(fellows).collect();
        links.extend(view.fingers.links());
        links.sort_unstable();
        links.dedup();
        view.links = links;
        view
    }

    fn form_groups(&mut self, me: Option<TargetId>) {
        let count = self.targets.len() as TargetId;
        let mut ids = BTreeMap::new();
        for partition in Partition::all() {
            let sides = [self.old_side(partition), 1].map(|side| self.replicas_in(side, partition));
            let mut members: SmallVec<[TargetId; 16]> = sides.iter().flat_map(|side| side.clone().flatten()).collect();
            members.sort_unstable_by_key(|target| (target + count - me.unwrap_or(0)) % count);
            members.dedup();
            let seat = |target| members.iter().position(|&member| member == target).map_or(0, |seat| 1 << seat);
            let sides = sides.map(|side| Side { size: side.len() as u8, seats: side.flatten().map(seat).sum() });
            if me.is_some_and(|me| members.contains(&me)) {
                self.owned.insert(partition);
            }
            let id = *ids.entry(Group { members, sides }).or_insert_with_key(|group| {
                self.groups.push(group.clone());
                self.groups.len() as u16 - 1
            });
            self.group_ids.push(id);
        }
    }

    /// Which ring stands for the old one.
    fn old_side(&self, partition: Partition) -> usize {
        usize::from(self.map.cache && self.map.is_abandoned(partition))
    }

    fn replicas_in(
        &self,
        side: usize,
        partition: Partition,
    ) -> impl ExactSizeIterator<Item = Option<TargetId>> + Clone {
        let ring = if side == 0 { &self.map.ring } else { self.map.target() };
        ring.replicas_of(partition).iter().map(move |&index| self.ring_targets[side][usize::from(index)])
    }

    /// The partition's old replicas that may still have their data.
    pub fn old_replicas(&self, partition: Partition) -> impl Iterator<Item = &Target> {
        self.replicas_in(0, partition).flatten().map(|target| self.target(target))
    }

    /// The nodes that should run the partition's atomic commands, best first.
    #[inline]
    pub fn proposers(&self, partition: Partition) -> impl Iterator<Item = TargetId> {
        self.replicas_in(self.old_side(partition), partition).flatten()
    }

    /// Every member, clockwise from the partition.
    pub fn successors(&self, partition: Partition) -> impl Iterator<Item = TargetId> {
        self.map.ring.successors(partition).filter_map(|index| self.ring_targets[0][usize::from(index)])
    }

    /// Whether this node is the whole cluster, and no change is under way.
    pub fn is_alone(&self) -> bool {
        self.slot.is_some() && self.targets.len() == 1 && self.map.change.is_none()
    }

    /// The slot for this node's stamps. Without one it cannot coordinate.
    #[inline]
    pub fn issuer(&self) -> Option<Slot> {
        self.slot.or(self.parting_slot)
    }

    #[inline]
    pub fn epoch(&self) -> Epoch {
        self.map.epoch
    }

    #[inline]
    pub fn floor(&self) -> Stamp {
        self.map.purge.floor
    }

    #[inline]
    pub fn group_id(&self, partition: Partition) -> u16 {
        self.group_ids[partition.index()]
    }

    #[inline]
    pub fn group(&self, id: u16) -> &Group {
        &self.groups[usize::from(id)]
    }

    #[inline]
    pub fn target(&self, id: TargetId) -> &Target {
        &self.targets[usize::from(id)]
    }

    /// The other members.
    pub fn peers(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.targets.iter().filter_map(|target| target.peer.as_ref())
    }

    /// The partition's other replicas.
    pub fn peers_of(&self, partition: Partition) -> impl Iterator<Item = &Arc<Peer>> {
        self.group(self.group_id(partition)).members.iter().filter_map(|&target| self.target(target).peer.as_ref())
    }

    /// The members that this node shares partitions with, and which.
    pub fn fellows(&self) -> Vec<(Arc<Peer>, PartitionSet)> {
        let mut shared = BTreeMap::new();
        for partition in self.owned.iter() {
            for peer in self.peers_of(partition) {
                shared.entry(peer.node).or_insert_with(|| (peer.clone(), PartitionSet::default())).1.insert(partition);
            }
        }
        shared.into_values().collect()
    }

    pub fn wanted_links(&self) -> impl Iterator<Item = NodeId> {
        self.links.iter().copied()
    }

    pub fn wants_link_to(&self, node: NodeId) -> bool {
        self.links.binary_search(&node).is_ok()
    }
}
