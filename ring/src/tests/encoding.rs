//! Bad bytes give an error, never a panic or an unsound ring.

use bytes::Bytes;
use rand::RngExt;

use super::{member, plain, seeded, zoned};
use crate::{Member, Partition, Ring};

/// Decodes a ring whose packed virtual nodes are `length` times the same byte.
fn decode(members: &[Member], replicas: u8, byte: u8, length: usize) -> Result<Ring, String> {
    let bytes = rmp_serde::to_vec(&(members, replicas, Bytes::from(vec![byte; length]))).unwrap();
    rmp_serde::from_slice(&bytes).map_err(|error| error.to_string())
}

#[test]
fn virtual_nodes_that_break_a_promise_are_refused() {
    let three = [member(0), member(1), member(2)];
    let sound = decode(&three, 2, 0b10_01_01_00, 2048).unwrap();
    assert_eq!(sound.replicas_of(Partition::from(1)), [1, 2]);

    let damaged = [
        ("no members", decode(&[], 2, 0, 0)),
        ("too short", decode(&three, 2, 0b10_01_01_00, 2047)),
        ("too long", decode(&three, 2, 0b10_01_01_00, 2049)),
        ("no such member", decode(&three, 2, 0b11_10_01_00, 2048)),
        ("one member twice", decode(&three, 2, 0b10_10_01_00, 2048)),
        ("a member with nothing", decode(&three, 2, 0b01_00_01_00, 2048)),
        ("one zone twice", decode(&[zoned(0, "a"), zoned(1, "a"), zoned(2, "b")], 2, 0b10_01_01_00, 2048)),
    ];
    for (fault, outcome) in damaged {
        assert!(outcome.expect_err(fault).contains("the ring is damaged"), "{fault}");
    }
    assert!(decode(&three, 0, 0, 0).unwrap_err().contains("cannot keep 0 replicas"));
}

#[test]
fn a_cut_ring_is_an_error() {
    let bytes = rmp_serde::to_vec(&plain(3, 1)).unwrap();
    assert!((0..bytes.len()).all(|length| rmp_serde::from_slice::<Ring>(&bytes[..length]).is_err()));
}

#[test]
fn a_garbled_ring_is_an_error_or_still_usable() {
    let (bytes, mut rng) = (rmp_serde::to_vec(&plain(5, 3)).unwrap(), seeded(1));
    let mut refused = 0;
    // The members and lengths come first, and are where damage can take most forms.
    for at in (0..200).chain(bytes.len() - 100..bytes.len()) {
        let mut garbled = bytes.clone();
        garbled[at] = rng.random();
        match rmp_serde::from_slice::<Ring>(&garbled) {
            Ok(ring) => assert_eq!(ring.without(ring.members()[0].node).unwrap().shares().iter().sum::<usize>(), 12288),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 100, "only {refused} were refused");
}
