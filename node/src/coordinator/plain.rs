//! Gets and sets: the ABD register.
//!
//! A get answers at once if a majority hold the same version and vote for it. Otherwise it first
//! stores the newest on a majority, and if that is refused it is left to an atomic round. A set
//! takes a stamp above the highest that a majority has seen, so the clock is never trusted for order.

use std::sync::Arc;

use roundel_ring::{Position, Stamp};

use super::ask::{Ask, Tally};
use super::write::{Origin, Write};
use super::{AtomicAt, Deadline};
use crate::command::{Atomic, Cause, Command, Failure, Get, Item, Op, Outcome, PUT_OFF, UnixSeconds, only_reads};
use crate::events::Event;
use crate::node::Node;
use crate::replica::format::Want;
use crate::settings::Quorum;
use crate::store::{Horizon, Key, Kind, Record, Version};
use crate::view::View;

/// A value's size is not known until it comes, so a batch that has fetched this much is cut short.
const MOST_FETCHED: usize = 2 << 20;

/// The record that a plain write stores.
#[inline]
pub fn plain_record<'a>(item: &Item<&'a [u8]>, stamp: Stamp, now: UnixSeconds) -> Record<&'a [u8]> {
    let version = |kind| Version { stamp, ballot: Stamp::ZERO, kind };
    if item.expiry.has_passed(now) {
        return Record::blank(version(Kind::Deleted));
    }
    Record {
        version: version(Kind::Value),
        item: Item { cas: if item.cas == 0 { stamp.0 } else { item.cas }, ..*item },
    }
}

/// The outcome of a plain write. Even one that was born expired has a token.
#[inline]
pub fn stored(record: &Record<&[u8]>) -> Outcome {
    Outcome::Stored { cas: if record.is_value() { record.item.cas } else { record.version.stamp.0 } }
}

struct Reading<'a> {
    at: usize,
    get: &'a Get,
    question: usize,
    quorum: Quorum,
}

struct Setting<'a> {
    at: usize,
    key: Key<'a>,
    item: &'a Item<&'a [u8]>,
    group: u16,
    /// `None` where the quorum is too weak for asking to mean anything.
    question: Option<usize>,
    quorum: Quorum,
}

/// The gets that one pass did not answer.
#[derive(Default)]
struct Leftovers {
    /// To be asked again.
    again: Vec<usize>,
    /// To be run as atomic commands.
    atomic: Vec<usize>,
}

/// One pass over a stage's plain commands, under one view.
struct Pass<'a> {
    node: &'a Node,
    view: &'a Arc<View>,
    outcomes: &'a mut [Outcome],
    leftovers: &'a mut Leftovers,
    now: UnixSeconds,
}

impl Node {
    /// Runs the gets and sets among `stage`. Returns the gets that need an atomic round.
    pub(super) async fn run_plain<'a>(
        &self,
        mut view: Arc<View>,
        commands: &'a [Command<'a>],
        stage: &[usize],
        outcomes: &mut [Outcome],
        deadline: Deadline,
    ) -> Vec<AtomicAt<'a>> {
        let (mut leftovers, mut retried) = (Leftovers::default(), None::<Vec<usize>>);
        loop {
            let todo = retried.as_deref().unwrap_or(stage);
            let (mut ask, readings, settings) = self.questions(&view, commands, todo, retried.is_some());
            if ask.run(self, &view, deadline.ask).await.is_err() {
                match self.next_view(&view, deadline.ask).await {
                    Ok(next) => view = next,
                    Err(cause) => {
                        let places = readings.iter().map(|get| get.at).chain(settings.iter().map(|set| set.at));
                        places.for_each(|at| outcomes[at] = self.fail(Failure::NotApplied(cause)));
                        break;
                    }
                }
                continue;
            }
            let mut pass = Pass { node: self, view: &view, outcomes, leftovers: &mut leftovers, now: self.clock.now() };
            pass.finish(ask, readings, settings, deadline).await;
            if leftovers.again.is_empty() {
                break;
            }
            retried = Some(with_later_twins(commands, stage.iter().copied(), std::mem::take(&mut leftovers.again)));
            view = self.view().filter(|view| view.issuer().is_some()).unwrap_or(view);
        }
        let read = |at: usize| match &commands[at].op {
            Op::Get(get) => Some((at, &*commands[at].key, Atomic::Read(*get))),
            _ => None,
        };
        with_later_twins(commands, stage.iter().copied(), leftovers.atomic).into_iter().filter_map(read).collect()
    }

    #[inline]
    fn questions<'a>(
        &self,
        view: &View,
        commands: &'a [Command<'a>],
        todo: &[usize],
        is_eager: bool,
    ) -> (Ask<'a>, Vec<Reading<'a>>, Vec<Setting<'a>>) {
        let gets = todo.iter().filter(|&&at| matches!(commands[at].op, Op::Get(_))).count();
        let mut ask = Ask::new(view, gets + 1, is_eager);
        if only_reads(commands) {
            ask.tallies.appetite = MOST_FETCHED;
        }
        let (mut readings, mut settings) = (Vec::with_capacity(gets), Vec::with_capacity(todo.len() - gets));
        // One answer about stamps serves every set to the same replicas.
        let mut stamp_questions = smallvec::SmallVec::<[(u16, usize); 4]>::new();
        for &at in todo {
            let command = &commands[at];
            if matches!(command.op, Op::Atomic(_)) {
                continue;
            }
            let key = self.hasher.key(&command.key);
            let group = view.group_id(key.partition());
            if let Op::Get(get) = &command.op {
                let quorum = command.quorum.unwrap_or(self.settings.read_quorum);
                let question = ask.push(key, group, Want::Read { used: !get.peek, value: true }, quorum);
                readings.push(Reading { at, get, question, quorum });
            } else if let Op::Set(item) = &command.op {
                let quorum = command.quorum.unwrap_or(self.settings.write_quorum);
                let question = (quorum != Quorum::Any && !view.group(group).is_weak(quorum)).then(|| {
                    let known =
                        stamp_questions.iter().find(|(asked, _)| *asked == group).map(|&(_, question)| question);
                    known.unwrap_or_else(|| {
                        stamp_questions.push((group, ask.polls.len()));
                        ask.push(key, group, Want::Stamp, Quorum::Majority)
                    })
                });
                settings.push(Setting { at, key, item, group, question, quorum });
            }
        }
        (ask, readings, settings)
    }
}

impl Pass<'_> {
    async fn finish(
        &mut self,
        mut ask: Ask<'_>,
        mut readings: Vec<Reading<'_>>,
        mut settings: Vec<Setting<'_>>,
        deadline: Deadline,
    ) {
        readings.retain(|reading| self.needs_write_back(&mut ask, reading));
        let mut admitted = None;
        settings.retain(|setting| self.is_admitted(&ask, setting, &mut admitted));
        if readings.is_empty() && settings.is_empty() {
            return;
        }
        let mut writes = Vec::with_capacity(settings.len() + readings.len());
        if !settings.is_empty() {
            match self.node.stamps(self.view, settings.len(), deadline.end).await {
                Ok(mut stamps) => writes.extend(settings.iter().map(|&Setting { key, item, quorum, .. }| {
                    let record = plain_record(item, stamps.draw(), self.now);
                    Write { key, record, origin: Origin::Plain, quorum, holders: 0 }
                })),
                Err(cause) => settings.drain(..).for_each(|setting| self.fail(setting.at, Failure::NotApplied(cause))),
            }
        }
        self.node.events.add(Event::ReadRepair, readings.len());
        writes.extend(readings.iter().map(|reading| {
            let Tally { key, newest, holders, .. } = &ask.tallies[reading.question];
            Write {
                key: *key,
                record: newest.borrowed(),
                origin: Origin::WriteBack,
                quorum: Quorum::Majority,
                holders: *holders,
            }
        }));
        let results = self.node.write(self.view, &writes, deadline.end).await;
        for ((setting, write), result) in settings.iter().zip(&writes).zip(&results) {
            match *result {
                Ok(()) => self.outcomes[setting.at] = stored(&write.record),
                Err(cause) => self.fail(setting.at, Failure::Unknown(cause)),
            }
        }
        drop(writes);
        for (reading, result) in readings.iter().zip(&results[settings.len()..]) {
            match *result {
                Ok(()) => self.answer(reading, &mut ask.tallies[reading.question]),
                Err(Cause::Overtaken) => self.leftovers.again.push(reading.at),
                Err(Cause::Contended) => {
                    self.node.events.note(Event::ReadByRound);
                    self.leftovers.atomic.push(reading.at);
                }
                Err(cause) => self.fail(reading.at, Failure::NotApplied(cause)),
            }
        }
    }

    /// Settles the get if the first round allows it.
    #[inline]
    fn needs_write_back(&mut self, ask: &mut Ask, reading: &Reading) -> bool {
        let (poll, tally) = (&ask.polls[reading.question], &mut ask.tallies[reading.question]);
        if poll.is_put_off {
            self.outcomes[reading.at] = PUT_OFF;
            return false;
        }
        if let Err(cause) = poll.result() {
            self.fail(reading.at, Failure::NotApplied(cause));
            return false;
        }
        if tally.newest.is_value() && tally.newest.item.expiry.has_passed(self.now) {
            // Its end goes on a majority before anyone is told, or a slower clock would revive it.
            let age = Horizon { fence: self.view.map.purge.fence, ..Horizon::default() }.reaping_age();
            (tally.newest, tally.holders, tally.is_whole) = (tally.newest.reaped(age), 0, true);
        }
        if !tally.is_whole {
            self.node.events.note(Event::ValueRefetched);
            self.leftovers.again.push(reading.at);
            return false;
        }
        // A replica whose log has not caught up has told us something, but has not voted.
        tally.holders &= poll.agreed;
        let group = self.view.group(poll.group());
        let is_unanimous = tally.holders == poll.agreed;
        if is_unanimous || group.is_weak(reading.quorum) || group.is_met_by(tally.holders, Quorum::Majority) {
            self.answer(reading, tally);
            return false;
        }
        true
    }

    #[inline]
    fn answer(&mut self, reading: &Reading, tally: &mut Tally) {
        let item = tally.newest.is_value().then(|| std::mem::take(&mut tally.newest.item));
        if reading.get.follow_up(item.as_ref(), self.now).is_some() {
            return self.leftovers.atomic.push(reading.at);
        }
        self.outcomes[reading.at] = item.map_or(Outcome::Miss, |item| Outcome::Hit { item, fetched: tally.fetched });
    }

    #[inline]
    fn is_admitted(&mut self, ask: &Ask, setting: &Setting, last_admitted: &mut Option<(u16, Quorum)>) -> bool {
        let asked = setting.question.map_or(Ok(()), |question| ask.polls[question].result());
        let admitted = asked.and_then(|()| {
            if *last_admitted != Some((setting.group, setting.quorum)) && !setting.item.expiry.has_passed(self.now) {
                self.node.admit(self.view, setting.group, setting.quorum)?;
                *last_admitted = Some((setting.group, setting.quorum));
            }
            Ok(())
        });
        admitted.map_err(|cause| self.fail(setting.at, Failure::NotApplied(cause))).is_ok()
    }

    #[cold]
    fn fail(&mut self, at: usize, failure: Failure) {
        self.outcomes[at] = self.node.fail(failure);
    }
}

/// Adds the stage's later gets of the same keys, which must not answer from an earlier moment.
#[inline]
pub fn with_later_twins(
    commands: &[Command],
    stage: impl Iterator<Item = usize>,
    mut delayed: Vec<usize>,
) -> Vec<usize> {
    if delayed.is_empty() {
        return delayed;
    }
    delayed.sort_unstable();
    let mut keys = std::collections::BTreeSet::new();
    let is_delayed = |&at: &usize| {
        let position = Position::of(&commands[at].key);
        if delayed.binary_search(&at).is_ok() {
            keys.insert(position);
        }
        keys.contains(&position) && matches!(commands[at].op, Op::Get(_))
    };
    stage.filter(is_delayed).collect()
}
