//! Clients that misbehave leave the others served, the data intact and the node within `--memory`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use roundel_tests::cluster::{Cluster, PATIENCE, peak_resident, wait_until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const MEMORY: u64 = 64 << 20;

/// Three nodes, of which the first is abused.
struct Target {
    cluster: Cluster,
    /// Its kernel buffers are small, so that hundreds of stalled clients do not burden the machine.
    socket: PathBuf,
}

impl Target {
    fn start() -> Self {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
        let mut cluster = Cluster::empty(&["--memory", &MEMORY.to_string()]);
        let socket = cluster.folder().join("socket");
        cluster.add(&["--unix-socket", socket.to_str().unwrap()]);
        for _ in 0..2 {
            cluster.add(&[]);
        }
        cluster.settle(3);
        for (key, value) in treasures() {
            cluster[0].client().set(key, &value).unwrap();
        }
        Self { cluster, socket }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.cluster[0].address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE))).unwrap();
        stream
    }

    /// Sends as much of `request` as the socket takes at once, and reads nothing.
    fn stall(&self, request: &[u8]) -> UnixStream {
        let mut stream = UnixStream::connect(&self.socket).unwrap();
        stream.set_nonblocking(true).unwrap();
        assert!(stream.write(request).unwrap() >= request.len().min(100_000));
        stream
    }

    /// Sends `input` until it ends or the node closes, and returns what came back.
    fn pour(&self, mut input: impl Read + Send) -> String {
        let (stream, mut replies) = (self.connect(), Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut input, &mut &stream).and_then(|_| stream.shutdown(Shutdown::Write)));
            let end = (&stream).read_to_end(&mut replies).map_err(|error| error.kind());
            assert!(matches!(end, Ok(_) | Err(io::ErrorKind::ConnectionReset)), "{end:?}");
        });
        String::from_utf8_lossy(&replies).into_owned()
    }

    fn stat(&self, name: &str) -> u64 {
        self.cluster[0].client().stats("stats").unwrap()[name].parse().unwrap()
    }

    #[track_caller]
    fn assert_unharmed(&self) {
        let mut client = self.cluster[0].client();
        client.set("bystander", "served").unwrap();
        assert_eq!(self.cluster[1].client().get("bystander").unwrap().as_deref(), Some("served"));
        for (key, value) in treasures() {
            assert!(client.get(key).unwrap() == Some(value), "{key} was damaged");
        }
        let peak = peak_resident(self.cluster[0].pid());
        println!("the node's peak is {} MiB", peak >> 20);
        assert!(peak <= MEMORY, "the node has used {} MiB", peak >> 20);
    }
}

fn treasures() -> [(&'static str, String); 3] {
    [("small", "s".repeat(100)), ("medium", "m".repeat(10_000)), ("large", "l".repeat(1 << 20))]
}

#[test]
fn endless_lines_absurd_lengths_and_random_bytes() {
    let target = Target::start();
    for start in ["", "get ", "set k ", "mg "] {
        let replies = target.pour(start.as_bytes().chain(io::repeat(b'k')));
        // A reset can overtake the error.
        assert!("CLIENT_ERROR line too long\r\n".starts_with(&replies), "{replies}");
    }
    for (length, error) in
        [("2000000000", "SERVER_ERROR"), ("18446744073709551616", "CLIENT_ERROR"), ("-9", "CLIENT_ERROR")]
    {
        for line in [format!("set small 0 0 {length}\r\n"), format!("ms small {length}\r\n")] {
            let replies = target.pour(line.as_bytes().chain(io::repeat(b'v').take(2 * MEMORY)));
            assert!(replies.starts_with(error) || replies.is_empty(), "{line}: {replies}");
        }
    }
    let set_of_4_gib = [&[0x80, 1, 0, 5, 8, 0, 0, 0][..], &[0xff; 4], &[0; 20], b"small"].concat();
    assert!(target.pour(set_of_4_gib.chain(io::repeat(0).take(2 * MEMORY))).ends_with("Too large."));

    let mut dice = Xoshiro256PlusPlus::seed_from_u64(1);
    for round in 0..200 {
        let mut noise = vec![0; 20_000];
        dice.fill_bytes(&mut noise);
        if round % 2 == 0 {
            noise[0] = 0x80;
        }
        target.pour(&noise[..]);
    }
    target.assert_unharmed();
}

#[test]
fn five_hundred_clients_that_ask_for_ten_thousand_keys_and_never_read() {
    let target = Target::start();
    let requests = treasures().map(|(key, _)| format!("get{}\r\n", format!(" {key}").repeat(10_000)));
    let _stalled: Vec<_> = (0..500).map(|index| target.stall(requests[index % 3].as_bytes())).collect();
    target.assert_unharmed();
    // Each is either refused or served until it stalls, and the budget has room for few that have.
    wait_until("most are closed", || target.stat("curr_connections") < 100);
    assert!(target.stat("stalled_connections") > 0);
    target.assert_unharmed();
}

#[test]
fn five_hundred_clients_that_never_finish_a_value() {
    let target = Target::start();
    let start = |length: usize| format!("set small 0 0 {length}\r\n{}", "v".repeat(length.min(150_000) - 1));
    let starts = [start(60_000), start(1 << 20)];
    let _stalled: Vec<_> = (0..500).map(|index| target.stall(starts[index % 2].as_bytes())).collect();
    target.assert_unharmed();
    wait_until("stalled clients are closed", || target.stat("stalled_connections") > 0);
    target.assert_unharmed();
}

#[test]
fn ten_thousand_idle_connections() {
    let target = Target::start();
    let used_once = |_| {
        let mut stream = target.connect();
        stream.write_all(b"mn\r\n").and_then(|()| stream.read_exact(&mut [0; 4])).unwrap();
        stream
    };
    let _idle: Vec<_> = (0..10_000).map(used_once).collect();
    assert!(target.stat("curr_connections") > 10_000);
    target.assert_unharmed();
}

#[test]
fn a_get_that_turns_from_small_values_to_large_ones_on_another_node() {
    let cluster = Cluster::start_with(2, &["--replicas", "1", "--memory", &MEMORY.to_string()]);
    let large = "v".repeat(1 << 20);
    cluster[0].client().set("small", "v").and_then(|()| cluster[0].client().set("large", &large)).unwrap();
    // One of the two does not hold it.
    for node in &cluster.nodes {
        let mut client = node.client();
        client.send(format!("get{}{} small\r\n", " small".repeat(600), " large".repeat(200))).unwrap();
        for (key, value, count) in [("small", "v", 600), ("large", &large, 200), ("small", "v", 1)] {
            for _ in 0..count {
                assert_eq!(client.line().unwrap(), format!("VALUE {key} 0 {}", value.len()));
                assert!(client.line().unwrap() == value);
            }
        }
        assert_eq!(client.line().unwrap(), "END");
        assert!(peak_resident(node.pid()) <= MEMORY, "{} MiB", peak_resident(node.pid()) >> 20);
    }
}
