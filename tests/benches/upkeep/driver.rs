//! A pipelining memcached client for numbered keys of 20 bytes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::thread;

use roundel_tests::cluster::PATIENCE;

pub const KEY_LENGTH: u64 = 20;
/// Bytes of sets in flight on one connection.
const WINDOW: u64 = 64 << 10;

pub struct Driver {
    stream: BufReader<TcpStream>,
    request: Vec<u8>,
    line: Vec<u8>,
    /// The sets that were not stored, and the reply to the last of them.
    pub refused: (u64, String),
}

fn push_key(out: &mut Vec<u8>, mut number: u64) {
    let mut key = *b"key:0000000000000000";
    for digit in key.iter_mut().rev().take(number.max(1).ilog10() as usize + 1) {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    out.extend_from_slice(&key);
}

fn number(digits: &[u8]) -> u64 {
    digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0'))
}

impl Driver {
    pub fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).and_then(|()| stream.set_read_timeout(Some(PATIENCE))).unwrap();
        let (request, line, refused) = Default::default();
        Self { stream: BufReader::with_capacity(64 << 10, stream), request, line, refused }
    }

    /// Sets each key to a value of its length, in one round trip.
    pub fn set(&mut self, items: impl Iterator<Item = (u64, u64)>, seconds: u32) {
        let mut count = 0;
        for (key, length) in items {
            self.request.extend_from_slice(b"set ");
            push_key(&mut self.request, key);
            write!(self.request, " 0 {seconds} {length}\r\n").unwrap();
            self.request.resize(self.request.len() + length as usize, b'v');
            self.request.extend_from_slice(b"\r\n");
            count += 1;
        }
        self.send();
        for _ in 0..count {
            if self.read_line() != b"STORED" {
                self.refused = (self.refused.0 + 1, String::from_utf8_lossy(self.line.trim_ascii()).into());
            }
        }
    }

    /// The keys that missed. Any error panics.
    pub fn get(&mut self, keys: &[u64]) -> Vec<u64> {
        self.request.extend_from_slice(b"get");
        for &key in keys {
            self.request.push(b' ');
            push_key(&mut self.request, key);
        }
        self.request.extend_from_slice(b"\r\n");
        self.send();
        let (mut asked, mut missed) = (keys.iter().copied(), Vec::new());
        while let Some(header) = self.read_line().strip_prefix(b"VALUE key:") {
            let found = number(&header[..16]);
            missed.extend(asked.by_ref().take_while(|&key| key != found));
            self.read_line();
        }
        assert_eq!(String::from_utf8_lossy(&self.line), "END\r\n");
        missed.extend(asked);
        missed
    }

    fn send(&mut self) {
        self.stream.get_mut().write_all(&self.request).unwrap();
        self.request.clear();
    }

    fn read_line(&mut self) -> &[u8] {
        self.line.clear();
        self.stream.read_until(b'\n', &mut self.line).unwrap();
        self.line.trim_ascii_end()
    }
}

/// Sets `keys` as fast as they are taken, on four connections. All must be stored.
pub fn fill(addresses: &[String], keys: Range<u64>, length: impl Fn(u64) -> u64 + Sync) {
    let batch = (WINDOW / (length(keys.start) + 40)).clamp(1, 512);
    thread::scope(|scope| {
        for (lane, address) in addresses.iter().cycle().take(4).enumerate() {
            let (keys, length) = (keys.clone(), &length);
            scope.spawn(move || {
                let mut driver = Driver::connect(address);
                for first in keys.clone().step_by(batch as usize).skip(lane).step_by(4) {
                    driver.set((first..keys.end.min(first + batch)).map(|key| (key, length(key))), 0);
                }
                assert_eq!(driver.refused.0, 0, "{}", driver.refused.1);
            });
        }
    });
}

/// A number below `limit` that depends only on `seed`.
pub fn scatter(seed: u64, limit: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()) % limit
}
