//! Atomic commands: single-key Paxos, for many keys and many commands at once.
//!
//! A round gets a majority's promises, applies each key's commands in order to the newest record,
//! and stores the result under its ballot, even if nothing changed. Once a changed value has been
//! sent it is never computed again, so failure from then on is an unknown outcome.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use roundel_ring::{Epoch, Stamp};
use tokio::time::{Instant, sleep};

use super::Deadline;
use super::ask::Ask;
use super::forward::{MOVED, is_harmless};
use super::proposer::Request;
use super::round::NOBODY;
use super::write::{Origin, Write};
use crate::codec::Take;
use crate::command::{Atomic, Cause, Context, Failure, Item, Outcome, PUT_OFF};
use crate::events::Event;
use crate::node::Node;
use crate::replica::format::Want;
use crate::settings::Quorum;
use crate::store::{Key, Kind, Manner, Record, Version};
use crate::view::View;

/// How long a proposer waits for another's round on the same key before it takes over.
const POLITE_FOR: Duration = Duration::from_millis(300);
/// While every member is answering, that round is more likely slow than dead, as when a change of ring
/// has just moved the key to a new proposer. Taking over could cost it an unknown outcome.
const POLITE_TO_THE_LIVING: Duration = Duration::from_millis(800);
/// A wave ends this much before its coordinators give up, so that they learn how it ended.
const REPLY_TIME: Duration = Duration::from_millis(150);
/// A short command can rewrite or return a long value. Once a round has this many bytes of them, it
/// puts off the rest of each request that has had its share.
const ROUND_BYTES: usize = 2 << 20;
const REQUEST_SHARE: usize = 64 << 10;

struct Step<'a> {
    /// Its place in [`Wave::subjects`].
    subject: usize,
    /// The number of the request that it came in.
    request: usize,
    atomic: Atomic<'a>,
    outcome: Outcome,
    routed_by: Epoch,
    is_open: bool,
}

/// A key that the wave has commands for.
struct Subject<'a> {
    key: Key<'a>,
    is_open: bool,
    /// Why it is still open.
    setback: Cause,
    held_up_since: Option<Instant>,
    /// Its state in the round under way, if it got its promises.
    draft: Option<Draft>,
}

struct Draft {
    stamp: Stamp,
    item: Option<Item>,
    /// A command has been applied to it.
    is_used: bool,
    is_changed: bool,
    room: Result<(), Cause>,
}

/// The bytes of values that a round has taken on, in all and for the request that it has reached.
#[derive(Default)]
struct Load {
    total: usize,
    request: usize,
    of_request: usize,
}

impl Load {
    /// Once true of a request it stays so, which keeps each key's commands in order.
    fn is_enough_for(&mut self, request: usize) -> bool {
        if request != self.request {
            (self.request, self.of_request) = (request, 0);
        }
        self.total >= ROUND_BYTES && self.of_request >= REQUEST_SHARE
    }

    fn add(&mut self, bytes: usize) {
        self.total += bytes;
        self.of_request += bytes;
    }
}

struct Wave<'a> {
    node: &'a Node,
    steps: Vec<Step<'a>>,
    subjects: Vec<Subject<'a>>,
    deadline: Deadline,
}

impl Node {
    pub(super) async fn run_wave(&self, requests: &[Request]) {
        self.note_activity();
        // Those that have queued for too long would leave the rest no time.
        let earliest = Instant::now() - Duration::from_millis(1000).min(requests[0].arrived.elapsed());
        let deadline = Deadline::from(earliest);
        let deadline = Deadline { ask: deadline.ask - REPLY_TIME, end: deadline.end - REPLY_TIME };
        let mut wave = Wave { node: self, steps: Vec::new(), subjects: Vec::new(), deadline };
        let ends = wave.decode(requests);
        wave.run().await;
        let mut start = 0;
        for (request, end) in requests.iter().zip(ends) {
            let mut reply = Vec::with_capacity((end - start) * 24);
            wave.steps[start..end].iter().for_each(|step| step.outcome.encode(&mut reply));
            start = end;
            self.answer_request(request, Ok(reply));
        }
    }
}

impl<'a> Wave<'a> {
    /// Returns where each request's steps end.
    fn decode(&mut self, requests: &'a [Request]) -> Vec<usize> {
        let mut subjects = HashMap::with_hasher(self.node.hasher.for_maps());
        self.steps.reserve(requests.iter().map(|request| request.body.len() / 32).sum::<usize>().min(4096));
        let decode_request = |(number, request): (usize, &'a Request)| {
            let mut input = &request.body[..];
            while let Some((key, atomic)) = input.take_bytes().zip(Atomic::decode(&mut input)) {
                if key.len() > u8::MAX.into() {
                    break;
                }
                let subject = *subjects.entry(key).or_insert_with(|| {
                    let key = self.node.hasher.key(key);
                    self.subjects.push(Subject {
                        key,
                        is_open: true,
                        setback: Cause::NoQuorum,
                        held_up_since: None,
                        draft: None,
                    });
                    self.subjects.len() - 1
                });
                self.steps.push(Step {
                    subject,
                    request: number,
                    atomic,
                    outcome: Outcome::Miss,
                    routed_by: request.epoch,
                    is_open: true,
                });
            }
            self.steps.len()
        };
        requests.iter().enumerate().map(decode_request).collect()
    }

    async fn run(&mut self) {
        let mut view = self.node.serving_view(self.deadline.ask).await;
        for attempt in 0u32.. {
            view = match view {
                Ok(view) => self.round(&view).await,
                Err(cause) => {
                    self.subjects.iter_mut().for_each(|subject| subject.setback = cause);
                    break;
                }
            };
            let open = self.subjects.iter().filter(|subject| subject.is_open).count();
            if open == 0 || Instant::now() >= self.deadline.ask {
                break;
            }
            self.node.events.add(Event::AtomicRetry, open);
            // The first setback is usually just a ballot too low, which the answers have put right.
            if attempt > 0 {
                sleep(self.node.jitter(Duration::from_millis(2 << attempt.min(4)))).await;
            }
        }
        for step in self.steps.iter_mut().filter(|step| step.is_open) {
            step.outcome = Outcome::Failed(Failure::NotApplied(self.subjects[step.subject].setback));
        }
    }

    /// Takes the open keys through both rounds. Returns the view for the next attempt.
    async fn round(&mut self, view: &Arc<View>) -> Result<Arc<View>, Cause> {
        let node = self.node;
        self.hand_back_moved(view);
        if view.former_rings.matter() {
            let partitions =
                self.subjects.iter().filter(|subject| subject.is_open).map(|subject| subject.key.partition()).collect();
            Box::pin(node.await_handover(view, partitions)).await;
        }
        let _in_flight = node.proposer.begin_round(view.epoch());
        let ballot = node.stamps(view, 1, self.deadline.ask).await?.draw();
        let open: Vec<usize> = (0..self.subjects.len()).filter(|&subject| self.subjects[subject].is_open).collect();
        node.events.add(Event::AtomicRound, open.len());
        let mut ask = Ask::new(view, open.len(), true);
        for &subject in &open {
            let Subject { key, held_up_since, .. } = self.subjects[subject];
            let is_impatient = held_up_since.is_some_and(|since| self.has_waited_enough(view, since.elapsed()));
            node.events.add(Event::AtomicForced, is_impatient.into());
            let manner = if is_impatient { Manner::Forceful } else { Manner::Polite };
            ask.push(key, view.group_id(key.partition()), Want::Promise(ballot, manner), Quorum::Majority);
        }
        let asked = ask.run(node, view, self.deadline.ask).await;
        if asked.is_err() {
            let next = node.next_view(view, self.deadline.ask).await?;
            // The new map may name another proposer, which would wait for the promises that were given.
            self.release(&next, &open, ballot).await;
            return Ok(next);
        }
        self.draft(view, &open, &mut ask, ballot).await;
        self.apply(view).await?;
        self.release_unused(view, ballot).await;
        self.store(view, ballot).await;
        Ok(node.view().filter(|view| view.issuer().is_some()).unwrap_or_else(|| view.clone()))
    }

    /// Gives back the commands that an older map sent here and this one would not, so that their keys
    /// have one proposer at a time.
    fn hand_back_moved(&mut self, view: &View) {
        if self.steps.iter().all(|step| step.routed_by >= view.epoch()) {
            return;
        }
        self.subjects.iter_mut().for_each(|subject| subject.is_open = false);
        for step in self.steps.iter_mut().filter(|step| step.is_open) {
            let subject = &mut self.subjects[step.subject];
            let first = view.proposers(subject.key.partition()).next();
            if step.routed_by < view.epoch() && first.is_some_and(|first| view.target(first).peer.is_some()) {
                (step.outcome, step.is_open) = (MOVED, false);
            }
            subject.is_open |= step.is_open;
        }
    }

    fn has_waited_enough(&self, view: &View, waited: Duration) -> bool {
        let now = self.node.clock.uptime_micros();
        waited > POLITE_TO_THE_LIVING
            || (waited > POLITE_FOR && view.peers().any(|peer| peer.silence(now) > 2 * POLITE_FOR))
    }

    /// Starts each key that got its promises from the newest record, and lets go of the others.
    async fn draft(&mut self, view: &View, open: &[usize], ask: &mut Ask<'a>, ballot: Stamp) {
        let now = self.node.clock.now();
        let mut refused = Vec::new();
        for ((&place, poll), tally) in open.iter().zip(&ask.polls).zip(ask.tallies.iter_mut()) {
            let subject = &mut self.subjects[place];
            if let Err(cause) = poll.result() {
                subject.setback = cause;
                if poll.was_held_up() {
                    subject.held_up_since.get_or_insert_with(Instant::now);
                }
                refused.push(place);
                continue;
            }
            let newest = std::mem::take(&mut tally.newest);
            let is_live = newest.is_value() && !newest.item.expiry.has_passed(now);
            let room = self.node.admit(view, poll.group(), Quorum::Majority);
            subject.draft = Some(Draft {
                stamp: newest.version.stamp,
                item: is_live.then_some(newest.item),
                is_used: false,
                is_changed: false,
                room,
            });
        }
        if !refused.is_empty() {
            self.release(view, &refused, ballot).await;
        }
    }

    /// Tells the subjects' replicas that the round under `ballot` will store nothing.
    async fn release(&self, view: &View, subjects: &[usize], ballot: Stamp) {
        let mut release = Ask::new(view, subjects.len(), false);
        for key in subjects.iter().map(|&subject| self.subjects[subject].key) {
            release.push(key, view.group_id(key.partition()), Want::Release(ballot), NOBODY);
        }
        let _ = Box::pin(release.run(self.node, view, self.deadline.ask)).await;
    }

    async fn apply(&mut self, view: &View) -> Result<(), Cause> {
        let mut tokens = self.node.stamps(view, self.steps.len(), self.deadline.end).await?;
        let mut context = Context { now: self.node.clock.now(), cas: 0, max_value: self.node.settings.max_value };
        let mut load = Load::default();
        for step in self.steps.iter_mut().filter(|step| step.is_open) {
            let Some(draft) = &mut self.subjects[step.subject].draft else { continue };
            if load.is_enough_for(step.request) {
                (step.outcome, step.is_open) = (PUT_OFF, false);
                continue;
            }
            context.cas = tokens.draw().0;
            let undo = draft.room.err().filter(|_| step.atomic.may_grow()).map(|cause| (cause, draft.item.clone()));
            let (outcome, changed) = step.atomic.apply(&mut draft.item, &context);
            step.outcome = match undo.filter(|_| changed) {
                Some((cause, before)) => {
                    draft.item = before;
                    Outcome::Failed(Failure::NotApplied(cause))
                }
                None => {
                    draft.is_changed |= changed;
                    outcome
                }
            };
            let is_first = !std::mem::replace(&mut draft.is_used, true);
            let stored = draft.item.as_ref().filter(|_| is_first);
            load.add(stored.into_iter().chain(step.outcome.item()).map(|item| item.value.len()).sum());
        }
        Ok(())
    }

    /// Lets go of the keys whose commands were all put off.
    async fn release_unused(&mut self, view: &View, ballot: Stamp) {
        let mut unused = Vec::new();
        for (place, subject) in self.subjects.iter_mut().enumerate() {
            if subject.draft.take_if(|draft| !draft.is_used).is_some() {
                subject.is_open = false;
                unused.push(place);
            }
        }
        if !unused.is_empty() {
            self.release(view, &unused, ballot).await;
        }
    }

    async fn store(&mut self, view: &Arc<View>, ballot: Stamp) {
        let write = |subject: &Subject<'a>| {
            let Draft { stamp, item, .. } = subject.draft.as_ref()?;
            let version = |kind| Version { stamp: *stamp, ballot, kind };
            let record: Record<Bytes> = match item {
                Some(item) => Record { version: version(Kind::Value), item: item.clone() },
                None => Record::blank(version(Kind::Deleted)),
            };
            Some((subject.key, record))
        };
        let records: Vec<_> = self.subjects.iter().filter_map(write).collect();
        let writes: Vec<_> = (records.iter())
            .map(|(key, record)| Write {
                key: *key,
                record: record.borrowed(),
                origin: Origin::Atomic,
                quorum: Quorum::Majority,
                holders: 0,
            })
            .collect();
        let mut results = self.node.write(view, &writes, self.deadline.end).await.into_iter();
        // For each key: `None` if it is to be tried again, and otherwise how its round ended.
        let end = |subject: &mut Subject| {
            let is_changed = subject.draft.take()?.is_changed;
            let result = results.next()?;
            subject.setback = result.err().unwrap_or(subject.setback);
            subject.is_open = result.is_err() && !is_changed;
            (!subject.is_open).then_some(result)
        };
        let ends: Vec<_> = self.subjects.iter_mut().map(end).collect();
        for step in self.steps.iter_mut().filter(|step| step.is_open) {
            match ends[step.subject] {
                None => {}
                Some(Ok(())) => step.is_open = false,
                // What it saw may never have been, but it can simply look again.
                Some(Err(_)) if is_harmless(&step.atomic) => self.subjects[step.subject].is_open = true,
                Some(Err(cause)) => (step.outcome, step.is_open) = (Outcome::Failed(Failure::Unknown(cause)), false),
            }
        }
    }
}
