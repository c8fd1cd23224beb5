//! What befalls single messages: random weather, and rules that a story sets.
//!
//! This is harsher than QUIC, which neither loses, repeats nor reorders within a link. It stands in
//! for relays, full queues and replaced links, which do.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use roundel::peer::wire::{self, Kind, MESSAGE_HEADER, Message};

use super::Dice;
use super::network::HostId;

/// The chances are for each message.
#[derive(Clone, Copy, Debug)]
pub struct Weather {
    /// The least and most milliseconds that a frame takes.
    pub latency: (u64, u64),
    pub loss: f64,
    /// A forwarded atomic command is never repeated.
    pub duplication: f64,
    /// Of being overtaken by later messages, for up to `longest_detour`.
    pub detour: f64,
    pub longest_detour: Duration,
}

impl Default for Weather {
    fn default() -> Self {
        Self { latency: (1, 1), loss: 0.0, duplication: 0.0, detour: 0.0, longest_detour: Duration::ZERO }
    }
}

/// A choice of messages: all of them, until narrowed. A relayed message counts as its own kind, between
/// the two nodes of each hop.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    kinds: Vec<Kind>,
    answers: bool,
    decisions: bool,
    from: Vec<String>,
    to: Vec<String>,
}

impl Traffic {
    pub fn all() -> Self {
        Self::default()
    }

    pub fn of(kind: Kind) -> Self {
        Self::all().or(kind)
    }

    /// The answers to calls of this kind.
    pub fn answers_to(kind: Kind) -> Self {
        Self { answers: true, ..Self::of(kind) }
    }

    /// The notices by which a proposer says that a map has been decided.
    pub fn map_decisions() -> Self {
        Self { decisions: true, ..Self::all() }
    }

    pub fn or(mut self, kind: Kind) -> Self {
        self.kinds.push(kind);
        self
    }

    /// Repeat it for several senders.
    pub fn from(mut self, name: &str) -> Self {
        self.from.push(name.into());
        self
    }

    /// Repeat it for several receivers.
    pub fn to(mut self, name: &str) -> Self {
        self.to.push(name.into());
        self
    }

    fn covers(&self, label: &Label, names: &[String]) -> bool {
        let kind = if self.answers { label.answers } else { Some(label.kind) };
        let allows = |chosen: &[String], host: HostId| chosen.is_empty() || chosen.contains(&names[host]);
        (self.kinds.is_empty() || kind.is_some_and(|kind| self.kinds.contains(&kind)))
            && (label.is_decision || !self.decisions)
            && allows(&self.from, label.from)
            && allows(&self.to, label.to)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Label {
    from: HostId,
    to: HostId,
    kind: Kind,
    /// The kind of the call that it answers.
    answers: Option<Kind>,
    is_decision: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Drop,
    /// Kept until the rule is lifted, and lost if its link breaks first.
    Hold,
    Delay(Duration),
    /// Dropped, and from then on the rule drops all that its sender sends.
    LastWord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RuleId(usize);

struct Rule {
    traffic: Traffic,
    fate: Fate,
    caught: usize,
    held: Vec<Parcel>,
}

pub struct Parcel {
    pub pipe: u64,
    pub frame: Bytes,
    pub detour: Duration,
}

/// Calls remembered so that their answers can be told apart.
const RECENT_CALLS: usize = 4096;

pub struct Meddler {
    dice: Dice,
    pub weather: Weather,
    /// Of the hosts, by id.
    pub names: Vec<String>,
    rules: BTreeMap<RuleId, Rule>,
    rules_made: usize,
    calls: Vec<(u64, Kind)>,
    bytes: BTreeMap<Label, u64>,
    /// A hash of every frame sent, by which two runs can be compared.
    pub fingerprint: u64,
}

impl Meddler {
    pub fn new(dice: Dice) -> Self {
        let (weather, names, rules, bytes) = Default::default();
        let calls = vec![(0, Kind::Probe); RECENT_CALLS];
        Self { dice, weather, names, rules, rules_made: 0, calls, bytes, fingerprint: 0 }
    }

    pub fn latency(&self) -> Duration {
        self.dice.millis(self.weather.latency.0..=self.weather.latency.1)
    }

    pub fn add_rule(&mut self, traffic: Traffic, fate: Fate) -> RuleId {
        for name in traffic.from.iter().chain(&traffic.to) {
            assert!(self.names.contains(name), "there is no node called {name}");
        }
        self.rules_made += 1;
        self.rules.insert(RuleId(self.rules_made), Rule { traffic, fate, caught: 0, held: Vec::new() });
        RuleId(self.rules_made)
    }

    pub fn caught(&self, rule: RuleId) -> usize {
        self.rules[&rule].caught
    }

    /// Ends one rule, or all, and gives back what they held.
    pub fn lift(&mut self, only: Option<RuleId>) -> Vec<Parcel> {
        let lifted = self.rules.extract_if(.., |id, _| only.is_none_or(|only| only == *id));
        lifted.flat_map(|(_, rule)| rule.held).collect()
    }

    pub fn bytes_sent(&self, traffic: &Traffic) -> u64 {
        self.bytes.iter().filter(|(label, _)| traffic.covers(label, &self.names)).map(|(_, bytes)| bytes).sum()
    }

    /// What is to be delivered of a frame that is being sent.
    pub fn inspect(&mut self, pipe: u64, from: HostId, to: HostId, frame: Bytes) -> Vec<Parcel> {
        self.fingerprint = xxhash_rust::xxh3::xxh3_64_with_seed(&frame, self.fingerprint);
        let (header, mut messages) = wire::split(&frame).expect("a node sends only well-formed frames");
        let parcel = |messages: &[Message], detour| Parcel { pipe, frame: wire::join(header, messages).into(), detour };
        let (mut parcels, sent) = (Vec::new(), messages.len());
        messages.retain(|message| {
            let label = self.label(from, to, message);
            *self.bytes.entry(label).or_default() += (MESSAGE_HEADER + message.body.len()) as u64;
            let alone = |detour| parcel(&[*message], detour);
            if let Some(rule) = self.rules.values_mut().find(|rule| rule.traffic.covers(&label, &self.names)) {
                rule.caught += 1;
                match rule.fate {
                    Fate::Drop => {}
                    Fate::LastWord => (rule.traffic, rule.fate) = (Traffic::all().from(&self.names[from]), Fate::Drop),
                    Fate::Hold => rule.held.push(alone(Duration::ZERO)),
                    Fate::Delay(delay) => parcels.push(alone(delay)),
                }
                return false;
            }
            if label.kind != Kind::Forward && self.dice.chance(self.weather.duplication) {
                parcels.push(alone(self.detour()));
            }
            if self.dice.chance(self.weather.detour) {
                parcels.push(alone(self.detour()));
                return false;
            }
            !self.dice.chance(self.weather.loss)
        });
        if messages.len() == sent {
            parcels.insert(0, Parcel { pipe, frame: frame.clone(), detour: Duration::ZERO });
        } else if !messages.is_empty() {
            parcels.insert(0, parcel(&messages, Duration::ZERO));
        }
        parcels
    }

    /// Mostly short, now and then up to the longest.
    fn detour(&self) -> Duration {
        self.dice.millis(0..=self.weather.longest_detour.as_millis() as u64 >> self.dice.roll(0..=7))
    }

    fn label(&mut self, from: HostId, to: HostId, message: &Message) -> Label {
        let Message { header: wire::Header { kind, call, .. }, body } = message.unwrapped();
        // A map of one entry, named for the request.
        let is_decision = kind == Kind::Control && body.starts_with(b"\x81\xa7Decided");
        let recent = &mut self.calls[xxhash_rust::xxh3::xxh3_64(&call.to_le_bytes()) as usize % RECENT_CALLS];
        let is_answer = matches!(kind, Kind::Reply | Kind::Stale | Kind::Unavailable);
        if !is_answer && call != 0 {
            *recent = (call, kind);
        }
        Label { from, to, kind, answers: (is_answer && recent.0 == call).then_some(recent.1), is_decision }
    }
}
