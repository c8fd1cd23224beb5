//! The first bytes of every file in the data dir: what it is, and in which format.
//!
//! This layout never changes, so that any release can tell a newer file from a damaged one.

use xxhash_rust::xxh3::xxh3_64;

pub const LENGTH: usize = 20;

/// The format that this release writes, and the newest that it reads.
const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
#[error(
    "{path} is in format {version}, and this roundel reads up to format {VERSION}; run the newer release that wrote it"
)]
pub struct NewerFormat {
    path: String,
    version: u32,
}

pub fn encode(magic: &[u8; 8]) -> [u8; LENGTH] {
    with_version(magic, VERSION)
}

fn with_version(magic: &[u8; 8], version: u32) -> [u8; LENGTH] {
    let mut preamble = [0; LENGTH];
    preamble[..8].copy_from_slice(magic);
    preamble[8..12].copy_from_slice(&version.to_le_bytes());
    let checksum = xxh3_64(&preamble[..12]);
    preamble[12..].copy_from_slice(&checksum.to_le_bytes());
    preamble
}

/// Whether `file` starts with an undamaged preamble.
pub fn check(magic: &[u8; 8], file: &[u8], path: &str) -> Result<bool, NewerFormat> {
    let Some(version) = file.get(8..).and_then(<[u8]>::first_chunk) else { return Ok(false) };
    let version = u32::from_le_bytes(*version);
    let intact = file.starts_with(&with_version(magic, version));
    if intact && version > VERSION {
        return Err(NewerFormat { path: path.into(), version });
    }
    Ok(intact)
}
