//! Clients that send one request at a time to the nodes that survive, and note their longest wait.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use roundel::settings::REQUEST_DEADLINE;
use roundel_tests::cluster::{Cluster, Node, TextClient};

use crate::verdict;

/// Enough that each node runs the atomic commands of some.
const KEYS: usize = 64;
/// Long enough for the links to time out and for gossip to declare the node down.
const WATCH_FOR: Duration = Duration::from_secs(7);
const COMMANDS: [&str; 3] = ["get", "set", "incr"];

#[derive(Clone, Copy, Debug, Default)]
struct Waits {
    /// The longest time from sending a request until that one or a later one succeeded.
    longest: Duration,
    errors: usize,
}

impl Waits {
    fn merge(self, other: Self) -> Self {
        Self { longest: self.longest.max(other.longest), errors: self.errors + other.errors }
    }
}

fn keep_asking(mut client: TextClient, command: &str, stop: &AtomicBool) -> Waits {
    let (mut waits, mut waiting_since) = (Waits::default(), None);
    for number in (0..KEYS).cycle().take_while(|_| !stop.load(Relaxed)) {
        let since = *waiting_since.get_or_insert_with(Instant::now);
        let worked = match command {
            "get" => client.get(&format!("item{number}")).is_ok_and(|found| found.is_some()),
            "set" => client.set(&format!("item{number}"), "pears").is_ok(),
            _ => client.incr(&format!("count{number}"), 1).is_ok(),
        };
        waits = waits.merge(Waits { longest: since.elapsed(), errors: usize::from(!worked) });
        waiting_since = waiting_since.filter(|_| !worked);
        thread::sleep(Duration::from_millis(1));
    }
    waits
}

/// The waits for each command on the other two nodes, while `event` runs.
fn watch(cluster: &mut Cluster, victim: usize, event: impl FnOnce(&mut Node)) -> [Waits; 3] {
    let stop = &AtomicBool::new(false);
    thread::scope(|scope| {
        let clients = COMMANDS.map(|command| {
            let clients = [1, 2].map(|step| cluster[(victim + step) % 3].client());
            clients.map(|client| scope.spawn(move || keep_asking(client, command, stop)))
        });
        thread::sleep(Duration::from_millis(300));
        event(&mut cluster[victim]);
        stop.store(true, Relaxed);
        clients.map(|pair| pair.into_iter().map(|client| client.join().unwrap()).fold(Waits::default(), Waits::merge))
    })
}

pub fn lose_each_node(mut cluster: Cluster, fail: fn(&mut Node), mend: fn(&mut Node)) -> bool {
    let mut client = cluster[0].client();
    for key in (0..KEYS).flat_map(|number| [format!("item{number}"), format!("count{number}")]) {
        client.set(&key, "0").unwrap();
    }
    let calm = watch(&mut cluster, 0, |_| thread::sleep(Duration::from_secs(2)));
    println!("{COMMANDS:?} with no fault: {calm:.1?}");
    let (mut plain, mut atomic) = (Waits::default(), Waits::default());
    for victim in 0..3 {
        let waits = watch(&mut cluster, victim, |node| {
            fail(node);
            thread::sleep(WATCH_FOR);
        });
        println!("{COMMANDS:?} without {}: {waits:.1?}", cluster[victim].name);
        (plain, atomic) = (plain.merge(waits[0]).merge(waits[1]), atomic.merge(waits[2]));
        // A cache's founder comes back empty, and needs seeds to find the others.
        let seeds = cluster.seeds();
        cluster[victim].flags.extend(["--join".into(), seeds]);
        mend(&mut cluster[victim]);
        cluster.settle(3);
    }
    verdict(format!("longest get or set {:.1?}", plain.longest), "100 ms", plain.longest < Duration::from_millis(100))
        & verdict(format!("{} failed gets and sets", plain.errors), "0", plain.errors == 0)
        & verdict(format!("incr works again after {:.0?}", atomic.longest), "1 s", atomic.longest.as_secs() < 1)
}

pub fn lose_the_quorum(mut cluster: Cluster) -> bool {
    let mut client = cluster[0].client();
    cluster[1].kill();
    cluster[2].pause();
    let (mut longest, mut all_errors) = (Duration::ZERO, true);
    for request in ["get a", "set a 0 0 1\r\n1", "incr a 1", "delete a", "flush_all"].repeat(2) {
        let (began, reply) = (Instant::now(), client.ask(request).unwrap());
        println!("{request:?} after {:.2?}: {reply}", began.elapsed());
        longest = longest.max(began.elapsed());
        all_errors &= reply.starts_with("SERVER_ERROR ");
    }
    verdict(format!("slowest reply {longest:.2?}"), "an error within 2 s", all_errors && longest <= REQUEST_DEADLINE)
}
