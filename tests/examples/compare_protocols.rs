//! Compares what the same work costs a cache in the text, meta and binary protocols.
//!
//! `ROUNDEL_BIN=$PWD/target/release/roundel cargo run -p roundel-tests --example compare_protocols [NODES]`
//!
//! The figure is keys for each second of the nodes' CPU time, so the speed of this program does not
//! enter it. Protocols take turns, and the median of the turns is shown.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use bytes::BufMut;
use roundel_tests::cluster::{Cluster, PATIENCE};

const KEYS: usize = 96_000;
const VALUE: [u8; 100] = [b'v'; 100];
const CONNECTIONS: usize = 48;
const TURNS: usize = 7;
const TURN: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
enum Protocol {
    Text,
    Meta,
    Binary,
}

/// What one connection sends at once, and how much comes back.
#[derive(Default)]
struct Exchange {
    request: Vec<u8>,
    reply: usize,
}

impl Exchange {
    fn add(&mut self, request: &[&[u8]], reply: usize) {
        self.request.extend(request.concat());
        self.reply += reply;
    }

    fn packet(&mut self, opcode: u8, extras: &[u8], key: &[u8], value: &[u8], reply_body: usize) {
        let mut header = vec![0x80, opcode, 0, key.len() as u8, extras.len() as u8, 0, 0, 0];
        header.put_u32((extras.len() + key.len() + value.len()) as u32);
        self.add(&[&header, &[0; 12], extras, key, value], 24 + reply_body);
    }

    /// Reads or writes `keys` as the protocol's clients do.
    fn of(protocol: Protocol, writes: bool, keys: &[String]) -> Self {
        let mut this = Self::default();
        let block = VALUE.len() + 2;
        for (index, key) in keys.iter().map(String::as_bytes).enumerate() {
            match (protocol, writes) {
                (Protocol::Text, true) => {
                    this.add(&[b"set ", key, b" 0 0 100\r\n", &VALUE, b"\r\n"], "STORED\r\n".len())
                }
                (Protocol::Meta, true) => this.add(&[b"ms ", key, b" 100 F0 T0\r\n", &VALUE, b"\r\n"], "HD\r\n".len()),
                (Protocol::Binary, true) => this.packet(0x01, &[0; 8], key, &VALUE, 0),
                (Protocol::Text, false) => {
                    let verb: &[u8] = if index == 0 { b"get " } else { b" " };
                    this.add(&[verb, key], "VALUE  0 100\r\n".len() + key.len() + block);
                }
                (Protocol::Meta, false) => this.add(&[b"mg ", key, b" f v\r\n"], "VA 100 f0\r\n".len() + block),
                (Protocol::Binary, false) => this.packet(0x0c, &[], key, &[], 4 + key.len() + VALUE.len()),
            }
        }
        if matches!((protocol, writes), (Protocol::Text, false)) {
            this.add(&[b"\r\n"], "END\r\n".len());
        }
        this
    }
}

fn cpu_seconds(cluster: &Cluster) -> f64 {
    let threads =
        cluster.nodes.iter().flat_map(|node| std::fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap());
    let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

/// Runs exchanges until `enough`, and returns how many it ran for each second of CPU time.
fn drive(cluster: &Cluster, exchanges: &[Exchange], enough: impl Fn(usize) -> bool) -> f64 {
    let connect = |index| {
        let stream = TcpStream::connect(&cluster[index % cluster.nodes.len()].address).unwrap();
        // A miss or an error has another length, and ends the run here or at the check below.
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        (stream, 0)
    };
    let mut connections: Vec<_> = (0..CONNECTIONS).map(connect).collect();
    let (mut reply, mut done, before) = (vec![0; 1 << 16], 0, cpu_seconds(cluster));
    while !enough(done) {
        for (stream, owed) in &mut connections {
            stream.read_exact(&mut reply[..*owed]).unwrap();
            assert!(*owed == 0 || matches!(reply[..2], [b'V', b'A'] | [b'S', b'T'] | [b'H', b'D'] | [0x81, _]));
            let exchange = &exchanges[done % exchanges.len()];
            stream.write_all(&exchange.request).unwrap();
            (*owed, done) = (exchange.reply, done + 1);
        }
    }
    for (stream, owed) in &mut connections {
        stream.read_exact(&mut reply[..*owed]).unwrap();
    }
    done as f64 / (cpu_seconds(cluster) - before)
}

fn main() {
    let nodes = std::env::args().nth(1).map_or(3, |count| count.parse().expect("the number of nodes"));
    let cluster = Cluster::start_with(nodes, &["--cache", "--threads", "1"]);
    let keys: Vec<_> = (0..KEYS).map(|index| format!("user:obj:{index:011}")).collect();
    let exchanges = |protocol, writes, depth| -> Vec<_> {
        keys.chunks(depth).map(|keys| Exchange::of(protocol, writes, keys)).collect()
    };
    let fill = exchanges(Protocol::Text, true, 32);
    drive(&cluster, &fill, |done| done >= fill.len());

    println!("{:<10}{:>12}{:>8}{:>8}", "", "text keys/s", "meta", "binary");
    for (name, writes, depth) in
        [("1 get", false, 1), ("1 set", true, 1), ("32 gets", false, 32), ("32 sets", true, 32)]
    {
        let loads =
            [Protocol::Text, Protocol::Meta, Protocol::Binary].map(|protocol| exchanges(protocol, writes, depth));
        let turn = |load: &Vec<Exchange>| {
            let began = Instant::now();
            drive(&cluster, load, |_| began.elapsed() > TURN) * depth as f64
        };
        let turns: Vec<_> = (0..TURNS).map(|_| loads.each_ref().map(turn)).collect();
        let median = |figure: fn(&[f64; 3]) -> f64| {
            let mut figures: Vec<_> = turns.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures[TURNS / 2]
        };
        let (text, meta, binary) = (median(|t| t[0]), median(|t| t[1] / t[0]), median(|t| t[2] / t[0]));
        println!("{name:<10}{text:>12.0}{meta:>7.2}x{binary:>7.2}x");
    }
}
