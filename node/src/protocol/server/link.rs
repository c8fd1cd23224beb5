//! Reads and writes on one client's socket, within the memory budget.
//!
//! One that need not wait costs a system call and nothing more. One that must wait pays for the
//! memory that it holds, and fails with [`io::ErrorKind::OutOfMemory`] if it has stalled and others need that.

use std::io::{self, IoSlice};
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BufMut;
use futures_util::future::poll_immediate;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};

use super::budget::{STEP, Share};
use super::stats::Counter;
use super::workspace::{FIRST_READ, Workspace};
use crate::protocol::codec::{Need, Output};

/// A client has stalled when it has read nothing, or has left a request unfinished, for this long.
const PATIENCE: Duration = Duration::from_secs(2);
/// A large request gets one more second for each so many bytes.
const SLOWEST_UPLOAD: usize = 4 << 20;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Link {
    pub stream: Box<dyn Stream>,
    pub share: Share,
}

impl Link {
    /// Reads what has arrived, up to one step. Gives zero at the end of the input.
    #[inline]
    pub fn poll_read(&mut self, cx: &mut Context<'_>, input: &mut Vec<u8>) -> Poll<io::Result<usize>> {
        input.reserve_exact(FIRST_READ.saturating_sub(input.len()));
        let most = self.share.step() - input.len();
        pin!(self.stream.read_buf(&mut input.limit(most))).poll(cx)
    }

    /// Reads more of the request at the front of the input. False if there is no room for it.
    pub async fn read_more(&mut self, space: &mut Workspace, need: Need) -> io::Result<bool> {
        let step = self.share.step();
        let mut most = step;
        if space.input.len() >= step {
            space.trim();
            space.input.shrink_to_fit();
            self.share.hold(space.footprint());
            if !self.share.reserve(need.bytes).await {
                return Ok(false);
            }
            most = need.bytes;
        }
        let stalled_at = Instant::now() + PATIENCE + Duration::from_secs((most / SLOWEST_UPLOAD) as u64);
        while space.input.len() < most.min(need.bytes) {
            let before = space.input.len();
            // A line's length is not known, so its buffer grows by doubling.
            let size = if need.or_line_end { most.min((2 * before).max(STEP)) } else { most };
            space.input.reserve_exact(size - before);
            let held = space.footprint();
            let mut room = (&mut space.input).limit(most - before);
            let read = patiently(&mut self.share, held, || stalled_at, self.stream.read_buf(&mut room)).await?;
            if read == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            space.tally[Counter::BytesRead] += read as u64;
            if need.or_line_end && memchr::memchr(b'\n', &space.input[before..]).is_some() {
                space.input.shrink_to(STEP);
                self.share.keep(space.input.capacity());
                break;
            }
        }
        Ok(true)
    }

    /// Sends and empties `output`. `held` is all the memory that the connection has, `output` included.
    #[inline]
    pub async fn send(&mut self, output: &mut Output, held: usize) -> io::Result<()> {
        let stalled_at = || Instant::now() + PATIENCE;
        {
            let mut chunks: SmallVec<[IoSlice; 1]> = output.chunks().map(IoSlice::new).collect();
            let mut unsent = &mut chunks[..];
            while !unsent.is_empty() {
                let sent = match &*unsent {
                    [only] => patiently(&mut self.share, held, stalled_at, self.stream.write(only)).await?,
                    all => patiently(&mut self.share, held, stalled_at, self.stream.write_vectored(all)).await?,
                };
                if sent == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                IoSlice::advance_slices(&mut unsent, sent);
            }
        }
        output.clear();
        // Only TLS has anything to flush.
        patiently(&mut self.share, held, stalled_at, self.stream.flush()).await
    }

    pub async fn close(&mut self) {
        let _ = timeout(PATIENCE, self.stream.shutdown()).await;
    }
}

#[inline]
async fn patiently<T>(
    share: &mut Share,
    held: usize,
    stalled_at: impl FnOnce() -> Instant,
    transfer: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let mut transfer = pin!(transfer);
    if let Some(done) = poll_immediate(&mut transfer).await {
        return done;
    }
    share.hold(held);
    let stalled_at = stalled_at();
    // Boxed, to keep the timer out of the future of every request that does not wait.
    let displaced = Box::pin(async {
        sleep_until(stalled_at).await;
        share.wanted().await;
    });
    tokio::select! {
        biased;
        done = transfer => done,
        () = displaced => Err(io::ErrorKind::OutOfMemory.into()),
    }
}
