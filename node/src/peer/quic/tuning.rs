//! QUIC's settings for requests and replies inside a data centre. Its defaults suit the open internet.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Duration;

use quinn::congestion::CubicConfig;
use quinn::{AckFrequencyConfig, EndpointConfig, MtuDiscoveryConfig, ServerConfig, TransportConfig, VarInt};
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use socket2::SockRef;

use crate::secret::ClusterSecret;

/// quinn hands the kernel up to ten packets as one datagram, which is silently lost if it passes
/// 64 KiB. Discovery settles lower where the path carries less.
pub const LARGEST_PACKET: u16 = 6500;

const SOCKET_BUFFER: usize = 4 << 20;

/// The most that one link holds unacknowledged, and unread. It allows 4 GB/s at a 1 ms round trip.
const WINDOW: u32 = 4 << 20;

/// Retries back off without limit, so after a partition a new link is quicker than an old one.
const IDLE_TIMEOUT_MS: u32 = 4000;
const KEEP_ALIVE: Duration = Duration::from_millis(1200);

/// Returns the size of receive buffer that the kernel granted.
pub fn grow_buffers(socket: &UdpSocket) -> io::Result<usize> {
    let socket = SockRef::from(socket);
    // Linux caps a request that is too large. Other systems refuse it and keep their default.
    let _ = socket.set_send_buffer_size(SOCKET_BUFFER);
    let _ = socket.set_recv_buffer_size(SOCKET_BUFFER);
    let granted = socket.recv_buffer_size()?;
    if granted < SOCKET_BUFFER {
        tracing::debug!(granted, wanted = SOCKET_BUFFER, "net.core.rmem_max limits the peer socket's buffer");
    }
    Ok(granted)
}

pub fn transport(socket_buffer: usize) -> TransportConfig {
    // An acknowledgement rides on the next frame back. It gets a packet of its own only in a bulk
    // transfer or after a pause, and the length of that pause is also what a lost packet costs.
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(10u32.into()).max_ack_delay(Some(Duration::from_millis(5)));

    // A burst of loss looks like a path that dropped its large packets, so look again soon.
    let mut discovery = MtuDiscoveryConfig::default();
    discovery.upper_bound(LARGEST_PACKET).black_hole_cooldown(Duration::from_secs(3));

    // The window grows only while it is full, which batches seldom make it. So it starts as large as
    // a socket like ours can absorb from several peers at once.
    let mut congestion = CubicConfig::default();
    congestion.initial_window((socket_buffer as u64 / 4).clamp(96 << 10, 1 << 20));

    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(1u32.into())
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(WINDOW.into())
        .receive_window(WINDOW.into())
        .send_window(WINDOW.into())
        .initial_rtt(Duration::from_millis(10))
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .keep_alive_interval(Some(KEEP_ALIVE))
        .ack_frequency_config(Some(acks))
        .mtu_discovery_config(Some(discovery))
        .congestion_controller_factory(Arc::new(congestion));
    transport
}

/// Limits what callers who have proved nothing yet can make the node hold.
pub fn bound_waiting_callers(server: &mut ServerConfig) {
    server.max_incoming(512).incoming_buffer_size(16 << 10).incoming_buffer_size_total(1 << 20);
}

/// A restarted node can reset its old links only if it still recognises their connection ids and
/// can still make their reset tokens. Both keys differ between nodes, so that a packet replayed to
/// one node does not yield the token that resets a link of another.
pub fn endpoint(secret: &ClusterSecret, advertised: &str) -> EndpointConfig {
    let reset_key = hmac::Key::new(hmac::HMAC_SHA256, &secret.derive(&format!("reset tokens of {advertised}")));
    let id_key = secret.derive(&format!("connection ids of {advertised}"));
    let id_key = u64::from_le_bytes(*id_key.first_chunk().expect("keys have 32 bytes"));

    let mut config = EndpointConfig::new(Arc::new(reset_key));
    config
        .cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)))
        // Every peer needs its reset at the same moment.
        .min_reset_interval(Duration::from_micros(100))
        .max_udp_payload_size(LARGEST_PACKET)
        .expect("within QUIC's limits");
    config
}
