//! Writes arbitrary entries to a log, damages its files, and reads it back.
//!
//! The entries have sound checksums, so they reach the store's own decoding too.

use std::sync::Arc;

use roundel::store::Store;
use roundel::store::log::{Log, Recovery};

use crate::memory_disk::MemoryDisk;
use crate::{LIFE, store_options};

/// The entries of one block, and whether a new segment follows it.
pub type Commit<'a> = (Vec<&'a [u8]>, bool);
/// Which file, from which byte, and what to write there. Nothing to write cuts the file short.
pub type Damage<'a> = (u8, u16, &'a [u8]);

pub async fn check(commits: &[Commit<'_>], damage: &[Damage<'_>]) {
    let (disk, commits) = (Arc::new(MemoryDisk::default()), &commits[..commits.len().min(6)]);
    let log = Log::create(disk.clone(), LIFE).await.unwrap();
    for (entries, rolls) in commits {
        entries.iter().for_each(|entry| _ = log.append(|out| out.extend_from_slice(entry)));
        log.synced(log.appended()).await.unwrap();
        if *rolls {
            log.start_checkpoint().await.unwrap();
        }
    }
    drop(log);

    let segments = disk.files_named(&format!("log-{LIFE}"));
    for &(file, offset, bytes) in damage {
        let mut file = segments[usize::from(file) % segments.len()].0.lock();
        // Most of a segment is padding.
        let offset = usize::from(offset) % 1024;
        let length = if bytes.is_empty() { offset.min(file.len()) } else { file.len().max(offset + bytes.len()) };
        file.resize(length, 0);
        file[length.min(offset)..][..bytes.len()].copy_from_slice(bytes);
    }

    let written: Vec<Vec<u8>> = commits.iter().flat_map(|(entries, _)| entries).map(|entry| entry.to_vec()).collect();
    let mut read = Vec::new();
    let opened = Log::open(disk.clone(), LIFE, |entry| read.push(entry.to_vec())).await;
    // Only a preamble forged to look newer is an error.
    let Ok(recovery) = opened.map(|(_, recovery)| recovery) else { return assert!(!damage.is_empty()) };
    match recovery {
        _ if damage.is_empty() => assert_eq!((recovery, &read), (Recovery::Clean, &written)),
        Recovery::Clean | Recovery::TornTail => assert!(written.starts_with(&read), "a gap went unreported"),
        Recovery::Damaged(_) => {
            let mut rest = written.iter();
            assert!(read.iter().all(|entry| rest.any(|it| it == entry)), "an entry was invented or moved");
        }
    }
    Store::open(store_options(), disk).await.unwrap().0.usage();
}
