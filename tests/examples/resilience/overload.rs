//! Finds the cluster's peak, offers twice that on a fixed schedule whatever comes back, and measures again.
//!
//! The mix is 80% get, 15% set and 5% incr, on 100-byte values. Only replies that are no error count.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use rand::random_range;
use roundel_tests::cluster::Cluster;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use crate::verdict;

const KEYS: usize = 20_000;
/// Requests in one write.
const BURST: usize = 64;
const WARM_UP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
enum Pace {
    /// Each connection keeps this many bursts in flight.
    Window(usize),
    /// All connections together send this many requests a second.
    Rate(f64),
}

struct Served {
    per_second: f64,
    errors: u64,
    /// From the last request until the last reply.
    drained_in: Duration,
}

pub fn double_the_load(cluster: Cluster) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut client = cluster[0].client();
    let fill = (0..KEYS).map(|key| format!("set item{key} 0 0 100 noreply\r\n{key:0100}\r\n"));
    client
        .send(fill.chain((0..KEYS).map(|key| format!("set count{key} 0 0 1 noreply\r\n0\r\n"))).collect::<String>())
        .unwrap();
    client.ask("version").unwrap();

    let bursts: Vec<String> = (0..1000).map(|_| (0..BURST).map(|_| request()).collect()).collect();
    let run = |what: &str, connections, pace, seconds| {
        let served = runtime.block_on(drive(&cluster, &bursts, connections, pace, Duration::from_secs(seconds)));
        let Served { per_second, errors, drained_in } = served;
        println!("{what}, {connections} connections: {per_second:.0}/s, {errors} errors, drained in {drained_in:.1?}");
        served
    };
    let shapes = [(24, 1), (24, 8), (96, 8)].map(|(connections, window)| {
        (run(&format!("{} in flight", window * BURST), connections, Pace::Window(window), 3), connections, window)
    });
    let (peak, connections, window) = shapes.iter().max_by_key(|(served, ..)| served.per_second as u64).unwrap();
    let overloaded = run("twice the peak", 192, Pace::Rate(2.0 * peak.per_second), 6);
    let after = run("afterwards", *connections, Pace::Window(*window), 3);

    let share = |served: &Served| 100.0 * served.per_second / peak.per_second;
    let downs: usize = cluster.nodes.iter().map(|node| node.log().matches("is down").count()).sum();
    let has_recovered = share(&after) >= 80.0 && after.errors == 0;
    verdict(format!("{:.0}% of the peak under overload", share(&overloaded)), "80%", share(&overloaded) >= 80.0)
        & verdict(format!("{downs} nodes declared down"), "0", downs == 0)
        & verdict(format!("{:.0}% of the peak afterwards", share(&after)), "80%, no errors", has_recovered)
}

fn request() -> String {
    let key = random_range(0..KEYS);
    match random_range(0..100) {
        0..80 => format!("mg item{key} v\r\n"),
        80..95 => format!("ms item{key} 100\r\n{key:0100}\r\n"),
        _ => format!("ma count{key}\r\n"),
    }
}

async fn drive(cluster: &Cluster, bursts: &[String], connections: usize, pace: Pace, length: Duration) -> Served {
    let (good, errors, start) = (&Cell::new(0u64), &Cell::new(0), Instant::now());
    let end = start + WARM_UP + length;
    let connection = async |number: usize| {
        let mut stream = TcpStream::connect(&cluster[number % 3].address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (reader, mut writer) = stream.split();
        let window = Semaphore::new(if let Pace::Window(bursts) = pace { bursts } else { 0 });
        let send = async {
            for turn in (number..).step_by(connections).take_while(|_| Instant::now() < end) {
                match pace {
                    Pace::Window(_) => window.acquire().await.unwrap().forget(),
                    Pace::Rate(rate) => {
                        sleep_until(start + Duration::from_secs_f64((turn * BURST) as f64 / rate)).await
                    }
                }
                writer.write_all(bursts[random_range(0..bursts.len())].as_bytes()).await.unwrap();
            }
            writer.shutdown().await.unwrap();
        };
        let receive = async {
            let (mut reader, mut replies) = (BufReader::with_capacity(64 << 10, reader), Replies::default());
            while let bytes @ [_, ..] = reader.fill_buf().await.unwrap() {
                let (length, before) = (bytes.len(), replies.all);
                let failed = replies.count(bytes);
                errors.set(errors.get() + failed);
                good.set(good.get() + (replies.all - before) as u64 - failed);
                window.add_permits(replies.all / BURST - before / BURST);
                reader.consume(length);
            }
        };
        tokio::join!(send, receive);
    };
    let measure = async {
        sleep(WARM_UP).await;
        let (before, began) = (good.get(), Instant::now());
        sleep_until(end).await;
        (good.get() - before) as f64 / began.elapsed().as_secs_f64()
    };
    let (_, per_second) = tokio::join!(join_all((0..connections).map(connection)), measure);
    Served { per_second, errors: errors.get(), drained_in: end.elapsed() }
}

/// Counts replies cheaply, because the generator shares its cores with the cluster.
#[derive(Default)]
struct Replies {
    all: usize,
    /// The rest of a reply whose start has been counted.
    skip: usize,
    in_error: bool,
}

impl Replies {
    /// Returns how many of those that start in `bytes` are errors. No key is missing, so a miss is one.
    fn count(&mut self, bytes: &[u8]) -> u64 {
        let mut errors = 0;
        while let Some(&first) = bytes.get(self.skip) {
            if self.in_error {
                (self.in_error, self.skip) = (first != b'\n', self.skip + 1);
                continue;
            }
            self.all += 1;
            match first {
                b'V' => self.skip += "VA 100\r\n\r\n".len() + 100,
                b'H' => self.skip += "HD\r\n".len(),
                _ => (self.in_error, errors) = (true, errors + 1),
            }
        }
        self.skip -= bytes.len();
        errors
    }
}
