//! Every release must open the data dirs that earlier ones wrote. Never make a stored one anew.
//!
//! `fixtures/data-v1.requests` is what the node `n1` was sent while `n2` was a member too. Then `n2`
//! left, and `n1` was killed. Their clocks said August 2025, so `expired` is long past.

use std::fs;
use std::path::Path;

use roundel_tests::cluster::Cluster;

/// The start of 2100.
const LATE_EXPIRY: u32 = 4_102_444_800;

#[test]
fn a_data_dir_of_format_1_opens_with_all_that_it_held() {
    let mut cluster = Cluster::empty(&[]);
    let node = cluster.define(&[]);
    fs::create_dir(&node.data_dir).unwrap();
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/data-v1")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), node.data_dir.join(file.file_name())).unwrap();
    }
    node.start();

    let mut client = node.client();
    let mut item = |key: &str| (client.ask(&format!("mg {key} f e v")).unwrap(), client.line().unwrap());
    assert_eq!(item("plain"), ("VA 5 f0 e0".into(), "pears".into()));
    assert_eq!(item("flagged"), ("VA 5 f4294967295 e0".into(), "plums".into()));
    assert_eq!(item("lasting"), (format!("VA 4 f7 e{LATE_EXPIRY}"), "figs".into()));
    assert_eq!(item("counter"), ("VA 2 f3 e0".into(), "42".into()));
    assert_eq!(item("joined"), ("VA 3 f0 e0".into(), "abc".into()));
    assert_eq!(item("reborn"), ("VA 3 f0 e0".into(), "new".into()));
    assert_eq!(item("empty"), ("VA 0 f0 e0".into(), String::new()));
    assert_eq!(item("long"), ("VA 5000 f0 e0".into(), "0123456789".repeat(500)));
    assert_eq!(client.ask("mg chosen c").unwrap(), "HD c777");
    assert_eq!(client.ask("mg stale").unwrap(), "HD X W");
    for gone in ["flushed", "deleted", "expired"] {
        assert_eq!(client.get(gone).unwrap(), None, "{gone}");
    }

    // What this release adds to the old files must last too.
    assert_eq!(client.incr("counter", 1).unwrap(), 43);
    assert_eq!(client.ask("add deleted 0 0 4\r\nback").unwrap(), "STORED");
    node.restart();
    let read = |key| node.client().get(key).unwrap();
    assert_eq!(["counter", "deleted", "flushed"].map(read), [Some("43".into()), Some("back".into()), None]);
    cluster.add(&[]);
    cluster.settle(2);
    assert_eq!(cluster.status_of("n2")["items"], 11);
}
