//! The classic text protocol, and the lines that it shares with the meta protocol.

use roundel_ring::PARTITIONS;

use super::words::{self, Words, signed, unsigned};
use super::{
    Action, Listing, MAX_LINE, MAX_LOGIN, MAX_RETRIEVAL_LINE, Need, Output, Reader, Refusal, Reply, Step, Stop, Upload,
    Voice,
};
use crate::command::{Atomic, Cause, Command, Count, Expiry, Failure, Get, Item, MAX_KEY, Op, Outcome, Touch};

const BAD_EXPIRY: Refusal = Refusal::Malformed("invalid exptime argument");

/// A `get`, `gets`, `gat` or `gats`.
#[derive(Clone, Copy, Debug)]
pub struct Retrieval {
    with_cas: bool,
    touch: Option<Expiry>,
    /// What remains of its line, when it runs over into another batch.
    pub bytes_left: usize,
}

/// The ways to write a value, in any protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Set,
    Add,
    Replace,
    Append,
    Prepend,
    Cas,
}

impl Mode {
    /// `expected` is the token for a cas, and for an append or prepend zero or a token.
    #[inline]
    pub fn op(self, item: Item<&[u8]>, expected: u64) -> Op<'_> {
        let concat = |in_front| Op::Atomic(Atomic::Concat { item, in_front, create: false, expected });
        match self {
            Self::Set => Op::Set(item),
            Self::Add => Op::Atomic(Atomic::Add(item)),
            Self::Replace => Op::Atomic(Atomic::Replace(item)),
            Self::Append => concat(false),
            Self::Prepend => concat(true),
            Self::Cas => Op::Atomic(Atomic::Cas { item, expected, accept_older: false }),
        }
    }
}

impl<'a> Reader<'a, '_> {
    #[inline]
    pub(super) fn text_request(&mut self) -> Step<'a> {
        if let Some(retrieval) = self.decoder.unfinished {
            self.decoder.unfinished = None;
            let line = self.take(retrieval.bytes_left)?;
            self.retrieve(retrieval, Words(without_ending(line)), true);
            return Ok(());
        }
        let mut words = Words(self.line()?);
        let verb = words.next().unwrap_or_default();
        if self.rules.rights.is_stranger() {
            return self.before_login(verb, words);
        }
        match verb {
            b"get" => self.get(false, false, words),
            b"set" => return self.store(Mode::Set, words),
            b"mg" => self.meta_get(words),
            b"ms" => return self.meta_set(words),
            b"md" => self.meta_delete(words),
            b"ma" => self.meta_count(words),
            b"me" => self.meta_debug(words),
            b"mn" => self.batch.say(Reply::Fixed("MN\r\n")),
            b"gets" => self.get(true, false, words),
            b"gat" => self.get(false, true, words),
            b"gats" => self.get(true, true, words),
            b"add" => return self.store(Mode::Add, words),
            b"replace" => return self.store(Mode::Replace, words),
            b"append" => return self.store(Mode::Append, words),
            b"prepend" => return self.store(Mode::Prepend, words),
            b"cas" => return self.store(Mode::Cas, words),
            b"incr" => self.keyed(words, |words| count(false, words)),
            b"decr" => self.keyed(words, |words| count(true, words)),
            b"delete" => self.keyed(words, delete),
            b"touch" => {
                let now = self.rules.now;
                self.keyed(words, |words| {
                    let expiry = Expiry::from_exptime(signed(argument(words)?).ok_or(BAD_EXPIRY)?, now);
                    Ok(Atomic::Touch(Touch { expiry, omit_value: true, ..Touch::default() }))
                });
            }
            _ => return self.keyless(verb, words),
        }
        Ok(())
    }

    /// The next line, without its ending.
    #[inline]
    fn line(&mut self) -> Step<'a, &'a [u8]> {
        let end_within = |limit: usize| memchr::memchr(b'\n', &self.rest[..self.rest.len().min(limit)]);
        let mut limit = MAX_LINE;
        let mut end = end_within(limit);
        if end.is_none() && self.rest.len() >= limit && !self.rules.rights.is_stranger() {
            let verb = Words(&self.rest[..limit]).next();
            if let Some(b"get" | b"gets" | b"gat" | b"gats") = verb {
                limit = MAX_RETRIEVAL_LINE;
                end = end_within(limit);
            }
        }
        let refusal = match end {
            Some(end) => return self.take(end + 1).map(without_ending),
            None if self.rest.len() >= limit => Refusal::Malformed("line too long"),
            None if self.rules.no_room => Refusal::Failed(Failure::NotApplied(Cause::Overloaded)),
            None => return Err(Stop::Starved(Need { bytes: limit, or_line_end: true })),
        };
        self.refuse(Voice::TEXT, refusal);
        Err(Stop::Close)
    }

    #[inline]
    fn get(&mut self, with_cas: bool, touches: bool, mut words: Words<'a>) {
        let touch = match touches.then(|| words.next().map(|word| self.expiry(word))) {
            None => None,
            Some(Some(Some(expiry))) => Some(expiry),
            Some(Some(None)) => return self.refuse(Voice::TEXT, BAD_EXPIRY),
            Some(None) => return self.refuse(Voice::TEXT, Refusal::BAD_LINE),
        };
        self.retrieve(Retrieval { with_cas, touch, bytes_left: 0 }, words, false);
    }

    /// Adds as many of `keys` as the batch has room for. One bad key refuses them all.
    fn retrieve(&mut self, retrieval: Retrieval, mut keys: Words<'a>, resumed: bool) {
        let Retrieval { with_cas, touch, .. } = retrieval;
        let rights = self.rules.rights;
        let check =
            |key: &[u8]| if key.len() > MAX_KEY { Err(Refusal::BAD_LINE) } else { rights.check(key, touch.is_some()) };
        self.narrow_window_if(touch.is_some());
        let room = self.rules.window.saturating_sub(self.batch.retrievals).max(1);
        let commands = &mut self.batch.commands;
        let (first, line_end) = (commands.len(), keys.0.as_ptr_range().end.addr());
        let mut verdict = Ok(());
        while commands.len() - first < room
            && verdict.is_ok()
            && let Some(key) = keys.key()
        {
            verdict = check(key);
            let op = match touch {
                None => Op::Get(Get::default()),
                Some(expiry) => Op::Atomic(Atomic::Touch(Touch { expiry, ..Touch::default() })),
            };
            commands.push(Command { key: key.into(), op, quorum: None });
        }
        let (added, last) = (commands.len() - first, keys.at_most(0));
        if !resumed {
            verdict =
                if added == 0 { Err(Refusal::BAD_LINE) } else { verdict.and_then(|()| { keys }.try_for_each(check)) };
        }
        if let Err(refusal) = verdict {
            commands.truncate(first);
            return self.refuse(Voice::TEXT, refusal);
        }
        self.batch.retrievals += added;
        self.batch.say(Reply::Values { keys: added, with_cas, last });
        if !last {
            // Step back to the first key left out.
            let bytes_left = keys.0.len() + (self.rest.as_ptr().addr() - line_end);
            self.rest = &self.request[self.request.len() - self.rest.len() - bytes_left..];
            self.decoder.unfinished = Some(Retrieval { bytes_left, ..retrieval });
        }
    }

    /// `<key> <flags> <exptime> <bytes> [<token>] [noreply]`, then the data block.
    #[inline]
    fn store(&mut self, mode: Mode, mut words: Words<'a>) -> Step<'a> {
        let key = words.key().filter(|key| key.len() <= MAX_KEY);
        let flags = words.next().and_then(unsigned);
        let expiry = words.next().and_then(|word| self.expiry(word));
        let length = words.next().and_then(words::length);
        let quiet = words.strip_noreply();
        let voice = Voice::Text { quiet };
        let expected = if mode == Mode::Cas { words.next().and_then(unsigned) } else { Some(0) };
        // memcached ignores any other word where `noreply` could be.
        let ends = words.at_most(usize::from(!quiet));
        let (Some(key), Some(flags), Some(expiry), Some(length), Some(expected), true) =
            (key, flags, expiry, length, expected, ends)
        else {
            self.refuse_upload(length, voice, Refusal::BAD_LINE);
            return Ok(());
        };
        if let Some(value) = self.value(Upload { key, length, overwrites: mode == Mode::Set, voice })? {
            let op = mode.op(Item { value, flags, expiry, ..Item::default() }, expected);
            self.batch.push(Command { key: key.into(), op, quorum: None }, Reply::Text { quiet });
        }
        Ok(())
    }

    /// Refuses a line, and throws away the data block that it announced.
    pub(super) fn refuse_upload(&mut self, length: Option<usize>, voice: Voice, refusal: Refusal) {
        self.decoder.skip = length.map_or(0, |length| length + 2);
        self.refuse(voice, refusal);
    }

    /// `<key> <arguments> [noreply]`.
    #[inline]
    fn keyed(&mut self, mut words: Words<'a>, parse: impl FnOnce(Words<'a>) -> Result<Atomic<'a>, Refusal>) {
        let key = words.key().filter(|key| key.len() <= MAX_KEY).ok_or(Refusal::BAD_LINE);
        let quiet = words.strip_noreply();
        let voice = Voice::Text { quiet };
        match key.and_then(|key| Ok(Command { key: key.into(), op: Op::Atomic(parse(words)?), quorum: None })) {
            Ok(command) => self.submit(command, Reply::Text { quiet }, voice),
            Err(refusal) => self.refuse(voice, refusal),
        }
    }

    #[cold]
    fn keyless(&mut self, verb: &[u8], mut words: Words<'a>) -> Step<'a> {
        let quiet = matches!(verb, b"flush_all" | b"verbosity") && words.strip_noreply();
        let voice = Voice::Text { quiet };
        let everything = |form| Action::List { form, partitions: 0..PARTITIONS as u16, prefix: Vec::new() };
        let mut say = |reply| {
            self.batch.say(reply);
            Ok(())
        };
        let action = match (verb, &words.take(5).collect::<Vec<_>>()[..]) {
            (b"quit", _) => return Err(Stop::Close),
            (b"version", _) => return say(Reply::Version),
            (b"verbosity", [level] | [level, _]) if unsigned::<u32>(level).is_some() => {
                return say(Reply::Fixed(if quiet { "" } else { "OK\r\n" }));
            }
            (b"flush_all", []) => Ok(Action::Flush { at: None }),
            (b"flush_all", [delay] | [delay, _]) => {
                signed(delay).map(|delay| Action::flush(delay, self.rules.now)).ok_or(BAD_EXPIRY)
            }
            // Every item is in slab class 1.
            (b"stats", [b"cachedump", class, limit]) => match (unsigned::<u8>(class), unsigned(limit)) {
                (Some(1), Some(0)) => Ok(everything(Listing::Cachedump { limit: usize::MAX })),
                (Some(1), Some(limit)) => Ok(everything(Listing::Cachedump { limit })),
                (Some(_), Some(_)) => return say(Reply::Fixed("END\r\n")),
                _ => Err(Refusal::BAD_LINE),
            },
            (b"stats", groups) => Action::stats(groups.first().unwrap_or(&&[][..])).ok_or(Refusal::UnknownCommand),
            (b"lru_crawler", [b"metadump", classes]) => {
                if !classes.split(|&byte| byte == b',').any(|class| matches!(class, b"all" | b"hash" | b"1")) {
                    return say(Reply::Fixed("END\r\n"));
                }
                Ok(everything(Listing::Metadump))
            }
            (b"config", [b"get", b"cluster"]) => Ok(Action::Discover),
            (b"mr", []) => Ok(Action::Ring { known: None }),
            (b"mr", [epoch]) => {
                unsigned(epoch).map(|epoch| Action::Ring { known: Some(epoch) }).ok_or(Refusal::BAD_LINE)
            }
            (b"mk", [first, count, flags @ ..]) => super::meta::listing(first, count, flags).ok_or(Refusal::BAD_LINE),
            (b"" | b"verbosity" | b"flush_all" | b"mr" | b"mk", _) => Err(Refusal::BAD_LINE),
            // A web page can make a browser send this, with commands in its body.
            (_, [.., last]) if last.starts_with(b"HTTP/") => return Err(Stop::Close),
            _ => Err(Refusal::UnknownCommand),
        };
        action.map(|action| Err(Stop::Control(action, voice))).unwrap_or_else(|refusal| {
            self.refuse(voice, refusal);
            Ok(())
        })
    }

    /// A client logs in with a `set` of any key to `<user> <password>`.
    #[cold]
    fn before_login(&mut self, verb: &[u8], mut words: Words<'a>) -> Step<'a> {
        let quiet = words.strip_noreply();
        let voice = Voice::Text { quiet };
        let length = match verb {
            b"quit" => return Err(Stop::Close),
            b"set" | b"add" | b"replace" | b"append" | b"prepend" | b"cas" => words.nth(3).and_then(words::length),
            b"ms" => words.nth(1).and_then(words::length),
            _ => None,
        };
        match (verb, length) {
            (b"set", Some(length @ ..=MAX_LOGIN)) => {
                let login = self.take(length + 2)?.strip_suffix(b"\r\n").unwrap_or_default();
                // With no space it is a value from a client that knows nothing of logins: keep it out of the log.
                if let Some(space) = memchr::memchr(b' ', login) {
                    return Err(Stop::Control(
                        Action::Login { user: &login[..space], password: &login[space + 1..] },
                        voice,
                    ));
                }
                self.refuse(voice, Refusal::BAD_LOGIN);
            }
            _ => self.refuse_upload(length, voice, Refusal::NO_LOGIN),
        }
        Ok(())
    }
}

#[inline]
fn without_ending(line: &[u8]) -> &[u8] {
    match line {
        [text @ .., b'\r', b'\n'] | [text @ .., b'\n'] | text => text,
    }
}

/// The one argument after a key. memcached ignores any other word where `noreply` could be.
#[inline]
fn argument(mut words: Words<'_>) -> Result<&[u8], Refusal> {
    words.next().filter(|_| words.at_most(1)).ok_or(Refusal::BAD_LINE)
}

#[inline]
fn count(down: bool, words: Words<'_>) -> Result<Atomic<'_>, Refusal> {
    let delta = unsigned(argument(words)?).ok_or(Refusal::Malformed("invalid numeric delta argument"))?;
    Ok(Atomic::Count(Count { delta, down, ..Count::default() }))
}

/// Old clients send a delay, which must be zero.
fn delete(mut words: Words<'_>) -> Result<Atomic<'_>, Refusal> {
    if matches!(words.next(), None | Some(b"0")) && words.at_most(0) {
        Ok(Atomic::Delete { expected: None })
    } else {
        Err(Refusal::Malformed("bad command line format.  Usage: delete <key> [noreply]"))
    }
}

/// Writes the hits of a get, up to the first key that failed. `last` says that the line has no keys beyond these.
#[inline]
pub fn values(
    commands: &[Command<'_>],
    outcomes: &[Outcome],
    with_cas: bool,
    last: bool,
    out: &mut Output,
) -> Result<(), Failure> {
    for (at, (command, outcome)) in commands.iter().zip(outcomes).enumerate() {
        match outcome {
            Outcome::Hit { item, .. } => {
                out.put(b"VALUE ").put(&command.key).put(b" ").number(item.flags.into());
                out.put(b" ").number(item.value.len() as u64);
                if with_cas {
                    out.put(b" ").number(item.cas);
                }
                out.put(b"\r\n").value(&item.value).put(b"\r\n");
            }
            // The later keys of a `gat` may have been touched, and the client will not hear of them.
            Outcome::Failed(Failure::NotApplied(cause))
                if matches!(command.op, Op::Atomic(_)) && !(last && at + 1 == commands.len()) =>
            {
                return Err(Failure::Unknown(*cause));
            }
            Outcome::Failed(failure) => return Err(*failure),
            _ => {}
        }
    }
    Ok(())
}

/// Answers any command but a get.
#[inline]
pub fn status(outcome: &Outcome, out: &mut Output) {
    match outcome {
        Outcome::Stored { .. } | Outcome::Joined { .. } => _ = out.put(b"STORED\r\n"),
        Outcome::NotStored => _ = out.put(b"NOT_STORED\r\n"),
        Outcome::Exists => _ = out.put(b"EXISTS\r\n"),
        Outcome::Miss => _ = out.put(b"NOT_FOUND\r\n"),
        Outcome::Deleted => _ = out.put(b"DELETED\r\n"),
        Outcome::Hit { .. } | Outcome::Won { .. } => _ = out.put(b"TOUCHED\r\n"),
        Outcome::Counted { value, .. } => _ = out.number(*value).put(b"\r\n"),
        Outcome::NotNumeric => Voice::TEXT.refuse(Refusal::NotNumeric, out),
        Outcome::Failed(failure) => Voice::TEXT.refuse(Refusal::Failed(*failure), out),
    }
}
