//! A three-node cluster against memcached itself, and against memcached's own tools.

mod differential;
mod requests;
mod session;

use std::process::Command;

use roundel_tests::cluster::{Cluster, run};

#[test]
#[ignore = "needs libmemcached-tools"]
fn memccapable_passes_in_text_and_binary() {
    for flags in [&[][..], &["--cache"]] {
        let cluster = Cluster::start_with(3, flags);
        let (host, port) = cluster[1].address.split_once(':').unwrap();
        let report = run(Command::new("memccapable").args(["-h", host, "-p", port, "-t", "20"])).success();
        assert_eq!(report.matches("[pass]").count(), 54, "{report}");
    }
}

#[test]
#[ignore = "needs memcached and libmemcached-tools"]
fn memcached_tool_reads_the_statistics_and_dumps_every_key() {
    let cluster = Cluster::start(3);
    let mut client = cluster[0].client();
    (0..50).for_each(|index| client.set(&format!("cart:{index}%"), "pears").unwrap());
    let tool = |mode: &str| {
        run(Command::new("/usr/share/memcached/scripts/memcached-tool").args([cluster[1].address.as_str(), mode]))
    };

    let dump = tool("dump").success();
    assert!((0..50).all(|index| dump.contains(&format!("add cart:{index}% 0 0 5\r\npears\r\n"))), "{dump}");
    assert!(tool("stats").success().contains("curr_items"));
    assert!(tool("settings").success().contains("item_size_max"));
    assert_eq!(tool("display").success().lines().count(), 2, "a heading and one class");
    let keys = run(Command::new("memcdump").args(["--servers", &cluster[2].address])).success();
    assert_eq!(keys.lines().count(), 50, "{keys}");
}
