//! The cluster map: the one piece of state that all members agree on by consensus.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    ClusterId, Epoch, Life, MAX_MEMBERS, Member, NodeId, PARTITIONS, Partition, PartitionSet, Ring, RingError, Slot,
    Stamp,
};

/// Who holds what, as of one epoch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterMap {
    /// The cluster that it describes.
    pub cluster: ClusterId,
    /// Its number.
    pub epoch: Epoch,
    /// Whether values live in memory only.
    pub cache: bool,
    /// The replicas that hold the data.
    pub ring: Arc<Ring>,
    /// Present while the ring is changing. Such a map is called joint.
    pub change: Option<RingChange>,
    /// How far tombstones have been purged.
    pub purge: Purge,
    /// The Unix second of a delayed `flush_all`.
    pub flush_at: Option<u32>,
    /// The last few nodes that left when asked to, so that they exit rather than rejoin.
    pub departed: Vec<NodeId>,
    /// Nodes that a forced recovery gave up on. They may have carried on alone, so they have no vote.
    #[serde(default)]
    fenced: Vec<NodeId>,
    /// For each partition, the last epoch that restarted it empty. Empty if there has been none.
    emptied: Vec<Epoch>,
    /// Slots are handed out in turn, so that one is reused as late as possible.
    last_slot: Slot,
}

/// A change of ring that is under way. Rounds need a quorum of the old replicas and of the new.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RingChange {
    /// The ring that the change leads to.
    pub ring: Arc<Ring>,
    /// Partitions with too few old replicas left. In a cache only their new replicas count. In a
    /// store they stay unavailable until the new replicas have what is left of them.
    pub abandoned: PartitionSet,
}

/// The state of the three-step purge of tombstones. `floor <= fence` always.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purge {
    /// New stamps and ballots exceed this.
    pub fence: Stamp,
    /// The epoch from which all replicas were known to agree up to the fence, until the floor follows.
    pub settled: Option<Epoch>,
    /// Stamps up to this compare as zero.
    pub floor: Stamp,
    /// The `settled` that led to the floor. What was read before it must not be stored.
    pub barrier: Epoch,
}

impl Purge {
    /// Whether the fence is up and replicas have yet to agree up to it.
    pub fn is_syncing(&self) -> bool {
        self.fence > self.floor && self.settled.is_none()
    }
}

impl ClusterMap {
    /// The first map of a new cluster.
    pub fn founded(cluster: ClusterId, ring: Ring, cache: bool) -> Self {
        Self {
            cluster,
            epoch: Epoch(1),
            cache,
            last_slot: ring.members().iter().map(|member| member.slot).max().unwrap_or_default(),
            ring: Arc::new(ring),
            change: None,
            purge: Purge::default(),
            flush_at: None,
            departed: Vec::new(),
            fenced: Vec::new(),
            emptied: Vec::new(),
        }
    }

    /// A copy under the next epoch, to be edited and proposed.
    pub fn successor(&self) -> Self {
        Self { epoch: self.epoch.next(), ..self.clone() }
    }

    /// The ring that the cluster is heading for: the current one unless the map is joint.
    pub fn target(&self) -> &Arc<Ring> {
        self.change.as_ref().map_or(&self.ring, |change| &change.ring)
    }

    /// Every node in either ring, once, in its newest life.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        let leaving = self.ring.members().iter().filter(|member| self.target().member(member.node).is_none());
        self.target().members().iter().chain(leaving)
    }

    /// A node in either ring, in its newest life.
    pub fn member(&self, node: NodeId) -> Option<&Member> {
        self.target().member(node).or_else(|| self.ring.member(node))
    }

    /// The nodes that decide the next map: the current ring's members, or if all are fenced their heirs.
    pub fn voters(&self) -> Vec<NodeId> {
        let unfenced = |ring: &Ring| -> Vec<_> {
            ring.members().iter().map(|member| member.node).filter(|&node| !self.is_fenced(node)).collect()
        };
        Some(unfenced(&self.ring)).filter(|voters| !voters.is_empty()).unwrap_or_else(|| unfenced(self.target()))
    }

    /// Whether a forced recovery gave up on `node`.
    pub fn is_fenced(&self, node: NodeId) -> bool {
        self.fenced.contains(&node)
    }

    /// Takes members out without their consent or their copies.
    pub fn fence(&mut self, lost: &[NodeId]) -> Result<(), RingError> {
        let mut seated = lost.iter().filter(|&&node| self.target().member(node).is_some());
        let ring = seated.try_fold((**self.target()).clone(), |ring, &node| ring.without(node))?;
        self.head_for(Arc::new(ring));
        self.fenced.retain(|node| !lost.contains(node));
        self.fenced.extend(lost);
        self.fenced.drain(..self.fenced.len().saturating_sub(MAX_MEMBERS));
        Ok(())
    }

    /// Whether the change under way could be undone: nothing and nobody has been given up for it.
    pub fn can_roll_back(&self) -> bool {
        self.change.as_ref().is_some_and(|change| change.abandoned.is_empty())
            && !self.ring.members().iter().any(|member| self.is_fenced(member.node))
    }

    /// Whether a member of the current ring is known to have lost its data, as another has taken its name.
    pub fn is_replaced(&self, member: &Member) -> bool {
        self.target().named(&member.name).is_some_and(|heir| heir.life != member.life)
    }

    /// Whether `node` was asked to leave, and the change under way takes it out.
    pub fn is_leaving(&self, node: NodeId) -> bool {
        self.departed.contains(&node) && self.target().member(node).is_none() && self.ring.member(node).is_some()
    }

    /// Whether `node` was asked to leave, and has.
    pub fn has_left(&self, node: NodeId) -> bool {
        self.departed.contains(&node) && self.member(node).is_none()
    }

    /// Whether `partition` has different replicas in the two rings.
    pub fn is_moving(&self, partition: Partition) -> bool {
        let Some(change) = &self.change else { return false };
        let (old, new) = (|| lives(&self.ring, partition), || lives(&change.ring, partition));
        old().len() != new().len() || old().any(|life| new().all(|other| other != life))
    }

    /// Whether the change goes on without a majority of the old replicas of `partition`.
    pub fn is_abandoned(&self, partition: Partition) -> bool {
        self.change.as_ref().is_some_and(|change| change.abandoned.contains(partition))
    }

    /// The last epoch that restarted `partition` empty, or zero.
    pub fn emptied_in(&self, partition: Partition) -> Epoch {
        self.emptied.get(partition.index()).copied().unwrap_or_default()
    }

    /// A slot that no member has, for one that is about to join.
    pub fn take_slot(&mut self) -> Slot {
        let taken: Vec<Slot> = self.ring.members().iter().chain(self.target().members()).map(|m| m.slot).collect();
        let mut slots = (1..=Slot::COUNT).map(|step| Slot(self.last_slot.0.wrapping_add(step) % Slot::COUNT));
        // Both rings can only be full at once if the join is about to be refused for it.
        self.last_slot = slots.find(|slot| !taken.contains(slot)).unwrap_or(self.last_slot);
        self.last_slot
    }

    /// Starts a change towards `ring`, or redirects the one under way.
    pub fn head_for(&mut self, ring: Arc<Ring>) {
        let abandoned = self.change.take().map(|change| change.abandoned).unwrap_or_default();
        self.change = Some(RingChange { ring, abandoned: PartitionSet::default() });
        // What these took since went to the new replicas alone, and those may just have changed.
        self.abandon(&abandoned);
    }

    /// The moving partitions, not yet abandoned, whose surviving old replicas could all have
    /// missed a write: they no longer meet every old majority.
    pub fn stranded(&self, is_lost: impl Fn(&Member) -> bool) -> PartitionSet {
        let members = self.ring.members();
        let lost: Vec<bool> = members
            .iter()
            .map(|member| self.is_replaced(member) || self.is_fenced(member.node) || is_lost(member))
            .collect();
        let is_stranded = |&partition: &Partition| {
            let replicas = self.ring.replicas_of(partition);
            let missing = replicas.iter().filter(|&&index| lost[usize::from(index)]).count();
            missing > replicas.len() / 2 && self.is_moving(partition) && !self.is_abandoned(partition)
        };
        Partition::all().filter(is_stranded).collect()
    }

    /// Gives up on the old replicas of `partitions`. In a cache they restart empty, survivors
    /// included, because a survivor's copy may be stale.
    pub fn abandon(&mut self, partitions: &PartitionSet) {
        let Some(change) = &mut self.change else { return };
        for partition in partitions.iter() {
            change.abandoned.insert(partition);
            if self.cache {
                self.emptied.resize(PARTITIONS, Epoch::default());
                self.emptied[partition.index()] = self.epoch;
            }
        }
    }

    /// Ends the change under way: its ring becomes the only one.
    pub fn complete_change(&mut self) {
        if let Some(change) = self.change.take() {
            self.ring = change.ring;
        }
        if self.cache {
            // A cache node has nothing worth keeping, so from now on it may simply join again.
            self.fenced.clear();
        }
    }
}

fn lives(ring: &Ring, partition: Partition) -> impl ExactSizeIterator<Item = Life> + '_ {
    ring.replicas_of(partition).iter().map(|&index| ring.members()[usize::from(index)].life)
}
