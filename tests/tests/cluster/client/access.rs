//! TLS and logins, from the client and from the data commands.

use roundel_client::{Cause, Client, Error, Expiry, Tls};
use roundel_tests::cluster::{Cluster, roundel, run, run_with_input};

use super::until;

/// Two nodes that want TLS and a login, and their certificate. Ann may write under `ann:`.
fn guarded_cluster() -> (Cluster, String) {
    let mut cluster = Cluster::empty(&["--cache"]);
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned(), "cache.test".to_owned()]).unwrap();
    let (users, certificate) = (cluster.file("users", ""), cluster.file("cert.pem", issued.cert.pem()));
    let key = cluster.file("key.pem", issued.signing_key.serialize_pem());
    run_with_input(&mut roundel(&["user", "add", "ann", "--prefix", "ann:", "--users-file", &users]), b"sesame")
        .success();
    for _ in 0..2 {
        cluster.add(&["--users-file", &users, "--tls-cert", &certificate, "--tls-key", &key]);
    }
    cluster.settle(2);
    (cluster, certificate)
}

#[tokio::test]
async fn the_client_logs_in_over_tls_on_every_connection() {
    let (cluster, certificate) = guarded_cluster();
    let tls = Tls::with_authorities(&std::fs::read(certificate).unwrap()).unwrap();
    let connect =
        |tls: &Tls, password| Client::builder().tls(tls.clone()).login("ann", password).connect(&cluster[0].address);

    let client = connect(&tls, "sesame").await.unwrap();
    until("both nodes are connected", async || client.nodes().iter().all(|node| node.connected)).await;
    let large = vec![7; 900_000];
    client.set("ann:1", &large, Expiry::Never).await.unwrap();
    assert!(client.get("ann:1").await.unwrap().unwrap() == large);
    assert_eq!(client.scan_keys("").try_next().await.unwrap().unwrap(), "ann:1");
    assert!(matches!(client.set("bob:1", "v", Expiry::Never).await, Err(Error::NotApplied(Cause::Refused(_)))));
    assert_eq!(client.get("ann:2").await, Ok(None), "a refusal leaves the connection in step");

    let named = |name| tls.clone().server_name(name).unwrap();
    connect(&named("cache.test"), "sesame").await.unwrap();
    assert!(matches!(connect(&named("other.test"), "sesame").await.unwrap_err().cause(), Cause::Connection(_)));
    assert!(matches!(connect(&tls, "wrong").await.unwrap_err().cause(), Cause::Login(_)));
    assert!(Client::connect(&cluster[0].address).await.unwrap_err().to_string().contains("TLS"));
}

#[tokio::test]
async fn a_login_to_a_server_without_users_stores_no_password() {
    let cluster = Cluster::start_with(1, &["--cache"]);
    let client = Client::builder().login("ann", "sesame").connect(&cluster[0].address).await.unwrap();
    assert_eq!(client.scan_keys("").try_next().await, Ok(None));
}

#[test]
fn data_commands_log_in_by_password_or_by_the_secret() {
    let (cluster, certificate) = guarded_cluster();
    let direct =
        |words: &[&str]| roundel(&[words, &["--server", &cluster[0].address, "--tls-ca", &certificate]].concat());
    let password = cluster.file("password", "\u{feff}sesame\r\n");

    run(&mut direct(&["set", "ann:1", "v", "--user", "ann", "--password-file", &password])).success();
    assert_eq!(run(direct(&["get", "ann:1", "--user", "ann"]).env("ROUNDEL_PASSWORD", "sesame")).success(), "v");
    run(&mut direct(&["get", "ann:1", "--user", "ann"])).failure(&["ROUNDEL_PASSWORD"]);
    run(&mut direct(&["get", "ann:1"])).failure(&["--user", "--secret-file"]);

    cluster.command(&["set", "bob:1", "v", "--tls-ca", &certificate]).success();
    assert!(cluster.command(&["backup", "all", "--tls-ca", &certificate]).success().contains("2 items"));
    cluster.command(&["backup", "all"]).failure(&["--tls-ca"]);
}
