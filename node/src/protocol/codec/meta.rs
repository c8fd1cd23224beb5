//! The meta protocol, with Roundel's own flags `Q` and `e` and the arguments of `mk`.
//!
//! Flags are read twice: once to build the command, and again to answer in the order asked.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use roundel_ring::PARTITIONS;

use super::text::Mode;
use super::words::{self, Words, signed, unsigned};
use super::{Action, Listing, Output, Reader, Refusal, Reply, Step, Upload, Voice};
use crate::command::{Atomic, Command, Count, Expiry, Get, Invalidate, Item, MAX_KEY, Op, Outcome, Touch, UnixSeconds};
use crate::settings::Quorum;

const MAX_OPAQUE: usize = 31;
const BAD_TOKEN: Refusal = Refusal::Malformed("bad token in command line format");

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Get,
    Set,
    Delete,
    Count,
    Debug,
}

/// A set of flag letters.
#[derive(Clone, Copy, Debug, Default)]
struct Letters(u64);

impl Letters {
    /// `P` and `L` are hints for proxies. Like flags meant for another command, they are ignored.
    const KNOWN: Self = Self::of(b"bcefhklqstuvxCDEFIJLMNOPQRT");

    #[inline]
    const fn of(letters: &[u8]) -> Self {
        match letters {
            [] => Self(0),
            [letter, rest @ ..] => Self(Self::bit(*letter) | Self::of(rest).0),
        }
    }

    #[inline]
    const fn bit(letter: u8) -> u64 {
        if letter >> 6 == 1 { 1 << (letter & 63) } else { 0 }
    }

    #[inline]
    fn has(self, letter: u8) -> bool {
        self.0 & Self::bit(letter) != 0
    }
}

/// The flags of a request, with their tokens read.
#[derive(Default)]
struct Flags {
    letters: Letters,
    /// Those that come before `T`.
    before_touch: Letters,
    /// `T`
    expiry: Option<Expiry>,
    /// `N`
    create: Option<Expiry>,
    /// `R`
    win_before: UnixSeconds,
    /// `C`
    expected: Option<u64>,
    /// `E`
    cas: u64,
    /// `F`
    client_flags: u32,
    /// `D`
    delta: Option<u64>,
    /// `J`
    initial: u64,
    /// `M`
    mode: Option<u8>,
    /// `Q`
    quorum: Option<Quorum>,
}

impl Flags {
    #[inline]
    fn read(&mut self, words: Words<'_>, now: UnixSeconds) -> Result<(), Refusal> {
        let expiry = |token| signed(token).map(|exptime| Expiry::from_exptime(exptime, now)).ok_or(BAD_TOKEN);
        for word in words {
            let (letter, token) = (word[0], &word[1..]);
            if !Letters::KNOWN.has(letter) {
                return Err(Refusal::Malformed("invalid flag"));
            } else if self.letters.has(letter) {
                return Err(Refusal::Malformed("duplicate flag"));
            }
            match (letter, token) {
                (b'a'.., _) => {}
                (b'T', _) => (self.expiry, self.before_touch) = (Some(expiry(token)?), self.letters),
                (b'N', _) => self.create = Some(expiry(token)?),
                (b'R', _) => self.win_before = expiry(token)?.0,
                (b'C', _) => self.expected = Some(unsigned(token).ok_or(BAD_TOKEN)?),
                (b'E', _) => self.cas = unsigned(token).ok_or(BAD_TOKEN)?,
                (b'F', _) => self.client_flags = unsigned(token).ok_or(Refusal::BAD_LINE)?,
                (b'D', _) => self.delta = Some(unsigned(token).ok_or(BAD_TOKEN)?),
                (b'J', _) => self.initial = unsigned(token).ok_or(BAD_TOKEN)?,
                (b'M', [mode]) => self.mode = Some(*mode),
                (b'M', _) => return Err(Refusal::Malformed("incorrect length for M token")),
                (b'O', _) if token.len() > MAX_OPAQUE => return Err(Refusal::Malformed("opaque token too long")),
                (b'Q', _) => self.quorum = Some(quorum(token)?),
                _ => {}
            }
            self.letters.0 |= Letters::bit(letter);
        }
        Ok(())
    }

    #[inline]
    fn has(&self, letter: u8) -> bool {
        self.letters.has(letter)
    }

    /// The expiry of an item created on a miss. Flags act in order, so the later of `N` and `T` sets it.
    #[inline]
    fn created_expiry(&self) -> Option<Expiry> {
        if self.before_touch.has(b'N') { self.expiry } else { self.create }
    }

    #[inline]
    fn key<'a>(&self, word: &'a [u8]) -> Result<Cow<'a, [u8]>, Refusal> {
        let key = match self.has(b'b') {
            true => Cow::Owned(BASE64_STANDARD.decode(word).map_err(|_| Refusal::Malformed("error decoding key"))?),
            false => Cow::Borrowed(word),
        };
        if (1..=MAX_KEY).contains(&key.len()) { Ok(key) } else { Err(Refusal::BAD_LINE) }
    }
}

fn quorum(token: &[u8]) -> Result<Quorum, Refusal> {
    let quorum = str::from_utf8(token).ok().and_then(|word| word.parse().ok());
    quorum.ok_or(Refusal::Malformed("Q takes one, quorum, all, a number from 1, or on ms any"))
}

impl<'a> Reader<'a, '_> {
    pub(super) fn meta_get(&mut self, words: Words<'a>) {
        // To win an item is to write to it.
        let may_win = self.rules.rights.may_write();
        self.meta(Verb::Get, words, |flags| {
            if flags.quorum == Some(Quorum::Any) {
                return Err(Refusal::Malformed("Qany is for writes only"));
            }
            let (win_before, create) = (flags.win_before, flags.created_expiry());
            let get = Get { peek: flags.has(b'u'), may_win, win_before, create, cas: flags.cas };
            let Some(expiry) = flags.expiry else { return Ok(Op::Get(get)) };
            Ok(Op::Atomic(Atomic::Touch(Touch {
                get,
                expiry,
                omit_value: !flags.has(b'v') && !flags.has(b's'),
                show_old_expiry: flags.before_touch.has(b't'),
                win_by_new_expiry: !flags.before_touch.has(b'R'),
            })))
        });
    }

    pub(super) fn meta_debug(&mut self, words: Words<'a>) {
        self.meta(Verb::Debug, words, |_| Ok(Op::Get(Get { peek: true, ..Get::default() })));
    }

    pub(super) fn meta_delete(&mut self, words: Words<'a>) {
        self.meta(Verb::Delete, words, |flags| {
            let (expected, stale) = (flags.expected, flags.has(b'I'));
            let empty = flags.has(b'x').then_some(flags.client_flags);
            Ok(Op::Atomic(if stale || empty.is_some() {
                Atomic::Invalidate(Invalidate { expected, stale, empty, expiry: flags.expiry, cas: flags.cas })
            } else {
                Atomic::Delete { expected }
            }))
        });
    }

    pub(super) fn meta_count(&mut self, words: Words<'a>) {
        self.meta(Verb::Count, words, |flags| {
            Ok(Op::Atomic(Atomic::Count(Count {
                delta: flags.delta.unwrap_or(1),
                down: match flags.mode {
                    None | Some(b'I' | b'+') => false,
                    Some(b'D' | b'-') => true,
                    Some(_) => return Err(Refusal::Malformed("invalid mode for ma M token")),
                },
                expected: flags.expected.unwrap_or(0),
                create: flags.created_expiry(),
                initial: flags.initial,
                expiry: flags.expiry,
                cas: flags.cas,
            })))
        });
    }

    /// `<key> <flags>*`.
    #[inline]
    fn meta(&mut self, verb: Verb, mut words: Words<'a>, build: impl FnOnce(&Flags) -> Result<Op<'a>, Refusal>) {
        let word = words.key().unwrap_or_default();
        let mut flags = Flags::default();
        let read = flags.read(words, self.rules.now);
        match read.and_then(|()| Ok(Command { key: flags.key(word)?, op: build(&flags)?, quorum: flags.quorum })) {
            Ok(command) => {
                let request = Request { verb, key: word, words, letters: flags.letters, length: 0 };
                self.submit(command, Reply::Meta(request), Voice::TEXT);
            }
            Err(refusal) => self.refuse(Voice::TEXT, refusal),
        }
    }

    /// `<key> <bytes> <flags>*`, then the data block.
    pub(super) fn meta_set(&mut self, mut words: Words<'a>) -> Step<'a> {
        let word = words.key().unwrap_or_default();
        let length = words.next().and_then(words::length);
        let mut flags = Flags::default();
        let header = length.ok_or(Refusal::BAD_LINE).and_then(|length| {
            flags.read(words, self.rules.now)?;
            let mode = match (flags.mode, flags.expected) {
                (None | Some(b'S' | b'R'), Some(_)) => Mode::Cas,
                (None | Some(b'S'), None) => Mode::Set,
                (Some(b'R'), None) => Mode::Replace,
                (Some(b'E'), _) => Mode::Add,
                (Some(b'A'), _) => Mode::Append,
                (Some(b'P'), _) => Mode::Prepend,
                _ => return Err(Refusal::Malformed("invalid mode for ms M token")),
            };
            Ok((flags.key(word)?, length, mode))
        });
        let Ok((key, length, mode)) = header.map_err(|refusal| self.refuse_upload(length, Voice::TEXT, refusal)) else {
            return Ok(());
        };
        let upload = Upload { key: &key, length, overwrites: mode == Mode::Set, voice: Voice::TEXT };
        let Some(value) = self.value(upload)? else { return Ok(()) };

        let expiry = flags.expiry.unwrap_or_default();
        let item = Item { value, flags: flags.client_flags, expiry, cas: flags.cas, ..Item::default() };
        let mut op = mode.op(item, flags.expected.unwrap_or(0));
        match &mut op {
            Op::Atomic(Atomic::Cas { accept_older, .. }) => *accept_older = flags.has(b'I'),
            Op::Atomic(Atomic::Concat { item, create, .. }) => {
                (item.expiry, *create) = (flags.create.unwrap_or_default(), flags.create.is_some());
            }
            _ => {}
        }
        let request = Request { verb: Verb::Set, key: word, words, letters: flags.letters, length: length as u32 };
        self.batch.push(Command { key, op, quorum: flags.quorum }, Reply::Meta(request));
        Ok(())
    }
}

/// `mk <first partition> <count> [v] [p<base64 prefix>]`.
pub fn listing(first: &[u8], count: &[u8], flags: &[&[u8]]) -> Option<Action<'static>> {
    let first: u16 = unsigned(first)?;
    let end = first.checked_add(unsigned(count)?).filter(|&end| usize::from(end) <= PARTITIONS)?;
    let (mut values, mut prefix) = (false, None);
    for &flag in flags {
        match flag {
            b"v" if !values => values = true,
            [b'p', token @ ..] if prefix.is_none() => prefix = Some(BASE64_STANDARD.decode(token).ok()?),
            _ => return None,
        }
    }
    Some(Action::List { form: Listing::Keys { values }, partitions: first..end, prefix: prefix.unwrap_or_default() })
}

/// What is kept of a request to answer it.
#[derive(Debug)]
pub struct Request<'a> {
    verb: Verb,
    /// As it was sent, so in base64 with the `b` flag.
    key: &'a [u8],
    words: Words<'a>,
    letters: Letters,
    /// Of the value that `ms` sent.
    length: u32,
}

impl Request<'_> {
    #[inline]
    pub fn answer(&self, outcome: &Outcome, now: UnixSeconds, out: &mut Output) {
        let quiet = self.letters.has(b'q');
        let stored = |cas, length, out: &mut Output| {
            self.returned(out, |letter| match letter {
                b'c' => Some(Some(cas)),
                b's' => Some(Some(length)),
                _ => None,
            });
        };
        let unchanged = |code: &str, out: &mut Output| {
            self.returned(out.put(code), |letter| (letter == b'c' && self.verb == Verb::Set).then_some(Some(0)));
        };
        match *outcome {
            Outcome::Hit { ref item, fetched } => return self.found(item, fetched, false, now, out),
            Outcome::Won { ref item, created } => return self.found(item, !created, true, now, out),
            Outcome::Miss if self.verb == Verb::Get && quiet => return,
            Outcome::Miss if self.verb == Verb::Get => unchanged("EN", out),
            Outcome::Miss if self.verb == Verb::Debug => _ = out.put("EN"),
            Outcome::Miss => unchanged("NF", out),
            Outcome::NotStored => unchanged("NS", out),
            Outcome::Exists => unchanged("EX", out),
            Outcome::NotNumeric => return Voice::TEXT.refuse(Refusal::NotNumeric, out),
            Outcome::Failed(failure) => return Voice::TEXT.refuse(Refusal::Failed(failure), out),
            _ if quiet => return,
            Outcome::Stored { cas } => stored(cas, self.length.into(), out.put(b"HD")),
            Outcome::Joined { cas, length } => stored(cas, length, out.put(b"HD")),
            Outcome::Deleted => unchanged("HD", out),
            Outcome::Counted { value, cas, expiry, .. } => {
                self.code(value.checked_ilog10().unwrap_or(0) as usize + 1, out);
                self.returned(out, |letter| match letter {
                    b'c' => Some(Some(cas)),
                    b't' => Some(seconds_left(expiry, now)),
                    _ => None,
                });
                if self.letters.has(b'v') {
                    out.put(b"\r\n").number(value);
                }
            }
        }
        out.put(b"\r\n");
    }

    #[inline]
    fn found(&self, item: &Item<Bytes>, fetched: bool, won: bool, now: UnixSeconds, out: &mut Output) {
        if self.verb == Verb::Debug {
            let left = seconds_left(item.expiry, now).map_or(-1, |left| left as i64);
            let (age, cas, fetch) = (item.age(now), item.cas, if fetched { "yes" } else { "no" });
            out.put("ME ").put(self.key);
            return write!(out, " exp={left} la={age} cas={cas} fetch={fetch} cls=1 size={}\r\n", item.value.len());
        }
        self.code(item.value.len(), out);
        self.returned(out, |letter| match letter {
            b'c' if self.holds_only_short_tokens() => Some(Some(item.short_cas())),
            b'c' => Some(Some(item.cas)),
            b'e' => Some(Some(item.expiry.0.into())),
            b'f' => Some(Some(item.flags.into())),
            b'h' => Some(Some(fetched.into())),
            b'l' => Some(Some(item.age(now).into())),
            b's' => Some(Some(item.value.len() as u64)),
            b't' => Some(seconds_left(item.expiry, now)),
            _ => None,
        });
        for (applies, flag) in [(item.claimed && !won, b" Z"), (item.stale, b" X"), (won, b" W")] {
            if applies {
                out.put(flag);
            }
        }
        if self.letters.has(b'v') {
            out.put(b"\r\n").value(&item.value);
        }
        out.put(b"\r\n");
    }

    /// meta-memcache drops a token of more than 32 bits, and its compare-and-swap then overwrites without
    /// a word. It is known by the flags of its reads, which it always sends in this order.
    fn holds_only_short_tokens(&self) -> bool {
        memchr::memmem::find(self.words.0, b" f c v t l h").is_some()
    }

    #[inline]
    fn code(&self, length: usize, out: &mut Output) {
        if self.letters.has(b'v') {
            out.put(b"VA ").number(length as u64);
        } else {
            out.put(b"HD");
        }
    }

    /// Writes the flags that go back. `number` gives `None` for a flag that does not, and `Some(None)` for -1.
    #[inline]
    fn returned(&self, out: &mut Output, number: impl Fn(u8) -> Option<Option<u64>>) {
        if self.letters.0 & const { Letters::of(b"cefhklstO").0 } == 0 {
            return;
        }
        for word in self.words {
            match word[0] {
                b'O' => out.put(b" ").put(word),
                b'k' if self.letters.has(b'b') => out.put(b" k").put(self.key).put(b" b"),
                b'k' => out.put(b" k").put(self.key),
                letter => match number(letter) {
                    Some(Some(number)) => out.put([b' ', letter]).number(number),
                    Some(None) => out.put([b' ', letter, b'-', b'1']),
                    None => continue,
                },
            };
        }
    }
}

/// `None` for an item that never expires.
#[inline]
fn seconds_left(expiry: Expiry, now: UnixSeconds) -> Option<u64> {
    (expiry != Expiry::NEVER).then(|| expiry.0.saturating_sub(now).into())
}
