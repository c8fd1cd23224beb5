//! Real endpoints on loopback.

use bytes::Bytes;

use super::*;

fn secret(word: &str) -> ClusterSecret {
    ClusterSecret::from_text(word)
}

fn loopback() -> UdpSocket {
    UdpSocket::bind("127.0.0.1:0").unwrap()
}

fn network_on(socket: UdpSocket, word: &str) -> (QuicNetwork, String) {
    let address = socket.local_addr().unwrap().to_string();
    (QuicNetwork::new(socket, &address, &secret(word)).unwrap(), address)
}

fn network(word: &str) -> (QuicNetwork, String) {
    network_on(loopback(), word)
}

async fn greet(from: &QuicNetwork, address: &str) -> Link {
    let mut link = from.dial(address).await.unwrap();
    link.sender.send("hello".into()).await.unwrap();
    link
}

async fn echo(mut link: Link) {
    while let Ok(frame) = link.receiver.receive().await {
        link.sender.send(frame).await.unwrap();
    }
}

async fn round_trip(link: &mut Link, frame: Bytes) {
    link.sender.send(frame.clone()).await.unwrap();
    assert!(link.receiver.receive().await.unwrap() == frame);
}

#[tokio::test]
async fn frames_of_every_size_arrive_whole_and_in_order() {
    let ((ash, ash_address), (birch, birch_address)) = (network("one"), network("one"));
    let mut link = greet(&ash, &birch_address).await;
    let accepted = birch.accept().await.unwrap();
    assert_eq!(accepted.remote, ash_address);
    tokio::spawn(echo(accepted));
    assert_eq!(link.receiver.receive().await.unwrap(), "hello");
    for size in [0, 1, 1200, 6500, 65_000, 1 << 20, 9 << 20] {
        round_trip(&mut link, (0..size).map(|index| (index % 251) as u8).collect()).await;
    }
}

#[tokio::test]
async fn requests_and_replies_carry_their_own_acknowledgements_in_large_packets() {
    let ((ash, _), (birch, _)) = (network("one"), network("one"));
    let connection = ash.endpoint.connect(birch.local, tls::PEER_NAME).unwrap().await.unwrap();
    let mut link = framing::open(connection.clone()).await.unwrap();
    tokio::spawn(async move {
        echo(birch.accept().await.unwrap()).await;
    });
    for _ in 0..2000 {
        round_trip(&mut link, vec![7; 3000].into()).await;
    }
    let stats = connection.stats();
    assert!(stats.path.current_mtu > 6000, "{stats:?}");
    assert!(stats.udp_tx.datagrams < 2400 && stats.udp_rx.datagrams < 2400, "{stats:?}");
}

#[tokio::test]
async fn the_last_frames_of_a_dropped_link_arrive() {
    let ((ash, _), (birch, address)) = (network("one"), network("one"));
    let mut link = greet(&ash, &address).await;
    let mut accepted = birch.accept().await.unwrap();
    link.sender.send(vec![1; 200_000].into()).await.unwrap();
    drop(link);
    assert_eq!(accepted.receiver.receive().await.unwrap(), "hello");
    assert_eq!(accepted.receiver.receive().await.unwrap().len(), 200_000);
    assert!(accepted.receiver.receive().await.is_err());
}

#[tokio::test]
async fn a_wrong_secret_is_told_apart_from_silence() {
    let ((ash, _), (_birch, address)) = (network("one"), network("two"));
    assert!(matches!(ash.dial(&address).await, Err(NetworkError::WrongSecret(at)) if at == address));

    let silent = loopback();
    let address = silent.local_addr().unwrap().to_string();
    assert!(matches!(ash.dial(&address).await, Err(NetworkError::Unreachable { .. })));
}

#[tokio::test]
async fn a_caller_that_trusts_the_node_is_still_refused_without_the_secret() {
    let ((stranger, _), (birch, _)) = (network("two"), network("one"));
    let (own, trusted) = (tls::authority(&secret("two")).unwrap(), tls::authority(&secret("one")).unwrap());
    let (_, config) = tls::configs_between(&own, &trusted).unwrap();
    let error = match stranger.endpoint.connect_with(config, birch.local, tls::PEER_NAME).unwrap().await {
        Ok(connection) => connection.closed().await,
        Err(error) => error,
    };
    assert!(tls::is_wrong_secret(&error), "{error}");
    assert!(birch.accepted.lock().await.is_empty());
}

#[test]
fn a_restarted_node_resets_the_links_of_its_last_run() {
    let runtime = || tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let (survivor, doomed) = (runtime(), runtime());
    let (ash, ash_address) = survivor.block_on(async { network("one") });
    let socket = loopback();
    let (birch, birch_address) = doomed.block_on(async { network_on(socket.try_clone().unwrap(), "one") });

    let mut birch_dialled = doomed.block_on(greet(&birch, &ash_address));
    let mut links = survivor.block_on(async { [ash.accept().await.unwrap(), greet(&ash, &birch_address).await] });
    let mut birch_accepted = doomed.block_on(birch.accept()).unwrap();
    survivor.block_on(async {
        links[0].receiver.receive().await.unwrap();
        for (ours, theirs) in links.iter_mut().zip([&mut birch_dialled, &mut birch_accepted]) {
            theirs.sender.send("alive".into()).await.unwrap();
            ours.receiver.receive().await.unwrap();
        }
    });
    // With its tasks gone first, it sends no goodbye.
    drop(doomed);

    survivor.block_on(async {
        let _restarted = network_on(socket, "one");
        for link in &mut links {
            let _ = link.sender.send("anyone there?".into()).await;
            let error = link.receiver.receive().await.unwrap_err().to_string();
            assert!(error.contains("reset by peer"), "{error}");
        }
    });
}
