//! Random requests in all three protocols, on a few keys, for the differential test.
//!
//! Whatever is left out here on purpose is a difference that docs/protocol.md lists.

use std::fmt;
use std::time::SystemTime;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

/// Expiries are whole multiples of this, so that replies can be compared a few seconds apart.
pub const TTL_UNIT: u32 = 10_000;

/// Only these are counted, and only the others are marked stale or won.
const COUNTED_KEYS: &[&str] = &["a", "b", "k\x01\x7f\u{ff}"];
const MARKED_KEYS: &[&str] = &["s", "t"];
/// None has a leading zero, so that only a decrement can make a counter shorter.
const VALUES: &[&str] = &["", "1", "9", "42", "99", "1000", "pear", "-5", "a b\r\nEND\r\n", "\u{80}\0"];

pub struct Request {
    pub key: &'static str,
    pub body: Body,
    /// Which of the key's tokens it carries, counting back from the last one seen.
    pub token_age: usize,
}

pub enum Body {
    /// `{cas}` stands for the token.
    Text(String),
    Binary(Vec<Packet>),
}

#[derive(Default)]
pub struct Packet {
    pub opcode: u8,
    pub with_cas: bool,
    pub extras: Vec<u8>,
    pub keyless: bool,
    pub value: String,
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.body {
            Body::Text(text) => write!(f, "{:.100}", text.escape_debug().to_string())?,
            Body::Binary(packets) => {
                for Packet { opcode, with_cas, extras, value, .. } in packets {
                    write!(f, "[{opcode:#04x} cas={with_cas} {extras:?} {value:.20}]")?;
                }
            }
        }
        write!(f, " (token age {})", self.token_age)
    }
}

pub struct Requests {
    dice: Xoshiro256PlusPlus,
    cache: bool,
    key: &'static str,
}

impl Requests {
    pub fn new(seed: u64, cache: bool) -> Self {
        Self { dice: Xoshiro256PlusPlus::seed_from_u64(seed), cache, key: "" }
    }

    /// Requests to send in one write: all binary, or a mix of text and meta.
    pub fn pipeline(&mut self) -> Vec<Request> {
        let (binary, length) = (self.one_in(3), self.pick(&[1, 1, 2, 4, 12]));
        let request = |_| {
            self.key = self.pick(&[COUNTED_KEYS, MARKED_KEYS].concat());
            let body = match (binary, self.one_in(2)) {
                (true, _) => Body::Binary(self.binary()),
                (false, true) => Body::Text(self.text()),
                (false, false) => Body::Text(self.meta()),
            };
            Request { key: self.key, body, token_age: self.pick(&[0, 0, 0, 1, usize::MAX]) }
        };
        (0..length).map(request).collect()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.dice).unwrap()
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.dice.random_ratio(1, odds)
    }

    fn is_counted(&self) -> bool {
        COUNTED_KEYS.contains(&self.key)
    }

    fn lasting_expiry(&mut self) -> u32 {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as u32;
        self.pick(&[0, 0, TTL_UNIT, 3 * TTL_UNIT, 259 * TTL_UNIT, now + 5 * TTL_UNIT])
    }

    /// Now and then one that has passed.
    fn expiry(&mut self) -> i64 {
        if self.one_in(8) { self.pick(&[-1, 2_592_001]) } else { self.lasting_expiry().into() }
    }

    fn flags(&mut self) -> u32 {
        self.pick(&[0, 1, 65_536, u32::MAX])
    }

    fn value(&mut self, overwrites: bool) -> String {
        match self.dice.random_range(0..100) {
            // A store keeps the old value after an oversized set.
            0 if self.cache || !overwrites => "x".repeat(1_100_000),
            1 => "y".repeat(20_000),
            _ => self.pick(VALUES).into(),
        }
    }

    fn text(&mut self) -> String {
        let (key, quiet) = (self.key, self.pick(&["", "", "", " ", " noreply"]));
        let line = match self.dice.random_range(0..20) {
            0..8 => {
                let verb = self.pick(&["set", "set", "set", "add", "replace", "append", "prepend", "cas", "cas"]);
                let (flags, expiry, value) = (self.flags(), self.expiry(), self.value(verb == "set"));
                let token = if verb == "cas" { self.pick(&[" {cas}", " {cas}", " 0"]) } else { "" };
                let ending = if self.one_in(20) { "??" } else { "\r\n" };
                return format!("{verb} {key} {flags} {expiry} {}{token}{quiet}\r\n{value}{ending}", value.len());
            }
            8..11 => format!("gets {key}"),
            11 => format!("get {} {key}  none {key}", self.pick(COUNTED_KEYS)),
            12 => format!("{} {} {key}", self.pick(&["gat", "gats"]), self.expiry()),
            13 => format!("touch {key} {}{quiet}", self.expiry()),
            14 => format!("delete {key}{}{quiet}", self.pick(&["", "", " 0", " 5"])),
            15..18 if self.is_counted() => format!("incr {key} {}{quiet}", self.pick(&["0", "1", "958", "-1", "x"])),
            // memcached pads a counter that gets shorter, so it is read as a number and then deleted.
            18 if self.is_counted() => {
                let change = self.pick(&["decr {} 1", "decr {} 50", "incr {} 18446744073709551615"]).replace("{}", key);
                format!("{change}{quiet}\r\nincr {key} 0\r\nmg {key} f t\r\ndelete {key}")
            }
            _ if self.one_in(15) => format!("flush_all{}{quiet}", self.pick(&["", " 0"])),
            _ => self.pick(&["GET {}", "stats bogus", "verbosity 0", "touch {} x", "gat x {}"]).replace("{}", key),
        };
        line + self.pick(&["\r\n", "\r\n", "\n"])
    }

    /// Some of `choices`, in any order, each after a space.
    fn some(&mut self, choices: &[&str]) -> String {
        let mut chosen: Vec<_> =
            choices.iter().filter(|flag| !flag.is_empty() && self.dice.random_ratio(1, 3)).collect();
        chosen.shuffle(&mut self.dice);
        chosen.iter().flat_map(|flag| [" ", flag]).collect()
    }

    fn meta(&mut self) -> String {
        let key = self.key;
        let (touch, create) = (format!("T{}", self.lasting_expiry()), format!("N{}", self.lasting_expiry()));
        let marked = |flag| if COUNTED_KEYS.contains(&key) { "" } else { flag };
        let (invalidate, recache, vivify) = (marked("I"), marked(self.pick(&["R5000", "R25000"])), marked(&create));
        match self.dice.random_range(0..12) {
            0..3 => {
                format!("mg {key}{}\r\n", self.some(&["v", "c", "f", "k", "s", "t", "q", "u", "O1", &touch, recache]))
            }
            3 => format!("mg {key}{} t\r\n", self.some(&["v", "c", "s", "Px", "Ly", &touch, recache, vivify])),
            4..7 => {
                let mode = self.pick(&["", "", " MS", " ME", " MR", " MA", " MP"]);
                let (flags, expiry) = (format!("F{}", self.flags()), format!("T{}", self.expiry()));
                let flags = self.some(&["c", "k", "q", "Oab", "C{cas}", &flags, &expiry, invalidate]);
                // Of an oversized `ms`, memcached removes the old value in every mode.
                let value = if matches!(mode, "" | " MS") && !flags.contains('C') {
                    self.value(true)
                } else {
                    self.pick(VALUES).into()
                };
                format!("ms {key} {}{mode}{flags}\r\n{value}\r\n", value.len())
            }
            7 => format!("md {key}{}\r\n", self.some(&["k", "q", "O2", "C{cas}", &touch, invalidate])),
            8..10 if self.is_counted() => {
                let either = self.pick(&["q", &create]).to_owned();
                format!("ma {key} J7{} t\r\n", self.some(&["v", "c", "k", "O3", "D95", "M+", "C{cas}", &either]))
            }
            10 if self.is_counted() => format!("ma {key} MD v{}\r\nmd {key}\r\n", self.some(&["D50", "c", "C{cas}"])),
            8..11 => format!("md {key} I{}\r\n", self.some(&["q", "C{cas}", &touch])),
            _ => format!("mg {key} {}\r\n", self.pick(&["z", "v v", "Tx", "O123456789012345678901234567890123"])),
        }
    }

    fn binary(&mut self) -> Vec<Packet> {
        let expiry = if self.one_in(8) { 2_592_001 } else { self.lasting_expiry() }.to_be_bytes();
        let with_cas = self.one_in(4);
        let packet = |opcode| Packet { opcode, ..Packet::default() };
        vec![match self.dice.random_range(0..14) {
            0..3 => packet(self.pick(&[0x00, 0x09, 0x0c, 0x0d])),
            3..7 => {
                let opcode = self.pick(&[0x01, 0x01, 0x11, 0x02, 0x12, 0x03, 0x13]);
                let value = if with_cas { self.pick(VALUES).into() } else { self.value(opcode & 0x0f == 1) };
                Packet { with_cas, extras: [self.flags().to_be_bytes(), expiry].concat(), value, ..packet(opcode) }
            }
            7 => Packet { with_cas, value: self.value(false), ..packet(self.pick(&[0x0e, 0x0f, 0x19, 0x1a])) },
            8 => Packet { with_cas, ..packet(self.pick(&[0x04, 0x14])) },
            9 => Packet { extras: expiry.into(), ..packet(self.pick(&[0x1c, 0x1d, 0x1e, 0x23, 0x24])) },
            10..13 if self.is_counted() => {
                let (opcode, expiry) = (self.pick(&[0x05, 0x05, 0x15, 0x06, 0x16]), self.pick(&[expiry, [0xff; 4]]));
                let extras = [&self.pick(&[0u64, 1, 60]).to_be_bytes()[..], &5u64.to_be_bytes(), &expiry].concat();
                let count = Packet { with_cas, extras, ..packet(opcode) };
                if opcode & 0x0f == 6 {
                    return vec![count, packet(0x04)];
                }
                count
            }
            _ if self.one_in(15) => Packet { keyless: true, ..packet(self.pick(&[0x08, 0x18])) },
            _ => Packet { keyless: true, ..packet(0x50) },
        }]
    }
}
