//! Shares stay fair, and changes move little more than they must.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::{joined, member, moved, plain, seeded, zoned};
use crate::zones::Zones;
use crate::{Member, PARTITIONS, Partition, Ring};

/// The worst that a run of changes did, each as a multiple of the ideal.
#[derive(Default)]
struct Worst {
    fullest: f64,
    movement: f64,
    /// Movement again, leaving out changes that could not have reached their shares with less.
    avoidable_movement: f64,
}

impl Worst {
    /// Takes in one change, and checks that first places are within one of their fair part of each share.
    fn note(&mut self, ring: &Ring, next: &Ring) {
        let shares = next.shares();
        let fullest = shares.iter().zip(fair_shares(next)).map(|(&share, fair)| share as f64 / fair);
        self.fullest = fullest.fold(self.fullest, f64::max);

        // No placement with these shares could move less than the amount by which they grew.
        let minimum: usize = ring.moves_to(next).iter().map(|moves| moves.gained.saturating_sub(moves.lost)).sum();
        let movement = moved(ring, next).max(1) as f64 / minimum.max(1) as f64;
        self.movement = self.movement.max(movement);
        if movement <= 1.0 || could_move_less(ring, next) {
            self.avoidable_movement = self.avoidable_movement.max(movement);
        }

        let mut firsts = vec![0; shares.len()];
        Partition::all().for_each(|partition| firsts[usize::from(next.replicas_of(partition)[0])] += 1);
        for (firsts, share) in firsts.into_iter().zip(shares) {
            assert!(share.abs_diff(firsts * next.copies()) < next.copies(), "{firsts} first places of {share}");
        }
    }

    fn assert_on_target(&self, story: &str) {
        let Self { fullest, movement, avoidable_movement } = *self;
        println!("{story}: fullest {fullest:.3}x, moved {movement:.3}x ({avoidable_movement:.3}x where avoidable)");
        assert!(fullest <= 1.02 && avoidable_movement <= 1.05, "{story}");
    }
}

fn share_a_zone(a: &Member, b: &Member) -> bool {
    a.node == b.node || (!a.zone.is_empty() && a.zone == b.zone)
}

/// Whether any placement with `next`'s shares could lie fewer moves from `ring`. If one does, then
/// some circle of members, each handing one copy to the next, saves a move.
fn could_move_less(ring: &Ring, next: &Ring) -> bool {
    let (count, zones) = (next.members().len(), Zones::new(next.members(), next.copies()));
    let indexes_before: Vec<_> = next.members().iter().map(|member| ring.index_of(member.node)).collect();
    let mut cheapest = vec![vec![i32::MAX / 2; count]; count];
    for partition in Partition::all() {
        let held = |member: u16| {
            indexes_before[usize::from(member)].is_some_and(|at| ring.replicas_of(partition).contains(&at))
        };
        for &giver in next.replicas_of(partition) {
            let others: Vec<u16> = next.replicas_of(partition).iter().copied().filter(|&at| at != giver).collect();
            for taker in (0..count as u16).filter(|&taker| zones.admits(&others, taker)) {
                let cost = &mut cheapest[usize::from(giver)][usize::from(taker)];
                *cost = (*cost).min(i32::from(held(giver)) - i32::from(held(taker)));
            }
        }
    }
    // Bellman-Ford: distances keep falling only if some circle has a negative cost.
    let mut distances = vec![0; count];
    (0..=count).all(|_| {
        let nearest = |taker: usize| (0..count).map(|giver| distances[giver] + cheapest[giver][taker]).min().unwrap();
        let shorter: Vec<i32> = (0..count).map(nearest).collect();
        std::mem::replace(&mut distances, shorter) != distances
    })
}

/// Shares in proportion to weight, except that nobody holds a partition twice and that, given as
/// many zones as copies, no zone does. Worked out in real numbers, apart from the code under test.
fn fair_shares(ring: &Ring) -> Vec<f64> {
    let members = ring.members();
    let zone_weight =
        |member: &Member| members.iter().filter(|other| share_a_zone(member, other)).map(|m| m.weight).sum::<u32>();
    let limit = |m: &Member| PARTITIONS as f64 * f64::from(m.weight) / f64::from(zone_weight(m));
    let limits: Vec<f64> = members.iter().map(limit).collect();
    let shares = |level: f64| members.iter().zip(&limits).map(move |(m, limit)| limit.min(level * f64::from(m.weight)));
    let (mut low, mut high) = (0.0, PARTITIONS as f64);
    for _ in 0..50 {
        let level = (low + high) / 2.0;
        *if shares(level).sum::<f64>() < (ring.copies() * PARTITIONS) as f64 { &mut low } else { &mut high } = level;
    }
    shares(high).collect()
}

/// Grows a cluster to `nodes` members, changes weights at random, then shrinks it in random order.
fn grow_reweigh_and_shrink(story: &str, replicas: u8, nodes: u16, weights: &[u32], zones: u16) {
    let mut rng = seeded(u64::from(nodes + zones));
    let smallest = zones.max(replicas.into());
    let mut newcomer = |number: u16| Member {
        weight: *weights.choose(&mut rng).unwrap(),
        ..number.checked_rem(zones).map_or_else(|| member(number), |zone| zoned(number, &format!("zone-{zone}")))
    };
    let mut ring = joined((0..smallest).map(&mut newcomer), replicas);
    let mut phase = |name: &str, steps: u16, change: &mut dyn FnMut(&Ring, u16) -> Ring| {
        let mut worst = Worst::default();
        for step in 0..steps {
            let next = change(&ring, step);
            worst.note(&ring, &next);
            ring = next;
        }
        worst.assert_on_target(&format!("{story}, {name}"));
        worst.movement
    };

    let joins =
        phase("joins", nodes - smallest, &mut |ring, step| ring.with_member(newcomer(smallest + step)).unwrap());
    assert!(joins <= 1.05, "{story}: a join moved {joins}x the minimum");
    if weights.len() > 1 {
        phase("weight changes", 30, &mut |ring, _| {
            let node = ring.members().choose(&mut rng).unwrap().node;
            ring.with_weight(node, *weights.choose(&mut rng).unwrap()).unwrap()
        });
    }
    phase("leaves", nodes - smallest, &mut |ring, _| {
        // Leaving from the largest zone keeps enough zones to the end.
        let size = |zone: &str| ring.members().iter().filter(|member| member.zone == zone).count();
        let leaver = ring.members().iter().max_by_key(|member| (size(&member.zone), rng.random::<u32>())).unwrap();
        ring.without(leaver.node).unwrap()
    });
}

#[test]
fn equal_nodes_stay_balanced_from_3_to_100_and_back() {
    grow_reweigh_and_shrink("equal nodes", 3, 100, &[1], 0);
}

#[test]
fn nodes_in_three_zones_stay_balanced() {
    grow_reweigh_and_shrink("3 zones", 3, 100, &[1], 3);
}

#[test]
fn nodes_in_five_zones_stay_balanced() {
    grow_reweigh_and_shrink("5 zones", 3, 100, &[1], 5);
}

#[test]
fn weighted_nodes_stay_balanced() {
    grow_reweigh_and_shrink("weights 1 to 4", 3, 100, &[1, 2, 3, 4], 0);
}

#[test]
fn weighted_nodes_in_zones_stay_balanced() {
    grow_reweigh_and_shrink("weights 1 to 4 in 3 zones", 3, 100, &[1, 2, 3, 4], 3);
}

#[test]
fn joins_into_lopsided_zones_move_no_more_than_the_zones_force() {
    let mut worst = Worst::default();
    for seed in 0..6 {
        let mut rng = seeded(seed);
        let mut ring = joined((0..4).map(|number| zoned(number, &number.to_string())), 3);
        for number in 4..40 {
            let zone = ["0", "0", "0", "1", "1", "1", "2", "2", "3"].choose(&mut rng).unwrap();
            let next = ring.with_member(zoned(number, zone)).unwrap();
            worst.note(&ring, &next);
            ring = next;
        }
    }
    worst.assert_on_target("4 lopsided zones, joins");
}

#[test]
fn the_check_for_needless_moves_notices_them() {
    let ring = plain(5, 3);
    assert!(!could_move_less(&ring, &ring.with_member(member(5)).unwrap()));
    assert!(could_move_less(&ring, &joined((0..6).rev().map(member), 3)));
}

#[test]
fn other_replica_counts_stay_balanced() {
    for replicas in [1, 2, 5, 7] {
        grow_reweigh_and_shrink(&format!("{replicas} replicas"), replicas, 40, &[1], 0);
    }
}

#[test]
fn changing_the_replica_count_only_adds_or_only_drops_copies() {
    let mut ring = plain(20, 3);
    let mut worst = Worst::default();
    for replicas in [4, 7, 5, 2, 1, 3] {
        let next = ring.with_replicas(replicas).unwrap();
        worst.note(&ring, &next);
        assert_eq!(moved(&ring, &next), next.copies().saturating_sub(ring.copies()) * PARTITIONS);
        ring = next;
    }
    worst.assert_on_target("replica changes");
}

#[test]
fn a_newcomer_draws_on_every_member_and_nobody_else_gains() {
    let ring = plain(15, 3);
    let moves = ring.moves_to(&ring.with_member(member(15)).unwrap());
    let (newcomer, donors) = moves.split_last().unwrap();
    assert_eq!((newcomer.name.as_str(), newcomer.gained, newcomer.lost), ("node-15", 768, 0));
    assert!(donors.iter().all(|donor| donor.gained == 0 && (51..=52).contains(&donor.lost)), "{donors:?}");
}

#[test]
fn zones_come_before_weights() {
    let ring = joined([zoned(0, "a"), zoned(1, "b"), zoned(2, "c"), zoned(3, "c")], 3);
    let ring = ring.with_weight(member(3).node, 3).unwrap();
    assert_eq!(ring.shares(), [4096, 4096, 1024, 3072]);
}

#[test]
fn two_zones_share_three_copies_by_weight() {
    let in_two_zones = |in_a, in_b| joined((0..in_a + in_b).map(|n| zoned(n, if n < in_a { "a" } else { "b" })), 3);
    assert_eq!(in_two_zones(3, 3).shares(), [2048; 6]);
    assert_eq!(in_two_zones(2, 4).shares(), [2048; 6]);
    assert_eq!(in_two_zones(1, 4).shares(), [4096, 2048, 2048, 2048, 2048], "zone a needs a copy of everything");
}

#[test]
fn the_lightest_member_still_holds_something() {
    let heavy = (1..30).map(|number| Member { weight: 1000, ..member(number) });
    assert_eq!(joined([member(0)].into_iter().chain(heavy), 1).shares()[0], 1);
}
