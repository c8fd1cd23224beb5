//! Whole frames over a QUIC stream: each is a 32-bit little-endian length, then that many bytes.
//!
//! A frame that arrives in one packet is handed on without a copy. Memory for a longer one grows
//! with the bytes that have come, not with what its length claims.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use quinn::{Connection, ConnectionError, ReadError, RecvStream, SendStream, WriteError};

use crate::host::{FrameReceiver, FrameSender, Link, MAX_FRAME, NetworkError};

const LENGTH_BYTES: usize = size_of::<u32>();
/// The most that a length alone can make the receiver reserve.
const FIRST_RESERVATION: usize = 512 << 10;
const CHUNKS_PER_READ: usize = 16;
/// How long a dropped link stays open for its last frames to arrive.
const LINGER: Duration = Duration::from_millis(500);

pub async fn open(connection: Connection) -> Result<Link, ConnectionError> {
    Ok(link(&connection, connection.open_bi().await?))
}

pub async fn accept(connection: Connection) -> Result<Link, ConnectionError> {
    Ok(link(&connection, connection.accept_bi().await?))
}

pub(super) fn link(connection: &Connection, (outgoing, incoming): (SendStream, RecvStream)) -> Link {
    let remote = connection.remote_address();
    let remains = Arc::new(Mutex::new(Remains::default()));
    Link {
        sender: Box::new(Sender { stream: Some(outgoing), lengths: BytesMut::new(), remains: remains.clone() }),
        receiver: Box::new(Receiver {
            stream: Some(incoming),
            chunks: Default::default(),
            unread: 0..0,
            assembler: Assembler::default(),
            remains,
        }),
        remote: std::net::SocketAddr::new(remote.ip().to_canonical(), remote.port()).to_string(),
    }
}

/// The streams of halves that were dropped. quinn closes a connection with its last stream and
/// discards what is still in flight, so they are kept until the peer has everything.
#[derive(Default)]
struct Remains {
    outgoing: Option<SendStream>,
    incoming: Option<RecvStream>,
}

impl Drop for Remains {
    fn drop(&mut self) {
        let (Some(outgoing), Ok(runtime)) = (self.outgoing.take(), tokio::runtime::Handle::try_current()) else {
            return;
        };
        let incoming = self.incoming.take();
        runtime.spawn(async move {
            let _ = tokio::time::timeout(LINGER, outgoing.stopped()).await;
            drop(incoming);
        });
    }
}

struct Sender {
    /// `None` only while being dropped.
    stream: Option<SendStream>,
    /// Length prefixes are cut from one block, to spare each an allocation.
    lengths: BytesMut,
    remains: Arc<Mutex<Remains>>,
}

impl FrameSender for Sender {
    fn send(&mut self, frame: Bytes) -> BoxFuture<'_, Result<(), NetworkError>> {
        Box::pin(async move {
            let length = checked_length(frame.len())? as u32;
            if self.lengths.capacity() < LENGTH_BYTES {
                self.lengths = BytesMut::with_capacity(256 * LENGTH_BYTES);
            }
            self.lengths.put_u32_le(length);
            let mut chunks = [self.lengths.split().freeze(), frame];
            let stream = self.stream.as_mut().expect("present until dropped");
            stream.write_all_chunks(&mut chunks).await.map_err(|error| match error {
                WriteError::ConnectionLost(cause) => closed(cause),
                other => closed(other),
            })
        })
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        // Half a frame may precede the end. The receiver drops it, as it never completes.
        let _ = self.stream.as_mut().map(SendStream::finish);
        self.remains.lock().outgoing = self.stream.take();
    }
}

struct Receiver {
    /// `None` only while being dropped.
    stream: Option<RecvStream>,
    chunks: [Bytes; CHUNKS_PER_READ],
    unread: std::ops::Range<usize>,
    assembler: Assembler,
    remains: Arc<Mutex<Remains>>,
}

impl FrameReceiver for Receiver {
    fn receive(&mut self) -> BoxFuture<'_, Result<Bytes, NetworkError>> {
        Box::pin(async move {
            loop {
                while !self.unread.is_empty() {
                    let chunk = &mut self.chunks[self.unread.start];
                    let frame = self.assembler.take_from(chunk)?;
                    if chunk.is_empty() {
                        // An empty chunk would still keep its packet's buffer alive.
                        *chunk = Bytes::new();
                        self.unread.start += 1;
                    }
                    if let Some(frame) = frame {
                        return Ok(frame);
                    }
                }
                let stream = self.stream.as_mut().expect("present until dropped");
                match stream.read_chunks(&mut self.chunks).await {
                    Ok(Some(count)) => self.unread = 0..count,
                    Ok(None) => return Err(closed("the peer hung up")),
                    Err(ReadError::ConnectionLost(cause)) => return Err(closed(cause)),
                    Err(other) => return Err(closed(other)),
                }
            }
        })
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.remains.lock().incoming = self.stream.take();
    }
}

/// The part of the next frame that has arrived.
#[derive(Default)]
struct Assembler {
    length: [u8; LENGTH_BYTES],
    length_filled: usize,
    body: Vec<u8>,
}

impl Assembler {
    /// Consumes `chunk` up to the end of the next frame, or all of it if the frame goes on.
    fn take_from(&mut self, chunk: &mut Bytes) -> Result<Option<Bytes>, NetworkError> {
        let count = chunk.len().min(LENGTH_BYTES - self.length_filled);
        chunk.copy_to_slice(&mut self.length[self.length_filled..][..count]);
        self.length_filled += count;
        if self.length_filled < LENGTH_BYTES {
            return Ok(None);
        }

        let length = checked_length(u32::from_le_bytes(self.length) as usize)?;
        if self.body.is_empty() && chunk.len() >= length {
            self.length_filled = 0;
            return Ok(Some(chunk.split_to(length)));
        }

        let (held, missing) = (self.body.len(), length - self.body.len());
        let count = chunk.len().min(missing);
        if self.body.capacity() - held < count {
            self.body.reserve_exact(missing.min(held.max(FIRST_RESERVATION)).max(count));
        }
        self.body.extend_from_slice(&chunk[..count]);
        chunk.advance(count);
        if count < missing {
            return Ok(None);
        }
        self.length_filled = 0;
        Ok(Some(std::mem::take(&mut self.body).into()))
    }
}

fn checked_length(length: usize) -> Result<usize, NetworkError> {
    match length {
        ..=MAX_FRAME => Ok(length),
        _ => Err(closed(format_args!("a frame of {length} bytes is over the limit"))),
    }
}

fn closed(cause: impl ToString) -> NetworkError {
    NetworkError::Closed(cause.to_string())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::{any, proptest};

    use super::*;

    proptest! {
        #[test]
        fn frames_survive_any_cutting_into_chunks(frames in vec(vec(any::<u8>(), 0..40), 0..8), size in 1..60usize) {
            let stream: Vec<u8> =
                frames.iter().flat_map(|frame| [&(frame.len() as u32).to_le_bytes()[..], frame].concat()).collect();
            let (mut assembler, mut received) = (Assembler::default(), Vec::new());
            for mut chunk in stream.chunks(size).map(Bytes::copy_from_slice) {
                while !chunk.is_empty() {
                    received.extend(assembler.take_from(&mut chunk).unwrap());
                }
            }
            assert_eq!(received, frames);
        }
    }

    #[test]
    fn a_length_is_not_trusted() {
        let start = |length: usize| Bytes::from([&(length as u32).to_le_bytes()[..], b"x"].concat());
        let mut assembler = Assembler::default();
        assert_eq!(assembler.take_from(&mut start(MAX_FRAME)).unwrap(), None);
        assert!(assembler.body.capacity() <= FIRST_RESERVATION);
        assert!(Assembler::default().take_from(&mut start(MAX_FRAME + 1)).is_err());
    }
}
