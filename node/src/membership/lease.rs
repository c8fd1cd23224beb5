//! Keeping the two sides of a split cache from both serving one key.
//!
//! A majority of the members restarts a partition empty once most of its replicas are down. Those
//! may only be cut off, and still make a quorum among themselves. So a node stops serving when it
//! loses touch with the majority, and the majority waits for longer than that takes. This rests on
//! the rates of monotonic clocks, not on what any clock shows. A store never gives replicas up
//! unasked, and needs none of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use roundel_ring::{ClusterMap, NodeId};
use tokio::time::sleep;

use crate::command::{Cause, Command, Failure, Op, Outcome};
use crate::events::Event;
use crate::node::Node;
use crate::settings::Quorum;
use crate::view::View;

const RENEW_EVERY: Duration = Duration::from_millis(250);
/// It runs out by itself in a process that is paused.
const LENGTH: Duration = Duration::from_secs(2);
const OUT_OF_TOUCH_AFTER: Duration = Duration::from_secs(3);
const GIVE_UP_AFTER: Duration = Duration::from_secs(12);
/// Without a link to each member, a node waits for gossip to try them one by one.
const GOSSIP_TIME_PER_MEMBER: Duration = Duration::from_secs(1);

/// The uptime in microseconds at which it ends. Zero where none is needed.
#[derive(Default)]
pub struct Lease(AtomicU64);

/// Whether the members left out of a majority could be most of a key's replicas.
fn needs_leases(map: &ClusterMap) -> bool {
    let left_out = map.members().count().saturating_sub(map.voters().len() / 2 + 1);
    map.cache && left_out > map.ring.copies().min(map.target().copies()) / 2
}

impl Node {
    #[inline]
    pub(crate) fn is_cut_off(&self) -> bool {
        let end = self.lease.0.load(Relaxed);
        end != 0 && self.clock.uptime_micros() >= end
    }

    /// Whether a member that is down has certainly stopped serving, even if it is still running.
    pub(super) fn has_lease_ended(&self, view: &View, member: NodeId) -> bool {
        let gossip_time = GOSSIP_TIME_PER_MEMBER * if view.is_mesh { 0 } else { view.targets.len() as u32 };
        let silence = self.peers.get(member).map(|peer| peer.silence(self.clock.uptime_micros()));
        !needs_leases(&view.map) || silence >= Some(GIVE_UP_AFTER + gossip_time)
    }

    pub(crate) async fn keep_lease(self: Arc<Self>) {
        let (mut last_tick, mut woke) = (self.clock.uptime_micros(), None);
        loop {
            let view = self.view_when(|_| true).await;
            let now = self.clock.uptime_micros();
            if !needs_leases(&view.map) {
                self.lease.0.store(0, Relaxed);
                self.view_after(&view).await;
                last_tick = self.clock.uptime_micros();
                continue;
            }
            // What it heard before a pause says nothing, so it asks again.
            if now - std::mem::replace(&mut last_tick, now) > LENGTH.as_micros() as u64 {
                view.peers().for_each(|peer| peer.expect_answer(now));
                woke = Some(now);
            }
            let patience = woke.map_or(OUT_OF_TOUCH_AFTER, |woke| Duration::from_micros(now - woke));
            let is_out_of_touch = |&&voter: &&NodeId| {
                let peer = self.peers.get(voter).filter(|_| voter != self.id);
                peer.is_some_and(|peer| peer.silence(now) >= patience.min(OUT_OF_TOUCH_AFTER))
            };
            let voters = view.map.voters();
            let is_cut_off = voters.iter().filter(is_out_of_touch).count() > voters.len() / 2;
            // The majority may have given it up meanwhile. Getting the next map decided shows that it has not.
            let must_prove = !is_cut_off && self.is_cut_off() && view.slot.is_some();
            let is_renewed = !is_cut_off && (!must_prove || self.propose(&view, view.map.successor()).await);
            self.lease.0.store(if is_renewed { now + LENGTH.as_micros() as u64 } else { now }, Relaxed);
            sleep(RENEW_EVERY).await;
        }
    }

    /// Runs only the commands whose quorum is too weak to promise a fresh value.
    pub(crate) async fn run_cut_off(&self, commands: &[Command<'_>], outcomes: &mut Vec<Outcome>) {
        let copies = self.view().map_or(1, |view| view.map.ring.copies() as u32);
        let is_weak = |quorum: Quorum| quorum.of(copies) < Quorum::Majority.of(copies);
        let may_run = |command: &&Command| match &command.op {
            Op::Get(get) => {
                !get.may_win && get.create.is_none() && is_weak(command.quorum.unwrap_or(self.settings.read_quorum))
            }
            Op::Set(_) => is_weak(command.quorum.unwrap_or(self.settings.write_quorum)),
            Op::Atomic(_) => false,
        };
        let (weak, mut results): (Vec<_>, _) = (commands.iter().filter(may_run).cloned().collect(), Vec::new());
        if !weak.is_empty() {
            self.run_batch(&weak, &mut results).await;
        }
        self.events.add(Event::CutOff, commands.len() - weak.len());
        let mut results = results.into_iter();
        outcomes.extend(commands.iter().map(|command| {
            let result = may_run(&command).then(|| results.next()).flatten();
            result.unwrap_or(Outcome::Failed(Failure::NotApplied(Cause::NoQuorum)))
        }));
    }
}
