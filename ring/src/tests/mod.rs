//! Seeded tests of the ring and its routing, through the public interface.

mod balance;
mod changes;
mod encoding;
mod routing;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use crate::{Life, Member, NodeId, Ring, Slot};

type Rng = Xoshiro256PlusPlus;

fn seeded(seed: u64) -> Rng {
    Rng::seed_from_u64(seed)
}

/// Member `number`, with weight 1 and no zone.
fn member(number: u16) -> Member {
    let (node, life) = (NodeId(u64::MAX - u64::from(number)), Life(u64::MAX));
    Member { node, life, slot: Slot(number), name: format!("node-{number}"), zone: String::new(), weight: 1 }
}

fn zoned(number: u16, zone: &str) -> Member {
    Member { zone: zone.to_owned(), ..member(number) }
}

/// The ring that these members form by joining one after another.
fn joined(members: impl IntoIterator<Item = Member>, replicas: u8) -> Ring {
    let mut members = members.into_iter();
    let founded = Ring::founded(members.next().expect("a founder"), replicas).expect("a valid founder");
    members.fold(founded, |ring, member| ring.with_member(member).expect("a valid newcomer"))
}

fn plain(nodes: u16, replicas: u8) -> Ring {
    joined((0..nodes).map(member), replicas)
}

/// Partition copies that have to be fetched on the way from `ring` to `next`.
fn moved(ring: &Ring, next: &Ring) -> usize {
    ring.moves_to(next).iter().map(|moves| moves.gained).sum()
}
