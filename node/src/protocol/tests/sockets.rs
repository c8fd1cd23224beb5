//! The listeners, on real loopback sockets.

use rustls::{ClientConfig, RootCertStore};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_rustls::TlsConnector;

use super::*;
use crate::access::{Access, AccessFiles, TlsFiles};

#[tokio::test]
async fn a_port_with_a_certificate_speaks_only_tls_and_its_unix_socket_none() {
    let folder = tempfile::tempdir().unwrap();
    let files = TlsFiles { certificate: folder.path().join("cert"), key: folder.path().join("key") };
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    std::fs::write(&files.certificate, made.cert.pem()).unwrap();
    std::fs::write(&files.key, made.signing_key.serialize_pem()).unwrap();
    let access = Access::open(AccessFiles { users: None, tls: Some(files) }).unwrap();
    let port = Port::with(|options| options.access = Arc::new(access));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, path) = (listener.local_addr().unwrap(), folder.path().join("socket"));
    let tcp = tokio::spawn(port.server.clone().serve(listener));
    let unix = tokio::spawn(port.server.clone().serve(UnixListener::bind(&path).unwrap()));

    let mut plain = TcpStream::connect(address).await.unwrap();
    plain.write_all(b"set plain 0 0 1\r\nx\r\n").await.unwrap();
    let _ = plain.read_to_end(&mut Vec::new()).await;

    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let config =
        ClientConfig::builder_with_provider(crate::crypto::provider().into()).with_safe_default_protocol_versions();
    let connector = TlsConnector::from(Arc::new(config.unwrap().with_root_certificates(roots).with_no_client_auth()));
    let stream = TcpStream::connect(address).await.unwrap();
    let mut secure = connector.connect("localhost".try_into().unwrap(), stream).await.unwrap();
    let requests = format!("{}mg k v|mg plain|quit|", set("k", 1 << 20)).replace('|', "\r\n");
    secure.write_all(requests.as_bytes()).await.unwrap();
    secure.flush().await.unwrap();
    let mut replies = String::new();
    secure.read_to_string(&mut replies).await.unwrap();
    assert!(replies == format!("STORED\r\nVA 1048576\r\n{}\r\nEN\r\n", "v".repeat(1 << 20)));

    let mut local = UnixStream::connect(&path).await.unwrap();
    local.write_all(b"mg k\r\n").await.unwrap();
    let mut reply = [0; 4];
    local.read_exact(&mut reply).await.unwrap();
    assert_eq!(&reply, b"HD\r\n");

    port.server.drain().await;
    tokio::try_join!(tcp, unix).unwrap();
    assert_eq!(local.read(&mut reply).await.unwrap(), 0);
    assert!(TcpStream::connect(address).await.is_err());
}
