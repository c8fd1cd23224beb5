//! Moving the map on: finishing changes of ring, purging, delayed flushes, and dropping dead members.
//!
//! The first member that seems to be up drives, and the others send it their [`Progress`]. It holds
//! nothing that matters, so any member can take over at any point, and two at once do no harm.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use roundel_ring::{ClusterMap, Epoch, Member, NodeId, Partition};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::plan::lacks_room;
use super::purge::Purger;
use crate::events::Event;
use crate::node::Node;
use crate::peer::Peer;
use crate::peer::control::Request;
use crate::peer::wire::{self, Kind, Signals};
use crate::view::View;

const TICK: Duration = Duration::from_millis(250);
const HURRIED_TICK: Duration = Duration::from_millis(25);
/// A member that has been silent for this long is not expected to drive.
const DRIVER_PATIENCE: Duration = Duration::from_millis(700);
/// A change is undone if a node that is to receive data stays down for this long.
const ROLL_BACK_AFTER: Duration = Duration::from_secs(30);
/// How long a node that has become the whole cluster goes on running full rounds.
const SOLO_AFTER: Duration = Duration::from_secs(6);
const REPORT_LIFETIME: Duration = Duration::from_secs(2);

/// What a member tells the driver, whenever any of it is so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// It has done what the map of the message's epoch asks of it.
    pub is_done: bool,
    /// It holds tombstones or promises that a purge would drop.
    pub has_garbage: bool,
    /// So many that the purge should not wait its usual time.
    pub is_hurried: bool,
    /// So many that a member that is down must not be waited for.
    pub is_desperate: bool,
    /// Its disk is too full for it to do its part in a purge or a change of ring, so it counts as down.
    #[serde(default)]
    pub is_stuck: bool,
}

#[derive(Default)]
pub struct Driver {
    reports: Mutex<BTreeMap<NodeId, (Epoch, Instant, Progress)>>,
    wake: Notify,
    /// The highest map ballot seen. Holding it makes this node's proposals take turns.
    pub(super) highest_ballot: tokio::sync::Mutex<u64>,
    pub(super) catching_up: AtomicBool,
    /// Each batch that runs rounds holds a clone, which keeps the node from going solo.
    pub(crate) in_rounds: Arc<()>,
    /// When the map last had another member, if it has since this process started.
    pub(super) last_company: Mutex<Option<Instant>>,
}

impl Driver {
    pub fn note(&self, from: NodeId, epoch: Epoch, progress: Progress) {
        let old = self.reports.lock().insert(from, (epoch, Instant::now(), progress));
        if old.is_none_or(|(old_epoch, _, old)| (old_epoch, old) != (epoch, progress)) {
            self.wake.notify_one();
        }
    }

    /// Another cluster's epochs mean nothing.
    pub(super) fn forget_reports(&self) {
        self.reports.lock().clear();
    }

    pub(super) fn is_done(&self, node: NodeId, epoch: Epoch) -> bool {
        self.reports.lock().get(&node).is_some_and(|&(of, _, progress)| of == epoch && progress.is_done)
    }

    fn is_stuck(&self, node: NodeId, epoch: Epoch) -> bool {
        let reports = self.reports.lock();
        reports
            .get(&node)
            .is_some_and(|(of, at, progress)| *of == epoch && at.elapsed() < REPORT_LIFETIME && progress.is_stuck)
    }

    /// Whether a member has lately said so, under a map no older than `since`.
    pub(super) fn anyone(&self, since: Epoch, says: impl Fn(&Progress) -> bool) -> bool {
        let reports = self.reports.lock();
        reports
            .values()
            .any(|(epoch, at, progress)| *epoch >= since && at.elapsed() < REPORT_LIFETIME && says(progress))
    }
}

impl Node {
    /// The member that drives, or `None` for this node.
    fn driver_in<'a>(&self, view: &'a View) -> Option<&'a Arc<Peer>> {
        let now = self.clock.uptime_micros();
        let drives = |peer: &Arc<Peer>| peer.is_up() && peer.is_responsive(now, DRIVER_PATIENCE);
        view.targets.iter().map(|target| target.peer.as_ref()).find(|peer| peer.is_none_or(drives)).flatten()
    }

    pub(crate) fn report_progress(&self, view: &View, progress: Progress) {
        match self.driver_in(view) {
            None => self.driver.note(self.id, view.epoch(), progress),
            Some(driver) => {
                let header = self.header(Kind::Control, 0, view.epoch());
                self.send(driver, header, &wire::pack(&Request::Progress(progress)), crate::peer::Urgency::Now);
            }
        }
    }

    /// How long gossip has had a member down.
    pub(super) fn down_for(&self, node: NodeId) -> Option<Duration> {
        self.peers.get(node).filter(|_| node != self.id)?.down_for(self.clock.uptime_micros())
    }

    pub(crate) async fn drive_changes(self: Arc<Self>) {
        let mut purger = Purger::default();
        loop {
            let view = self.view_when(|view| view.slot.is_some()).await;
            purger.observe(&self, &view);
            self.go_solo_if_due(&view);
            if self.driver_in(&view).is_none()
                && let Some(next) = self.next_map(&view, &purger).await
            {
                self.propose(&view, next).await;
                continue;
            }
            let is_hurried = self.driver.anyone(Epoch(0), |progress| progress.is_hurried);
            let until_flush = view.map.flush_at.map(|second| self.clock.until(second).max(Duration::from_millis(5)));
            let tick = if is_hurried { HURRIED_TICK } else { TICK };
            tokio::select! {
                biased;
                _ = self.view_after(&view) => {}
                () = self.driver.wake.notified() => {}
                () = sleep(until_flush.map_or(tick, |until| until.min(tick))) => {}
            }
        }
    }

    /// The caller holds `view_gate` for writing, so that none can begin.
    pub(super) fn has_no_rounds(&self) -> bool {
        Arc::strong_count(&self.driver.in_rounds) == 1 && self.proposer.is_idle()
    }

    fn go_solo_if_due(&self, view: &View) {
        let is_due = self.driver.last_company.lock().is_some_and(|last| last.elapsed() > SOLO_AFTER);
        if is_due && view.is_alone() && !self.is_solo() {
            let _gate = self.view_gate.write();
            self.set_solo(&view.store, self.has_no_rounds() && self.epoch() == view.epoch());
        }
    }

    async fn next_map(self: &Arc<Self>, view: &View, purger: &Purger) -> Option<ClusterMap> {
        let mut next = view.map.successor();
        if self.is_flush_due(view) && self.flush_under(view).await {
            next.flush_at = None;
            return Some(next);
        }
        let is_changed = match &view.map.change {
            Some(_) => self.advance_change(view, &mut next),
            None => self.drop_dead_member(view, &mut next).await || purger.advance(self, view, &mut next),
        };
        is_changed.then_some(next)
    }

    fn advance_change(&self, view: &View, next: &mut ClusterMap) -> bool {
        let (map, target) = (&view.map, view.map.target());
        let is_down = |member: &Member| self.down_for(member.node).is_some();
        // One on its way out that has restarted empty is up, but has nothing to give and no new life to show it.
        let is_aside =
            |member: &Member| self.peers.get(member.node).is_some_and(|peer| peer.signals().has(Signals::ASIDE));
        if map.cache {
            let is_gone = |member: &Member| is_down(member) && self.has_lease_ended(view, member.node);
            let stranded =
                map.stranded(|member| is_gone(member) || (target.member(member.node).is_none() && is_aside(member)));
            if !stranded.is_empty() {
                tracing::warn!("{} partitions lost most of their replicas, and restart empty", stranded.len());
                next.abandon(&stranded);
                return true;
            }
        }
        let is_handing_off = |member: &Member| {
            map.is_leaving(member.node)
                && !self.driver.is_done(member.node, view.epoch())
                && !is_down(member)
                && !is_aside(member)
        };
        if self.has_transferred(view) && !map.ring.members().iter().any(is_handing_off) {
            next.complete_change();
            return true;
        }
        let has_failed = |node, name| {
            self.down_for(node) > Some(ROLL_BACK_AFTER)
                || map.ring.named(name).is_none() && self.driver.is_stuck(node, view.epoch())
        };
        let receivers: Vec<_> = map.ring.moves_to(target).into_iter().filter(|moves| moves.gained > 0).collect();
        let Some(dead) = receivers.iter().find(|moves| has_failed(moves.node, &moves.name)) else { return false };
        tracing::warn!("{:?} is down or out of disk space without its data, so the change is undone", dead.name);
        self.events.note(Event::ChangeRolledBack);
        if map.can_roll_back() {
            next.change = None;
            next.departed.retain(|&node| map.ring.member(node).is_none());
            return true;
        }
        // There is no going back to replicas that have been given up on.
        target.without(dead.node).map(|ring| next.head_for(Arc::new(ring))).is_ok()
    }

    /// Whether every replica of each moving partition has merged. One that held the partition before
    /// and is down or stuck is not waited for, as long as a majority has: it is then merely out of date.
    fn has_transferred(&self, view: &View) -> bool {
        let (old, new) = (&view.map.ring, view.map.target());
        let is_out = |node| self.down_for(node).is_some() || self.driver.is_stuck(node, view.epoch());
        let state = |member: &Member| (self.driver.is_done(member.node, view.epoch()), is_out(member.node));
        let states: Vec<_> = new.members().iter().map(state).collect();
        Partition::all().filter(|&partition| view.map.is_moving(partition)).all(|partition| {
            let held_before = |index: u16| {
                let life = new.members()[usize::from(index)].life;
                old.replicas_of(partition).iter().any(|&index| old.members()[usize::from(index)].life == life)
            };
            let replicas = new.replicas_of(partition);
            let is_done = |&index: &u16| states[usize::from(index)].0;
            let is_excused = |&index: &u16| states[usize::from(index)].1 && held_before(index);
            replicas.iter().all(|index| is_done(index) || is_excused(index))
                && replicas.iter().filter(|index| is_done(index)).count() > replicas.len() / 2
        })
    }

    /// Takes out a member that has been down for too long, or that stalls a purge that cannot wait.
    async fn drop_dead_member(self: &Arc<Self>, view: &View, next: &mut ClusterMap) -> bool {
        let is_desperate =
            view.map.purge.is_syncing() && self.driver.anyone(Epoch(0), |progress| progress.is_desperate);
        let after = if is_desperate { Duration::ZERO } else { self.settings.replace_after };
        let members = view.map.ring.members();
        let is_stuck = |node| is_desperate && self.driver.is_stuck(node, view.epoch());
        let is_dead = |&node: &NodeId| self.down_for(node) >= Some(after) || is_stuck(node);
        let dead: Vec<NodeId> = members.iter().map(|member| member.node).filter(is_dead).collect();
        if dead.is_empty() {
            return false;
        }
        let is_out = |member: &Member| self.down_for(member.node).is_some() || is_stuck(member.node);
        let up = members.iter().filter(|member| !is_out(member)).count();
        let Ok(ring) = dead.iter().try_fold((*view.map.ring).clone(), |ring, &node| ring.without(node)) else {
            return false;
        };
        next.head_for(Arc::new(ring));
        let loses_data = !next.cache && !next.stranded(is_out).is_empty();
        let is_possible = up > members.len() / 2
            && !loses_data
            && (is_desperate
                || up >= view.map.ring.replicas().into()
                    && lacks_room(&view.map, &self.gather_reports(view).await, next.target()).is_none());
        if !is_possible {
            next.change = None;
            return false;
        }
        for member in members.iter().filter(|member| dead.contains(&member.node)) {
            self.events.note(Event::MemberDropped);
            let reason =
                if is_desperate { "tombstones cannot be purged without it" } else { "--replace-after has passed" };
            let (state, when) = if is_stuck(member.node) {
                ("has a full disk", "once it has room")
            } else {
                ("is down", "if it returns")
            };
            tracing::warn!("removing {:?}, which {state}, as {reason}; it rejoins empty {when}", member.name);
        }
        true
    }
}
