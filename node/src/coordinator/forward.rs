//! Sending atomic commands to the node that runs them: their key's first live replica.
//!
//! One proposer per key is for speed; safety rests on the replicas' promises. A command that may
//! write is sent once, and sent elsewhere only if that node says that it did not run it.

use std::time::Duration;

use bytes::Bytes;
use roundel_ring::Partition;
use smallvec::SmallVec;
use tokio::time::{Instant, sleep_until};

use super::proposer::{Lanes, lane_of};
use super::round::Stale;
use super::{AtomicAt, Deadline};
use crate::codec::put_bytes;
use crate::command::{Atomic, Cause, Failure, Outcome, PUT_OFF};
use crate::events::Event;
use crate::node::Node;
use crate::peer::calls::{Mailbox, Rebuff};
use crate::peer::wire::Kind;
use crate::peer::{Peer, Urgency};
use crate::view::View;

/// A proposer that has been silent for this long is passed over.
const PASS_OVER_AFTER: Duration = Duration::from_millis(400);
/// And for this long, the commands that it has are given up on.
const GIVE_UP_AFTER: Duration = Duration::from_millis(800);
const CHECK_EVERY: Duration = Duration::from_millis(50);

/// The command was not run, and is to be sent again by a newer map.
pub const MOVED: Outcome = Outcome::Failed(Failure::NotApplied(Cause::Overtaken));

/// Whether the command was not run, and may go to a proposer again.
fn is_unsent(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Failed(_)) && (*outcome == MOVED || *outcome == PUT_OFF)
}

/// Whether running it twice, or never, changes nothing.
pub fn is_harmless(atomic: &Atomic) -> bool {
    matches!(atomic, Atomic::Read(get) if !get.may_win && get.create.is_none())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Willing,
    PassOver,
    /// It has a newer map, which may name its successor. Passing it over by this one could start a rival round.
    Ahead,
}

type Verdicts = SmallVec<[(roundel_ring::NodeId, Verdict); 4]>;

/// The commands that went to one proposer.
struct Parcel<'v> {
    /// `None` for this node.
    peer: Option<&'v Peer>,
    /// Places in the list of commands. Emptied once they are settled or sent elsewhere.
    places: Vec<usize>,
}

struct Forwarding<'v, 'a> {
    node: &'v Node,
    view: &'v View,
    commands: &'v [AtomicAt<'a>],
    mailbox: Mailbox<'v>,
    parcels: SmallVec<[Parcel<'v>; 3]>,
    /// Those that said that they would not run them.
    unwilling: Vec<&'v Peer>,
    outcomes: &'v mut [Outcome],
}

impl Node {
    pub(super) async fn run_atomic(&self, commands: &[AtomicAt<'_>], mut deadline: Deadline) -> Vec<Outcome> {
        let mut outcomes: Vec<_> = commands.iter().map(|_| MOVED).collect();
        let mut places: Vec<usize> = (0..commands.len()).collect();
        while let Some(view) = self.view().filter(|_| Instant::now() < deadline.end) {
            let sent = places.len();
            self.forward(&view, commands, places, &mut outcomes, deadline).await;
            places = (0..commands.len()).filter(|&place| is_unsent(&outcomes[place])).collect();
            if places.is_empty() {
                return outcomes;
            }
            if outcomes.contains(&MOVED) {
                // The node that has the newer map may die before it is fetched.
                let until = deadline.ask.min(Instant::now() + PASS_OVER_AFTER);
                self.events.note(Event::EpochRestart);
                self.view_where(|next| next.epoch() > view.epoch(), until).await;
            } else if places.len() == sent {
                break;
            } else if outcomes.iter().filter(|outcome| matches!(outcome, Outcome::Failed(_))).count() == places.len() {
                // Commands on many long values are many requests, each with a deadline of its own.
                deadline = Deadline::from(Instant::now());
            }
            if Instant::now() >= deadline.ask {
                break;
            }
        }
        for outcome in outcomes.iter_mut().filter(|outcome| is_unsent(outcome)) {
            let cause = if *outcome == MOVED { Cause::NoQuorum } else { Cause::Overloaded };
            *outcome = self.fail(Failure::NotApplied(cause));
        }
        outcomes
    }

    /// Sends the commands at `places` by one map. Those that need a newer one end as [`MOVED`].
    async fn forward(
        &self,
        view: &View,
        commands: &[AtomicAt<'_>],
        places: Vec<usize>,
        outcomes: &mut [Outcome],
        deadline: Deadline,
    ) {
        let start = Instant::now();
        let (mailbox, parcels, unwilling) = (self.calls.open(), SmallVec::new(), Vec::new());
        let mut forwarding = Forwarding { node: self, view, commands, mailbox, parcels, unwilling, outcomes };
        forwarding.send(places);
        let mut timer = std::pin::pin!(sleep_until(start + CHECK_EVERY));
        while forwarding.parcels.iter().any(|parcel| !parcel.places.is_empty()) {
            tokio::select! {
                biased;
                answer = forwarding.mailbox.next() => forwarding.take_answer(answer.tag.into(), answer.body),
                () = &mut timer => {
                    let now = Instant::now();
                    forwarding.check_on_proposers(now - start, now >= deadline.end);
                    timer.as_mut().reset(deadline.end.min(now + CHECK_EVERY));
                }
            }
        }
    }
}

impl<'v> Forwarding<'v, '_> {
    /// Each peer is `judged` once for a batch, or one key's commands could go two ways and race.
    fn judge(&self, peer: &Peer, now: u64, judged: &mut Verdicts) -> Verdict {
        if let Some(&(_, verdict)) = judged.iter().find(|(node, _)| *node == peer.node) {
            return verdict;
        }
        let has_refused = self.unwilling.iter().any(|other| other.node == peer.node);
        let verdict = if peer.is_responsive(now, PASS_OVER_AFTER) && !has_refused {
            Verdict::Willing
        } else if peer.epoch() > self.view.epoch() && peer.silence(now) < PASS_OVER_AFTER {
            Verdict::Ahead
        } else {
            Verdict::PassOver
        };
        judged.push((peer.node, verdict));
        verdict
    }

    /// The peer to send to, or `None` for this node.
    fn proposer_of(&self, partition: Partition, now: u64, judged: &mut Verdicts) -> Result<Option<&'v Peer>, Stale> {
        for peer in self.view.proposers(partition).map_while(|target| self.view.target(target).peer.as_deref()) {
            match self.judge(peer, now, judged) {
                Verdict::Willing => return Ok(Some(peer)),
                Verdict::Ahead => return Err(Stale),
                Verdict::PassOver => {}
            }
        }
        Ok(None)
    }

    fn send(&mut self, places: Vec<usize>) {
        let now = self.node.clock.uptime_micros();
        let mut sorted = SmallVec::<[(Parcel, Vec<u8>, Lanes); 3]>::new();
        let (room, mut judged) = (places.len().min(64), Verdicts::new());
        for place in places {
            let (_, key, atomic) = &self.commands[place];
            let partition = Partition::of(key);
            let Ok(peer) = self.proposer_of(partition, now, &mut judged) else {
                self.outcomes[place] = MOVED;
                continue;
            };
            let known = sorted.iter().position(|(parcel, ..)| parcel.peer.map(|p| p.node) == peer.map(|p| p.node));
            let which = known.unwrap_or_else(|| {
                let mut body = Vec::with_capacity(size_of::<Lanes>() + 40 * room);
                body.resize(size_of::<Lanes>(), 0);
                sorted.push((Parcel { peer, places: Vec::with_capacity(room) }, body, 0));
                sorted.len() - 1
            });
            let (parcel, body, lanes) = &mut sorted[which];
            parcel.places.push(place);
            *lanes |= lane_of(partition);
            put_bytes(body, key);
            atomic.encode(body);
        }
        for (parcel, mut body, lanes) in sorted {
            body[..size_of::<Lanes>()].copy_from_slice(&lanes.to_le_bytes());
            let (tag, peer, count) = (self.parcels.len(), parcel.peer, parcel.places.len());
            self.parcels.push(parcel);
            let call = self.mailbox.call(tag as u16);
            let went = match peer {
                None => self.node.queue_atomic(None, call, self.view.epoch(), body.into()),
                Some(peer) => {
                    self.node.events.add(Event::AtomicForwarded, count);
                    peer.expect_answer(now);
                    self.node.send(peer, self.node.header(Kind::Forward, call, self.view.epoch()), &body, Urgency::Now)
                }
            };
            if !went {
                self.send_elsewhere(tag);
            }
        }
    }

    fn send_elsewhere(&mut self, tag: usize) {
        let places = std::mem::take(&mut self.parcels[tag].places);
        match self.parcels[tag].peer {
            Some(peer) => {
                self.unwilling.push(peer);
                self.send(places);
            }
            None => places.iter().for_each(|&place| self.outcomes[place] = PUT_OFF),
        }
    }

    fn take_answer(&mut self, tag: usize, answer: Result<Bytes, Rebuff>) {
        let Some(parcel) = self.parcels.get_mut(tag) else { return };
        let Ok(mut reply) = answer else { return self.send_elsewhere(tag) };
        for place in std::mem::take(&mut parcel.places) {
            self.outcomes[place] = match Outcome::decode(&mut reply) {
                Some(Outcome::Failed(failure)) if !is_unsent(&Outcome::Failed(failure)) => self.node.fail(failure),
                Some(outcome) => outcome,
                None => self.node.fail(Failure::Unknown(Cause::ProposerSilent)),
            };
        }
    }

    fn check_on_proposers(&mut self, waited: Duration, is_too_late: bool) {
        let now = self.node.clock.uptime_micros();
        for tag in 0..self.parcels.len() {
            let Parcel { peer, places } = &self.parcels[tag];
            if places.is_empty() {
                continue;
            }
            let silence = peer.map_or(Duration::ZERO, |peer| peer.silence(now));
            peer.inspect(|peer| peer.expect_answer(now));
            if is_too_late || silence > GIVE_UP_AFTER {
                let places = std::mem::take(&mut self.parcels[tag].places);
                self.give_up(&places, Failure::Unknown(Cause::ProposerSilent));
            } else if peer.is_some()
                && (silence > PASS_OVER_AFTER / 2 || waited > GIVE_UP_AFTER * (1 + self.unwilling.len() as u32))
                && places.iter().all(|&place| is_harmless(&self.commands[place].2))
            {
                // Reads are safe to repeat. Leaving a live proposer any sooner would only start a rival round.
                self.send_elsewhere(tag);
            }
        }
    }

    fn give_up(&mut self, places: &[usize], failure: Failure) {
        for &place in places {
            let failure = match failure {
                Failure::Unknown(cause) if is_harmless(&self.commands[place].2) => Failure::NotApplied(cause),
                other => other,
            };
            self.outcomes[place] = self.node.fail(failure);
        }
    }
}
