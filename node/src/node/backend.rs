//! The node as the protocols see it.

use roundel_ring::Partition;

use super::Node;
use crate::command::{Backend, Command, Failure, Outcome, Scanned, Topology, UnixSeconds, Usage};
use crate::events::Event;

impl Backend for Node {
    #[inline]
    async fn execute(&self, commands: &[Command<'_>], outcomes: &mut Vec<Outcome>) {
        if self.is_cut_off() {
            return Box::pin(self.run_cut_off(commands, outcomes)).await;
        }
        self.run_batch(commands, outcomes).await;
    }

    async fn flush_all(&self, at: Option<UnixSeconds>) -> Result<(), Failure> {
        Box::pin(self.shared().flush_cluster(at)).await
    }

    async fn scan(
        &self,
        partitions: &[Partition],
        prefix: &[u8],
        values: bool,
    ) -> Result<(usize, Vec<Scanned>), Failure> {
        Box::pin(self.scan_partitions(partitions, prefix, values)).await
    }

    #[inline]
    fn now(&self) -> UnixSeconds {
        self.clock.now()
    }

    #[inline]
    fn is_cache(&self) -> bool {
        self.cache.load(std::sync::atomic::Ordering::Relaxed)
    }

    fn usage(&self) -> Usage {
        self.store().usage()
    }

    fn routed(&self) -> (u64, u64) {
        (self.events.count(Event::Routed), self.events.count(Event::RouteHops))
    }

    fn topology(&self) -> Option<Topology> {
        let view = self.view()?;
        let describe = |node| match self.peers.get(node) {
            _ if node == self.id => (self.settings.addresses.client.clone(), true),
            Some(peer) => (peer.contact().map(|contact| contact.addresses.client).unwrap_or_default(), peer.is_up()),
            None => (String::new(), false),
        };
        Some(Topology {
            cluster: view.map.cluster,
            epoch: view.epoch(),
            members: view.map.ring.members().iter().map(|member| describe(member.node)).collect(),
            ring: rmp_serde::to_vec(&*view.map.ring).ok()?.into(),
        })
    }
}
