//! The buffers that a connection borrows while it has work, so that an idle one holds none.

use std::cell::RefCell;

use super::budget::STEP;
use super::stats::Stats;
use crate::command::Outcome;
use crate::protocol::codec::{Batch, Output};

/// Buffers start small and grow with use.
pub const FIRST_READ: usize = 4 << 10;

#[derive(Default)]
pub struct Workspace {
    pub input: Vec<u8>,
    pub output: Output,
    pub batch: Batch<'static>,
    pub outcomes: Vec<Outcome>,
    /// Counted since the server's counters were last added to.
    pub tally: Stats,
}

#[derive(Default)]
struct Spares {
    /// Each with its footprint.
    stack: Vec<(Box<Workspace>, usize)>,
    bytes: usize,
}

thread_local! {
    static SPARES: RefCell<Spares> = RefCell::default();
}

impl Workspace {
    /// The one that this thread used last, which is still in its cache.
    #[inline]
    pub fn borrow() -> Box<Self> {
        SPARES.with_borrow_mut(|spares| match spares.stack.pop() {
            Some((workspace, bytes)) => {
                spares.bytes -= bytes;
                workspace
            }
            None => Box::new(Self { input: Vec::with_capacity(FIRST_READ), ..Self::default() }),
        })
    }

    /// Keeps it for the next connection, unless this thread's spares would then pass `limit` or
    /// outnumber the `connections`. As tasks move between threads, one thread would gather them.
    #[inline]
    pub fn give_back(mut self: Box<Self>, limit: usize, connections: usize) {
        self.input.clear();
        self.input.shrink_to(STEP);
        let bytes = self.footprint();
        SPARES.with_borrow_mut(|spares| {
            if spares.bytes + bytes <= limit && spares.stack.len() < connections {
                spares.bytes += bytes;
                spares.stack.push((self, bytes));
            }
        });
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        let outcomes = self.outcomes.capacity() * size_of::<Outcome>();
        self.input.capacity() + self.output.footprint() + self.batch.footprint() + outcomes
    }

    /// Frees what a connection does not need while it waits for its client.
    pub fn trim(&mut self) {
        (self.batch, self.outcomes) = Default::default();
        self.output.shrink_to_fit();
    }
}
