//! One side of the differential test: sends requests, and puts the replies in a form that compares.
//!
//! Each side has its own tokens, so a token is shown as its place among those seen for its key.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use bytes::{Buf, BufMut};
use roundel_tests::cluster::{PATIENCE, TextClient};

use super::requests::{Body, Packet, Request, TTL_UNIT};

const NOOP: u8 = 0x0a;

pub struct Session {
    /// A text and a binary connection to each server.
    connections: Vec<[BufReader<TcpStream>; 2]>,
    tokens: BTreeMap<&'static str, Vec<u64>>,
}

impl Session {
    /// Starts with no data, and with the token 1 spent.
    pub fn open(addresses: &[String]) -> Self {
        let mut client = TextClient::connect(&addresses[0]).unwrap();
        client.set("first", "").unwrap();
        assert_eq!(client.ask("flush_all").unwrap(), "OK");
        let connect = |address| {
            let stream = TcpStream::connect(address).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            BufReader::new(stream)
        };
        let connections = addresses.iter().map(|address| [connect(address), connect(address)]).collect();
        Self { connections, tokens: BTreeMap::new() }
    }

    /// Servers take turns. A no-op after each request marks where its replies end.
    pub fn run(&mut self, turn: usize, pipeline: &[Request]) -> Vec<String> {
        let mut out = Vec::new();
        for Request { key, body, token_age } in pipeline {
            let token = self.tokens.entry(key).or_default().iter().nth_back(*token_age).copied().unwrap_or(1);
            match body {
                Body::Text(text) => out.extend(text.replace("{cas}", &token.to_string()).bytes().chain(*b"mn\r\n")),
                Body::Binary(packets) => {
                    let noop = Packet { opcode: NOOP, keyless: true, ..Packet::default() };
                    packets.iter().chain([&noop]).for_each(|packet| encode(packet, key, token, &mut out));
                }
            }
        }
        let binary = matches!(pipeline[0].body, Body::Binary(_));
        let server = turn % self.connections.len();
        let connection = &mut self.connections[server][usize::from(binary)];
        connection.get_mut().write_all(&out).unwrap();
        let read = if binary { binary_replies } else { text_replies };
        pipeline.iter().map(|request| read(connection, self.tokens.get_mut(request.key).unwrap())).collect()
    }
}

fn encode(packet: &Packet, key: &str, token: u64, out: &mut Vec<u8>) {
    let key = if packet.keyless { "" } else { key };
    out.extend([0x80, packet.opcode, 0, key.len() as u8, packet.extras.len() as u8, 0, 0, 0]);
    out.put_u32((packet.extras.len() + key.len() + packet.value.len()) as u32);
    out.put_u32(out.len() as u32);
    out.put_u64(if packet.with_cas { token } else { 0 });
    out.extend([&packet.extras, key.as_bytes(), packet.value.as_bytes()].concat());
}

fn name_of(token: u64, seen: &mut Vec<u64>) -> String {
    if token == 0 {
        return "0".into();
    }
    if !seen.contains(&token) {
        seen.push(token);
    }
    format!("#{}", seen.iter().position(|&known| known == token).unwrap())
}

fn block(connection: &mut impl Read, length: usize) -> Vec<u8> {
    let mut block = vec![0; length];
    connection.read_exact(&mut block).unwrap();
    block
}

fn text_replies(connection: &mut BufReader<TcpStream>, seen: &mut Vec<u64>) -> String {
    let mut shown = String::new();
    loop {
        let mut line = String::new();
        connection.read_line(&mut line).unwrap();
        let mut words: Vec<_> = line.strip_suffix("\r\n").expect("a whole line").split(' ').map(String::from).collect();
        let code = words[0].clone();
        for (place, word) in words.iter_mut().enumerate() {
            let number = |skip| word.get(skip..).and_then(|digits: &str| digits.parse::<u64>().ok());
            match (&code[..], place, word.as_bytes().first(), number(1)) {
                ("VALUE", 4, ..) => *word = name_of(number(0).unwrap(), seen),
                ("VA" | "HD", _, Some(b'c'), Some(token)) => *word = format!("c{}", name_of(token, seen)),
                ("VA" | "HD", _, Some(b't'), Some(left)) => {
                    *word = format!("t{:.0}", left as f64 / f64::from(TTL_UNIT))
                }
                _ => {}
            }
        }
        let length = match &code[..] {
            "MN" => return shown,
            "VALUE" => words[3].parse::<usize>().unwrap() + 2,
            "VA" => words[1].parse::<usize>().unwrap() + 2,
            _ => 0,
        };
        shown += &format!("{}|{}", words.join(" "), block(connection, length).escape_ascii());
    }
}

fn binary_replies(connection: &mut BufReader<TcpStream>, seen: &mut Vec<u64>) -> String {
    let mut shown = String::new();
    loop {
        let header = block(connection, 24);
        let body = block(connection, (&header[8..]).get_u32() as usize);
        if header[1] == NOOP {
            return shown;
        }
        let token = name_of((&header[16..]).get_u64(), seen);
        shown += &format!("[{:02x?} {token} {}]", &header[..16], body.escape_ascii());
    }
}
