//! Adding machines, and starting and ending their nodes.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, MutexGuard};
use roundel::host::Host;
use roundel::membership::{Change, ChangeError};
use roundel::node::{Ending, Node};
use roundel::settings::{Addresses, Settings};
use tokio::sync::oneshot;
use tracing::info;

use super::machine::{Hardware, SimMachine};
use super::network::{HostId, IDLE_TIMEOUT};
use super::{Process, Sim, SimDisk};

fn addresses(ip: &str) -> Addresses {
    Addresses { peer: format!("{ip}:7211"), client: format!("{ip}:11211"), admin: format!("{ip}:7211") }
}

impl Sim {
    /// Adds a machine that is switched off. `NAME:7211` resolves to it, and its seeds are the
    /// machines before it, so the first founds a cluster.
    pub fn add_machine(&self, name: &str) {
        let seeds = self.names().iter().map(|name| format!("{name}:7211")).take(3).collect();
        let settings = Settings { name: Some(name.into()), seeds, ..self.0.settings.clone() };
        let (name, disk, process) = (name.to_owned(), SimDisk::new(self.0.dice.fork()), Process::default());
        process.kill();
        let (skew, node, ending) = Default::default();
        self.0.fabric.wires().meddler.names.push(name.clone());
        self.0.machines.lock().push(SimMachine {
            name: name.clone(),
            settings,
            secret: 0,
            disk,
            skew,
            process,
            node,
            ending,
        });
        self.move_to_new_address(&name);
    }

    /// Adds a machine and starts its node.
    pub fn join(&self, name: &str) {
        self.add_machine(name);
        self.start(name);
    }

    /// Changes the settings for the node's next start.
    pub fn configure(&self, name: &str, change: impl FnOnce(&mut Settings)) {
        change(&mut self.machine(name).settings);
    }

    /// Gives the node another cluster secret, from its next start. All begin with 0.
    pub fn set_secret(&self, name: &str, secret: u64) {
        self.machine(name).secret = secret;
    }

    /// The `IP:PORT` that the node listens on.
    pub fn address(&self, name: &str) -> String {
        self.machine(name).settings.addresses.peer.clone()
    }

    /// From its next start. Its name resolves to the new address at once.
    pub fn move_to_new_address(&self, name: &str) {
        let [_, b, c, d] = (self.0.dice.any() as u32).to_le_bytes();
        self.move_to(name, &format!("10.{b}.{c}.{d}:7211"));
    }

    pub fn move_to(&self, name: &str, address: &str) {
        self.configure(name, |settings| settings.addresses = addresses(address.trim_end_matches(":7211")));
        self.resolve(&format!("{name}:7211"), Some(address));
    }

    /// Makes `NAME:PORT` resolve to an address, or to nothing.
    pub fn resolve(&self, name: &str, address: Option<&str>) {
        let names = &mut self.0.fabric.wires().names;
        match address {
            Some(address) => names.insert(name.into(), address.into()),
            None => names.remove(name),
        };
    }

    /// Starts the node's process, unless it is running. It comes up in the background.
    pub fn start(&self, name: &str) {
        if !self.machine(name).process.is_dead() {
            return;
        }
        self.kill(name);
        info!("starting {name}");
        let (id, process) = (self.id(name), Process::named(name));
        let mut machine = self.machine(name);
        (machine.process, machine.ending) = (process.clone(), None);
        let host = Host {
            network: self.0.fabric.bind(id, &machine.settings.addresses.peer, machine.secret, &process),
            disk: machine.disk.mount(&process),
            machine: Arc::new(Hardware { began: self.0.began, skew: machine.skew.clone(), process: process.clone() }),
            seed: self.0.dice.any(),
        };
        let (sim, name, settings) = (self.clone(), name.to_owned(), machine.settings.clone());
        process.spawn(async move {
            let ending = match Node::start(settings, host).await {
                Ok(node) => {
                    sim.machine(&name).node = Some(node.clone());
                    tokio::spawn(sim.clone().watch_doubt(node.clone(), sim.machine(&name).process.clone()));
                    let ending = node.ended().await;
                    node.shut_down().await;
                    ending
                }
                Err(error) => Ending::Refused(error),
            };
            info!("{name} exits: {ending:?}");
            sim.machine(&name).ending = Some(ending);
            sim.end_process(&name, Duration::from_millis(2));
        });
    }

    /// Like `kill -9`: what the node has written stays in the machine's cache.
    pub fn kill(&self, name: &str) {
        self.end_process(name, self.0.dice.millis(0..=IDLE_TIMEOUT.as_millis() as u64));
    }

    /// Cuts the machine's power: any part of what was not synced is lost.
    pub fn crash(&self, name: &str) {
        self.kill(name);
        info!("{name} loses power");
        self.disk(name).lose_power();
    }

    /// Kills the node and gives it an empty disk. It gets the other machines as seeds, so that it founds nothing.
    pub fn wipe(&self, name: &str) {
        self.kill(name);
        info!("wiping {name}");
        self.disk(name).wipe();
        self.seed_with_others(name);
    }

    pub fn seed_with_others(&self, name: &str) {
        let others = self.names().into_iter().filter(|other| other != name).map(|other| other + ":7211").collect();
        self.configure(name, |settings| settings.seeds = others);
    }

    /// Like SIGTERM.
    pub async fn stop(&self, name: &str) {
        info!("stopping {name}");
        if self.on(name, async |node| node.shut_down().await).await.is_some() {
            self.end_process(name, Duration::from_millis(2));
        }
    }

    /// Asks `via` for a change of ring, and waits until its data has moved.
    pub async fn change(&self, via: &str, change: Change) -> Result<(), ChangeError> {
        info!("asking {via} for {change:?}");
        self.on(via, async move |node| node.change(change).await).await.unwrap_or(Err(ChangeError::NoMajority))
    }

    /// Runs `job` inside the node's process. `None` if that is down, or ends first.
    pub async fn on<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        name: &str,
        job: impl FnOnce(Arc<Node>) -> F,
    ) -> Option<T> {
        let (node, process) = self.running(name)?;
        let (job, (done, result)) = (job(node), oneshot::channel());
        process.spawn(async move { drop(done.send(job.await)) });
        result.await.ok()
    }

    /// Peers find their links broken after `noticed_in`.
    fn end_process(&self, name: &str, noticed_in: Duration) {
        let id = self.id(name);
        let (process, node) = {
            let mut machine = self.machine(name);
            (std::mem::take(&mut machine.process), machine.node.take())
        };
        self.machine(name).process.kill();
        if !process.is_dead() {
            info!("{name}'s process ends");
        }
        process.kill();
        self.0.panics.lock().extend(process.panic().map(|panic| format!("{name} panicked: {panic}")));
        if let Some(node) = node {
            self.0.past.lock().add_node(&node);
            node.crash();
        }
        self.0.fabric.break_after(noticed_in, move |_, (from, _)| from == id);
    }

    pub(super) fn id(&self, name: &str) -> HostId {
        let id = self.0.machines.lock().iter().position(|machine| machine.name == name);
        id.unwrap_or_else(|| panic!("there is no node called {name}"))
    }

    pub(super) fn machine(&self, name: &str) -> MappedMutexGuard<'_, SimMachine> {
        let id = self.id(name);
        MutexGuard::map(self.0.machines.lock(), |machines| &mut machines[id])
    }

    pub(super) fn running(&self, name: &str) -> Option<(Arc<Node>, Process)> {
        let machine = self.machine(name);
        Some((machine.node.clone().filter(|_| !machine.process.is_dead())?, machine.process.clone()))
    }

    /// Ends every process, which frees the nodes: their tasks keep them alive.
    pub fn switch_off(&self) {
        self.names().iter().for_each(|name| self.kill(name));
        self.0.fabric.dismantle();
    }
}
