//! The list of a memcached's keys, taken in one go and kept in a temporary file.
//!
//! The list must never wait for the copying. memcached 1.6.18 holds a lock while it waits for a slow
//! reader, which stops the server for all its clients. It is asked to walk its hash table and not
//! its LRU lists, in which a key that is being read can move and be missed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use super::DataError;
use super::progress::Progress;
use super::target::BULK_DEADLINE;
use super::text::escaped;

const BATCH_KEYS: usize = 2048;
const BATCH_BYTES: u64 = 1 << 20;
const LONGEST_LINE: u64 = 4096;
/// How long to wait while memcached's one crawler is at other work.
const BUSY_PATIENCE: Duration = Duration::from_secs(120);

/// Gives the keys in batches whose items take about a megabyte at most.
pub struct KeyList {
    pub count: u64,
    left: u64,
    /// For each item its size as a u32, its key's length as a u8, and its key.
    spool: zstd::Decoder<'static, BufReader<File>>,
}

impl KeyList {
    /// `expected` is only for showing progress.
    pub fn fetch(address: &str, expected: u64) -> Result<Self, DataError> {
        let encoder = tempfile::tempfile().and_then(|file| zstd::Encoder::new(file, 1));
        let mut spool = BufWriter::new(encoder.map_err(unspoolable)?);
        let (mut progress, mut count) = (Progress::new("Listing", expected), 0);
        let mut dump = Dump::start(address).map_err(unreadable)?;
        while dump.line.trim_ascii() != b"END" {
            let (key, size) = listed_item(&dump.line).ok_or_else(|| {
                let reply = escaped(dump.line.trim_ascii());
                unreadable(format!("`lru_crawler metadump hash` must be allowed, but it answered \"{reply}\""))
            })?;
            let record = [&size.to_le_bytes()[..], &[key.len() as u8], &key];
            record.iter().try_for_each(|part| spool.write_all(part)).map_err(unspoolable)?;
            count += 1;
            if count % BATCH_KEYS as u64 == 0 {
                progress.show(count, count);
            }
            dump.advance().map_err(unreadable)?;
        }
        let reopen = || {
            let mut file = spool.into_inner()?.finish()?;
            file.rewind()?;
            zstd::Decoder::new(file)
        };
        Ok(Self { count, left: count, spool: reopen().map_err(unspoolable)? })
    }

    fn read_batch(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let (mut keys, mut bytes) = (Vec::new(), 0);
        while self.left > 0 && keys.len() < BATCH_KEYS && bytes < BATCH_BYTES {
            let mut head = [0; 5];
            self.spool.read_exact(&mut head)?;
            let [size @ .., key_length] = head;
            let mut key = vec![0; key_length.into()];
            self.spool.read_exact(&mut key)?;
            keys.push(key);
            bytes += u64::from(u32::from_le_bytes(size));
            self.left -= 1;
        }
        Ok(keys)
    }
}

impl Iterator for KeyList {
    type Item = Result<Vec<Vec<u8>>, DataError>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.left > 0).then(|| self.read_batch().map_err(unspoolable))
    }
}

pub fn unreadable(reason: impl std::fmt::Display) -> DataError {
    DataError::Cannot(format!("cannot read the memcached: {reason}"))
}

fn unspoolable(error: io::Error) -> DataError {
    DataError::Cannot(format!(
        "cannot keep the list of keys in a temporary file: {error}; set TMPDIR to another folder"
    ))
}

struct Dump {
    connection: BufReader<TcpStream>,
    /// The next line to be handled.
    line: Vec<u8>,
}

impl Dump {
    fn start(address: &str) -> io::Result<Self> {
        let started = Instant::now();
        loop {
            let mut stream = TcpStream::connect(address)?;
            stream.set_read_timeout(Some(BULK_DEADLINE))?;
            stream.write_all(b"lru_crawler metadump hash\r\n")?;
            let mut dump = Self { connection: BufReader::with_capacity(256 << 10, stream), line: Vec::new() };
            dump.advance()?;
            let busy = dump.line.starts_with(b"BUSY") || dump.line.starts_with(b"ERROR locked");
            if !busy || started.elapsed() > BUSY_PATIENCE {
                return Ok(dump);
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    fn advance(&mut self) -> io::Result<()> {
        self.line.clear();
        match (&mut self.connection).take(LONGEST_LINE).read_until(b'\n', &mut self.line) {
            Ok(_) if self.line.ends_with(b"\n") => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Err(io::Error::other("its list of keys broke off")),
        }
    }
}

/// The key and the size in a line such as `key=a%20b exp=-1 ... size=63`.
fn listed_item(line: &[u8]) -> Option<(Vec<u8>, u32)> {
    let (key, details) = str::from_utf8(line).ok()?.strip_prefix("key=")?.split_once(' ')?;
    let size = details.split_ascii_whitespace().rev().find_map(|field| field.strip_prefix("size=")?.parse().ok());
    let key: Vec<u8> = percent_encoding::percent_decode_str(key).collect();
    (key.len() <= crate::command::MAX_KEY).then_some((key, size.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_key_is_decoded() {
        let line = b"key=a%20b%FF+ exp=-1 la=1 cas=2 fetch=no cls=1 size=63\n";
        assert_eq!(listed_item(line), Some((b"a b\xff+".to_vec(), 63)));
        assert_eq!(listed_item(b"ERROR metadump not allowed\r\n"), None);
    }
}
