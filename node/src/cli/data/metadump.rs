//! The list of a memcached's keys, taken in one go by a thread of its own and kept in a temporary file.
//!
//! The list must never wait for the copying. memcached 1.6.18 holds a lock while it waits for a slow
//! reader, which stops the server for all its clients. It is asked to walk its hash table and not
//! its LRU lists, in which a key that is being read can move and be missed.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::DataError;
use super::target::BULK_DEADLINE;
use super::text::escaped;
use crate::codec::{Take, put_bytes};

const BATCH_KEYS: usize = 2048;
const BATCH_BYTES: u64 = 1 << 20;
const LONGEST_LINE: u64 = 4096;
/// How long to wait while memcached's one crawler is at other work.
const BUSY_PATIENCE: Duration = Duration::from_secs(120);

/// Keys whose items take about a megabyte at most.
pub struct Keys(Vec<u8>);

impl Keys {
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || rest.take_bytes())
    }
}

/// Gives the keys in batches as they are listed, and blocks while it waits for one.
pub struct KeyList {
    /// One zstd frame for each batch.
    spool: Arc<File>,
    offset: u64,
    lengths: mpsc::Receiver<Result<usize, DataError>>,
}

impl KeyList {
    pub fn fetch(address: &str) -> Result<Self, DataError> {
        let spool = Arc::new(tempfile::tempfile().map_err(unspoolable)?);
        let dump = Dump::start(address).map_err(unreadable)?;
        let (file, (spooled, lengths)) = (spool.clone(), mpsc::channel());
        std::thread::spawn(move || {
            if let Err(error) = spool_all(dump, &file, |length| spooled.send(Ok(length)).is_ok()) {
                let _ = spooled.send(Err(error));
            }
        });
        Ok(Self { spool, offset: 0, lengths })
    }

    fn read_batch(&mut self, length: usize) -> io::Result<Keys> {
        let mut frame = vec![0; length];
        self.spool.read_exact_at(&mut frame, self.offset)?;
        self.offset += length as u64;
        zstd::decode_all(&frame[..]).map(Keys)
    }
}

impl Iterator for KeyList {
    type Item = Result<Keys, DataError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.lengths.recv().ok()?.and_then(|length| self.read_batch(length).map_err(unspoolable)))
    }
}

/// `announce` is given the length of each frame once it is written, and says whether to go on.
fn spool_all(mut dump: Dump, mut spool: &File, announce: impl Fn(usize) -> bool) -> Result<(), DataError> {
    let mut compressor = zstd::bulk::Compressor::new(1).map_err(unspoolable)?;
    while !dump.is_over() {
        let frame = compressor.compress(&dump.next_batch()?.0).map_err(unspoolable)?;
        spool.write_all(&frame).map_err(unspoolable)?;
        if !announce(frame.len()) {
            break;
        }
    }
    Ok(())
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

    fn is_over(&self) -> bool {
        self.line.trim_ascii() == b"END"
    }

    fn next_batch(&mut self) -> Result<Keys, DataError> {
        let (mut keys, mut count, mut bytes) = (Vec::new(), 0, 0);
        while !self.is_over() && count < BATCH_KEYS && bytes < BATCH_BYTES {
            let (key, size) = listed_item(&self.line).ok_or_else(|| {
                let reply = escaped(self.line.trim_ascii());
                unreadable(format!("`lru_crawler metadump hash` must be allowed, but it answered \"{reply}\""))
            })?;
            put_bytes(&mut keys, &key);
            (count, bytes) = (count + 1, bytes + u64::from(size));
            self.advance().map_err(unreadable)?;
        }
        Ok(Keys(keys))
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
fn listed_item(line: &[u8]) -> Option<(Cow<'_, [u8]>, u32)> {
    let (key, details) = str::from_utf8(line).ok()?.strip_prefix("key=")?.split_once(' ')?;
    let size = details.split_ascii_whitespace().rev().find_map(|field| field.strip_prefix("size=")?.parse().ok());
    let key: Cow<[u8]> = percent_encoding::percent_decode_str(key).into();
    (key.len() <= crate::command::MAX_KEY).then_some((key, size.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_key_is_decoded() {
        let line = b"key=a%20b%FF+ exp=-1 la=1 cas=2 fetch=no cls=1 size=63\n";
        assert_eq!(listed_item(line), Some((b"a b\xff+"[..].into(), 63)));
        assert_eq!(listed_item(b"ERROR metadump not allowed\r\n"), None);
    }
}
