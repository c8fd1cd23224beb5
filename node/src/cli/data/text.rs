//! Keys and values on the command line and in the output.
//!
//! A pipe gets the bytes as they are. A terminal gets them escaped, so that no value can control it.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write as _};
use std::io::{self, BufWriter, IsTerminal, Stdout, Write as _};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use roundel_client::{Cas, Expiry};
use serde_json::{Value, json};

use super::DataError;

#[derive(Debug, clap::Args)]
pub struct Style {
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
    /// Keys and prefixes are given, and printed, in base64
    #[arg(long)]
    base64: bool,
}

impl Style {
    pub fn key(&self, argument: &OsStr) -> Result<Vec<u8>, DataError> {
        let bytes = argument.as_encoded_bytes();
        if !self.base64 {
            return Ok(bytes.to_vec());
        }
        BASE64
            .decode(bytes)
            .map_err(|error| DataError::Cannot(format!("\"{}\" is not base64: {error}", escaped(bytes))))
    }

    pub fn keys(&self, arguments: &[OsString]) -> Result<Vec<Vec<u8>>, DataError> {
        arguments.iter().map(|argument| self.key(argument)).collect()
    }

    pub fn shown_key(&self, key: &[u8]) -> Vec<u8> {
        if self.base64 { BASE64.encode(key).into() } else { key.to_vec() }
    }

    /// A JSON object that starts with the key.
    pub fn object(&self, key: &[u8]) -> Object {
        let object = Object(json!({}));
        if self.base64 { object.with("key_base64", BASE64.encode(key)) } else { object.with_bytes("key", key) }
    }
}

pub struct Object(Value);

impl Object {
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0[name] = value.into();
        self
    }

    /// Adds `name` if the bytes are UTF-8, and else `name_base64`.
    pub fn with_bytes(self, name: &str, bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => self.with(name, text),
            Err(_) => self.with(&format!("{name}_base64"), BASE64.encode(bytes)),
        }
    }

    /// The token is a string, because many JSON readers round numbers above 2^53.
    pub fn with_cas(self, cas: Cas) -> Self {
        self.with("cas", cas.0.to_string())
    }

    pub fn with_details(self, length: usize, flags: u32, expiry: Expiry, cas: Cas) -> Self {
        let expires_at = json!((expiry != Expiry::Never).then(|| expiry.to_unix()));
        self.with("length", length).with("flags", flags).with("expires_at", expires_at).with_cas(cas)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Standard output, buffered until [`Output::flush`].
pub struct Output {
    out: BufWriter<Stdout>,
    pub is_terminal: bool,
}

impl Output {
    pub fn new() -> Self {
        Self { out: BufWriter::with_capacity(64 << 10, io::stdout()), is_terminal: io::stdout().is_terminal() }
    }

    /// Prints one line and flushes it.
    pub fn say(line: impl fmt::Display) -> io::Result<()> {
        writeln!(io::stdout(), "{line}")
    }

    pub fn json(&mut self, object: Object) -> io::Result<()> {
        writeln!(self.out, "{object}")
    }

    /// Prints a key or a value, and then `end`.
    pub fn bytes(&mut self, bytes: &[u8], end: &str) -> io::Result<()> {
        if self.is_terminal {
            let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').map(escaped).collect();
            self.out.write_all(lines.join("\n").as_bytes())?;
        } else {
            self.out.write_all(bytes)?;
        }
        self.out.write_all(end.as_bytes())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// One line of text, with control characters and bytes that are not UTF-8 written as `\n` or `\xff`.
pub fn escaped(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() {
                let _ = write!(text, "{}", character.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii());
            } else {
                text.push(character);
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// Reads `90` as seconds, and `90s`, `15m` or `2h 30m` as they say.
pub fn duration(text: &str) -> Result<Duration, String> {
    text.parse().map(Duration::from_secs).or_else(|_| crate::cli::values::duration(text))
}

/// A time to live. As in memcached, zero means for ever.
pub fn ttl(text: &str) -> Result<Expiry, String> {
    duration(text).map(|span| if span.is_zero() { Expiry::Never } else { span.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_keeps_text_and_defuses_the_rest() {
        assert_eq!(escaped("caf\u{e9} \x1b[2J\n\u{9b}".as_bytes()), "caf\u{e9} \\x1b[2J\\n\\xc2\\x9b");
        assert_eq!(escaped(b"a\xffb"), "a\\xffb");
    }

    #[test]
    fn a_ttl_is_seconds_or_has_a_unit() {
        assert_eq!(ttl("90"), Ok(Duration::from_secs(90).into()));
        assert_eq!(ttl("2m"), Ok(Duration::from_secs(120).into()));
        assert_eq!(ttl("0"), Ok(Expiry::Never));
        assert!(ttl("-1").is_err());
    }
}
