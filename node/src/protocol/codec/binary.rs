//! The binary protocol, with its quiet commands and SASL PLAIN.
//!
//! A packet is a 24-byte header, then extras, a key and a value. Numbers are big-endian.

use bytes::Buf;

use super::text::Mode;
use super::{Action, MAX_LOGIN, Output, Reader, Refusal, Reply, Rights, Step, Stop, Upload, Voice};
use crate::command::{Atomic, Cause, Command, Count, Expiry, Failure, Get, Item, MAX_KEY, Op, Outcome, Touch};
use crate::protocol::VERSION;

pub const REQUEST: u8 = 0x80;
const RESPONSE: u8 = 0x81;
const HEADER: usize = 24;

/// As the expiry of an increment, this means that a missing counter is not to be created.
const DO_NOT_CREATE: u32 = u32::MAX;

#[derive(Clone, Copy)]
enum Status {
    Ok = 0x00,
    NotFound = 0x01,
    Exists = 0x02,
    TooLarge = 0x03,
    Invalid = 0x04,
    NotStored = 0x05,
    NotNumeric = 0x06,
    Denied = 0x20,
    UnknownCommand = 0x81,
    OutOfMemory = 0x82,
    InternalError = 0x84,
    TemporaryFailure = 0x86,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Get { with_key: bool, touches: bool },
    Touch,
    Store(Mode),
    Delete,
    Count { down: bool },
    Flush,
    Stat,
    Noop,
    Version,
    Quit,
    Mechanisms,
    Login,
    Unknown,
}

impl Kind {
    /// What an opcode asks for, and whether it is the quiet form.
    #[inline]
    fn of(opcode: u8) -> (Self, bool) {
        let kind = match opcode {
            0x00 | 0x09 => Self::Get { with_key: false, touches: false },
            0x0c | 0x0d => Self::Get { with_key: true, touches: false },
            0x1d | 0x1e => Self::Get { with_key: false, touches: true },
            0x23 | 0x24 => Self::Get { with_key: true, touches: true },
            0x01 | 0x11 => Self::Store(Mode::Set),
            0x02 | 0x12 => Self::Store(Mode::Add),
            0x03 | 0x13 => Self::Store(Mode::Replace),
            0x0e | 0x19 => Self::Store(Mode::Append),
            0x0f | 0x1a => Self::Store(Mode::Prepend),
            0x04 | 0x14 => Self::Delete,
            0x05 | 0x15 => Self::Count { down: false },
            0x06 | 0x16 => Self::Count { down: true },
            0x07 | 0x17 => Self::Quit,
            0x08 | 0x18 => Self::Flush,
            0x0a => Self::Noop,
            0x0b => Self::Version,
            0x10 => Self::Stat,
            0x1c => Self::Touch,
            0x20 => Self::Mechanisms,
            0x21 | 0x22 => Self::Login,
            _ => Self::Unknown,
        };
        (kind, matches!(opcode, 0x09 | 0x0d | 0x11..=0x1a | 0x1e | 0x24))
    }

    /// Whether a request of this kind can have parts of these lengths.
    #[inline]
    fn fits(self, extras: usize, key: usize, value: usize) -> bool {
        matches!(
            (self, extras, key, value),
            (Self::Get { touches: false, .. } | Self::Delete, 0, 1..=MAX_KEY, 0)
                | (Self::Get { touches: true, .. } | Self::Touch, 4, 1..=MAX_KEY, 0)
                | (Self::Store(Mode::Set | Mode::Add | Mode::Replace), 8, 1..=MAX_KEY, _)
                | (Self::Store(Mode::Append | Mode::Prepend), 0, 1..=MAX_KEY, _)
                | (Self::Count { .. }, 20, 1..=MAX_KEY, 0)
                | (Self::Flush, 0 | 4, 0, 0)
                | (Self::Stat, 0, ..=MAX_KEY, 0)
                | (Self::Noop | Self::Version | Self::Quit | Self::Mechanisms, 0, 0, 0)
                | (Self::Login, 0, 1..=MAX_KEY, ..=MAX_LOGIN)
        )
    }
}

impl<'a> Reader<'a, '_> {
    #[inline]
    pub(super) fn binary_request(&mut self) -> Step<'a> {
        let mut header = self.take(HEADER)?;
        let (magic, opcode) = (header.get_u8(), header.get_u8());
        let (key, extras) = (usize::from(header.get_u16()), usize::from(header.get_u8()));
        header.advance(3); // The data type and the virtual bucket, which memcached ignores too.
        let (body, opaque, cas) = (header.get_u32() as usize, header.get_u32(), header.get_u64());
        if magic != REQUEST {
            return Err(Stop::Close);
        }
        let (kind, quiet) = Kind::of(opcode);
        let echo = Echo { opcode, kind, quiet, opaque };
        let voice = Voice::Binary(echo);

        let is_sasl = matches!(kind, Kind::Mechanisms | Kind::Login);
        if kind == Kind::Unknown || is_sasl && matches!(self.rules.rights, Rights::Open) {
            self.decoder.skip = body;
            self.refuse(voice, Refusal::UnknownCommand);
            return Ok(());
        }
        let Some(length) = body.checked_sub(extras + key).filter(|&value| kind.fits(extras, key, value)) else {
            self.refuse(voice, Refusal::Malformed("Invalid arguments"));
            return Err(Stop::Close);
        };
        let (mut extras, key) = self.take(extras + key)?.split_at(extras);
        let now = self.rules.now;
        let expiry = |exptime: u32| Expiry::from_exptime(exptime.into(), now);
        let command = |op| Command { key: key.into(), op, quorum: None };

        let op = match kind {
            Kind::Get { touches: false, .. } => Op::Get(Get::default()),
            Kind::Get { touches: true, .. } | Kind::Touch => {
                let (expiry, omit_value) = (expiry(extras.get_u32()), kind == Kind::Touch);
                Op::Atomic(Atomic::Touch(Touch { expiry, omit_value, ..Touch::default() }))
            }
            Kind::Delete => Op::Atomic(Atomic::Delete { expected: (cas != 0).then_some(cas) }),
            Kind::Count { down } => {
                let (delta, initial, exptime) = (extras.get_u64(), extras.get_u64(), extras.get_u32());
                let create = (exptime != DO_NOT_CREATE).then(|| expiry(exptime));
                Op::Atomic(Atomic::Count(Count { delta, down, expected: cas, create, initial, ..Count::default() }))
            }
            Kind::Store(mode) => {
                let (mode, (flags, exptime)) = match mode {
                    Mode::Append | Mode::Prepend => (mode, (0, 0)),
                    _ => (if cas == 0 { mode } else { Mode::Cas }, (extras.get_u32(), extras.get_u32())),
                };
                if let Some(value) = self.value(Upload { key, length, overwrites: mode == Mode::Set, voice })? {
                    let item = Item { value, flags, expiry: expiry(exptime), ..Item::default() };
                    self.batch.push(command(mode.op(item, cas)), Reply::Binary(echo));
                }
                return Ok(());
            }
            _ => return self.keyless_packet(echo, extras, key, length),
        };
        self.submit(command(op), Reply::Binary(echo), voice);
        Ok(())
    }

    fn keyless_packet(&mut self, echo: Echo, mut extras: &[u8], key: &[u8], length: usize) -> Step<'a> {
        let voice = Voice::Binary(echo);
        match echo.kind {
            Kind::Version => self.batch.say(Reply::Packet(echo, VERSION)),
            Kind::Mechanisms => self.batch.say(Reply::Packet(echo, "PLAIN")),
            Kind::Quit => {
                self.batch.say(Reply::Packet(echo, ""));
                return Err(Stop::Close);
            }
            Kind::Flush => {
                return Err(Stop::Control(
                    Action::flush(extras.try_get_u32().unwrap_or(0).into(), self.rules.now),
                    voice,
                ));
            }
            Kind::Stat => match Action::stats(key) {
                Some(action) => return Err(Stop::Control(action, voice)),
                None => self.batch.say(Reply::NoSuchStats(echo)),
            },
            // PLAIN is `<identity to act as> NUL <user> NUL <password>`. Nobody can act as another.
            Kind::Login => match (key, &self.take(length)?.splitn(3, |&byte| byte == 0).collect::<Vec<_>>()[..]) {
                (b"PLAIN", &[_, user, password]) => return Err(Stop::Control(Action::Login { user, password }, voice)),
                _ => self.refuse(voice, Refusal::BAD_LOGIN),
            },
            _ => self.batch.say(Reply::Packet(echo, "")),
        }
        Ok(())
    }
}

/// What a response repeats of its request.
#[derive(Clone, Copy, Debug)]
pub struct Echo {
    opcode: u8,
    kind: Kind,
    quiet: bool,
    opaque: u32,
}

impl Echo {
    /// Writes a header for parts of these lengths, which the caller then writes.
    #[inline]
    fn header(self, status: Status, cas: u64, [extras, key, value]: [usize; 3], out: &mut Output) -> &mut Output {
        let mut header = [0; HEADER];
        (header[0], header[1], header[4], header[7]) = (RESPONSE, self.opcode, extras as u8, status as u8);
        header[2..4].copy_from_slice(&(key as u16).to_be_bytes());
        header[8..12].copy_from_slice(&((extras + key + value) as u32).to_be_bytes());
        header[12..16].copy_from_slice(&self.opaque.to_be_bytes());
        header[16..].copy_from_slice(&cas.to_be_bytes());
        out.put(header)
    }

    #[inline]
    fn changed(self, cas: u64, body: &[u8], out: &mut Output) {
        if !self.quiet {
            self.header(Status::Ok, cas, [0, 0, body.len()], out).put(body);
        }
    }

    fn error(self, status: Status, why: &str, out: &mut Output) {
        self.header(status, 0, [0, 0, why.len()], out).put(why);
    }

    pub(super) fn success(self, body: &str, out: &mut Output) {
        self.changed(0, body.as_bytes(), out);
    }

    pub(super) fn done(self, out: &mut Output) {
        self.success(if self.kind == Kind::Login { "Authenticated" } else { "" }, out);
    }

    pub(super) fn not_found(self, out: &mut Output) {
        self.error(Status::NotFound, "Not found", out);
    }

    pub(super) fn stat(self, name: &str, value: &str, out: &mut Output) {
        self.header(Status::Ok, 0, [0, name.len(), value.len()], out).put(name).put(value);
    }

    pub(super) fn refuse(self, refusal: Refusal, out: &mut Output) {
        let (status, why) = match refusal {
            Refusal::UnknownCommand => (Status::UnknownCommand, "Unknown command"),
            Refusal::Malformed(why) => (Status::Invalid, why),
            Refusal::NotNumeric => (Status::NotNumeric, "Non-numeric server-side value for incr or decr"),
            Refusal::TooLarge => (Status::TooLarge, "Too large."),
            Refusal::Unauthenticated(_) => (Status::Denied, "Auth failure."),
            Refusal::Forbidden(why) => return self.error(Status::Denied, &why.to_string(), out),
            Refusal::FlushDisabled => (Status::Denied, "flush_all not allowed"),
            Refusal::Failed(failure) => {
                let status = match failure {
                    Failure::NotApplied(Cause::MemoryFull | Cause::DiskFull) => Status::OutOfMemory,
                    Failure::NotApplied(_) => Status::TemporaryFailure,
                    Failure::Unknown(_) => Status::InternalError,
                };
                return self.error(status, &failure.to_string(), out);
            }
        };
        self.error(status, why, out);
    }
}

/// A quiet get keeps silent about a miss, and a quiet write about success.
#[inline]
pub fn answer(echo: Echo, command: &Command<'_>, outcome: &Outcome, out: &mut Output) {
    let key: &[u8] = if matches!(echo.kind, Kind::Get { with_key: true, .. }) { &command.key } else { &[] };
    match (outcome, echo.kind) {
        (Outcome::Hit { item, .. } | Outcome::Won { item, .. }, _) => {
            let out = echo.header(Status::Ok, item.cas, [4, key.len(), item.value.len()], out);
            out.put(item.flags.to_be_bytes()).put(key).value(&item.value);
        }
        (Outcome::Stored { cas } | Outcome::Joined { cas, .. }, _) => echo.changed(*cas, &[], out),
        (Outcome::Counted { value, cas, .. }, _) => echo.changed(*cas, &value.to_be_bytes(), out),
        (Outcome::Deleted, _) => echo.changed(0, &[], out),
        (Outcome::Miss, Kind::Get { .. }) if echo.quiet => {}
        (Outcome::Miss, Kind::Get { with_key: true, .. }) => {
            echo.header(Status::NotFound, 0, [0, key.len(), 0], out).put(key);
        }
        (Outcome::Miss, _) | (Outcome::NotStored, Kind::Store(Mode::Replace)) => echo.not_found(out),
        (Outcome::Exists, _) | (Outcome::NotStored, Kind::Store(Mode::Add)) => {
            echo.error(Status::Exists, "Data exists for key.", out);
        }
        (Outcome::NotStored, _) => echo.error(Status::NotStored, "Not stored.", out),
        (Outcome::NotNumeric, _) => echo.refuse(Refusal::NotNumeric, out),
        (Outcome::Failed(failure), _) => echo.refuse(Refusal::Failed(*failure), out),
    }
}
