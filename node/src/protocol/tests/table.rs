//! A backend with no cluster: one map, a clock that stands still, and tokens that count from one.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use roundel_ring::{ClusterId, Epoch, Partition};

use crate::command::{
    Atomic, Backend, Cause, Command, Context, Failure, Item, Op, Outcome, Scanned, Topology, UnixSeconds, Usage,
};
use crate::settings::{Quorum, Settings};

pub const NOW: UnixSeconds = 1_800_000_000;

pub struct Table {
    pub state: Mutex<State>,
    max_value: usize,
    cache: bool,
}

#[derive(Default)]
pub struct State {
    pub items: BTreeMap<Vec<u8>, Item>,
    pub batches: Vec<usize>,
    pub quorums: Vec<Quorum>,
    pub flush_at: Option<UnixSeconds>,
    writes: u64,
}

impl Table {
    pub fn new(settings: &Settings) -> Self {
        Self { state: Mutex::default(), max_value: settings.max_value, cache: settings.cache == Some(true) }
    }

    /// Every command on the key `down` fails.
    fn run(&self, command: &Command<'_>, state: &mut State) -> Outcome {
        if *command.key == *b"down" {
            return Outcome::Failed(Failure::NotApplied(Cause::NotJoined));
        }
        state.quorums.extend(command.quorum);
        let mut current = state.items.remove(&*command.key);
        let context = Context { now: NOW, cas: state.writes + 1, max_value: self.max_value };
        let atomic = match &command.op {
            Op::Get(get) => get.follow_up(current.as_ref(), NOW),
            Op::Set(item) => {
                current = None;
                Some(Atomic::Add(*item))
            }
            Op::Atomic(atomic) => Some(atomic.clone()),
        };
        let outcome = match atomic {
            Some(atomic) => atomic.apply(&mut current, &context).0,
            None => current.clone().map_or(Outcome::Miss, |item| Outcome::Hit { item, fetched: false }),
        };
        state.writes += u64::from(current.as_ref().is_some_and(|item| item.cas == context.cas));
        state.items.extend(current.map(|item| (command.key.to_vec(), item)));
        outcome
    }
}

impl Backend for Table {
    async fn execute(&self, commands: &[Command<'_>], outcomes: &mut Vec<Outcome>) {
        let mut state = self.state.lock();
        state.batches.push(commands.len());
        outcomes.extend(commands.iter().map(|command| self.run(command, &mut state)));
    }

    async fn flush_all(&self, at: Option<UnixSeconds>) -> Result<(), Failure> {
        let mut state = self.state.lock();
        state.flush_at = at;
        state.items.retain(|_, _| at.is_some());
        Ok(())
    }

    async fn scan(
        &self,
        partitions: &[Partition],
        prefix: &[u8],
        values: bool,
    ) -> Result<(usize, Vec<Scanned>), Failure> {
        let partitions = &partitions[..partitions.len().min(1000)];
        let state = self.state.lock();
        let found =
            state.items.iter().filter(|(key, _)| key.starts_with(prefix) && partitions.contains(&Partition::of(key)));
        let scanned = found.map(|(key, item)| Scanned {
            key: key.clone().into(),
            item: if values { item.clone() } else { item.with_value(Bytes::new()) },
            length: item.value.len(),
        });
        Ok((partitions.len(), scanned.collect()))
    }

    fn now(&self) -> UnixSeconds {
        NOW
    }

    fn is_cache(&self) -> bool {
        self.cache
    }

    fn usage(&self) -> Usage {
        let state = self.state.lock();
        Usage { items: state.items.len() as u64, items_written: state.writes, ..Usage::default() }
    }

    fn topology(&self) -> Option<Topology> {
        let members = [("10.0.0.1:11211", true), ("", true), ("[::1]:11212", false)];
        let members = members.map(|(address, up)| (address.into(), up)).into();
        Some(Topology { cluster: ClusterId(0xabc), epoch: Epoch(7), members, ring: Bytes::from_static(b"ring") })
    }
}
