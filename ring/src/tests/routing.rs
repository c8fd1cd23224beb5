//! Simulated routes: short, over few links, and round whatever is broken.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::{Rng, joined, member, plain, seeded, zoned};
use crate::{Fingers, MAX_HOPS, MAX_MEMBERS, Member, NodeId, Position, Ring, RingError, neighbours};

/// Every member's routing table. Only finger links exist: no message may use any other.
struct Network(BTreeMap<NodeId, Fingers>);

impl Network {
    fn of(ring: &Ring) -> Self {
        Self(ring.members().iter().map(|member| (member.node, Fingers::new(ring, member.node))).collect())
    }

    fn nodes(&self) -> Vec<NodeId> {
        self.0.keys().copied().collect()
    }

    /// The hops that a message takes over the links that work, if it arrives.
    fn route(&self, from: NodeId, to: NodeId, works: impl Fn(NodeId, NodeId) -> bool) -> Option<usize> {
        let mut path = vec![from];
        for hops in 1..=MAX_HOPS {
            let (here, table) = (path[hops - 1], &self.0[&path[hops - 1]]);
            let usable = |hop: &NodeId| table.links().contains(hop) && works(here, *hop) && !path.contains(hop);
            let hop = table.next_hops(to).find(usable)?;
            if hop == to {
                return Some(hops);
            }
            path.push(hop);
        }
        None
    }

    /// The mean and the longest of 10,000 routes between live nodes, all of which must arrive.
    fn hops(&self, percent_down: usize, rng: &mut Rng) -> (f64, usize) {
        let mut up = self.nodes();
        up.shuffle(rng);
        let down: BTreeSet<_> = up.drain(..(self.0.len() * percent_down).div_ceil(100)).collect();
        let route = |_| {
            let [from, to] = up.sample_array(rng).unwrap();
            let hops = self.route(from, to, |_, hop| !down.contains(&hop));
            hops.unwrap_or_else(|| panic!("no route from {from} to {to} among {} nodes", self.0.len()))
        };
        let hops: Vec<usize> = (0..10_000).map(route).collect();
        (hops.iter().sum::<usize>() as f64 / hops.len() as f64, hops.into_iter().max().unwrap())
    }

    fn mean(&self, count: impl Fn(NodeId, &Fingers) -> usize) -> f64 {
        self.0.iter().map(|(&node, table)| count(node, table)).sum::<usize>() as f64 / self.0.len() as f64
    }

    /// Links per node, whichever end wanted them, to fingers and to neighbours.
    fn mean_links_with_neighbours(&self, ring: &Ring) -> f64 {
        self.mean(|node, table| neighbours(ring, node).iter().chain(table.links()).collect::<BTreeSet<_>>().len())
    }
}

/// The same placement under fresh random ids, and so with other routing positions.
fn with_random_ids(ring: &Ring, rng: &mut Rng) -> Ring {
    let members = ring.members().iter().map(|member| Member { node: NodeId(rng.random()), ..member.clone() });
    Ring::from_parts(members.collect(), ring.replicas(), ring.owners().to_vec()).unwrap()
}

/// Prints the table of cluster sizes in docs/ring.md.
#[test]
fn routes_stay_short_up_to_the_largest_cluster_and_survive_a_fifth_being_down() {
    let mut rng = seeded(1);
    let mut ring = plain(1, 3);
    for size in [16, 64, 256, MAX_MEMBERS as u16] {
        let (newcomers, started) = (ring.members().len() as u16..size, Instant::now());
        for number in newcomers.clone() {
            ring = ring.with_member(member(number)).unwrap();
        }
        let join_time = started.elapsed() / newcomers.len() as u32;
        let shares = ring.shares();
        assert!(shares.iter().all(|&share| share == shares[0]), "these sizes divide the copies evenly");
        let bytes = rmp_serde::to_vec(&ring).unwrap();
        let started = Instant::now();
        assert_eq!(rmp_serde::from_slice::<Ring>(&bytes).unwrap(), ring);
        println!("{size} nodes: {join_time:.1?} to join, {:.1?} to decode", started.elapsed());

        let network = Network::of(&ring);
        let (mean, longest) = network.hops(0, &mut rng);
        assert!(mean <= 0.5 * f64::from(size).log2() + 1.0, "{mean} hops among {size} nodes");
        let (degraded_mean, degraded_longest) = network.hops(20, &mut rng);
        println!(
            "| {size} | {mean:.2} / {longest} | {degraded_mean:.2} / {degraded_longest} | {:.1} | {:.1} | {:.1} | {} |",
            network.mean(|_, table| table.nodes().len()),
            network.mean(|_, table| table.links().len()),
            network.mean_links_with_neighbours(&ring),
            bytes.len(),
        );
    }
    assert_eq!(ring.with_member(member(MAX_MEMBERS as u16)), Err(RingError::TooManyMembers));
}

#[test]
fn sixteen_nodes_with_one_replica_average_at_most_ten_links() {
    let (ring, mut rng) = (plain(16, 1), seeded(2));
    let links = |_| {
        let ring = with_random_ids(&ring, &mut rng);
        Network::of(&ring).mean_links_with_neighbours(&ring)
    };
    let most = (0..200).map(links).fold(0.0, f64::max);
    println!("16 nodes, 1 replica: at most {most:.1} links each");
    assert!(most <= 10.0);
}

#[test]
fn every_route_goes_round_any_one_broken_link() {
    let mut rng = seeded(3);
    for size in [3, 4, 5, 6, 8, 16] {
        let ring = plain(size, 1);
        for _ in 0..2000 / (size * size) {
            let network = Network::of(&with_random_ids(&ring, &mut rng));
            for (&one, table) in &network.0 {
                for (&other, to) in table.links().iter().flat_map(|a| network.0.keys().map(move |b| (a, b))) {
                    let works = |from, hop| (from, hop) != (one, other) && (hop, from) != (one, other);
                    assert!(one == *to || network.route(one, *to, works).is_some(), "{one} to {to} among {size}");
                }
            }
        }
    }
}

#[test]
fn fingers_are_the_successors_of_each_power_of_two() {
    let position = |node: NodeId| Position::of(&node.0.to_le_bytes()).0;
    for size in [1, 2, 3, 40] {
        let network = Network::of(&with_random_ids(&plain(size, 1), &mut seeded(4)));
        for (&me, table) in &network.0 {
            let successor = |point| network.nodes().into_iter().min_by_key(|&node| position(node).wrapping_sub(point));
            let mut naive: Vec<_> = (0..64).filter_map(|i| successor(position(me).wrapping_add(1 << i))).collect();
            naive.retain(|&node| node != me);
            naive.dedup();
            assert_eq!(table.nodes(), naive);
            assert!(table.links().iter().all(|other| network.0[other].links().contains(&me)), "links go both ways");
            assert_eq!(table.next_hops(me).next(), None);
        }
    }
}

#[test]
fn a_node_outside_the_ring_can_send_and_be_sent_to() {
    let (ring, founder, outsider) = (plain(1, 3), member(0).node, member(1).node);
    assert_eq!(Fingers::new(&ring, outsider).nodes(), [founder]);
    assert_eq!(Fingers::new(&ring, outsider).next_hops(founder).collect::<Vec<_>>(), [founder]);
    assert_eq!(Fingers::new(&ring, founder).next_hops(outsider).collect::<Vec<_>>(), [outsider]);
    assert_eq!(neighbours(&ring, outsider), []);
}

#[test]
fn neighbours_are_the_members_that_share_a_partition() {
    let ring = joined([zoned(0, "a"), zoned(1, "a"), zoned(2, "b"), zoned(3, "b")], 2);
    assert_eq!(neighbours(&ring, member(0).node), [member(2).node, member(3).node]);
    assert_eq!(neighbours(&ring.with_replicas(1).unwrap(), member(0).node), []);
}
