//! Drives many text-protocol connections from one thread, and checks every reply.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use roundel_tests::cluster::PATIENCE;

use crate::workload::{KEY_LENGTH, Script};

#[derive(Clone, Copy)]
pub enum Pace {
    /// Each connection sends again as soon as it is answered.
    Flat,
    /// So many sendings a second, each timed from when it was due, so that a stall hides nothing.
    Fixed(f64),
}

pub struct Results {
    pub keys_per_second: f64,
    /// Of each sending, in order of length.
    latencies: Vec<Duration>,
}

impl Results {
    pub fn latency(&self, quantile: f64) -> Duration {
        self.latencies[((self.latencies.len() - 1) as f64 * quantile) as usize]
    }
}

struct Connection {
    stream: TcpStream,
    unsent: Vec<u8>,
    /// The start of a reply whose rest has not come.
    unread: Vec<u8>,
    owed: usize,
    due: Instant,
}

impl Connection {
    fn open(address: &str) -> Self {
        let stream = std::net::TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true)).unwrap();
        Self {
            stream: TcpStream::from_std(stream),
            unsent: Vec::new(),
            unread: Vec::new(),
            owed: 0,
            due: Instant::now(),
        }
    }

    fn flush(&mut self) {
        let mut rest = &self.unsent[..];
        while !rest.is_empty() {
            match self.stream.write(rest) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                sent => rest = &rest[sent.unwrap()..],
            }
        }
        self.unsent.drain(..self.unsent.len() - rest.len());
    }

    /// Reads all that has come, and returns how many values that held.
    fn receive(&mut self, buffer: &mut [u8]) -> usize {
        let mut values = 0;
        loop {
            let count = match self.stream.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return values,
                Ok(0) => panic!("the server closed a connection"),
                count => count.unwrap(),
            };
            if self.unread.is_empty() {
                let rest = check(&buffer[..count], &mut self.owed, &mut values);
                self.unread.extend_from_slice(rest);
            } else {
                self.unread.extend_from_slice(&buffer[..count]);
                let left = check(&self.unread, &mut self.owed, &mut values).len();
                self.unread.drain(..self.unread.len() - left);
            }
            // A short read has emptied the socket, so there will be another event for what follows.
            if count < buffer.len() {
                return values;
            }
        }
    }
}

/// Counts the whole replies and values at the front of `input`, and returns the rest.
fn check<'a>(mut input: &'a [u8], owed: &mut usize, values: &mut usize) -> &'a [u8] {
    while let Some(end) = memchr::memchr(b'\n', input) {
        let (line, mut rest) = (&input[..end - 1], &input[end + 1..]);
        if let Some((key, numbers)) = line.strip_prefix(b"VALUE ").map(|line| line.split_at(KEY_LENGTH)) {
            let length = numbers[" 0 ".len()..].iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'));
            let Some(value) = rest.split_off(..length + 2) else { break };
            let shown = length.min(KEY_LENGTH);
            assert!(value[..shown] == key[KEY_LENGTH - shown..] && value.ends_with(b"\r\n"), "a wrong value");
            *values += 1;
        } else {
            let is_error = matches!(line, [b'S', b'E', ..] | [b'C', ..] | [b'E', b'R', ..]);
            assert!(!is_error, "{}", line.escape_ascii());
            *owed -= 1;
        }
        input = rest;
    }
    input
}

/// Runs `script` for `length`, or until it ends.
pub fn run(addresses: &[String], mut script: Script, pace: Pace, length: Duration) -> Results {
    let (mut poll, mut events, mut buffer) = (Poll::new().unwrap(), Events::with_capacity(1024), vec![0; 256 << 10]);
    let open = |(number, address): (usize, &String)| {
        let mut connection = Connection::open(address);
        let interests = Interest::READABLE | Interest::WRITABLE;
        poll.registry().register(&mut connection.stream, Token(number), interests).unwrap();
        connection
    };
    let mut connections: Vec<_> =
        addresses.iter().cycle().take(script.workload().connections).enumerate().map(open).collect();
    let mut idle: VecDeque<_> = (0..connections.len()).collect();
    let (mut latencies, mut sendings, mut keys, mut values) = (Vec::new(), 0, 0, 0);
    let (start, mut is_over) = (Instant::now(), false);
    while !is_over || idle.len() < connections.len() {
        while let (false, Some(&number)) = (is_over, idle.front()) {
            let (now, connection) = (Instant::now(), &mut connections[number]);
            connection.due = match pace {
                Pace::Flat => now,
                Pace::Fixed(rate) => start + Duration::from_secs_f64(f64::from(sendings) / rate),
            };
            if connection.due > now {
                break;
            }
            let sent = if connection.due - start < length { script.next(&mut connection.unsent) } else { (0, 0) };
            (connection.owed, is_over) = (sent.0, sent.0 == 0);
            if !is_over {
                (sendings, keys) = (sendings + 1, keys + sent.1);
                connection.flush();
                idle.pop_front();
            }
        }
        // Timers are too coarse for a fixed rate, and the load has a core to itself.
        let may_send = !is_over && !idle.is_empty();
        let patience = if may_send || idle.len() == connections.len() { Duration::ZERO } else { PATIENCE };
        match poll.poll(&mut events, Some(patience)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled.unwrap(),
        }
        assert!(patience.is_zero() || !events.is_empty(), "no reply came");
        for event in &events {
            let connection = &mut connections[event.token().0];
            connection.flush();
            if event.is_readable() && connection.owed > 0 {
                values += connection.receive(&mut buffer);
                if connection.owed == 0 {
                    latencies.push(connection.due.elapsed());
                    idle.push_back(event.token().0);
                }
            }
        }
    }
    let keys_per_second = keys as f64 / start.elapsed().as_secs_f64();
    assert!(script.workload().may_miss() || values == script.keys_read(), "a key that was written missed");
    latencies.sort_unstable();
    Results { keys_per_second, latencies }
}
