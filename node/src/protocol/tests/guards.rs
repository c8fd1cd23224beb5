//! Logins, roles and prefixes, in each protocol.

use std::sync::LazyLock;

use tempfile::NamedTempFile;

use super::binary::{NO_FLAGS, packet, responses};
use super::*;
use crate::access::{Access, AccessFiles, PasswordHash};

static HASH: LazyLock<PasswordHash> = LazyLock::new(|| PasswordHash::new(b"open sesame"));

/// A port that holds `cart:1` and `secret`, its users file, and what reads that file.
async fn guarded() -> (Port, NamedTempFile, Arc<Access>) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("root admin {0}\nview read {0}\nshop admin {0} cart:\n", *HASH)).unwrap();
    let access = Arc::new(Access::open(AccessFiles { users: Some(file.path().into()), tls: None }).unwrap());
    let port = Port::with(|options| options.access = access.clone());
    port.expect(&[(&login("root", "ms cart:1 1|1|ms secret 1|2|"), "STORED|HD|HD|")]).await;
    (port, file, access)
}

fn login(user: &str, then: &str) -> String {
    format!("set auth 0 0 16|{user} open sesame|{then}")
}

/// Every way to change the key `secret`, or all keys.
const WRITES: &[&str] = &[
    "set secret 0 0 2|mn|",
    "append secret 0 0 2|mn|",
    "cas secret 0 0 2 2|mn|",
    "incr secret 1|",
    "touch secret -1|",
    "gat -1 secret|",
    "delete secret|",
    "ms secret 2|mn|",
    "ms c2VjcmV0 2 b|mn|",
    "md secret I|",
    "ma secret|",
    "mg secret T-1|",
    "mg secret N9|",
    "flush_all|",
    "stats reset|",
];
const READS: &[&str] = &["get cart:1 secret|", "gets secret|", "mg secret v|", "mg c2VjcmV0 b v|", "me secret|"];

async fn assert_refused(port: &Port, user: Option<&str>, requests: &[&str]) {
    let before = port.table.state.lock().items.clone();
    for request in requests {
        let replies = port.say(&user.map_or(request.to_string(), |user| login(user, request))).await;
        let reply = replies.strip_prefix(if user.is_some() { "STORED|" } else { "" }).unwrap();
        assert!(reply.starts_with("CLIENT_ERROR ") && reply.matches('|').count() == 1, "{request}: {replies}");
    }
    assert_eq!(port.table.state.lock().items, before);
}

#[tokio::test(start_paused = true)]
async fn a_stranger_can_only_log_in() {
    let (port, ..) = guarded().await;
    let others = ["stats|", "mr|", "mk 0 4096|", "lru_crawler metadump all|", "config get cluster|"];
    assert_refused(&port, None, &[WRITES, READS, &others].concat()).await;
    let refused = "CLIENT_ERROR authentication failure|CLIENT_ERROR unauthenticated|";
    port.expect(&[("set auth 0 0 16|root open barley|get secret|", refused)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_reader_cannot_write_nor_win_a_stale_item() {
    let (port, ..) = guarded().await;
    assert_refused(&port, Some("view"), WRITES).await;
    port.expect(&[
        (&login("root", "md secret I|"), "STORED|HD|"),
        (&login("view", "mg secret v|"), "STORED|VA 1 X|2|"),
        (&login("root", "mg secret|flush_all|"), "STORED|HD X W|OK|"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_prefix_confines_even_an_admin() {
    let (port, ..) = guarded().await;
    let late = format!("get{} secret|", " cart:1".repeat(500));
    assert_refused(&port, Some("shop"), &[WRITES, READS, &[&late]].concat()).await;
    port.expect(&[
        (&login("shop", "mk 0 4096|mk 0 4096 pcw==|"), "STORED|IT Y2FydDox 0 0 1 1|EN|EN|"),
        (&login("shop", "stats cachedump 1 0|incr cart:1 1|"), "STORED|ITEM cart:1 [1 b; 0 s]|END|2|"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn sasl_gives_the_same_rights() {
    let (port, ..) = guarded().await;
    let (plain, get) = (|login| packet(0x21, 0, &[], "PLAIN", login), packet(0x00, 0, &[], "secret", ""));
    let requests = [
        packet(0x20, 0, &[], "", ""),
        get.clone(),
        packet(0x01, 0, NO_FLAGS, "secret", "x"),
        packet(0x08, 0, &[], "", ""),
        plain("root\0view\0open sesame"),
        packet(0x11, 0, NO_FLAGS, "secret", "x"),
        get.clone(),
        plain("\0view\0open barley"),
        get,
    ];
    let expected = [
        "20 00 0 =PLAIN",
        "00 20 0 =Auth failure.",
        "01 20 0 =Auth failure.",
        "08 20 0 =Auth failure.",
        "21 00 0 =Authenticated",
        "11 20 0 =permission denied: this command needs the write role",
        "00 00 2 =2",
        "21 20 0 =Auth failure.",
        "00 20 0 =Auth failure.",
    ];
    assert_eq!(responses(&port, &requests).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_user_who_is_removed_is_refused_and_closed() {
    let (port, file, access) = guarded().await;
    let mut client = port.connect();
    assert_eq!(ask(&mut client, &login("root", "mg secret|")).await, "STORED|HD|");
    std::fs::write(&file, format!("view read {}\n", *HASH)).unwrap();
    assert!(access.reload().is_empty());
    assert!(ask(&mut client, "mg secret|").await.starts_with("CLIENT_ERROR permission denied"));
    assert_eq!(port.server.connections(), 0);
}
