//! Batching, back-pressure, and what becomes of clients that hold memory.

use tokio::time::{Instant, sleep};

use super::*;
use crate::protocol::Counter;

/// Its budget for buffers is the least there can be, 6 MiB.
fn small_port() -> Port {
    Port::with(|options| options.settings.memory = 16 << 20)
}

#[tokio::test(start_paused = true)]
async fn what_arrives_together_is_one_batch() {
    let port = Port::new();
    port.say(&format!("{}get{}|incr n 1|", set("k", 10).repeat(40), " k".repeat(31))).await;
    port.say(&format!("get{}|", " k".repeat(32))).await;
    assert_eq!(port.table.state.lock().batches, [72, 32]);
}

#[tokio::test(start_paused = true)]
async fn the_window_closes_for_a_large_value_and_opens_again_even_on_misses() {
    let port = Port::new();
    port.say(&set("large", 1 << 20)).await;
    port.say(&format!("get{} large|get{}|", " none".repeat(31), " none".repeat(1024))).await;
    assert_eq!(port.table.state.lock().batches[1..], [32, 1, 1, 2, 4, 8, 16, 32, 64, 128, 256, 256, 256]);
}

#[tokio::test(start_paused = true)]
async fn values_that_come_with_a_write_have_a_narrow_window() {
    for touches in [format!("gat 0{}|", " k".repeat(70)), "mg k v T0|".repeat(70)] {
        let port = Port::new();
        port.say(&format!("{}get{}|mn|{touches}", set("k", 1), " k".repeat(32 + 256))).await;
        assert_eq!(port.table.state.lock().batches[1..], [256, 32, 32, 6]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_megabyte_of_keys_is_answered_but_an_endless_line_is_closed() {
    let port = Port::new();
    let key = "k".repeat(99);
    let replies = port.say(&format!("{}get{}|", set(&key, 1), format!(" {key}").repeat(10_500))).await;
    assert_eq!(replies, format!("STORED|{}END|", format!("VALUE {key} 0 1|v|").repeat(10_500)));
    for line in ["x".repeat(3000), format!("get{}", " k".repeat(1 << 20))] {
        assert_eq!(port.say(&format!("mn|{line}|mn|")).await, "MN|CLIENT_ERROR line too long|");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_not_worked_ahead_of_and_loses_nothing() {
    let port = small_port();
    port.say(&set("k", 100_000)).await;
    let mut client = port.connect();
    client.write_all(format!("get{}\r\nquit\r\n", " k".repeat(300)).as_bytes()).await.unwrap();
    sleep(Duration::from_secs(600)).await;
    assert_eq!(port.server.stats()[Counter::CmdGet], 32);

    let mut replies = Vec::new();
    client.read_to_end(&mut replies).await.unwrap();
    let one = format!("VALUE k 0 100000\r\n{}\r\n", "v".repeat(100_000));
    assert!(replies == format!("{}END\r\n", one.repeat(300)).as_bytes());
    assert!(port.table.state.lock().batches[2..].iter().all(|&keys| keys <= 5), "the window suits the values");
}

#[tokio::test(start_paused = true)]
async fn readers_that_stall_are_closed_only_as_far_as_memory_is_short() {
    let port = small_port();
    port.say(&set("k", 5000)).await;
    let mut stalled: Vec<_> = (0..100).map(|_| port.connect()).collect();
    for client in &mut stalled {
        client.write_all(format!("get{}\r\n", " k".repeat(100)).as_bytes()).await.unwrap();
    }
    settle().await;
    assert_eq!(port.say(&format!("{}mg j s|", set("j", 20_000))).await, "STORED|HD s20000|");
    sleep(Duration::from_secs(10)).await;
    // A quarter of the budget may stay held, and none of these holds less than 32 KiB.
    assert!((4..=48).contains(&port.server.connections()), "{} are left", port.server.connections());
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_upload_gives_way_to_one_that_waits() {
    let port = small_port();
    let mut stalled: Vec<_> = (0..3).map(|_| port.connect()).collect();
    for client in &mut stalled {
        client.write_all(&set("k", 1_000_000).replace('|', "\r\n").as_bytes()[..100_000]).await.unwrap();
    }
    sleep(Duration::from_secs(600)).await;
    assert_eq!(port.server.connections(), 3, "nobody needs the room yet");
    assert_eq!(port.say(&format!("{}mg j s|mg k|", set("j", 1 << 20))).await, "STORED|HD s1048576|EN|");
    assert!(port.server.stats()[Counter::StalledConnections] > 0);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_finds_no_room_is_refused_and_the_connection_goes_on() {
    let port = small_port();
    let start = set("k", 1_000_000).replace('|', "\r\n");
    let mut stalled: Vec<_> = (0..12).map(|_| port.connect()).collect();
    for client in &mut stalled {
        client.write_all(&start.as_bytes()[..70_000]).await.unwrap();
    }
    settle().await;
    let refused = "SERVER_ERROR not applied: too many requests are waiting";
    assert_eq!(port.say(&format!("{}mg j|", set("j", 1_000_000))).await, format!("{refused}|EN|"));
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_large_values_takes_turns() {
    let port = small_port();
    let request = set("k", 1 << 20);
    let replies = futures_util::future::join_all((0..20).map(|_| port.say(&request))).await;
    assert_eq!(replies, ["STORED|"; 20]);
}

#[tokio::test(start_paused = true)]
async fn a_long_pipeline_lets_another_client_in() {
    let port = Port::new();
    let (mut busy, served) = duplex(1 << 20);
    port.server.attach(served, "a busy test");
    port.say("set n 0 0 1|0|").await;
    busy.write_all("incr n 1 noreply\r\n".repeat(50_000).as_bytes()).await.unwrap();
    let seen: u64 = port.say("incr n 0|").await.trim_end_matches('|').parse().unwrap();
    assert!(seen < 5000, "it waited for {seen} commands");
}

#[tokio::test(start_paused = true)]
async fn a_client_past_the_limit_is_told_so() {
    let port = Port::with(|options| options.max_connections = 1);
    let first = port.connect();
    assert_eq!(port.say("").await, "ERROR Too many open connections|");
    drop(first);
    settle().await;
    assert_eq!(port.say("mn|").await, "MN|");
}

#[tokio::test(start_paused = true)]
async fn a_drain_closes_idle_clients_and_waits_for_a_request_under_way() {
    let port = Port::new();
    let (mut idle, mut writing) = (port.connect(), port.connect());
    assert_eq!(ask(&mut writing, "set k 0 0 2|a").await, "");
    let began = Instant::now();
    tokio::join!(port.server.drain(), async {
        assert_eq!(idle.read(&mut [0]).await.unwrap(), 0);
        assert_eq!(ask(&mut writing, "b|").await, "STORED|");
    });
    assert_eq!((port.server.connections(), began.elapsed()), (0, Duration::ZERO));
}
