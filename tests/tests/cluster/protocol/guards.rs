//! Passwords, roles and prefixes, from the users file that `roundel user` writes to the log.

use roundel_tests::cluster::{Cluster, Signal, roundel, run, run_with_input, wait_until};

const PASSWORD: &str = "open-sesame";

#[test]
fn every_node_holds_each_user_to_its_password_role_and_prefix() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("users").display().to_string();
    for user in [&["root", "--role", "admin"][..], &["view", "--role", "read"], &["shop", "--prefix", "cart:"]] {
        run_with_input(roundel(&["user", "add", "--users-file", &file]).args(user), PASSWORD.as_bytes()).success();
    }
    let mut cluster = Cluster::start_with(3, &["--users-file", &file]);
    let [mut root, mut view, mut shop] = [(0, "root"), (1, "view"), (2, "shop")].map(|(node, user)| {
        let mut client = cluster[node].client();
        client.login(user, PASSWORD).unwrap();
        client
    });
    root.set("ledger", "private-value").unwrap();
    shop.set("cart:7", "pears").unwrap();

    let mut stranger = cluster[0].client();
    assert_eq!(stranger.login("root", "open-barley").unwrap_err().to_string(), "CLIENT_ERROR authentication failure");
    assert_eq!(stranger.ask("get ledger").unwrap(), "CLIENT_ERROR unauthenticated");
    for refusal in
        [view.ask("delete ledger"), shop.ask("get ledger"), shop.ask("ms ledger 1\r\nx"), shop.ask("flush_all")]
    {
        assert!(refusal.unwrap().starts_with("CLIENT_ERROR permission denied: "));
    }
    assert!(shop.ask("stats cachedump 1 0").unwrap().starts_with("ITEM cart:7 "));
    assert_eq!(shop.line().unwrap(), "END");
    assert_eq!(view.get("ledger").unwrap().as_deref(), Some("private-value"));
    assert_eq!(root.ask("flush_all").unwrap(), "OK");

    let log = cluster[0].log();
    for action in ["login failed", "flush_all"] {
        assert!(log.lines().any(|line| line.contains(action) && line.contains("root")), "no {action} in {log}");
    }
    assert!([PASSWORD, "open-barley", "private-value"].iter().all(|secret| !log.contains(secret)), "{log}");

    run(&mut roundel(&["user", "remove", "shop", "--users-file", &file])).success();
    cluster[2].signal(Signal::HUP);
    wait_until("the removed user is shut out", || shop.get("cart:7").is_err());
    assert!(cluster[2].client().login("shop", PASSWORD).is_err());
}
