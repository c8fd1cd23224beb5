//! Any run of changes leaves a sound ring, and a refused change says why.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::{Rng, joined, member, moved, plain, seeded, zoned};
use crate::seating::tally;
use crate::zones::Zones;
use crate::{Life, Member, NodeId, PARTITIONS, Partition, Ring, RingError, Slot, quota};

fn random_change(ring: &Ring, number: u16, rng: &mut Rng) -> Ring {
    let weight = *[1, 1, 1, 2, 3, 10, 1000].choose(rng).unwrap();
    let newcomer = Member { weight, ..zoned(number, ["", "a", "a", "a", "b", "b", "c"].choose(rng).unwrap()) };
    let node = ring.members().choose(rng).unwrap().node;
    match rng.random_range(0..8) {
        0 | 1 if ring.members().len() > 1 => ring.without(node),
        2 => ring.with_weight(node, weight),
        3 => ring.with_replicas(rng.random_range(1..=7)),
        4 => ring.with_replaced(node, newcomer),
        _ => ring.with_member(newcomer),
    }
    .unwrap()
}

/// The naive twin of `replicas_of` and `successors`: walk the virtual nodes, skipping members already met.
fn walk(ring: &Ring, partition: Partition) -> Vec<u16> {
    let mut met = Vec::new();
    for step in 0..ring.owners().len() {
        let owner = ring.owners()[(partition.index() * ring.copies() + step) % ring.owners().len()];
        if !met.contains(&owner) {
            met.push(owner);
        }
    }
    met
}

/// The naive twin of the zone rule: no copy could move to a zone that has two fewer.
fn is_spread_evenly(ring: &Ring, replicas: &[u16]) -> bool {
    let zone = |index: u16| &ring.members()[usize::from(index)].zone;
    let mut in_zone = BTreeMap::new();
    for &replica in replicas.iter().filter(|&&replica| !zone(replica).is_empty()) {
        *in_zone.entry(zone(replica)).or_insert(0) += 1;
    }
    let most = in_zone.values().copied().max().unwrap_or(0);
    let mut outsiders = (0..ring.members().len() as u16).filter(|index| !replicas.contains(index));
    outsiders.all(|outsider| most <= in_zone.get(zone(outsider)).unwrap_or(&0) + 1)
}

fn assert_sound(ring: &Ring, rng: &mut Rng, seed: u64) {
    let (members, copies, shares) = (ring.members(), ring.copies(), ring.shares());
    assert_eq!(copies, members.len().min(ring.replicas().into()), "seed {seed}");
    for _ in 0..100 {
        let replicas = ring.replicas_of(rng.random::<u16>().into());
        assert!(is_spread_evenly(ring, replicas), "seed {seed}: {replicas:?} in {ring:?}");
    }
    for partition in [u16::MAX, rng.random()].map(Partition::from) {
        let walked = walk(ring, partition);
        assert_eq!(walked.len(), members.len(), "seed {seed}");
        assert_eq!(ring.replicas_of(partition), &walked[..copies], "seed {seed}");
        assert_eq!(ring.successors(partition).collect::<Vec<_>>(), walked, "seed {seed}");
    }
    assert_eq!(ring.partitions_of(members[0].node).len(), shares[0], "seed {seed}");
    assert_eq!(shares, quota::of_copies(members, &Zones::new(members, copies), copies, &shares), "seed {seed}");

    let firsts: Vec<u16> = Partition::all().map(|partition| ring.replicas_of(partition)[0]).collect();
    for (firsts, share) in tally(&firsts, members.len()).into_iter().zip(shares) {
        assert!(firsts.abs_diff(share / copies) <= 1, "seed {seed}: {firsts} first places of {share}");
    }
    let decoded: Ring = rmp_serde::from_slice(&rmp_serde::to_vec(ring).unwrap()).unwrap();
    assert_eq!(&decoded, ring, "seed {seed}");
}

/// `ROUNDEL_RING_SEEDS` sets the number of runs.
#[test]
fn random_changes_keep_the_ring_sound() {
    for seed in 0..std::env::var("ROUNDEL_RING_SEEDS").map_or(6, |seeds| seeds.parse().unwrap()) {
        let mut rng = seeded(seed);
        let mut ring = plain(1, 3);
        for number in 1..40 {
            ring = random_change(&ring, number, &mut rng);
            assert_sound(&ring, &mut rng, seed);
        }
    }
}

#[test]
fn the_same_changes_give_the_same_ring() {
    let run = || {
        let mut rng = seeded(7);
        (1..20).fold(plain(1, 3), |ring, number| random_change(&ring, number, &mut rng))
    };
    assert_eq!(run(), run());
}

#[test]
fn a_change_that_changes_nothing_moves_nothing() {
    let ring = plain(7, 3);
    assert_eq!(ring.with_weight(member(2).node, 1).unwrap(), ring);
    assert_eq!(ring.with_replicas(3).unwrap(), ring);
}

#[test]
fn a_replacement_takes_over_the_weight_and_virtual_nodes_of_the_old_member() {
    let old = member(1).node;
    let ring = plain(5, 3).with_weight(old, 2).unwrap();
    let newcomer = Member { name: "node-1".to_owned(), ..member(9) };
    let next = ring.with_replaced(old, newcomer.clone()).unwrap();

    assert_eq!(next.named("node-1"), Some(&Member { weight: 2, ..newcomer }));
    assert_eq!(next.member(old), None);
    assert!(next.partitions_of(old).is_empty());
    assert_eq!(next.partitions_of(member(9).node), ring.partitions_of(old));
    assert!(Partition::all().all(|partition| next.replicas_of(partition) == ring.replicas_of(partition)));
}

#[test]
fn a_node_in_a_new_life_fetches_all_its_copies_again() {
    let ring = plain(4, 3);
    let next = ring.with_replaced(member(2).node, Member { life: Life(2), ..member(2) }).unwrap();
    let moves: Vec<_> = ring.moves_to(&next).iter().map(|moves| (moves.gained, moves.lost)).collect();
    assert_eq!(moves, [(0, 0), (0, 0), (3072, 3072), (0, 0)]);
}

#[test]
fn a_third_zone_gets_a_copy_of_everything_and_nothing_else_moves() {
    let ring = joined((0..6).map(|number| zoned(number, ["a", "b"][usize::from(number % 2)])), 3);
    let next = ring.with_member(zoned(6, "c")).unwrap();
    assert_eq!(next.shares()[6], PARTITIONS);
    assert_eq!(moved(&ring, &next), PARTITIONS);
}

#[test]
fn impossible_changes_are_refused_with_their_cause() {
    let ring = plain(2, 3);
    let (known, stranger) = (member(0).node, NodeId(5));
    let join = |newcomer| ring.with_member(newcomer);
    let refusals = [
        (join(Member { name: "node-0".into(), ..member(2) }), RingError::DuplicateName("node-0".into())),
        (join(Member { node: known, ..member(2) }), RingError::DuplicateNode(known)),
        (join(Member { slot: Slot(1), ..member(2) }), RingError::DuplicateSlot(Slot(1))),
        (join(member(Slot::COUNT)), RingError::SlotOutOfRange(Slot(Slot::COUNT))),
        (join(Member { weight: 0, ..member(2) }), RingError::WeightOutOfRange(0)),
        (ring.with_weight(known, 1001), RingError::WeightOutOfRange(1001)),
        (ring.with_weight(stranger, 1), RingError::UnknownNode(stranger)),
        (ring.without(stranger), RingError::UnknownNode(stranger)),
        (ring.with_replaced(stranger, member(2)), RingError::UnknownNode(stranger)),
        (ring.with_replaced(known, member(1)), RingError::DuplicateNode(member(1).node)),
        (ring.with_replicas(8), RingError::ReplicasOutOfRange(8)),
        (Ring::founded(member(0), 0), RingError::ReplicasOutOfRange(0)),
        (plain(1, 3).without(known), RingError::LastMember),
    ];
    for (outcome, cause) in refusals {
        assert_eq!(outcome, Err(cause));
    }
}
