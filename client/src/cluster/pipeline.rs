//! One open connection: writes all that callers have queued at once, and hands the replies back in order.
//!
//! Every call is answered by its deadline, from one timer for the whole connection. When the
//! connection ends, a call is "not applied" only if none of its bytes had been written.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::time::{Instant, Sleep, sleep};

use super::link::{Answer, Call, LinkState, runtime_stopped};
use crate::wire::{Reply, Socket};
use crate::{Cause, Error};

/// After this much silence from a node that owes replies, reads go to another.
const STALL: Duration = Duration::from_millis(500);
/// An output buffer that a large value stretched beyond this is not kept.
const LARGEST_KEPT_BUFFER: usize = 4 << 20;

pub(super) struct Pipeline {
    link: Arc<LinkState>,
    socket: Socket,
    output: Vec<u8>,
    /// How much of `output` has been written, and how much on this connection in all.
    output_written: usize,
    written: u64,
    unflushed: bool,
    calls: VecDeque<Call>,
    /// How many callers the last read woke.
    woken: usize,
    has_yielded: bool,
    /// When the node last showed life, or came to owe a reply.
    heard: Instant,
    timer: Pin<Box<Sleep>>,
    timer_armed: bool,
    ending: Cause,
}

impl Pipeline {
    pub fn open(link: Arc<LinkState>, socket: Socket) -> Self {
        link.opened(socket.cluster);
        Self {
            link,
            socket,
            output: Vec::new(),
            output_written: 0,
            written: 0,
            unflushed: false,
            calls: VecDeque::new(),
            woken: 0,
            has_yielded: false,
            heard: Instant::now(),
            timer: Box::pin(sleep(Duration::ZERO)),
            timer_armed: false,
            ending: runtime_stopped(),
        }
    }

    /// Serves calls until the connection ends, and says why it did.
    pub async fn run(mut self) -> Cause {
        let cause = poll_fn(|cx| self.step(cx).err().map_or(Poll::Pending, Poll::Ready)).await;
        self.ending = cause.clone();
        cause
    }

    fn step(&mut self, cx: &mut Context<'_>) -> Result<(), Cause> {
        // Reading first finds a closed connection before more requests are lost in it.
        self.read(cx)?;
        self.take_calls(cx);
        self.write(cx)?;
        while self.timer_armed && self.timer.as_mut().poll(cx).is_ready() {
            self.check_time()?;
        }
        Ok(())
    }

    fn read(&mut self, cx: &mut Context<'_>) -> Result<(), Cause> {
        let mut woken = 0;
        // Tokio's budget ends this loop even if the node never stops sending.
        while let Poll::Ready(filled) = self.socket.poll_fill(cx) {
            filled?;
            self.heard = Instant::now();
            while let Some(reply) = Reply::take(&mut self.socket.input, false)? {
                let Some(call) = self.calls.front_mut() else {
                    return Err(self.socket.broken(reply.unexpected()));
                };
                call.replies.push(reply);
                call.owed -= 1;
                self.link.requests.fetch_sub(1, Relaxed);
                if call.owed == 0 {
                    call.answer(None);
                    self.calls.pop_front();
                    woken += 1;
                }
            }
            self.woken = woken;
        }
        Ok(())
    }

    fn take_calls(&mut self, cx: &mut Context<'_>) {
        let mut queue = self.link.queue.lock();
        // A multi-threaded runtime runs this task straight after the first caller that wakes it. If
        // more callers are about, go to the back of the run queue once, and one write serves them all.
        let busy = self.woken > 1 || !self.calls.is_empty();
        if busy && !queue.calls.is_empty() && !mem::replace(&mut self.has_yielded, true) {
            return cx.waker().wake_by_ref();
        }
        self.has_yielded = false;
        queue.task.get_or_insert_with(|| cx.waker().clone());
        let Some(earliest) = queue.calls.iter().map(|call| call.deadline).min() else { return };
        let was_idle = self.calls.is_empty();
        self.calls.extend(queue.calls.drain(..));
        if self.output.is_empty() {
            mem::swap(&mut self.output, &mut queue.bytes);
        } else {
            self.output.append(&mut queue.bytes);
        }
        drop(queue);
        if was_idle {
            self.heard = Instant::now();
        }
        self.wake_by(earliest.min(self.heard + STALL));
    }

    fn write(&mut self, cx: &mut Context<'_>) -> Result<(), Cause> {
        while self.output_written < self.output.len() {
            let stream = Pin::new(&mut self.socket.stream);
            let Poll::Ready(written) = stream.poll_write(cx, &self.output[self.output_written..]) else { break };
            let count = written.map_err(|error| self.socket.broken(error))?;
            if count == 0 {
                return Err(self.socket.broken("it takes no more bytes"));
            }
            // A node cannot be late with a reply to a request that it is still receiving.
            if self.output_written > 0 && self.calls.front().is_some_and(|call| call.span.end > self.written) {
                self.heard = Instant::now();
            }
            self.output_written += count;
            self.written += count as u64;
            self.unflushed = true;
        }
        if self.output_written * 2 >= self.output.len() {
            self.output.drain(..mem::take(&mut self.output_written));
            self.output.shrink_to(LARGEST_KEPT_BUFFER);
        }
        self.link.unsent_bytes.store(self.output.len() - self.output_written, Relaxed);
        if self.unflushed
            && let Poll::Ready(flushed) = Pin::new(&mut self.socket.stream).poll_flush(cx)
        {
            flushed.map_err(|error| self.socket.broken(error))?;
            self.unflushed = false;
        }
        Ok(())
    }

    fn wake_by(&mut self, time: Instant) {
        if !mem::replace(&mut self.timer_armed, true) || time < self.timer.deadline() {
            self.timer.as_mut().reset(time);
        }
    }

    fn check_time(&mut self) -> Result<(), Cause> {
        self.timer_armed = false;
        if self.calls.is_empty() {
            return Ok(());
        }
        let now = Instant::now();
        let late = Cause::Deadline(self.socket.address.clone());
        if now - self.heard >= self.socket.patience {
            return Err(late);
        }
        let stalled = now - self.heard >= STALL;
        if stalled {
            self.link.shun(now);
        }
        let mut next = if stalled { now + STALL / 4 } else { self.heard + STALL };
        for call in self.calls.iter_mut().filter(|call| call.caller.is_some()) {
            if call.deadline <= now || (stalled && call.impatient) {
                // Even a request that is still in the buffer will be sent.
                call.answer(Some(Error::OutcomeUnknown(late.clone())));
            } else {
                next = next.min(call.deadline);
            }
        }
        self.wake_by(next);
        Ok(())
    }
}

impl Call {
    fn answer(&mut self, lost: Option<Error>) {
        if let Some(caller) = self.caller.take() {
            // The caller may have dropped its future.
            let _ = caller.send(Answer { replies: mem::take(&mut self.replies), lost });
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let untaken = self.link.closed(self.ending.clone());
        for mut call in self.calls.drain(..).chain(untaken) {
            let fate = if call.span.start < self.written { Error::OutcomeUnknown } else { Error::NotApplied };
            call.answer(Some(fate(self.ending.clone())));
        }
    }
}
