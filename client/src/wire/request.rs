//! Requests, what is safe to do with each, and their bytes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use roundel_ring::Epoch;

use crate::item::Mode;
use crate::{Cas, Cause, Consistency, Error, Expiry, Result, Write};

const MAX_KEY: usize = 250;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request<'a> {
    /// Empty for the operations that have none.
    pub key: &'a [u8],
    pub op: Op<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Op<'a> {
    Get,
    GetItem,
    /// Gets the item, or on a miss leaves an empty one that marks the caller as the one to fill it.
    Claim(Expiry),
    Touch(Expiry),
    GetAndTouch(Expiry),
    Store {
        value: &'a [u8],
        flags: u32,
        expiry: Expiry,
        mode: Mode,
    },
    Delete(Option<Cas>),
    Increment {
        by: u64,
        create: Option<Expiry>,
    },
    Decrement {
        by: u64,
    },
    FlushAll,
    Stats,
    Ring(Option<Epoch>),
    Scan {
        first: u16,
        count: u16,
        prefix: &'a [u8],
        values: bool,
    },
}

/// What a request's bytes depend on besides the request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dialect {
    /// False for a plain memcached, which refuses Roundel's flags.
    pub roundel: bool,
    pub consistency: Option<Consistency>,
}

impl<'a> From<Write<'a>> for Request<'a> {
    fn from(Write { key, value, flags, expiry, mode }: Write<'a>) -> Self {
        Self { key, op: Op::Store { value, flags, expiry, mode } }
    }
}

impl<'a> Request<'a> {
    pub fn keyless(op: Op<'a>) -> Self {
        Self { key: &[], op }
    }

    pub fn check_key(&self) -> Result<()> {
        let keyless = matches!(self.op, Op::FlushAll | Op::Stats | Op::Ring(_) | Op::Scan { .. });
        if keyless || (1..=MAX_KEY).contains(&self.key.len()) {
            Ok(())
        } else {
            Err(Error::NotApplied(Cause::KeyLength(self.key.len())))
        }
    }

    /// Whether it may be sent again when the first try's fate is unknown. Not even a plain `set`
    /// may: the first could land after someone else's later write. A lost claim only has to run out.
    pub fn is_repeatable(&self) -> bool {
        matches!(self.op, Op::Get | Op::GetItem | Op::Claim(_) | Op::Stats | Op::Ring(_) | Op::Scan { .. })
    }

    /// Whether any replica runs it equally well. The rest is forwarded to the key's first live one.
    pub fn is_plain(&self) -> bool {
        matches!(self.op, Op::Get | Op::GetItem | Op::Store { mode: Mode::Set, .. })
    }

    /// Roughly how many bytes it takes.
    pub fn size(&self) -> usize {
        self.key.len() + if let Op::Store { value, .. } = self.op { value.len() } else { 0 }
    }

    pub fn encode(&self, dialect: Dialect, out: &mut Vec<u8>) {
        let mut line = Line(out);
        let whole_item = if dialect.roundel { " v f c t e" } else { " v f c t" };
        match self.op {
            Op::Get => line.command("mg ", self.key, None).text(" v"),
            Op::GetItem => line.command("mg ", self.key, None).text(whole_item),
            Op::Claim(lease) => line.command("mg ", self.key, None).expiry(" N", lease).text(" v c"),
            Op::Touch(expiry) => line.command("mg ", self.key, None).expiry(" T", expiry),
            Op::GetAndTouch(expiry) => line.command("mg ", self.key, None).expiry(" T", expiry).text(" v"),
            Op::Store { value, flags, expiry, mode } => {
                line.command("ms ", self.key, Some(value.len())).store_flags(flags, expiry, mode)
            }
            Op::Delete(None) => line.command("md ", self.key, None),
            Op::Delete(Some(cas)) => line.command("md ", self.key, None).number(" C", cas.0),
            Op::Increment { by, create: None } => line.command("ma ", self.key, None).number(" v D", by),
            Op::Increment { by, create: Some(expiry) } => {
                line.command("ma ", self.key, None).expiry(" N", expiry).number(" J", by).number(" v D", by)
            }
            Op::Decrement { by } => line.command("ma ", self.key, None).number(" v MD D", by),
            Op::FlushAll => line.text("flush_all"),
            Op::Stats => line.text("stats"),
            Op::Ring(None) => line.text("mr"),
            Op::Ring(Some(known)) => line.number("mr ", known.0),
            Op::Scan { first, count, prefix, values } => {
                line.number("mk ", first).number(" ", count).text(if values { " v" } else { "" });
                line.text(if prefix.is_empty() { "" } else { " p" }).text(&BASE64.encode(prefix))
            }
        };
        if let Some(level) = dialect.consistency.filter(|_| dialect.roundel && self.is_plain()) {
            line.consistency(level, matches!(self.op, Op::Store { .. }));
        }
        line.text("\r\n");
        if let Op::Store { value, .. } = self.op {
            out.extend_from_slice(value);
            out.extend_from_slice(b"\r\n");
        }
    }
}

struct Line<'a>(&'a mut Vec<u8>);

impl Line<'_> {
    fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    fn number(&mut self, before: &str, number: impl itoa::Integer) -> &mut Self {
        self.text(before).text(itoa::Buffer::new().format(number))
    }

    fn expiry(&mut self, flag: &str, expiry: Expiry) -> &mut Self {
        self.number(flag, expiry.on_the_wire())
    }

    /// A key that could end the word or the line goes in base64, so that no key can pass for a command.
    fn command(&mut self, verb: &str, key: &[u8], length: Option<usize>) -> &mut Self {
        let binary = key.iter().fold(false, |found, byte| found | matches!(byte, b' ' | b'\r' | b'\n' | 0));
        self.text(verb);
        if binary {
            self.text(&BASE64.encode(key));
        } else {
            self.0.extend_from_slice(key);
        }
        if let Some(length) = length {
            self.number(" ", length);
        }
        self.text(if binary { " b" } else { "" })
    }

    fn store_flags(&mut self, flags: u32, expiry: Expiry, mode: Mode) -> &mut Self {
        if flags != 0 {
            self.number(" F", flags);
        }
        if expiry != Expiry::Never {
            self.expiry(" T", expiry);
        }
        match mode {
            Mode::Set => self.text(" c"),
            Mode::Add => self.text(" c ME"),
            Mode::Replace => self.text(" c MR"),
            Mode::Append => self.text(" c MA"),
            Mode::Prepend => self.text(" c MP"),
            Mode::Swap(cas) => self.number(" c C", cas.0),
        }
    }

    fn consistency(&mut self, level: Consistency, write: bool) -> &mut Self {
        match level {
            Consistency::Any if write => self.text(" Qany"),
            Consistency::Any | Consistency::One => self.text(" Qone"),
            Consistency::Count(count) => self.number(" Q", count.get()),
            Consistency::Quorum => self.text(" Qquorum"),
            Consistency::All => self.text(" Qall"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(request: Request<'_>, roundel: bool, consistency: Option<Consistency>) -> String {
        let mut out = Vec::new();
        request.encode(Dialect { roundel, consistency }, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_key_cannot_smuggle_in_a_command() {
        let write = Write::new("a\r\nflush_all", "v");
        assert_eq!(encoded(write.into(), true, None), "ms YQ0KZmx1c2hfYWxs 1 b c\r\nv\r\n");
    }

    #[test]
    fn consistency_goes_only_where_it_is_understood() {
        let (get, any) = (Request { key: b"k", op: Op::Get }, Some(Consistency::Any));
        assert_eq!(encoded(get, true, any), "mg k v Qone\r\n");
        assert_eq!(encoded(get, false, any), "mg k v\r\n");
        assert_eq!(encoded(Write::new("k", "v").into(), true, any), "ms k 1 c Qany\r\nv\r\n");
        assert_eq!(encoded(Write::new("k", "v").if_absent().into(), true, any), "ms k 1 c ME\r\nv\r\n");
    }
}
