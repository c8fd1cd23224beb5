//! A node against a release that shares no peer protocol with it, played here over real QUIC.

use std::net::UdpSocket;
use std::ops::RangeInclusive;

use bytes::Bytes;
use roundel::host::Network;
use roundel::peer::quic::QuicNetwork;
use roundel::peer::wire::{self, FrameHeader, Header, Kind, Message, Signals};
use roundel::secret::ClusterSecret;
use roundel_ring::{ClusterId, Epoch, Stamp};
use roundel_tests::cluster::{Cluster, Ports, wait_until};
use serde::{Deserialize, Serialize};

const COMPLAINT: &str = "it speaks peer protocols 90..=91 and this node 1..=1; upgrade one release at a time";

/// All that two releases' greetings must have in common.
#[derive(Serialize, Deserialize)]
struct Hello {
    versions: RangeInclusive<u32>,
}

fn hello_from_the_future() -> Bytes {
    let header = Header { kind: Kind::Hello, signals: Signals::default(), call: 0, epoch: Epoch(0) };
    let message = Message { header, body: &wire::pack(&Hello { versions: 90..=91 }) };
    wire::join(FrameHeader { cluster: ClusterId(0), clock: Stamp(0) }, &[message]).into()
}

fn future_release(cluster: &Cluster, address: &str) -> QuicNetwork {
    let (socket, secret) = (UdpSocket::bind(address).unwrap(), ClusterSecret::load(&cluster.secret_file()).unwrap());
    socket.set_nonblocking(true).unwrap();
    QuicNetwork::new(socket, address, &secret).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_with_no_common_protocol_is_told_which_we_speak_and_refused() {
    let (cluster, ports) = (Cluster::start(1), Ports::reserve(1));
    let network = future_release(&cluster, &ports.address(0));
    let mut link = network.dial(&cluster[0].peer).await.unwrap();
    link.sender.send(hello_from_the_future()).await.unwrap();

    let answer = link.receiver.receive().await.unwrap();
    let ours: Hello = wire::unpack(wire::split(&answer).unwrap().1[0].body).unwrap();
    assert_eq!(ours.versions, 1..=1);
    assert!(link.receiver.receive().await.is_err(), "the link must be closed");
    wait_until("the refusal is logged", || cluster[0].log().contains(COMPLAINT));
    assert!(cluster[0].log().contains(&format!("refused the node at {}", ports.address(0))));
    cluster.settle(1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_does_not_join_through_a_seed_with_no_common_protocol_and_says_why() {
    let (mut cluster, ports) = (Cluster::empty(&[]), Ports::reserve(1));
    let network = future_release(&cluster, &ports.address(0));
    tokio::spawn(async move {
        while let Some(mut link) = network.accept().await {
            let _ = link.sender.send(hello_from_the_future()).await;
            while link.receiver.receive().await.is_ok() {}
        }
    });

    cluster.define(&["--join", &ports.address(0)]).spawn();
    wait_until("the refusal is logged", || cluster[0].log().contains(COMPLAINT));
    assert!(!cluster[0].is_ready());
}
