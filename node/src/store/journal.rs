//! What the store writes in its log, and how it reads that back.
//!
//! Entries are the changes themselves, not the messages that caused them, so replay gives the same
//! state whatever the purge floor was at the time.

use roundel_ring::{Partition, Stamp};

use super::Store;
use super::record::{Record, Votes, decode_with_votes, encode_with_votes};
use super::version::Version;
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

/// What an entry says of its key: enough to tell whether it is still the key's last word.
pub struct Claim {
    /// That of no record, if the entry has only votes.
    pub version: Version,
    pub promise: Stamp,
}

impl Claim {
    /// `None` for an entry that only undoes earlier ones.
    #[inline]
    pub fn of(mut entry: &[u8]) -> Option<(&[u8], Self)> {
        match entry.take_u8()? {
            PUT => {
                let (key, record, votes) = decode_with_votes(&mut entry)?;
                Some((key, Self { version: record.version, promise: votes.promise }))
            }
            VOTES => {
                let (_voted, promise) = (entry.take_u8()?, Stamp(entry.take_u64()?));
                Some((entry, Self { version: Version::default(), promise }))
            }
            _ => None,
        }
    }
}

/// The stamp of a flush entry.
#[inline]
pub fn flush_stamp(entry: &[u8]) -> Option<Stamp> {
    entry.strip_prefix(&[FLUSH])?.take_u64().map(Stamp)
}

/// Applies entries, in order, to a store that has no log yet.
///
/// Puts are gathered into batches so that their cache misses overlap. Otherwise a table that has
/// outgrown the processor's cache would replay more slowly for each item than a small one.
pub struct Replay<'a> {
    store: &'a Store,
    puts: Vec<u8>,
    all_read: bool,
}

impl<'a> Replay<'a> {
    const BATCH: usize = 8 << 10;

    pub fn new(store: &'a Store) -> Self {
        Self { store, puts: Vec::new(), all_read: true }
    }

    pub fn take(&mut self, entry: &[u8]) {
        if let [PUT, record @ ..] = entry {
            self.puts.extend_from_slice(record);
            if self.puts.len() >= Self::BATCH {
                self.apply_puts();
            }
        } else {
            self.apply_puts();
            self.all_read &= apply(self.store, entry).is_some();
        }
    }

    /// Returns whether every entry was well formed.
    pub fn finish(mut self) -> bool {
        self.apply_puts();
        self.all_read
    }

    fn apply_puts(&mut self) {
        let (mut rest, mut puts) = (&self.puts[..], Vec::with_capacity(self.puts.len() / 64));
        while !rest.is_empty() {
            let Some((key, record, votes)) = decode_with_votes(&mut rest) else {
                self.all_read = false;
                break;
            };
            puts.push((self.store.hasher.key(key), record, votes));
        }
        let mut access = self.store.access();
        access.warm(puts.iter().map(|(key, ..)| key));
        for (key, record, votes) in &puts {
            let shard = access.shard(key.partition());
            shard.put(key, shard.table.find(key), record, *votes);
        }
        self.puts.clear();
    }
}

/// Applies any entry but a put. `None` if it is malformed.
fn apply(store: &Store, mut entry: &[u8]) -> Option<()> {
    let mut access = store.access();
    let key_of = |bytes| Some(store.hasher.key(bytes)).filter(|key| key.bytes.len() <= u8::MAX.into());
    match entry.take_u8()? {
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
