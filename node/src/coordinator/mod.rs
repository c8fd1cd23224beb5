//! Running clients' commands against their keys' replicas.
//!
//! One skeleton serves every command: [`ask`] a quorum, then [`write`] on a quorum. It is the ABD
//! register for [`plain`] commands and single-key Paxos for atomic ones, which are [`forward`]ed
//! to one [`proposer`] per key. Each step takes a whole batch and sends one message per replica.

mod admission;
mod ask;
mod flush;
mod forward;
mod glance;
mod handover;
mod pace;
mod plain;
mod proposer;
mod round;
mod scan;
mod solo;
mod wave;
mod write;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use roundel_ring::Position;
use tokio::time::Instant;

pub use self::handover::FormerRings;
pub use self::pace::Pace;
pub use self::proposer::Proposer;
use crate::command::{Atomic, Cause, Command, Failure, Op, Outcome};
use crate::events::Event;
use crate::node::Node;
use crate::settings::REQUEST_DEADLINE;
use crate::store::Value;
use crate::tasks::after_ready_tasks;
use crate::view::View;

/// When a batch gives up, leaving time for the reply to be within the request deadline.
#[derive(Clone, Copy)]
struct Deadline {
    /// For first rounds. It is earlier, so that one key without a quorum does not use up the time
    /// that the others need to store.
    ask: Instant,
    end: Instant,
}

impl Deadline {
    #[inline]
    fn from(start: Instant) -> Self {
        let end = start + (REQUEST_DEADLINE - Duration::from_millis(100));
        Self { ask: end - Duration::from_millis(400), end }
    }
}

/// An atomic command, and the place of its outcome.
type AtomicAt<'a> = (usize, &'a [u8], Atomic<'a>);

/// Copies short values out of the store into a few shared buffers, and shares long ones.
struct Values {
    buffer: BytesMut,
    /// How many more may be wanted.
    left: usize,
}

impl Values {
    fn new(most: usize) -> Self {
        Self { buffer: BytesMut::new(), left: most }
    }

    #[inline]
    fn own(&mut self, value: Value) -> Bytes {
        let left = self.left.max(1);
        self.left = left - 1;
        match value {
            Value::Shared(bytes) => bytes.clone(),
            // Such as a counter. An allocation of its own is cheaper than a share in the buffer.
            Value::Inline(value) if value.len() <= 20 => Bytes::copy_from_slice(value),
            Value::Inline(value) => {
                if self.buffer.capacity() < value.len() {
                    self.buffer = BytesMut::with_capacity((value.len() * left).min(14 << 10));
                }
                self.buffer.extend_from_slice(value);
                self.buffer.split().freeze()
            }
        }
    }
}

impl Node {
    /// Pushes one outcome for each command.
    #[inline]
    pub(crate) async fn run_batch(&self, commands: &[Command<'_>], outcomes: &mut Vec<Outcome>) {
        self.note_activity();
        let (first, start) = (outcomes.len(), Instant::now());
        let deadline = || Deadline::from(start);
        if let [only] = commands {
            self.warm_among_others(&only.key).await;
        }
        // The long ways are boxed, so that the short ones have little to set up.
        match self.run_solo(commands, outcomes, start) {
            Some(None) => {}
            Some(Some(unsynced)) => {
                Box::pin(self.await_disk(unsynced, deadline(), commands, &mut outcomes[first..])).await;
            }
            None => match self.glance(commands, outcomes, start).await {
                Some(doubtful) if doubtful.is_empty() => {}
                Some(doubtful) => {
                    Box::pin(self.run_again(commands, doubtful, &mut outcomes[first..], deadline())).await
                }
                None => Box::pin(self.run_fully(commands, outcomes, deadline())).await,
            },
        }
    }

    /// A batch of one has no other key to overlap its cache misses with, so they overlap other connections' work.
    #[inline]
    async fn warm_among_others(&self, key: &[u8]) {
        let (key, Some(view)) = (self.hasher.key(key), self.view()) else { return };
        view.store.access().warm_bucket(&key);
        after_ready_tasks().await;
        view.store.access().warm_record(&key);
        after_ready_tasks().await;
    }

    async fn run_again(&self, commands: &[Command<'_>], places: Vec<usize>, outcomes: &mut [Outcome], by: Deadline) {
        let (again, mut results): (Vec<_>, _) = (places.iter().map(|&at| commands[at].clone()).collect(), Vec::new());
        self.run_fully(&again, &mut results, by).await;
        places.into_iter().zip(results).for_each(|(at, outcome)| outcomes[at] = outcome);
    }

    async fn run_fully(&self, commands: &[Command<'_>], outcomes: &mut Vec<Outcome>, deadline: Deadline) {
        let first = outcomes.len();
        let _in_rounds = loop {
            if let Some(in_rounds) = self.enter_rounds() {
                break in_rounds;
            }
            if let Err(cause) = Box::pin(self.prepare_solo(commands.len(), deadline)).await {
                return outcomes.extend(commands.iter().map(|_| self.fail(Failure::NotApplied(cause))));
            }
            if let Some(unsynced) = self.run_solo(commands, outcomes, Instant::now()) {
                if let Some(unsynced) = unsynced {
                    Box::pin(self.await_disk(unsynced, deadline, commands, &mut outcomes[first..])).await;
                }
                return;
            }
        };
        outcomes.resize(first + commands.len(), Outcome::Miss);
        self.run_in_stages(commands, &mut outcomes[first..], deadline).await;
    }

    async fn run_in_stages(&self, commands: &[Command<'_>], outcomes: &mut [Outcome], mut deadline: Deadline) {
        let mut stages = stages(commands).into_iter().peekable();
        while let Some(stage) = stages.next() {
            match self.serving_view(deadline.ask).await {
                Ok(view) => self.run_stage(view, commands, &stage, outcomes, deadline).await,
                Err(cause) => stage.iter().for_each(|&at| outcomes[at] = self.fail(Failure::NotApplied(cause))),
            }
            // A long pipeline on one key is many requests, each with a deadline of its own.
            if stages.peek().is_some() && stage.iter().all(|&at| !matches!(outcomes[at], Outcome::Failed(_))) {
                deadline = Deadline::from(Instant::now());
            }
        }
    }

    async fn run_stage(
        &self,
        view: Arc<View>,
        commands: &[Command<'_>],
        stage: &[usize],
        outcomes: &mut [Outcome],
        deadline: Deadline,
    ) {
        if self.is_anyone_crowded(&view) && stage.iter().any(|&at| may_grow(&commands[at].op)) {
            Box::pin(self.wait_for_purge(&view, deadline.ask)).await;
        }
        let atomic = |&at: &usize| match &commands[at].op {
            Op::Atomic(atomic) => Some((at, &*commands[at].key, atomic.clone())),
            _ => None,
        };
        let atomics: Vec<AtomicAt> = stage.iter().filter_map(atomic).collect();
        let unsettled = if atomics.is_empty() {
            self.run_plain(view, commands, stage, outcomes, deadline).await
        } else if atomics.len() == stage.len() {
            let results = Box::pin(self.run_atomic(&atomics, deadline)).await;
            return stage.iter().zip(results).for_each(|(&at, outcome)| outcomes[at] = outcome);
        } else {
            let both = async {
                let plain = self.run_plain(view, commands, stage, outcomes, deadline);
                tokio::join!(biased; self.run_atomic(&atomics, deadline), plain)
            };
            let (results, unsettled) = Box::pin(both).await;
            atomics.iter().zip(results).for_each(|(&(at, ..), outcome)| outcomes[at] = outcome);
            unsettled
        };
        if !unsettled.is_empty() {
            let results = Box::pin(self.run_atomic(&unsettled, deadline)).await;
            unsettled.iter().zip(results).for_each(|(&(at, ..), outcome)| outcomes[at] = outcome);
        }
    }

    /// A view that this node can coordinate under. A delayed flush that is due holds everything back.
    #[inline]
    async fn serving_view(&self, deadline: Instant) -> Result<Arc<View>, Cause> {
        let serves = |view: &View| view.issuer().is_some() && !self.is_flush_due(view);
        let cause = || if self.is_member() { Cause::NoQuorum } else { Cause::NotJoined };
        self.view_where(serves, deadline).await.ok_or_else(cause)
    }

    /// The view to go on under, once a replica has said that `old` is out of date.
    async fn next_view(&self, old: &View, deadline: Instant) -> Result<Arc<View>, Cause> {
        self.events.note(Event::EpochRestart);
        self.view_where(|view| view.epoch() > old.epoch(), deadline).await.ok_or(Cause::NoQuorum)?;
        self.view_where(|view| view.issuer().is_some(), deadline).await.ok_or(Cause::NotJoined)
    }

    #[inline]
    pub(crate) fn is_flush_due(&self, view: &View) -> bool {
        view.map.flush_at.is_some_and(|second| second <= self.clock.now())
    }

    #[cold]
    fn fail(&self, failure: Failure) -> Outcome {
        let (Failure::NotApplied(cause) | Failure::Unknown(cause)) = failure;
        let is_for_room = matches!(cause, Cause::MemoryFull | Cause::DiskFull);
        self.events.note(if is_for_room { Event::WriteRefused } else { Event::QuorumFailure });
        Outcome::Failed(failure)
    }
}

#[inline]
fn may_grow(op: &Op) -> bool {
    match op {
        Op::Get(_) => false,
        Op::Set(_) => true,
        Op::Atomic(atomic) => atomic.may_grow(),
    }
}

/// Splits a batch into stages that run one after another, so that each key's commands take effect
/// in order. A run of one kind of command on a key keeps its order within a stage.
fn stages<'a>(commands: &[Command<'a>]) -> smallvec::SmallVec<[Vec<usize>; 1]> {
    let kind = |command: &Command<'a>| (std::mem::discriminant(&command.op), command.quorum);
    if commands.iter().all(|command| kind(command) == kind(&commands[0])) {
        return smallvec::smallvec![(0..commands.len()).collect()];
    }
    let mut stages = smallvec::SmallVec::<[Vec<usize>; 1]>::new();
    let mut latest = HashMap::with_capacity(commands.len());
    for (at, command) in commands.iter().enumerate() {
        let (stage, last_kind) = latest.entry(Position::of(&command.key)).or_insert((0, kind(command)));
        if std::mem::replace(last_kind, kind(command)) != kind(command) {
            *stage += 1;
        }
        if *stage == stages.len() {
            stages.push(Vec::new());
        }
        stages[*stage].push(at);
    }
    stages
}
