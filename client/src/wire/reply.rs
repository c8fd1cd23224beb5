//! Replies, cut from the front of a connection's input.
//!
//! A reply is consumed whole or not at all. Anything unknown is an error that ends the connection,
//! because after it no reply could be matched with its request.

use std::collections::BTreeMap;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::{Buf, Bytes, BytesMut};
use roundel_ring::{ClusterId, Epoch};

use crate::{Cas, Cause, Entry, Error, Expiry};

const LONGEST_LINE: usize = 8 << 10;
/// memcached's own ceiling for a value, which is above Roundel's.
const LARGEST_BLOCK: usize = 1 << 30;
const MOST_LINES: usize = 1 << 16;
/// Smaller values are copied out, so that keeping one does not keep a whole input buffer alive.
const SHARE_FROM: usize = 32 << 10;

#[derive(Debug, PartialEq)]
pub(crate) enum Reply {
    Meta(Meta),
    /// `OK` or `STORED`.
    Done,
    /// `ERROR`: the server has no such command.
    Unsupported,
    Failed(Error),
    Ring(Box<Topology>),
    Stats(BTreeMap<String, String>),
    Entry(Entry),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Code {
    #[default]
    Success,
    Missing,
    NotStored,
    Exists,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Meta {
    pub code: Code,
    pub value: Bytes,
    pub flags: u32,
    pub cas: Cas,
    pub ttl: Option<u32>,
    pub unix_expiry: Option<u32>,
    /// This caller is the one to compute the value.
    pub won: bool,
    /// Another caller is computing it.
    pub claimed: bool,
    pub stale: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Topology {
    pub cluster: ClusterId,
    pub epoch: Epoch,
    /// In ring order: the client address if there is one, and whether the member is up.
    pub members: Vec<(Option<String>, bool)>,
    /// Empty if the request named this epoch.
    pub ring: Bytes,
}

enum Stop {
    Incomplete,
    Malformed,
}

impl Reply {
    /// Takes the first reply from `input`, or nothing if it has not all arrived. A scan's entries
    /// do not say whether a value follows them, so `scanned_values` does.
    pub fn take(input: &mut BytesMut, scanned_values: bool) -> Result<Option<Self>, Cause> {
        let mut reader = Reader { input, at: 0, block: 0..0, scanned_values };
        let mut reply = match reader.reply() {
            Ok(reply) => reply,
            Err(Stop::Incomplete) => return Ok(None),
            Err(Stop::Malformed) => {
                let start = input[..input.len().min(40)].escape_ascii();
                return Err(Cause::Protocol(format!("expected a memcached reply but got \"{start}\"; check the port")));
            }
        };
        let Reader { at, block, .. } = reader;
        let block = if block.len() >= SHARE_FROM {
            input.split_to(at).freeze().slice(block)
        } else {
            let copy = Bytes::copy_from_slice(&input[block]);
            input.advance(at);
            copy
        };
        match &mut reply {
            Self::Meta(meta) => meta.value = block,
            Self::Entry(entry) => entry.value = block,
            Self::Ring(topology) => topology.ring = block,
            _ => {}
        }
        Ok(Some(reply))
    }

    /// The cause to give when this does not answer the request that it came for.
    pub fn unexpected(&self) -> Cause {
        match self {
            Self::Unsupported => {
                Cause::Refused("it is unknown there; the client needs Roundel, or memcached 1.6".into())
            }
            Self::Failed(error) => error.cause().clone(),
            _ => Cause::Protocol("the server's reply does not fit the command".into()),
        }
    }
}

struct Reader<'a> {
    input: &'a [u8],
    at: usize,
    /// Where the reply's data block lies, if it has one.
    block: std::ops::Range<usize>,
    scanned_values: bool,
}

impl<'a> Reader<'a> {
    fn reply(&mut self) -> Result<Reply, Stop> {
        let (word, rest) = split_word(self.line()?);
        Ok(match word {
            b"VA" => {
                let (length, flags) = split_word(rest);
                self.block(number(length)?)?;
                meta(Code::Success, flags)?
            }
            b"HD" => meta(Code::Success, rest)?,
            b"EN" | b"NF" => meta(Code::Missing, rest)?,
            b"NS" => meta(Code::NotStored, rest)?,
            b"EX" => meta(Code::Exists, rest)?,
            b"IT" => self.entry(rest)?,
            b"RING" => self.ring(rest)?,
            b"STAT" => self.stats(rest)?,
            b"OK" | b"STORED" => Reply::Done,
            b"ERROR" => Reply::Unsupported,
            b"CLIENT_ERROR" => Reply::Failed(Error::NotApplied(Cause::Refused(text(rest)))),
            b"SERVER_ERROR" => Reply::Failed(server_error(&text(rest))),
            _ => return Err(Stop::Malformed),
        })
    }

    fn line(&mut self) -> Result<&'a [u8], Stop> {
        let rest = &self.input[self.at..];
        let Some(end) = memchr::memchr(b'\n', rest) else {
            return Err(if rest.len() > LONGEST_LINE { Stop::Malformed } else { Stop::Incomplete });
        };
        self.at += end + 1;
        Ok(rest[..end].trim_ascii_end())
    }

    fn block(&mut self, length: usize) -> Result<(), Stop> {
        if length > LARGEST_BLOCK {
            return Err(Stop::Malformed);
        }
        self.block = self.at..self.at + length;
        self.at += length + 2;
        match self.input.get(self.block.end..self.at) {
            Some(b"\r\n") => Ok(()),
            Some(_) => Err(Stop::Malformed),
            None => Err(Stop::Incomplete),
        }
    }

    fn entry(&mut self, line: &[u8]) -> Result<Reply, Stop> {
        let [key, flags, expiry, cas, length] = words(line);
        let length = number(length)?;
        if self.scanned_values {
            self.block(length)?;
        }
        Ok(Reply::Entry(Entry {
            key: BASE64.decode(key).map_err(|_| Stop::Malformed)?.into(),
            value: Bytes::new(),
            length,
            flags: number(flags)?,
            expiry: Expiry::from_unix(number(expiry)?),
            cas: Cas(number(cas)?),
        }))
    }

    fn ring(&mut self, line: &[u8]) -> Result<Reply, Stop> {
        let [epoch, count, length, cluster] = words(line);
        let cluster = ClusterId(u64::from_str_radix(&text(cluster), 16).map_err(|_| Stop::Malformed)?);
        let mut members = Vec::new();
        for _ in 0..number::<u16>(count)? {
            let [b"NODE", address, health] = words(self.line()?) else { return Err(Stop::Malformed) };
            members.push(((address != b"-").then(|| text(address)), health == b"up"));
        }
        self.block(number(length)?)?;
        Ok(Reply::Ring(Box::new(Topology { cluster, epoch: Epoch(number(epoch)?), members, ring: Bytes::new() })))
    }

    fn stats(&mut self, mut stat: &'a [u8]) -> Result<Reply, Stop> {
        let mut stats = BTreeMap::new();
        for _ in 0..MOST_LINES {
            let (name, value) = split_word(stat);
            stats.insert(text(name), text(value));
            match split_word(self.line()?) {
                (b"STAT", next) => stat = next,
                (b"END", _) => return Ok(Reply::Stats(stats)),
                _ => break,
            }
        }
        Err(Stop::Malformed)
    }
}

fn meta(code: Code, flags: &[u8]) -> Result<Reply, Stop> {
    let mut meta = Meta { code, ..Meta::default() };
    for flag in flags.split(|&byte| byte == b' ') {
        match flag {
            [b'f', digits @ ..] => meta.flags = number(digits)?,
            // memcached echoes a bare `c` when nothing was stored.
            [b'c', digits @ ..] if code == Code::Success => meta.cas = Cas(number(digits)?),
            b"t-1" => meta.ttl = None,
            [b't', b'-', ..] => meta.ttl = Some(0),
            [b't', digits @ ..] => meta.ttl = Some(number(digits)?),
            [b'e', digits @ ..] => meta.unix_expiry = Some(number(digits)?),
            b"W" => meta.won = true,
            b"Z" => meta.claimed = true,
            b"X" => meta.stale = true,
            _ => {}
        }
    }
    Ok(Reply::Meta(meta))
}

fn server_error(message: &str) -> Error {
    let cause = |reason: &str| match reason.to_owned() {
        reason if reason.contains("out of memory") || reason.contains("disk is full") => Cause::Full(reason),
        reason => Cause::Unavailable(reason),
    };
    if let Some(reason) = message.strip_prefix("not applied: ") {
        Error::NotApplied(cause(reason))
    } else if message.starts_with("object too large") {
        Error::NotApplied(Cause::ValueTooLarge)
    } else if message.starts_with("out of memory storing") {
        Error::NotApplied(cause(message))
    } else {
        Error::OutcomeUnknown(cause(message.strip_prefix("outcome unknown: ").unwrap_or(message)))
    }
}

fn split_word(line: &[u8]) -> (&[u8], &[u8]) {
    line.iter().position(|&byte| byte == b' ').map_or((line, &[]), |space| (&line[..space], &line[space + 1..]))
}

/// The first `N` words; missing ones are empty. Further ones are left for later versions to define.
fn words<const N: usize>(line: &[u8]) -> [&[u8]; N] {
    let mut words = line.split(|&byte| byte == b' ');
    std::array::from_fn(|_| words.next().unwrap_or_default())
}

fn number<T: FromStr>(digits: &[u8]) -> Result<T, Stop> {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).ok_or(Stop::Malformed)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(pieces: std::slice::Chunks<'_, u8>) -> Vec<Reply> {
        let (mut input, mut replies) = (BytesMut::new(), Vec::new());
        for piece in pieces {
            input.extend_from_slice(piece);
            replies.extend(std::iter::from_fn(|| Reply::take(&mut input, true).unwrap()));
        }
        assert!(input.is_empty());
        replies
    }

    #[test]
    fn replies_read_the_same_however_they_are_cut() {
        let stream = b"VA 6 f7 c9 t-1 Z\r\nEN\r\nHD\r\nEN\r\nNS c\r\nIT aw== 1 0 5 2\r\n\r\n\r\n\
            RING 3 2 1 00000000000000ff\r\nNODE a:1 up\r\nNODE - down\r\nx\r\nSTAT pid 1\r\nSTAT a b c\r\nEND\r\n";
        let whole = take_all(stream.chunks(stream.len()));
        assert_eq!(whole.len(), 6);
        let first = Meta { value: "EN\r\nHD".into(), flags: 7, cas: Cas(9), claimed: true, ..Meta::default() };
        assert_eq!(whole[0], Reply::Meta(first));
        for size in 1..stream.len() {
            assert_eq!(take_all(stream.chunks(size)), whole);
        }
    }

    #[test]
    fn nonsense_is_an_error_and_not_a_wait() {
        let endless = "x".repeat(LONGEST_LINE + 1);
        for bad in ["HTTP/1.1 400\r\n", "VA 1\r\nabc\r\n", "VA 18446744073709551615\r\n", "VA\r\n", "\n", &endless] {
            assert!(Reply::take(&mut bad.into(), false).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_server_error_is_not_applied_only_if_it_says_so() {
        assert_eq!(server_error("not applied: no quorum"), Error::NotApplied(Cause::Unavailable("no quorum".into())));
        assert!(server_error("outcome unknown: out of memory storing object").is_outcome_unknown());
        assert!(server_error("something new").is_outcome_unknown());
        assert!(!server_error("not applied: the disk is full").cause().is_transient());
    }
}
