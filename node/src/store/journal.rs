//! What the store writes in its log, and how it reads that back.
//!
//! Entries are the changes themselves, not the messages that caused them, so replay gives the same
//! state whatever the purge floor was at the time.

use roundel_ring::{Partition, Stamp};

use super::Store;
use super::record::{Record, Votes, decode_with_votes, encode_with_votes};
use crate::codec::Take;

const PUT: u8 = 1;
const VOTES: u8 = 2;
const REMOVE: u8 = 3;
const DROP_PARTITION: u8 = 4;
const FLUSH: u8 = 5;

#[inline]
pub fn put(key: &[u8], record: &Record<&[u8]>, votes: Votes, out: &mut Vec<u8>) {
    out.push(PUT);
    encode_with_votes(key, record, Votes { held: false, ..votes }, out);
}

pub fn votes(key: &[u8], votes: Votes, out: &mut Vec<u8>) {
    out.extend_from_slice(&[VOTES, votes.voted.into()]);
    out.extend_from_slice(&votes.promise.0.to_le_bytes());
    out.extend_from_slice(key);
}

pub fn remove(key: &[u8], out: &mut Vec<u8>) {
    out.push(REMOVE);
    out.extend_from_slice(key);
}

pub fn drop_partition(partition: Partition, out: &mut Vec<u8>) {
    out.push(DROP_PARTITION);
    out.extend_from_slice(&(partition.index() as u16).to_le_bytes());
}

pub fn flush(stamp: Stamp, out: &mut Vec<u8>) {
    out.push(FLUSH);
    out.extend_from_slice(&stamp.0.to_le_bytes());
}

/// Applies one entry to a store that has no log yet. `None` if the entry is malformed.
pub fn replay(store: &Store, mut entry: &[u8]) -> Option<()> {
    let mut access = store.access();
    let key_of = |bytes| Some(store.hasher.key(bytes)).filter(|key| key.bytes.len() <= u8::MAX.into());
    match entry.take_u8()? {
        PUT => {
            let (key, record, votes) = decode_with_votes(&mut entry)?;
            let key = key_of(key)?;
            let shard = access.shard(key.partition());
            shard.put(&key, shard.table.find(&key), &record, votes);
        }
        VOTES => {
            let votes = Votes { voted: entry.take_u8()? != 0, promise: Stamp(entry.take_u64()?), held: false };
            let key = key_of(entry)?;
            let shard = access.shard(key.partition());
            shard.set_votes(&key, shard.table.find(&key), votes);
        }
        REMOVE => {
            let key = key_of(entry)?;
            access.shard(key.partition()).overwrite(&key, None);
        }
        DROP_PARTITION => {
            let partition = entry.take_u16()?.into();
            let shard = access.shard(partition);
            shard.drop_partition(partition);
            shard.tidy(partition);
        }
        FLUSH => {
            access.flush(Stamp(entry.take_u64()?));
            // At once, so that replay needs no more memory than the node had.
            Partition::all().for_each(|partition| _ = access.shard(partition).tidy(partition));
        }
        _ => return None,
    }
    Some(())
}
