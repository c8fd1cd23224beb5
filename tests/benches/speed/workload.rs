//! What a load asks for, written as words such as `depth=32 writes=100`.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub const KEY_LENGTH: usize = 20;

/// The command that a write sends.
#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Set,
    /// A set of a key that was never written before.
    Insert,
    Add,
    Replace,
    /// With a wrong token, which takes the same rounds as the right one.
    Cas,
    Append,
    Touch,
    Incr,
    /// A delete or a set, by turns.
    Churn,
}

#[derive(Clone)]
pub struct Workload {
    pub connections: usize,
    /// Requests that a connection sends at once.
    pub depth: usize,
    pub keys_per_get: usize,
    pub keys: u64,
    pub value: usize,
    pub write_percent: u32,
    pub verb: Verb,
    pub expiry: u32,
    pub is_zipf: bool,
    /// The share of keys that is written beforehand. Below 100, or where it may evict, gets may miss.
    pub filled_percent: u64,
    pub evicts: bool,
}

impl Workload {
    pub fn parse(words: &str) -> Result<Self, String> {
        let mut this = Self {
            connections: 48,
            depth: 1,
            keys_per_get: 1,
            keys: 200_000,
            value: 100,
            write_percent: 10,
            verb: Verb::Set,
            expiry: 0,
            is_zipf: false,
            filled_percent: 100,
            evicts: false,
        };
        for word in words.split_whitespace() {
            this.take(word).ok_or_else(|| format!("{word:?} is no workload setting; see docs/performance.md"))?;
        }
        Ok(this)
    }

    fn take(&mut self, word: &str) -> Option<()> {
        let (name, setting) = word.split_once('=').unwrap_or((word, ""));
        let count = || setting.parse().ok().filter(|&count: &usize| count > 0);
        let percent = || setting.parse().ok().filter(|&percent: &u32| percent <= 100);
        match name {
            "connections" => self.connections = count()?,
            "depth" => self.depth = count()?,
            "multi" => self.keys_per_get = count()?,
            "keys" => self.keys = count()? as u64,
            "value" => self.value = count()?,
            "writes" => self.write_percent = percent()?,
            "filled" => self.filled_percent = percent()?.into(),
            "expiry" => self.expiry = setting.parse().ok()?,
            "zipf" => self.is_zipf = true,
            "evicts" => self.evicts = true,
            "verb" => {
                use Verb::*;
                let names = ["set", "insert", "add", "replace", "cas", "append", "touch", "incr", "churn"];
                let verbs = [Set, Insert, Add, Replace, Cas, Append, Touch, Incr, Churn];
                self.verb = verbs[names.iter().position(|&name| name == setting)?];
            }
            _ => return None,
        }
        Some(())
    }

    pub fn may_miss(&self) -> bool {
        self.filled_percent < 100 || self.evicts || self.verb == Verb::Churn
    }
}

/// Writes one run's requests.
pub struct Script {
    workload: Workload,
    random: Xoshiro256PlusPlus,
    /// What follows the key of a storage command, up to its value.
    arguments: Vec<u8>,
    /// The next key to insert, and the one to stop at.
    fresh: std::ops::Range<u64>,
    keys_read: usize,
}

impl Script {
    pub fn new(workload: &Workload, seed: u64) -> Self {
        let first_fresh = workload.keys + seed * 1_000_000_000;
        Self::with_fresh(workload.clone(), seed, first_fresh..u64::MAX)
    }

    /// Writes each of the keys that the workload expects to find, and ends.
    pub fn filling(workload: &Workload) -> Self {
        let depth = ((64 << 10) / workload.value).clamp(1, 64);
        let value = if workload.verb == Verb::Incr { 1 } else { workload.value };
        let filling = Workload { connections: 12, depth, value, write_percent: 100, verb: Verb::Insert, ..*workload };
        Self::with_fresh(filling, 0, 0..workload.keys * workload.filled_percent / 100)
    }

    fn with_fresh(workload: Workload, seed: u64, fresh: std::ops::Range<u64>) -> Self {
        let token = if workload.verb == Verb::Cas { " 1" } else { "" };
        let length = if workload.verb == Verb::Append { 1 } else { workload.value };
        let arguments = format!(" 0 {} {length}{token}\r\n", workload.expiry).into();
        Self { workload, random: Xoshiro256PlusPlus::seed_from_u64(seed), arguments, fresh, keys_read: 0 }
    }

    pub fn workload(&self) -> &Workload {
        &self.workload
    }

    pub fn keys_read(&self) -> usize {
        self.keys_read
    }

    /// Appends what one connection sends at once. Returns how many requests that is, and how many keys.
    pub fn next(&mut self, out: &mut Vec<u8>) -> (usize, usize) {
        let mut keys = 0;
        for request in 0..self.workload.depth {
            if self.random.random_range(0..100) >= self.workload.write_percent {
                out.extend_from_slice(b"get");
                (0..self.workload.keys_per_get).for_each(|_| self.put_any_key(out));
                keys += self.workload.keys_per_get;
                self.keys_read += self.workload.keys_per_get;
            } else if self.write(out).is_some() {
                keys += 1;
            } else {
                return (request, keys);
            }
            out.extend_from_slice(b"\r\n");
        }
        (self.workload.depth, keys)
    }

    /// `None` once there is no key left to insert.
    fn write(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let fresh = if self.workload.verb == Verb::Insert { Some(self.fresh.next()?) } else { None };
        let (verb, ending): (&[u8], Option<&[u8]>) = match self.workload.verb {
            Verb::Churn if self.random.random() => (b"delete", Some(b"")),
            Verb::Set | Verb::Insert | Verb::Churn => (b"set", None),
            Verb::Add => (b"add", None),
            Verb::Replace => (b"replace", None),
            Verb::Cas => (b"cas", None),
            Verb::Append => (b"append", None),
            Verb::Touch => (b"touch", Some(b" 3600")),
            Verb::Incr => (b"incr", Some(b" 1")),
        };
        out.extend_from_slice(verb);
        match fresh {
            Some(number) => put_key(number, out),
            None => self.put_any_key(out),
        }
        let key = out.len() - KEY_LENGTH;
        out.extend_from_slice(ending.unwrap_or(&self.arguments));
        if ending.is_none() {
            // A value starts with the end of its key, so that a reply for the wrong key shows.
            let length = if self.workload.verb == Verb::Append { 1 } else { self.workload.value };
            let shown = length.min(KEY_LENGTH);
            out.extend_from_within(key + KEY_LENGTH - shown..key + KEY_LENGTH);
            out.resize(out.len() + length - shown, b'v');
        }
        Some(())
    }

    fn put_any_key(&mut self, out: &mut Vec<u8>) {
        let keys = self.workload.keys;
        // A rank whose logarithm is uniform follows Zipf's law with an exponent of one.
        let number = match self.workload.is_zipf {
            true => (keys as f64).powf(self.random.random()) as u64 - 1,
            false => self.random.random_range(0..keys),
        };
        put_key(number, out);
    }
}

/// A space, and then the key.
fn put_key(number: u64, out: &mut Vec<u8>) {
    let mut key = *b" key:0000000000000000";
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    key[1 + KEY_LENGTH - digits.len()..].copy_from_slice(digits);
    out.extend_from_slice(&key);
}
