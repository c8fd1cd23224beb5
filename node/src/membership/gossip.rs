//! SWIM failure detection, by foca, over the peer links.
//!
//! Gossip messages are relayed like any other, so a broken link makes nobody look down, and a large
//! cluster needs no extra links for it. A node's identity carries its addresses, and so spreads them.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use foca::{AccumulatingRuntime, Config, Foca, Identity, NoCustomBroadcast, OwnedNotification, PostcardCodec, Timer};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use roundel_ring::NodeId;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::node::Node;
use crate::peer::Contact;
use crate::peer::wire::Kind;

const QUEUE: usize = 1024;
/// How often members that are not known to be up are greeted.
const GREET_EVERY: Duration = Duration::from_secs(1);
const MOST_GREETINGS: usize = 3;

impl Identity for Contact {
    type Addr = NodeId;

    fn renew(&self) -> Option<Self> {
        Some(Self { generation: (self.generation.0, self.generation.1 + 1), ..self.clone() })
    }

    fn addr(&self) -> NodeId {
        self.node
    }

    fn win_addr_conflict(&self, other: &Self) -> bool {
        self.generation > other.generation
    }
}

enum Input {
    Packet(Vec<u8>),
    Introduction(Contact),
    Resize(usize),
}

pub struct Gossip(mpsc::Sender<Input>);

pub struct GossipInputs(mpsc::Receiver<Input>);

/// SWIM allows for loss, so a full queue just drops its input.
impl Gossip {
    pub fn new() -> (Self, GossipInputs) {
        let (sender, receiver) = mpsc::channel(QUEUE);
        (Self(sender), GossipInputs(receiver))
    }

    pub fn take(&self, packet: &[u8]) {
        let _ = self.0.try_send(Input::Packet(packet.to_vec()));
    }

    pub fn introduce(&self, contact: Contact) {
        let _ = self.0.try_send(Input::Introduction(contact));
    }

    pub fn resize(&self, members: usize) {
        let _ = self.0.try_send(Input::Resize(members));
    }
}

pub fn gossip_config(members: usize) -> Config {
    let size = NonZeroU32::new(members as u32).unwrap_or(NonZeroU32::MIN);
    // Our own greetings find members again, by the map. Those that have gone are forgotten in time.
    Config {
        periodic_announce_to_down_members: None,
        remove_down_after: Some(Duration::from_secs(600)),
        ..Config::new_lan(size)
    }
}

struct Swim {
    node: Arc<Node>,
    foca: Foca<Contact, PostcardCodec, Xoshiro256PlusPlus, NoCustomBroadcast>,
    runtime: AccumulatingRuntime<Contact>,
    /// By due time, and then by order of arrival.
    timers: BTreeMap<(Instant, u64), Timer<Contact>>,
    timers_set: u64,
}

impl Node {
    pub(crate) async fn run_gossip(self: Arc<Self>, GossipInputs(mut inputs): GossipInputs) {
        let random = Xoshiro256PlusPlus::seed_from_u64(self.random());
        let foca = Foca::new(self.contact(), gossip_config(1), random, PostcardCodec);
        let mut swim =
            Swim { node: self, foca, runtime: AccumulatingRuntime::new(), timers: BTreeMap::new(), timers_set: 0 };
        let mut next_greeting = Instant::now() + GREET_EVERY;
        loop {
            let due = swim.timers.keys().next().map_or(next_greeting, |&(due, _)| due.min(next_greeting));
            // Packets first: after a pause, an ack that is waiting must beat its own time-out.
            let result = tokio::select! {
                biased;
                Some(input) = inputs.recv() => swim.take(input),
                () = sleep_until(due) => if due < next_greeting {
                    swim.fire()
                } else {
                    next_greeting = Instant::now() + GREET_EVERY;
                    swim.greet()
                },
            };
            if let Err(error) = result {
                tracing::debug!(%error, "gossip");
            }
            swim.act();
        }
    }
}

impl Swim {
    fn take(&mut self, input: Input) -> Result<(), foca::Error> {
        match input {
            Input::Packet(packet) => self.foca.handle_data(&packet, &mut self.runtime),
            Input::Introduction(contact) => self.foca.announce(contact, &mut self.runtime),
            Input::Resize(members) => self.foca.set_config(gossip_config(members)),
        }
    }

    fn fire(&mut self) -> Result<(), foca::Error> {
        self.timers.pop_first().map_or(Ok(()), |(_, timer)| self.foca.handle_timer(timer, &mut self.runtime))
    }

    fn greet(&mut self) -> Result<(), foca::Error> {
        let Some(view) = self.node.view() else { return Ok(()) };
        let mut missing: Vec<_> = view.peers().filter(|peer| !peer.is_up()).collect();
        missing.sort_by_cached_key(|peer| (!peer.is_linked(), self.node.random()));
        missing.into_iter().take(MOST_GREETINGS).try_for_each(|peer| {
            let unknown = || Contact { node: peer.node, generation: (0, 0), addresses: Default::default() };
            self.foca.announce(peer.contact().unwrap_or_else(unknown), &mut self.runtime)
        })
    }

    /// Does what foca has asked for.
    fn act(&mut self) {
        let (node, now) = (&self.node, self.node.clock.uptime_micros());
        while let Some(notification) = self.runtime.to_notify() {
            match notification {
                OwnedNotification::MemberUp(contact) => self.set_up(contact, true),
                OwnedNotification::MemberDown(contact) => self.set_up(contact, false),
                OwnedNotification::Rename(_, contact) => _ = node.peers.learn(contact, now),
                OwnedNotification::Rejoin(me) => node.set_contact(me),
                OwnedNotification::Active | OwnedNotification::Idle | OwnedNotification::Defunct => {}
            }
        }
        while let Some((after, timer)) = self.runtime.to_schedule() {
            self.timers_set += 1;
            self.timers.insert((Instant::now() + after, self.timers_set), timer);
        }
        while let Some((to, packet)) = self.runtime.to_send() {
            node.notify(&node.peers.get_or_add(to.node, now), Kind::Gossip, &packet);
        }
    }

    fn set_up(&self, contact: Contact, up: bool) {
        let now = self.node.clock.uptime_micros();
        let peer = self.node.peers.learn(contact, now);
        let was_down = peer.down_for(now).is_some();
        peer.set_up(up, now);
        match self.node.view().and_then(|view| Some(view.map.member(peer.node)?.name.clone())) {
            Some(name) if !up => tracing::warn!("{name:?} is down"),
            Some(name) if was_down => tracing::info!("{name:?} is up"),
            _ => {}
        }
    }
}
