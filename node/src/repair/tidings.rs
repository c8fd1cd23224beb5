//! Passing a cache's evictions and reads on to the keys' other replicas.
//!
//! Without the first, each replica would evict different items and all of them would be lost.
//! Without the second, a key that is read elsewhere would look cold here. Neither is needed for safety.

use std::collections::BTreeMap;
use std::time::Duration;

use roundel_ring::Partition;
use tokio::time::sleep;

use crate::node::Node;
use crate::peer::Urgency;
use crate::peer::wire::Kind;
use crate::store::{Record, Store, Tidings};
use crate::view::View;

const GATHER_FOR: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_millis(100);

impl Node {
    /// Never returns.
    pub(crate) async fn spread_tidings(&self, store: &Store) {
        loop {
            store.tidings_waiting().await;
            sleep(GATHER_FOR).await;
            let view = self.view_when(|_| true).await;
            for tidings in store.take_tidings() {
                self.tell_replicas(&view, Kind::Merge, &tidings.evicted, |rest| Some(Record::decode(rest)?.0));
                self.tell_replicas(&view, Kind::Reads, &tidings.read, |rest| Some(Tidings::take_read(rest)?.0));
            }
        }
    }

    /// Sends each entry to its key's other replicas. `take_key` reads one entry.
    fn tell_replicas<'a>(
        &self,
        view: &View,
        kind: Kind,
        mut rest: &'a [u8],
        take_key: impl Fn(&mut &'a [u8]) -> Option<&'a [u8]>,
    ) {
        let mut bodies = BTreeMap::new();
        while let (entry, Some(key)) = (rest, take_key(&mut rest)) {
            for peer in view.peers_of(Partition::of(key)) {
                let (_, body) = bodies.entry(peer.node).or_insert_with(|| (peer, Vec::new()));
                body.extend_from_slice(&entry[..entry.len() - rest.len()]);
            }
        }
        let now = self.clock.uptime_micros();
        for (peer, body) in bodies.values().filter(|(peer, _)| peer.is_responsive(now, PATIENCE)) {
            self.send(peer, self.header(kind, 0, view.epoch()), body, Urgency::Lazy);
        }
    }
}
