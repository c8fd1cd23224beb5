//! Each guard of a running node refusing, and the files that set them.

use std::fs;
use std::net::TcpStream;
use std::sync::Arc;

use roundel_tests::cluster::{
    Cluster, Finished, Node, Signal, TextClient, http, roundel, run, run_with_input, wait_until,
};
use rustls::pki_types::CertificateDer;

fn user(file: &str, words: &[&str], password: &str) -> Finished {
    run_with_input(roundel(&["user", "--users-file", file]).args(words), password.as_bytes())
}

fn logged_in(node: &Node, name: &str, password: &str) -> TextClient {
    let mut client = node.client();
    client.login(name, password).unwrap();
    client
}

fn reload(node: &mut Node) {
    let reloads = |node: &Node| node.log().matches("reloaded").count();
    let before = reloads(node);
    node.signal(Signal::HUP);
    wait_until("the node has read its files again", || reloads(node) > before);
}

#[test]
fn a_public_bind_needs_users_or_a_flag() {
    let mut cluster = Cluster::empty(&[]);
    let users = cluster.file("users", "");
    let node = cluster.define(&[]);
    let port = node.address.rsplit_once(':').unwrap().1.to_owned();
    for host in ["0.0.0.0", "[::]"] {
        let refused = run(node.command().args(["--listen", &format!("{host}:{port}")]));
        refused.failure(&["anyone", "--users-file", "--allow-anonymous"]);
    }
    run(node.command().args(["--users-file", &users, "--allow-anonymous"])).failure(&["remove one"]);

    // With a users file that names nobody, the open port gives nothing away.
    let mut command = roundel(&["serve", "--listen", &format!("0.0.0.0:{port}"), "--users-file", &users]);
    command.args(["--peer-listen", &node.peer, "--admin-listen", &node.admin, "--data-dir"]).arg(&node.data_dir);
    node.spawn_as(command);
    node.wait_ready();
    assert!(node.client().get("k").is_err());
}

#[test]
fn the_admin_api_needs_the_token_of_this_clusters_secret() {
    let cluster = Cluster::start(1);
    let token = |secret: &str| run(&mut roundel(&["cluster", "token", "--secret-file", secret])).success();
    let status_with = |headers: &[&str]| http(&cluster[0].admin, "GET /api/token", headers, "").unwrap().0;
    let right = token(cluster.secret_file().to_str().unwrap());
    let wrong = token(&cluster.file("other", "x".repeat(40)));

    assert_eq!(status_with(&[]), 401);
    assert_eq!(status_with(&["Authorization: Bearer "]), 401);
    assert_eq!(status_with(&[&format!("Authorization: Bearer {}", wrong.trim())]), 401);
    assert_eq!(status_with(&[&format!("Authorization: Bearer {}", right.trim())]), 200);
    let log = cluster[0].log();
    assert!(log.contains("refused an admin call") && !log.contains(right.trim()) && !log.contains(wrong.trim()));
}

#[test]
fn users_are_held_to_their_password_role_and_prefix() {
    let mut cluster = Cluster::empty(&[]);
    let users = cluster.folder().join("users").display().to_string();
    user(&users, &["add", "shop", "--prefix", "cart:"], "hunter2\r\n").success();
    let generated = user(&users, &["add", "report", "--role", "read", "--generate"], "").success();
    let saved = fs::read_to_string(&users).unwrap();
    assert!(!saved.contains("hunter2") && !saved.contains(generated.trim()));
    fs::write(&users, format!("\u{feff}{}\r\n", saved.replace('\n', "\r\n"))).unwrap();
    let node = cluster.add(&["--users-file", &users]);

    assert!(node.client().get("cart:7").is_err());
    assert!(node.client().login("shop", "hunter3").is_err());
    let (mut shop, mut report) = (logged_in(node, "shop", "hunter2"), logged_in(node, "report", generated.trim()));
    shop.set("cart:7", "two apples").unwrap();
    assert!(shop.set("session:1", "x").unwrap_err().to_string().contains("prefix"));
    assert!(shop.ask("flush_all").unwrap().contains("permission denied"));
    assert!(report.set("cart:7", "none").unwrap_err().to_string().contains("write role"));
    assert_eq!(report.get("cart:7").unwrap().as_deref(), Some("two apples"));
    let log = node.log();
    assert!(log.contains("login failed") && !log.contains("hunter") && !log.contains("apples"), "{log}");
}

#[test]
fn sighup_takes_up_a_good_users_file_and_keeps_the_old_one_otherwise() {
    let mut cluster = Cluster::empty(&[]);
    let users = cluster.file("users", "# Staff\n");
    user(&users, &["add", "ash"], "first\n").success();
    let node = cluster.add(&["--users-file", &users]);
    let mut session = logged_in(node, "ash", "first");

    user(&users, &["passwd", "ash"], "second\n").success();
    reload(node);
    assert!(session.get("k").is_err(), "the old password's connections lose their rights");
    assert!(node.client().login("ash", "first").is_err());

    fs::write(&users, "ash write third\n").unwrap();
    reload(node);
    assert!(node.log().contains("users line 1"), "{}", node.log());
    logged_in(node, "ash", "second").set("k", "v").unwrap();
}

#[test]
fn the_user_commands_refuse_mistakes_and_change_nothing() {
    let cluster = Cluster::empty(&[]);
    let users = cluster.folder().join("users").display().to_string();
    user(&users, &["list"], "").failure(&["does not exist", "roundel user add"]);
    user(&users, &["add", "ash", "--role", "admin", "--prefix", "a:"], "secret").success();
    let saved = fs::read(&users).unwrap();

    user(&users, &["add", "ash"], "other").failure(&["already a user"]);
    user(&users, &["add", "birch"], "").failure(&["no password", "--generate"]);
    user(&users, &["add", "birch"], "two words").failure(&["no spaces"]);
    user(&users, &["add", "birch admin"], "secret").failure(&["a name has"]);
    user(&users, &["remove", "birch"], "").failure(&["no user \"birch\""]);
    assert_eq!(fs::read(&users).unwrap(), saved);

    assert_eq!(user(&users, &["list"], "").success(), "NAME  ROLE   PREFIX\nash   admin  a:\n");
    user(&users, &["remove", "ash"], "").success();
    assert_eq!(fs::read(&users).unwrap(), b"");
}

fn set_over_tls(node: &Node, trusted: &CertificateDer<'static>) -> std::io::Result<()> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(roundel::crypto::provider()));
    let config =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let session = rustls::ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    TextClient::over(rustls::StreamOwned::new(session, TcpStream::connect(&node.address)?)).set("k", "v")
}

#[test]
fn the_client_port_speaks_only_tls_and_sighup_renews_its_certificate() {
    let mut cluster = Cluster::empty(&[]);
    let [old, new] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let certificate = cluster.file("cert.pem", old.cert.pem());
    let key = cluster.file("key.pem", old.signing_key.serialize_pem());
    let node = cluster.add(&["--tls-cert", &certificate, "--tls-key", &key]);
    assert!(node.client().set("k", "v").is_err());

    fs::write(&certificate, new.cert.pem()).unwrap();
    reload(node);
    set_over_tls(node, old.cert.der()).expect("half a renewal leaves the old certificate in force");

    fs::write(&key, new.signing_key.serialize_pem()).unwrap();
    reload(node);
    set_over_tls(node, new.cert.der()).unwrap();
    assert!(set_over_tls(node, old.cert.der()).is_err());
}
