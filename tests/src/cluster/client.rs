//! The least that a test needs to speak memcached's text protocol, and HTTP, with no library between.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::PATIENCE;

fn connect(address: &str) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// In its typed calls, a reply other than the expected one is an error that holds the line.
pub struct TextClient<S = TcpStream>(BufReader<S>);

impl TextClient {
    pub fn connect(address: &str) -> io::Result<Self> {
        connect(address).map(Self::over)
    }
}

impl<S: Read + Write> TextClient<S> {
    /// Speaks over any stream, such as a Unix socket or TLS.
    pub fn over(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    /// The next line, without its end.
    pub fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(line).into_owned())
    }

    /// Sends a command with a line end added, and returns the first line of its reply.
    pub fn ask(&mut self, command: &str) -> io::Result<String> {
        self.send(format!("{command}\r\n"))?;
        self.line()
    }

    pub fn set(&mut self, key: &str, value: &str) -> io::Result<()> {
        match self.ask(&format!("set {key} 0 0 {}\r\n{value}", value.len()))? {
            reply if reply == "STORED" => Ok(()),
            other => Err(io::Error::other(other)),
        }
    }

    pub fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        let header = self.ask(&format!("get {key}"))?;
        let length: usize = match header.split(' ').collect::<Vec<_>>()[..] {
            ["END"] => return Ok(None),
            ["VALUE", echoed, _, length] if echoed == key => length.parse().map_err(io::Error::other)?,
            _ => return Err(io::Error::other(header)),
        };
        let mut block = vec![0; length + b"\r\nEND\r\n".len()];
        self.0.read_exact(&mut block)?;
        let value = block.strip_suffix(b"\r\nEND\r\n").ok_or_else(|| io::Error::other("a value ended badly"))?;
        Ok(Some(String::from_utf8_lossy(value).into_owned()))
    }

    pub fn incr(&mut self, key: &str, by: u64) -> io::Result<u64> {
        let reply = self.ask(&format!("incr {key} {by}"))?;
        reply.parse().map_err(|_| io::Error::other(reply))
    }

    /// memcached's text authentication.
    pub fn login(&mut self, user: &str, password: &str) -> io::Result<()> {
        self.set("auth", &format!("{user} {password}"))
    }

    /// The fields of `stats`, or of a sub-command such as `stats settings`.
    pub fn stats(&mut self, command: &str) -> io::Result<std::collections::BTreeMap<String, String>> {
        let (mut line, mut fields) = (self.ask(command)?, std::collections::BTreeMap::new());
        while let Some((name, value)) = line.strip_prefix("STAT ").and_then(|field| field.split_once(' ')) {
            fields.insert(name.to_owned(), value.to_owned());
            line = self.line()?;
        }
        if line == "END" { Ok(fields) } else { Err(io::Error::other(line)) }
    }
}

/// Sends a request such as `GET /ready`, and returns the status and the body.
pub fn http(address: &str, request: &str, headers: &[&str], body: &str) -> io::Result<(u16, String)> {
    let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
    let head = format!("{request} HTTP/1.0\r\nHost: {address}\r\nContent-Length: {}\r\n{headers}", body.len());
    let (mut stream, mut response) = (connect(address)?, String::new());
    stream.write_all(format!("{head}\r\n{body}").as_bytes())?;
    stream.read_to_string(&mut response)?;
    let parts = response.split_once("\r\n\r\n");
    let parsed = parts.and_then(|(head, body)| Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned())));
    parsed.ok_or_else(|| io::Error::other(format!("not an HTTP response: {response:?}")))
}
