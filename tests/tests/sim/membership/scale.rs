//! What gossip and the map cost as a cluster grows. These print the figures in `docs/ring.md`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foca::{AccumulatingRuntime, Foca, NoCustomBroadcast, PostcardCodec, Timer};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use roundel::membership::gossip_config;
use roundel::peer::Contact;
use roundel::peer::wire::{self, Kind, MESSAGE_HEADER};
use roundel::settings::Addresses;
use roundel_ring::{ClusterId, ClusterMap, Life, Member, NodeId, Ring, Slot};
use roundel_tests::sim::{Dice, Sim, Traffic};

const MINUTE: Duration = Duration::from_secs(60);

enum Happening {
    Packet(Vec<u8>),
    Timer(Timer<Contact>),
}

/// Real foca instances with a node's settings, on a network with one hop of one millisecond.
struct Swarm {
    /// `None` once it has died.
    nodes: BTreeMap<NodeId, Option<Foca<Contact, PostcardCodec, Xoshiro256PlusPlus, NoCustomBroadcast>>>,
    runtime: AccumulatingRuntime<Contact>,
    /// By due time, and then by order of arrival.
    agenda: BTreeMap<(Duration, u64), (NodeId, Happening)>,
    entries: u64,
    now: Duration,
    bytes: usize,
}

impl Swarm {
    fn of(ring: &Ring) -> Self {
        let contact = |member: &Member| {
            let address = |port: u16| format!("10.20.{}.{}:{port}", member.slot.0 / 100, 100 + member.slot.0 % 100);
            let addresses = Addresses { peer: address(7211), client: address(11211), admin: address(7211) };
            Contact { node: member.node, generation: (1, 0), addresses }
        };
        let contacts: Vec<_> = ring.members().iter().map(contact).collect();
        let (nodes, agenda, entries, now, bytes) = Default::default();
        let mut swarm = Self { nodes, runtime: AccumulatingRuntime::new(), agenda, entries, now, bytes };
        for me in &contacts {
            let random = Xoshiro256PlusPlus::seed_from_u64(me.node.0);
            let mut foca = Foca::new(me.clone(), gossip_config(contacts.len()), random, PostcardCodec);
            let others = contacts.iter().filter(|other| other.node != me.node).cloned().map(foca::Member::alive);
            foca.apply_many(others, false, &mut swarm.runtime).unwrap();
            swarm.nodes.insert(me.node, Some(foca));
            swarm.act(me.node);
        }
        swarm
    }

    fn act(&mut self, node: NodeId) {
        while self.runtime.to_notify().is_some() {}
        while let Some((after, timer)) = self.runtime.to_schedule() {
            self.plan(after, node, Happening::Timer(timer));
        }
        while let Some((to, packet)) = self.runtime.to_send() {
            self.bytes += MESSAGE_HEADER + packet.len();
            self.plan(Duration::from_millis(1), to.node, Happening::Packet(packet.to_vec()));
        }
    }

    fn plan(&mut self, after: Duration, node: NodeId, happening: Happening) {
        self.entries += 1;
        self.agenda.insert((self.now + after, self.entries), (node, happening));
    }

    /// Returns the bytes that each node sent per second.
    fn run_for_a_minute(&mut self) -> usize {
        let until = self.now + MINUTE;
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= until) {
            let ((due, _), (node, happening)) = entry.remove_entry();
            self.now = due;
            let Some(Some(foca)) = self.nodes.get_mut(&node) else { continue };
            // As in a node, an error only means that one message or timer was of no use.
            let _ = match happening {
                Happening::Packet(packet) => foca.handle_data(&packet, &mut self.runtime),
                Happening::Timer(timer) => foca.handle_timer(timer, &mut self.runtime),
            };
            self.act(node);
        }
        std::mem::take(&mut self.bytes) / self.nodes.len() / MINUTE.as_secs() as usize
    }
}

fn measure(sizes: &[usize]) {
    let dice = Dice::new(0);
    let member = |number: usize| Member {
        node: NodeId(dice.any()),
        life: Life(dice.any()),
        slot: Slot(number as u16),
        name: format!("roundel-{number}"),
        zone: String::new(),
        weight: 1,
    };
    let mut ring = Ring::founded(member(0), 3).unwrap();
    for &size in sizes {
        while ring.members().len() < size {
            ring = ring.with_member(member(ring.members().len())).unwrap();
        }
        let mut map = ClusterMap::founded(ClusterId(dice.any()), ring.clone(), false);
        let settled = wire::pack(&map).len();
        map.head_for(Arc::new(ring.without(ring.members()[0].node).unwrap()));
        let joint = wire::pack(&map).len();

        let mut swarm = Swarm::of(&ring);
        let idle = swarm.run_for_a_minute();
        swarm.nodes.insert(ring.members()[0].node, None);
        let troubled = swarm.run_for_a_minute();
        println!("{size} nodes: gossip {idle} B/s idle, {troubled} B/s with a death; map {settled} B, joint {joint} B");
        assert!(swarm.nodes.values().flatten().all(|foca| foca.num_members() == size - 2), "not all noticed the death");
        assert!(troubled < 1000, "gossip must not grow with the cluster");
    }
}

#[test]
fn gossip_costs_each_node_little_and_everyone_hears_of_a_death() {
    measure(&[3, 16, 64]);
}

#[test]
#[ignore = "needs a few hundred megabytes and some seconds"]
fn gossip_still_costs_each_node_little_in_the_largest_clusters() {
    measure(&[256, 1024]);
}

#[tokio::test(start_paused = true)]
async fn whole_idle_nodes_gossip_as_little_as_foca_alone() {
    let sim = Sim::with_nodes(crate::TREES).await;
    sim.run_for(MINUTE / 4).await;
    let sent = || [Traffic::of(Kind::Gossip), Traffic::all()].map(|traffic| sim.bytes_sent(traffic));
    let before = sent();
    sim.run_for(MINUTE).await;
    let [gossip, all] = [0, 1].map(|kind| (sent()[kind] - before[kind]) / 3 / MINUTE.as_secs());
    println!("3 whole nodes: gossip {gossip} B/s of {all} B/s");
    assert!((1..1000).contains(&gossip));
}
