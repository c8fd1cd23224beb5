//! Matching answers to whoever waits for them.
//!
//! A round opens one mailbox for all its calls. An answer that comes after the mailbox has closed
//! is dropped, so late and repeated answers are harmless.

use std::hash::{BuildHasherDefault, Hasher};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use dashmap::DashMap;
use smallvec::SmallVec;

const TAG_BITS: u32 = 16;

/// Why a peer did not do what it was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rebuff {
    #[error("it has a newer cluster map")]
    Stale,
    #[error("it cannot serve at the moment")]
    Unavailable,
    #[error("it did not answer")]
    Silent,
}

pub struct Answer {
    /// Tells the mailbox's calls apart.
    pub tag: u16,
    pub body: Result<Bytes, Rebuff>,
}

#[derive(Default)]
struct Waiting {
    answers: SmallVec<[Answer; 1]>,
    waker: Option<Waker>,
}

/// Mailbox numbers are consecutive and our own, so one multiplication spreads them well.
#[derive(Default)]
struct NumberHasher(u64);

impl Hasher for NumberHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(self.0 ^ u64::from(byte)));
    }

    fn write_u64(&mut self, number: u64) {
        self.0 = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub struct Calls {
    waiting: DashMap<u64, Waiting, BuildHasherDefault<NumberHasher>>,
    next: AtomicU64,
    open: AtomicUsize,
}

impl Calls {
    /// `seed` must differ between starts, or an answer meant for an earlier process could be taken.
    pub fn new(seed: u64) -> Self {
        Self { waiting: DashMap::default(), next: AtomicU64::new((seed >> (TAG_BITS + 1)) + 1), open: 0.into() }
    }

    pub fn open(&self) -> Mailbox<'_> {
        let number = self.next.fetch_add(1, Relaxed) & (u64::MAX >> TAG_BITS);
        self.open.fetch_add(1, Relaxed);
        self.waiting.insert(number, Waiting::default());
        Mailbox { calls: self, number }
    }

    /// Whether more than one round is waiting for answers.
    #[inline]
    pub fn are_many(&self) -> bool {
        self.open.load(Relaxed) > 1
    }

    pub fn deliver(&self, call: u64, body: Result<Bytes, Rebuff>) {
        let waker = self.waiting.get_mut(&(call >> TAG_BITS)).and_then(|mut waiting| {
            waiting.answers.push(Answer { tag: call as u16, body });
            waiting.waker.take()
        });
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

pub struct Mailbox<'a> {
    calls: &'a Calls,
    number: u64,
}

impl Mailbox<'_> {
    /// The number to put in a message's header.
    #[inline]
    pub fn call(&self, tag: u16) -> u64 {
        self.number << TAG_BITS | u64::from(tag)
    }

    /// Cancel-safe.
    pub async fn next(&self) -> Answer {
        std::future::poll_fn(|context| self.poll(context)).await
    }

    fn poll(&self, context: &mut Context) -> Poll<Answer> {
        let mut waiting = self.calls.waiting.get_mut(&self.number).expect("an open mailbox is in the table");
        if waiting.answers.is_empty() {
            waiting.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(waiting.answers.remove(0))
    }
}

impl Drop for Mailbox<'_> {
    fn drop(&mut self) {
        self.calls.open.fetch_sub(1, Relaxed);
        self.calls.waiting.remove(&self.number);
    }
}
