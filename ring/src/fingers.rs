//! Finger routing, as in Chord: reaching any member in O(log n) hops over O(log n) links.
//!
//! For routing, a node has one position, the hash of its id, and its fingers are the successors of
//! that position + 2^i. A link carries messages both ways, so a node also relays through those that
//! have it as a finger. That shortens routes, and gives even three nodes a way round a broken link.
//! This module only ranks the choices: the caller knows which links work and where a message has been.

use crate::{NodeId, Partition, Position, Ring};

/// The most hops that a message may take before it is dropped.
pub const MAX_HOPS: usize = 32;

/// One node's routing table. Make a new one when the ring's members change.
#[derive(Clone, Debug)]
pub struct Fingers {
    me: NodeId,
    /// Every member, by position.
    stations: Vec<Station>,
    /// The stations that this node has a finger link with.
    linked: Vec<Station>,
    fingers: Vec<NodeId>,
    links: Vec<NodeId>,
}

/// A node's place on the routing circle.
#[derive(Clone, Copy, Debug)]
struct Station {
    node: NodeId,
    position: u64,
    /// The position of the member before it. This node succeeds every point from there to itself.
    predecessor: u64,
}

impl Station {
    /// The station of `node`, which need not be among the members' `stations`.
    fn locate(node: NodeId, stations: &[Self]) -> Self {
        let position = position(node);
        let at = stations.partition_point(|other| other.position < position);
        Self { node, position, predecessor: stations[(at + stations.len() - 1) % stations.len()].position }
    }

    /// Whether `other` succeeds this position + 2^i for some i. Only the longest such step that
    /// does not pass `other` can land on its arc.
    fn has_finger(&self, other: &Self) -> bool {
        let ahead = other.position.wrapping_sub(self.position);
        let arc = other.position.wrapping_sub(other.predecessor);
        ahead.checked_ilog2().is_some_and(|step| ahead - (1 << step) < arc || arc == 0)
    }

    fn is_linked_to(&self, other: &Self) -> bool {
        self.has_finger(other) || other.has_finger(self)
    }

    /// The shorter way round.
    fn distance_to(&self, other: &Self) -> u64 {
        other.position.wrapping_sub(self.position).min(self.position.wrapping_sub(other.position))
    }
}

fn position(node: NodeId) -> u64 {
    Position::of(&node.0.to_le_bytes()).0
}

impl Fingers {
    /// The table of `me`. A node that is not a member, such as one still joining, gets one too.
    pub fn new(ring: &Ring, me: NodeId) -> Self {
        let mut circle: Vec<_> = ring.members().iter().map(|member| (position(member.node), member.node)).collect();
        circle.sort_unstable();
        let predecessors = circle.iter().cycle().skip(circle.len() - 1);
        let station = |(&(position, node), &(predecessor, _))| Station { node, position, predecessor };
        let stations: Vec<Station> = circle.iter().zip(predecessors).map(station).collect();

        let here = Station::locate(me, &stations);
        let mut linked: Vec<Station> = stations.iter().copied().filter(|other| here.is_linked_to(other)).collect();
        linked.sort_unstable_by_key(|other| other.position.wrapping_sub(here.position));
        let fingers = linked.iter().filter(|other| here.has_finger(other)).map(|other| other.node).collect();
        let links = linked.iter().map(|other| other.node).collect();
        Self { me, stations, linked, fingers, links }
    }

    /// This node's distinct fingers, nearest first.
    pub fn nodes(&self) -> &[NodeId] {
        &self.fingers
    }

    /// The links that routing needs kept open: the fingers, and the members that have this node as one.
    pub fn links(&self) -> &[NodeId] {
        &self.links
    }

    /// Where to send a message for `target`, best first. Take the first that is usable and that the
    /// message has not visited.
    ///
    /// The order is the target if it is among the [`links`](Self::links), then the links that are
    /// linked to it, then the rest, nearest to it first. A target that is not among the links comes
    /// last, as a direct link is then the only hope. A caller that already has a working link to
    /// the target need not ask.
    pub fn next_hops(&self, target: NodeId) -> impl Iterator<Item = NodeId> + use<> {
        let goal = Station::locate(target, &self.stations);
        let mut hops = if target == self.me { Vec::new() } else { self.linked.clone() };
        hops.sort_by_cached_key(|hop| (hop.node != target, !hop.is_linked_to(&goal), hop.distance_to(&goal)));
        let last_resort = (target != self.me && !self.links.contains(&target)).then_some(target);
        hops.into_iter().map(|hop| hop.node).chain(last_resort)
    }
}

/// The other members that share a partition with `me`, in the order of [`Ring::members`].
pub fn neighbours(ring: &Ring, me: NodeId) -> Vec<NodeId> {
    let Some(index) = ring.index_of(me) else { return Vec::new() };
    let mut shares = vec![false; ring.members().len()];
    for replicas in Partition::all().map(|partition| ring.replicas_of(partition)) {
        if replicas.contains(&index) {
            replicas.iter().for_each(|&other| shares[usize::from(other)] = other != index);
        }
    }
    ring.members().iter().zip(shares).filter_map(|(member, shares)| shares.then_some(member.node)).collect()
}
