//! The answering side of a comparison: digests, listings, records and promises.
//!
//! The Merkle tree has three levels. Partition digests are kept up to date on each write, and the
//! root is their sum. Below a partition that differs, bucket digests are worked out when asked for.

use bytes::Bytes;
use roundel_ring::{Epoch, Partition, PartitionSet, Position, Stamp};
use serde::{Deserialize, Serialize};

use crate::codec::{Take, put_bytes};
use crate::events::Event;
use crate::node::Node;
use crate::peer::calls::Rebuff;
use crate::peer::wire;
use crate::replica::decode_keys;
use crate::store::{Shard, Store};

/// An answer takes no more once it has this many bytes: on an idle node, and on one with clients.
const ANSWER_TARGET: [usize; 2] = [512 << 10, 48 << 10];
/// Looking at a record costs about as much as sending this many bytes.
const VISIT_COST: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub enum SyncRequest {
    /// [`Digests`].
    Digests {
        partitions: Box<PartitionSet>,
        root: u64,
        /// The asker counts this replica towards a majority, so it must be fit to vote.
        as_voter: bool,
    },
    /// [`Batch`]. Each partition comes with the asker's bucket digests: none if it holds nothing.
    Compare(Vec<(Partition, Bytes)>),
    /// [`Batch`] with the records of these keys.
    Fetch(Bytes),
    /// [`Batch`] whose listing has each key and then its promise.
    Promises(Vec<Partition>),
    /// [`Listing`]. Each partition comes with the asker's digest.
    Keys { partitions: Vec<(Partition, u64)>, prefix: Bytes },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Digests {
    pub flushed: Stamp,
    pub highest: Stamp,
    /// Eight bytes for each partition asked about. Empty if the roots are equal.
    pub leaves: Bytes,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// How many of the partitions or keys, from the front, it covers.
    pub covered: usize,
    pub records: Bytes,
    /// Records with their values left out.
    pub listing: Bytes,
}

/// For each partition, its keys that hold values. Empty where the asker has the same.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listing(pub Vec<Bytes>);

impl Listing {
    pub fn keys(list: &Bytes) -> impl Iterator<Item = Bytes> {
        let mut rest = &list[..];
        std::iter::from_fn(move || rest.take_bytes().map(|key| list.slice_ref(key)))
    }
}

/// The partition's digest, and its keys with values unless the digest is `known`.
pub fn list_keys(store: &Store, partition: Partition, prefix: &[u8], known: Option<u64>) -> (u64, Bytes) {
    let mut access = store.access();
    let shard = access.shard(partition);
    let (digest, mut list) = (shard.digest(partition), Vec::new());
    if known != Some(digest) {
        let wanted = shard.records(partition).filter(|(key, record)| record.is_value() && key.starts_with(prefix));
        wanted.for_each(|(key, _)| put_bytes(&mut list, key));
    }
    (digest, list.into())
}

pub fn leaves(store: &Store, partitions: &PartitionSet) -> Vec<u64> {
    let mut access = store.access();
    partitions.iter().map(|partition| access.shard(partition).digest(partition)).collect()
}

pub fn root(leaves: &[u64]) -> u64 {
    leaves.iter().copied().fold(0, u64::wrapping_add)
}

pub fn words(bytes: &[u8]) -> impl ExactSizeIterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

pub fn word_bytes(words: &[u64]) -> Bytes {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn bucket_of(position: Position, buckets: usize) -> usize {
    ((u64::from(position.0 as u32) * buckets as u64) >> 32) as usize
}

pub fn bucket_digests(shard: &mut Shard, partition: Partition, buckets: usize) -> Vec<u64> {
    let mut digests = vec![0u64; buckets];
    for (key, record) in shard.records(partition).filter(|_| buckets > 0) {
        let position = Position::of(key);
        let digest = &mut digests[bucket_of(position, buckets)];
        *digest = digest.wrapping_add(record.version.digest(position));
    }
    digests
}

/// A [`Batch`] being filled.
struct Answer {
    records: Vec<u8>,
    listing: Vec<u8>,
    visits: usize,
    target: usize,
}

impl Answer {
    fn is_full(&self) -> bool {
        self.records.len() + self.listing.len() + VISIT_COST * self.visits >= self.target
    }

    /// Adds items from the front until it is full.
    fn fill<T>(mut self, items: &[T], mut add: impl FnMut(&mut Self, &T)) -> Vec<u8> {
        let mut covered = 0;
        while covered < items.len() && !self.is_full() {
            add(&mut self, &items[covered]);
            covered += 1;
        }
        wire::pack(&Batch { covered, records: self.records.into(), listing: self.listing.into() })
    }

    fn compare(&mut self, shard: &mut Shard, partition: Partition, theirs: &[u8]) {
        self.visits += shard.entry_count(partition);
        let ours = bucket_digests(shard, partition, words(theirs).len());
        let differs: Vec<bool> = words(theirs).zip(ours).map(|(theirs, ours)| theirs != ours).collect();
        for (key, record) in shard.records(partition) {
            // An asker that holds nothing needs every record, so there is no point in listing first.
            if differs.is_empty() && self.records.len() < 2 * self.target {
                record.encode(key, &mut self.records);
            } else if differs.is_empty() || differs[bucket_of(Position::of(key), differs.len())] {
                record.with_value(&[][..]).encode(key, &mut self.listing);
            }
        }
    }
}

impl Node {
    pub(crate) fn serve_sync(&self, epoch: Epoch, request: SyncRequest) -> Result<Vec<u8>, Rebuff> {
        let as_voter = matches!(request, SyncRequest::Digests { as_voter: true, .. } | SyncRequest::Keys { .. });
        let (_gate, view) = if as_voter { self.pin_for_voting(epoch) } else { self.pin_epoch(epoch) }?;
        let store = &*view.store;
        if store.log().is_some_and(|log| log.failure().is_some()) {
            return Err(Rebuff::Unavailable);
        }
        let target = ANSWER_TARGET[usize::from(self.is_busy())];
        let answer = Answer { records: Vec::new(), listing: Vec::new(), visits: 0, target };
        let reply = match request {
            SyncRequest::Digests { partitions, root: theirs, .. } => {
                let (flushed, ours) = (store.flushed(), leaves(store, &partitions));
                let leaves = if root(&ours) == theirs { Bytes::new() } else { word_bytes(&ours) };
                wire::pack(&Digests { flushed, highest: self.clock.highest(), leaves })
            }
            SyncRequest::Compare(partitions) => answer.fill(&partitions, |answer, (partition, theirs)| {
                answer.compare(store.access().shard(*partition), *partition, theirs);
            }),
            SyncRequest::Fetch(keys) => {
                let keys = decode_keys(store, &keys).ok_or(Rebuff::Unavailable)?;
                let mut access = store.access();
                access.warm(keys.iter());
                answer.fill(&keys, |answer, key| {
                    access.shard(key.partition()).read(key, false).record.encode(key.bytes, &mut answer.records);
                })
            }
            SyncRequest::Promises(partitions) => answer.fill(&partitions, |answer, &partition| {
                for (key, promise) in store.access().shard(partition).promises(partition) {
                    put_bytes(&mut answer.listing, key);
                    answer.listing.extend_from_slice(&promise.0.to_le_bytes());
                }
            }),
            SyncRequest::Keys { partitions, prefix } => {
                let list = |&(partition, known)| list_keys(store, partition, &prefix, Some(known)).1;
                return Ok(wire::pack(&Listing(partitions.iter().map(list).collect())));
            }
        };
        self.events.add(Event::RepairBytes, reply.len());
        Ok(reply)
    }
}
