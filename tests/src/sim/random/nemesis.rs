//! Inflicting a plan's faults at random, overlapping, and ending each some time later.
//!
//! It holds back only where the promises end: one disk is lost at a time, and one clock is wild.

use std::pin::Pin;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use roundel::events::Event;
use roundel::membership::Change;
use roundel::node::Ending;
use roundel::peer::wire::Kind;
use roundel_ring::{ClusterMap, Life, Partition};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::info;

use super::Plan;
use super::plan::Fault;
use crate::sim::{Dice, DiskFault, Fate, Sim, Traffic, Weather};

pub const NAMES: [&str; 7] = ["ash", "birch", "cedar", "elm", "fir", "oak", "yew"];

/// The most that a clock is wrong unless it is the wild one.
const SKEW_MILLIS: i64 = 150;

const DESERTION: Duration = Duration::from_secs(38);

pub fn add_node(sim: &Sim, name: &str, dice: &Dice) {
    sim.add_machine(name);
    sim.skew_clock(name, dice.roll(0..=2 * SKEW_MILLIS as u64) as i64 - SKEW_MILLIS);
    sim.seed_with_others(name);
    sim.start(name);
}

pub struct Nemesis<'a> {
    sim: &'a Sim,
    plan: &'a Plan,
    dice: Dice,
    wild_clock: String,
    /// When it was first set back.
    pub set_back: OnceLock<Duration>,
    /// The last replica whose data was put at risk. No other is until the ring is rid of it.
    lost: Mutex<Option<Life>>,
    stopping: Mutex<Vec<String>>,
}

impl<'a> Nemesis<'a> {
    pub fn new(sim: &'a Sim, plan: &'a Plan, dice: Dice) -> Self {
        Self {
            sim,
            plan,
            wild_clock: dice.pick(&sim.names()),
            set_back: OnceLock::new(),
            dice,
            lost: Mutex::default(),
            stopping: Mutex::default(),
        }
    }

    /// Returns at the plan's end, with faults still in force.
    pub async fn run(&self) {
        let end = Instant::now() + self.plan.length;
        let mut faults = FuturesUnordered::<Pin<Box<dyn Future<Output = ()>>>>::new();
        faults.push(Box::pin(std::future::pending()));
        while Instant::now() < end {
            faults.push(Box::pin(self.inflict(self.dice.pick(&self.plan.faults), self.victim())));
            let next = end.min(Instant::now() + self.up_to(self.plan.calm));
            while timeout_at(next, faults.next()).await.is_ok() {}
        }
    }

    /// Ends every fault, and starts every node that has not left.
    pub fn relent(&self) {
        self.sim.heal();
        self.stopping.lock().drain(..).for_each(|name| self.sim.kill(&name));
        for name in self.sim.names() {
            self.sim.disk(&name).mend();
            self.sim.resume(&name);
            self.revive(&name);
        }
    }

    /// Nobody looks for a node that is not in the map, and if its seeds have all left it may know of nobody.
    /// As an operator would, this gives it new ones.
    pub async fn reseed_strays(&self) {
        let until = Instant::now() + Duration::from_secs(60);
        while self.sim.map().is_some_and(|map| map.change.is_some()) && Instant::now() < until {
            sleep(Duration::from_millis(500)).await;
        }
        let has_left = |seed: &String| seed.split_once(':').is_some_and(|(name, _)| self.sim.ending(name).is_some());
        for name in self.sim.names() {
            let is_unknown = |id| self.sim.map().is_none_or(|map| map.member(id).is_none());
            let is_stranger = self.sim.running(&name).is_some_and(|(node, _)| is_unknown(node.id()));
            let seeds = self.sim.machine(&name).settings.seeds.clone();
            if is_stranger && !seeds.is_empty() && seeds.iter().all(has_left) {
                self.sim.kill(&name);
                self.sim.seed_with_others(&name);
                self.sim.start(&name);
            }
        }
    }

    fn revive(&self, name: &str) {
        use roundel::node::StartError::{Disk, HasLeft};
        match self.sim.ending(name) {
            Some(Ending::Left | Ending::Refused(HasLeft(_))) => {}
            None | Some(Ending::Refused(Disk(_))) => self.sim.start(name),
            Some(Ending::Refused(error)) => panic!("{name} gave up: {error}"),
        }
    }

    fn victim(&self) -> String {
        let mut names = self.sim.names();
        if names.iter().any(|name| self.sim.is_up(name)) {
            names.retain(|name| self.sim.is_up(name));
        }
        self.dice.pick(&names)
    }

    fn up_to(&self, most: Duration) -> Duration {
        self.dice.millis(1..=most.as_millis() as u64)
    }

    async fn outage(&self) {
        sleep(self.up_to(self.plan.outage / self.dice.pick(&[1, 1, 4, 16]))).await;
    }

    async fn inflict(&self, fault: Fault, name: String) {
        let (sim, dice, name) = (self.sim, &self.dice, name.as_str());
        match fault {
            Fault::Weather => sim.set_weather(self.weather()),
            Fault::Censor => self.censor(name).await,
            Fault::Secrecy => {
                let rule = sim.meddle(Traffic::map_decisions(), Fate::LastWord);
                self.outage().await;
                self.outage().await;
                info!("lifting a rule on map decisions");
                rule.lift();
            }
            Fault::Partition | Fault::Cut => {
                match (fault, self.victim()) {
                    (Fault::Partition, other) if dice.chance(0.5) => sim.partition(&[name, &other]),
                    (Fault::Partition, _) => sim.isolate(name),
                    (_, other) if dice.chance(0.5) => sim.cut(name, &other),
                    (_, other) => sim.cut_one_way(name, &other),
                }
                self.outage().await;
                sim.heal_cuts();
            }
            Fault::BrokenLinks => sim.break_links(name),
            Fault::Pause => {
                self.mid_request(name).await;
                sim.pause(name);
                self.outage().await;
                sim.resume(name);
            }
            Fault::Crash => {
                self.mid_request(name).await;
                if dice.chance(0.7) {
                    sim.crash(name)
                } else {
                    sim.kill(name)
                }
                self.come_back(name).await;
            }
            Fault::Blackout => {
                self.mid_request(name).await;
                sim.names().iter().for_each(|name| sim.crash(name));
                futures_util::future::join_all(sim.names().iter().map(|name| self.come_back(name))).await;
            }
            Fault::Restart if sim.running(name).is_some() => {
                self.stopping.lock().push(name.into());
                sim.stop(name).await;
                self.stopping.lock().retain(|other| other != name);
                if !sim.is_up(name) && dice.chance(0.5) {
                    sim.move_to_new_address(name);
                }
                self.come_back(name).await;
            }
            Fault::WildClock => {
                let millis = dice.pick(&[0, 5000, 3_600_000, 400 * 86_400_000]) * dice.pick(&[-1, 1]);
                sim.skew_clock(&self.wild_clock, millis);
                if millis < 0 {
                    self.set_back.get_or_init(|| sim.unix_time());
                }
            }
            Fault::SlowDisk | Fault::FullDisk => {
                info!("{name} has a {fault:?}");
                match fault {
                    Fault::SlowDisk => sim.disk(name).set_sync_millis(0..=dice.pick(&[10, 100, 1500])),
                    _ => sim.disk(name).set_free_space(dice.pick(&[0, 2000, 200_000])),
                }
                self.outage().await;
                info!("{name}'s disk is mended");
                sim.disk(name).mend();
            }
            Fault::LostDisk if self.may_lose(name) => self.lose_disk(name).await,
            Fault::Remove if self.members() > 3 && self.may_lose(name) => {
                sim.crash(name);
                sleep(Duration::from_secs(3)).await;
                self.change(Change::Remove(name.into())).await;
                self.come_back(name).await;
            }
            Fault::Join if sim.names().len() < NAMES.len().min(self.plan.nodes + 2) => {
                let newcomer = NAMES[sim.names().len()];
                add_node(sim, newcomer, dice);
                if self.plan.length > DESERTION && dice.chance(0.5) {
                    self.desert(newcomer).await;
                }
            }
            Fault::Leave if self.plan.fragile || self.members() > 3 => self.change(Change::Leave(name.into())).await,
            Fault::Reshape if dice.chance(0.5) && !self.plan.fragile => {
                self.change(Change::Weight(name.into(), dice.roll(1..=4) as u32)).await;
            }
            Fault::Reshape => {
                self.change(Change::Replicas(dice.roll(if self.plan.fragile { 1..=3 } else { 3..=5 }) as u8)).await;
            }
            Fault::Restart | Fault::LostDisk | Fault::Remove | Fault::Join | Fault::Leave => {}
        }
    }

    /// Crashes a newcomer in the middle of its join, for so long that the join is undone.
    async fn desert(&self, name: &str) {
        let is_joining = || self.sim.map().is_some_and(|map| map.target().named(name).is_some());
        for _ in (0..500).take_while(|_| !is_joining()) {
            sleep(Duration::from_millis(2)).await;
        }
        self.sim.crash(name);
        sleep(DESERTION).await;
        self.revive(name);
    }

    fn weather(&self) -> Weather {
        let dice = &self.dice;
        Weather {
            latency: dice.pick(&[(0, 1), (1, 1), (0, 4), (1, 20)]),
            loss: dice.pick(&[0.0, 0.01, 0.05, 0.25]),
            duplication: dice.pick(&[0.0, 0.02, 0.2]),
            detour: dice.pick(&[0.0, 0.05, 0.3]),
            longest_detour: Duration::from_millis(dice.pick(&[20, 300, 1000])),
        }
    }

    async fn censor(&self, name: &str) {
        let dice = &self.dice;
        let kind =
            dice.pick(&[Kind::Ask, Kind::Store, Kind::Store, Kind::Forward, Kind::Merge, Kind::Control, Kind::Gossip]);
        let traffic = if dice.chance(0.7) { Traffic::of(kind) } else { Traffic::answers_to(kind) };
        let traffic = match dice.below(3) {
            0 => traffic.from(name),
            1 => traffic.to(name),
            _ => traffic.from(name).to(&self.victim()),
        };
        let rule =
            self.sim.meddle(traffic, dice.pick(&[Fate::Drop, Fate::Hold, Fate::Delay(self.up_to(self.plan.outage))]));
        self.outage().await;
        info!("lifting a rule on {kind:?}");
        rule.lift();
    }

    /// Usually waits a little for the node to be sent a record, as that is when a fault hurts most.
    async fn mid_request(&self, name: &str) {
        let sent = || self.sim.bytes_sent(Traffic::of(Kind::Store).to(name));
        let before = sent();
        for _ in (0..self.dice.pick(&[0, 200, 200])).take_while(|_| sent() == before) {
            sleep(Duration::from_millis(2)).await;
        }
        sleep(self.dice.millis(0..=3)).await;
    }

    async fn come_back(&self, name: &str) {
        self.outage().await;
        self.revive(name);
    }

    /// Whether a cache has restarted a partition empty.
    pub fn was_emptied(&self) -> bool {
        self.sim.map().is_some_and(|map| Partition::all().any(|partition| map.emptied_in(partition).0 > 0))
    }

    /// Whether a write that only one node had may be gone.
    pub fn may_have_lost_a_copy(&self) -> bool {
        self.lost.lock().is_some() || self.sim.count(Event::NewLife) > 0 || self.plan.changes_ring()
    }

    async fn change(&self, change: Change) {
        let result = self.sim.change(&self.victim(), change.clone()).await;
        info!("{change:?} gave {result:?}");
    }

    fn members(&self) -> usize {
        self.sim.map().map_or(0, |map| map.target().members().len().min(map.ring.members().len()))
    }

    /// Whether the others could make up for this node's data. If so, it counts as lost from now.
    fn may_lose(&self, name: &str) -> bool {
        let (Some(map), Some((node, _))) = (self.sim.map(), self.sim.running(name)) else { return false };
        let has =
            |map: &ClusterMap, life| map.ring.members().iter().chain(map.target().members()).any(|it| it.life == life);
        let mut lost = self.lost.lock();
        // If only this node knew that the last loss is made good, the others would count two at once.
        let is_known_elsewhere = |life| {
            let others = self.sim.nodes().into_iter().filter(|other| other.id() != node.id());
            let newest = others.filter_map(|other| other.view()).max_by_key(|view| view.epoch());
            newest.is_some_and(|view| !has(&view.map, life))
        };
        let is_safe = map.ring.copies().min(map.target().copies()) >= 3
            && lost.is_none_or(|life| !has(&map, life) && is_known_elsewhere(life))
            && has(&map, node.store().life)
            // A wiped disk took a vote on the map with it, even if the life that it held is out of the map.
            && map.voters().iter().all(|&voter| self.sim.nodes().iter().any(|node| node.id() == voter))
            && self.sim.nodes().len() == self.sim.names().iter().filter(|it| self.sim.ending(it).is_none()).count();
        if is_safe {
            *lost = Some(node.store().life);
        }
        is_safe
    }

    async fn lose_disk(&self, name: &str) {
        let (sim, disk) = (self.sim, self.sim.disk(name));
        let log = format!("log-{}-", sim.node(name).store().life);
        let segments: Vec<_> = disk.files().into_iter().filter(|file| file.starts_with(&log)).collect();
        let how = self.dice.below(if segments.is_empty() { 3 } else { 5 });
        info!("{name} has disk trouble: {}", ["wipe", "failed sync", "error", "lost segment", "flipped bit"][how]);
        match how {
            0 => sim.wipe(name),
            1 => disk.fail_next_sync(),
            2 => disk.after(self.dice.roll(0..=10), DiskFault::Error),
            3 => {
                sim.kill(name);
                disk.delete(&self.dice.pick(&segments));
            }
            _ => {
                sim.kill(name);
                // Not in the last blocks, where it would pass for a torn tail.
                disk.tamper(&segments[0], |bytes| {
                    let blocks: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"\xd2blk")).collect();
                    let end = blocks.iter().rev().nth(1).copied().unwrap_or(20);
                    bytes[self.dice.below(end)] ^= 1 << self.dice.below(8);
                });
            }
        }
        self.come_back(name).await;
    }
}
