//! A ring as bytes: its members, its replica count, and its virtual nodes packed into as few bits
//! as a member's index needs.
//!
//! The placement itself travels, so a reader never runs the algorithm that made it and two releases
//! cannot disagree. Decoding checks everything that a [`Ring`] promises.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::member::check;
use crate::{Member, PARTITIONS, Ring, RingError};

#[derive(Serialize, Deserialize)]
struct Encoded<'a> {
    members: Cow<'a, [Member]>,
    replicas: u8,
    owners: Bytes,
}

impl Serialize for Ring {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let owners = pack(self.owners(), index_bits(self.members())).into();
        Encoded { members: self.members().into(), replicas: self.replicas(), owners }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Ring {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        decode(Encoded::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

fn decode(Encoded { members, replicas, owners }: Encoded<'_>) -> Result<Ring, RingError> {
    if members.is_empty() {
        return Err(RingError::Damaged);
    }
    check(&members, replicas)?;
    let bits = index_bits(&members);
    if owners.len() != members.len().min(replicas.into()) * PARTITIONS / 8 * bits as usize {
        return Err(RingError::Damaged);
    }
    Ring::from_parts(members.into_owned(), replicas, unpack(&owners, bits))
}

fn index_bits(members: &[Member]) -> u32 {
    members.len().next_power_of_two().ilog2().max(1)
}

/// Packs low bits first. The count is a multiple of eight, so no bits are left over.
fn pack(indexes: &[u16], bits: u32) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(indexes.len() / 8 * bits as usize);
    for eight in indexes.chunks_exact(8) {
        let word = eight.iter().rev().fold(0, |word, &index| word << bits | u128::from(index));
        bytes.extend_from_slice(&word.to_le_bytes()[..bits as usize]);
    }
    bytes
}

fn unpack(bytes: &[u8], bits: u32) -> Vec<u16> {
    let mut indexes = Vec::with_capacity(bytes.len() / bits as usize * 8);
    for eight in bytes.chunks_exact(bits as usize) {
        let word = eight.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte));
        indexes.extend((0..8).map(|at| (word >> (at * bits)) as u16 & ((1 << bits) - 1)));
    }
    indexes
}
