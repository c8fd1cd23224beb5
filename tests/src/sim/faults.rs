//! What can be done to the network, the clocks and a running process.

use std::sync::atomic::Ordering::Relaxed;

use tracing::info;

use super::meddler::RuleId;
use super::network::IDLE_TIMEOUT;
use super::{Fate, Sim, SimDisk, Traffic, Weather};

/// In force until it is lifted, or until [`Sim::heal`].
pub struct Rule {
    sim: Sim,
    id: RuleId,
}

impl Rule {
    /// How many messages it has applied to.
    pub fn caught(&self) -> usize {
        self.sim.0.fabric.wires().meddler.caught(self.id)
    }

    /// Waits until it has applied to a message.
    pub async fn sprung(&self) {
        self.sim.until("a message is caught", || self.caught() > 0).await;
    }

    /// What it held goes on its way.
    pub fn lift(self) {
        self.sim.lift(Some(self.id));
    }
}

impl Sim {
    /// Nothing passes from `from` to `to`. The other way works until the link times out.
    pub fn cut_one_way(&self, from: &str, to: &str) {
        info!("cutting {from} -> {to}");
        self.0.fabric.cut(self.id(from), self.id(to));
    }

    /// The two cannot talk directly, though others may relay.
    pub fn cut(&self, one: &str, other: &str) {
        self.cut_one_way(one, other);
        self.cut_one_way(other, one);
    }

    /// Cuts these nodes off from all the machines that there are now.
    pub fn partition(&self, side: &[&str]) {
        for other in self.names().iter().filter(|other| !side.contains(&other.as_str())) {
            side.iter().for_each(|name| self.cut(name, other));
        }
    }

    pub fn isolate(&self, name: &str) {
        self.partition(&[name]);
    }

    /// Breaks the node's open links, and loses what is in them. It can dial again at once.
    pub fn break_links(&self, name: &str) {
        info!("breaking {name}'s links");
        let id = self.id(name);
        self.0.fabric.break_after(Default::default(), move |_, (from, _)| from == id);
    }

    /// Ends every cut and rule, and calms the weather.
    pub fn heal(&self) {
        info!("healing the network");
        self.lift(None);
        self.set_weather(Weather::default());
        self.0.fabric.heal();
    }

    /// Ends every cut, and leaves the rules in force.
    pub fn heal_cuts(&self) {
        info!("healing the cuts");
        self.0.fabric.heal();
    }

    pub fn set_weather(&self, weather: Weather) {
        info!("{weather:?}");
        self.0.fabric.wires().meddler.weather = weather;
    }

    pub fn drop_messages(&self, traffic: Traffic) -> Rule {
        self.meddle(traffic, Fate::Drop)
    }

    pub fn hold_messages(&self, traffic: Traffic) -> Rule {
        self.meddle(traffic, Fate::Hold)
    }

    /// Of the rules that cover a message, the oldest decides its fate.
    pub fn meddle(&self, traffic: Traffic, fate: Fate) -> Rule {
        info!("{fate:?} {traffic:?}");
        Rule { sim: self.clone(), id: self.0.fabric.wires().meddler.add_rule(traffic, fate) }
    }

    fn lift(&self, only: Option<RuleId>) {
        let mut wires = self.0.fabric.wires();
        wires.meddler.lift(only).into_iter().for_each(|parcel| wires.deliver(parcel));
    }

    /// Like SIGSTOP. Its links break if it lasts for a few seconds.
    pub fn pause(&self, name: &str) {
        info!("pausing {name}");
        let (id, process) = (self.id(name), self.machine(name).process.clone());
        process.pause();
        let pauses = process.pauses();
        let is_still_paused = move || process.is_paused() && process.pauses() == pauses;
        self.0.fabric.break_after(IDLE_TIMEOUT, move |_, (from, _)| from == id && is_still_paused());
    }

    pub fn resume(&self, name: &str) {
        info!("resuming {name}");
        self.machine(name).process.resume();
    }

    /// Sets the machine's wall clock this far ahead of the true time, or behind it.
    pub fn skew_clock(&self, name: &str, millis: i64) {
        info!("{name}'s clock is {millis} ms ahead");
        self.machine(name).skew.store(millis, Relaxed);
    }

    pub fn disk(&self, name: &str) -> SimDisk {
        self.machine(name).disk.clone()
    }
}
