//! Placing virtual nodes after a change: first who holds each partition, then who comes first in it.
//!
//! The result depends only on the arguments, and uses no floating point, so every machine agrees.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::seating::{Rule, reseat, tally};
use crate::zones::Zones;
use crate::{Member, PARTITIONS, quota};

/// The owners of `copies` virtual nodes per partition, moving few of those that were there `before`.
pub(crate) fn place(members: &[Member], copies: usize, before: &[u16]) -> Vec<u16> {
    let order = shuffled_partitions(before);

    let zones = Zones::new(members, copies);
    let quotas = quota::of_copies(members, &zones, copies, &tally(before, members.len()));
    let everyone = (0..members.len() as u16).collect();
    let mut owners = reseat(&AcrossZones { zones, everyone }, before, &quotas, &order);

    let firsts: Vec<u16> = before.iter().copied().step_by(before.len() / PARTITIONS).collect();
    let quotas = quota::of_first_places(&tally(&owners, members.len()), copies, &tally(&firsts, members.len()));
    let firsts = reseat(&AmongReplicas { owners: &owners, copies }, &firsts, &quotas, &order);

    for (replicas, first) in owners.chunks_exact_mut(copies).zip(firsts) {
        let at = replicas.iter().position(|&member| member == first).expect("the first is one of the replicas");
        replicas[..=at].rotate_right(1);
    }
    owners
}

/// A different order for each change mixes the members well. A newcomer then draws on many donors,
/// and a leaver's partitions can go to anyone, because nobody else already holds most of them.
fn shuffled_partitions(before: &[u16]) -> Vec<usize> {
    let seed = before.iter().fold(0u64, |seed, &member| seed.wrapping_mul(31).wrapping_add(member.into()));
    let mut order: Vec<usize> = (0..PARTITIONS).collect();
    for last in 1..PARTITIONS as u64 {
        let other = xxh3_64_with_seed(&last.to_le_bytes(), seed) % (last + 1);
        order.swap(last as usize, other as usize);
    }
    order
}

/// Any member may hold a copy, as far as the zone rule allows.
struct AcrossZones {
    zones: Zones,
    everyone: Vec<u16>,
}

impl Rule for AcrossZones {
    fn candidates(&self, _partition: usize) -> &[u16] {
        &self.everyone
    }

    fn admits(&self, _partition: usize, others: &[u16], member: u16) -> bool {
        self.zones.admits(others, member)
    }
}

/// Only a partition's replicas may come first in it.
struct AmongReplicas<'a> {
    owners: &'a [u16],
    copies: usize,
}

impl Rule for AmongReplicas<'_> {
    fn candidates(&self, partition: usize) -> &[u16] {
        &self.owners[partition * self.copies..][..self.copies]
    }

    fn admits(&self, partition: usize, _others: &[u16], member: u16) -> bool {
        self.candidates(partition).contains(&member)
    }
}
