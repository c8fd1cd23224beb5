//! How many virtual nodes, and how many first places, each member should have.
//!
//! Copies are handed out one by one, each to the member that it leaves least full for its weight
//! (D'Hondt's method). No other split has a less full fullest member, and a join never raises
//! another member's quota unless it changes the zone rule. Ties go to whoever already holds the
//! copy, so rounding moves no data.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use crate::zones::Zones;
use crate::{Member, PARTITIONS};

/// Each member's quota of partition copies, given how many each has `held` so far.
pub(crate) fn of_copies(members: &[Member], zones: &Zones, copies: usize, held: &[usize]) -> Vec<usize> {
    let mut split = Split { members, zones, held, quotas: vec![0; members.len()], in_zone: vec![0; zones.count()] };
    let least = |zone| zones.copies_in(zone).start() * PARTITIONS;
    let owed: usize = (0..zones.count()).map(least).sum();
    split.hand_out(owed, least);
    split.hand_out(copies * PARTITIONS - owed, |zone| zones.copies_in(zone).end() * PARTITIONS);
    split.quotas
}

/// Each member's quota of first places: one in `copies` of its share, rounded up or down.
pub(crate) fn of_first_places(shares: &[usize], copies: usize, held: &[usize]) -> Vec<usize> {
    let mut quotas: Vec<usize> = shares.iter().map(|share| share / copies).collect();
    let left_over = PARTITIONS - quotas.iter().sum::<usize>();
    let mut claims: Vec<usize> = (0..shares.len()).filter(|&member| !shares[member].is_multiple_of(copies)).collect();
    claims.sort_by_key(|&member| Reverse((held[member] > quotas[member], shares[member] % copies)));
    claims.into_iter().take(left_over).for_each(|member| quotas[member] += 1);
    quotas
}

struct Split<'a> {
    members: &'a [Member],
    zones: &'a Zones,
    held: &'a [usize],
    quotas: Vec<usize>,
    in_zone: Vec<usize>,
}

impl Split<'_> {
    /// Hands out `count` more copies, taking no zone above its `limit`.
    fn hand_out(&mut self, mut count: usize, limit: impl Fn(usize) -> usize) {
        let mut claims: BinaryHeap<_> = (0..self.members.len() as u16).map(|member| self.claim(member)).collect();
        while count > 0 {
            let mut best = claims.peek_mut().expect("the zones have room for every copy");
            let member = best.0 as u16;
            let (quota, zone) = (&mut self.quotas[usize::from(member)], self.zones.of(member));
            if *quota == PARTITIONS || self.in_zone[zone] >= limit(zone) {
                PeekMut::pop(best);
                continue;
            }
            *quota += 1;
            self.in_zone[zone] += 1;
            count -= 1;
            *best = self.claim(member);
        }
    }

    /// A member's claim to one more copy. From the top bit down: how full that would leave it,
    /// whether the copy would have to move, and its index. One word keeps the heap fast.
    fn claim(&self, member: u16) -> Reverse<u64> {
        let index = usize::from(member);
        let quota = self.quotas[index];
        // The first copy is free, so that even the lightest member has a place on the ring.
        let fullness = if quota == 0 { 0 } else { ((quota as u64 + 1) << 32) / u64::from(self.members[index].weight) };
        Reverse(fullness << 17 | u64::from(quota >= self.held[index]) << 16 | u64::from(member))
    }
}
