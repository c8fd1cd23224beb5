//! One client's loop: read, decode a batch, execute it, answer.
//!
//! A request that arrives whole costs one read, one write and no timer. Nothing more is read until
//! the replies are sent, which is all the back-pressure there is.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::future::poll_immediate;

use super::Seat;
use super::budget::{STEP, Share};
use super::latency::Mix;
use super::link::{Link, Stream};
use super::stats::Counter;
use super::window::Window;
use super::workspace::Workspace;
use crate::command::{Backend, batch_that_fits};
use crate::protocol::codec::{Decoder, Need, Rights, Rules, Stop};
use crate::tasks::after_ready_tasks;

/// The start of a request is set aside free of charge while it is no longer than this.
const SHORT_START: usize = 256;

pub struct Connection<B> {
    pub(super) seat: Seat<B>,
    pub(super) link: Link,
    pub(super) from: Box<str>,
    pub(super) rights: Rights,
    decoder: Decoder,
    /// The start of a request whose rest has not come.
    start: Box<[u8]>,
    window: Window,
}

impl<B: Backend> Connection<B> {
    pub(super) fn spawn(seat: Seat<B>, stream: Box<dyn Stream>, from: &str) {
        let mut connection = Self {
            link: Link { stream, share: Share::new(seat.0.budget.clone()) },
            from: from.into(),
            rights: if seat.0.options.access.requires_login() { Rights::Stranger } else { Rights::Open },
            decoder: Decoder::default(),
            start: Box::default(),
            window: Window::new(),
            seat,
        };
        tokio::spawn(async move { connection.run().await });
    }

    async fn run(&mut self) {
        let server = self.seat.0.clone();
        // Polled once, it wakes this task when a drain begins, at no cost to each request.
        let mut drain_begun = pin!(server.drain_begun.notified());
        poll_immediate(&mut drain_begun).await;

        while let Some(mut space) = poll_fn(|cx| self.poll_input(cx)).await {
            // Boxed, so that an idle connection's task is small.
            let worked = Box::pin(self.work(&mut space)).await;
            server.counters.add(&mut space.tally);
            match worked {
                Ok(true) => space.give_back(server.budget.spare_limit, server.connections()),
                Ok(false) => break,
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                    server.counters.count(Counter::StalledConnections);
                    return server.warn("closed a client", &self.from, &"it had stalled while buffers were short");
                }
                Err(_) => return,
            }
            self.link.share.hold(0);
        }
        self.link.share.keep(0);
        Box::pin(self.link.close()).await;
    }

    /// Waits for input while holding no buffer. `None` ends the connection.
    #[inline]
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Option<Box<Workspace>>> {
        let server = &self.seat.0;
        let mut space = Workspace::borrow();
        space.input.extend_from_slice(&self.start);
        let polled = self.link.poll_read(cx, &mut space.input);
        if let Poll::Ready(Ok(read @ 1..)) = polled {
            space.tally[Counter::BytesRead] += read as u64;
            self.start = Box::default();
            return Poll::Ready(Some(space));
        }
        space.give_back(server.budget.spare_limit, server.connections());
        if polled.is_ready() || server.is_draining() && self.start.is_empty() {
            Poll::Ready(None)
        } else {
            Poll::Pending
        }
    }

    /// Answers until the input runs out. False if the connection is to be closed.
    async fn work(&mut self, space: &mut Workspace) -> io::Result<bool> {
        let mut no_room = false;
        loop {
            let flooded = space.input.len() >= space.input.capacity().min(self.link.share.step());
            let need = self.answer_input(space, no_room).await?;
            // Replies sent in a burst find a client awake, and waking one costs as much as a request.
            after_ready_tasks().await;
            self.send(space).await?;
            let Some(need) = need else { return Ok(false) };

            if self.link.share.reserved() > 0 && space.input.len() < STEP {
                space.input.shrink_to(STEP);
                self.link.share.keep(0);
            }
            if flooded {
                // More is probably waiting: read more of it at once, but after other connections' turns.
                space.input.reserve_exact(STEP.min(4 * space.input.capacity()).saturating_sub(space.input.len()));
                tokio::task::yield_now().await;
            }
            if space.input.len() <= SHORT_START {
                self.start = space.input[..].into();
                return Ok(true);
            }
            no_room = !Box::pin(self.link.read_more(space, need)).await?;
        }
    }

    /// Answers and removes every whole request in the input. `None` if the connection is to be closed.
    #[inline]
    async fn answer_input(&mut self, space: &mut Workspace, no_room: bool) -> io::Result<Option<Need>> {
        let (mut done, mut fitted) = (0, None);
        loop {
            let server = &*self.seat.0;
            let (now, is_cache) = (server.backend.now(), server.backend.is_cache());
            let (max_value, rights) = (server.options.settings.max_value, &self.rights);
            let window = fitted.take().unwrap_or_else(|| self.window.size(self.link.share.step()));
            let decoder_before = self.decoder;
            let rules = Rules { now, max_value, is_cache, rights, window, no_room };
            let mut batch = std::mem::take(&mut space.batch).recycle();
            let (used, stop) = self.decoder.decode(&space.input[done..], rules, &mut batch);

            // Many connections may be waiting on the cluster at once, each about to be handed its values.
            let expected = self.window.expected_bytes(batch.retrievals());
            let held = || space.input.capacity() + space.output.footprint();
            let mut turn = None;
            if expected > STEP {
                turn = self.link.share.take_turn(held(), expected).await;
            } else if self.link.share.is_charged() {
                // An earlier batch's charge must shrink with the window, or it would keep every window small.
                self.link.share.hold(held() + expected);
            }
            let began = Instant::now();
            if !batch.commands().is_empty() {
                server.backend.execute(batch.commands(), &mut space.outcomes).await;
            }
            drop(turn);
            fitted = batch_that_fits(batch.commands(), &space.outcomes);
            if fitted.is_some() {
                self.decoder = decoder_before;
                space.outcomes.clear();
                continue;
            }
            done += used;
            let (took, mut mix) = (began.elapsed(), Mix::default());
            self.decoder.answer(&batch, &space.outcomes, now, &mut space.output);
            let (found, bytes) = space.tally.count_batch(&batch, &space.outcomes, &mut mix);
            server.counters.observe(&mix, took);
            if batch.retrievals() > 0 {
                self.window.learn(found, bytes);
            }
            space.outcomes.clear();
            space.batch = batch.recycle();

            // A pool of connections logs in again only when one is closed.
            let is_revoked = self.rights.is_revoked();
            match stop {
                Stop::Starved(_) | Stop::Full if is_revoked => return Ok(None),
                Stop::Close => return Ok(None),
                Stop::Starved(need) => {
                    space.input.drain(..done);
                    return Ok(Some(need));
                }
                Stop::Full => {}
                Stop::Control(action, voice) => {
                    self.seat.0.counters.add(&mut space.tally);
                    let input = space.input.capacity();
                    Box::pin(self.control(action, voice, &mut space.output, input)).await?;
                }
            }
            if space.output.len() >= self.link.share.step() {
                self.send(space).await?;
            }
            tokio::task::yield_now().await;
        }
    }

    #[inline]
    async fn send(&mut self, space: &mut Workspace) -> io::Result<()> {
        if space.output.is_empty() {
            return Ok(());
        }
        // Counted first, so that a client which has its reply finds it in the statistics.
        space.tally[Counter::BytesWritten] += space.output.len() as u64;
        self.seat.0.counters.add(&mut space.tally);
        let held = space.footprint();
        self.link.send(&mut space.output, held).await
    }
}
