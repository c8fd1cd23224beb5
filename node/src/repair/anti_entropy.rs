//! Comparing with each fellow replica in turn, for ever, and taking what is missing.
//!
//! Replicas that agree exchange one root digest a turn. Each node only pulls, so a difference is
//! mended when the node that is behind has its turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::pull::Purpose;
use crate::node::Node;

const TURN: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_millis(500);
/// A node that has no room rests this many times as long as a comparison took.
const REST_WITHOUT_ROOM: u32 = 10;

impl Node {
    pub(crate) async fn run_anti_entropy(self: Arc<Self>) {
        self.tasks.spawn(self.clone().deliver_hints());
        let mut handed_off = BTreeMap::new();
        for turn in 0usize.. {
            sleep(TURN).await;

            let view = self.view_when(|view| view.slot.is_some()).await;
            let mut fellows = view.fellows();
            self.comparisons.follow(fellows.iter().map(|(peer, _)| peer.node));
            // A newcomer has its transfer, which this would only repeat.
            if view.map.ring.member(self.id).is_none_or(|me| me.life != view.store.life) || view.is_alone() {
                continue;
            }
            let now = self.clock.uptime_micros();
            fellows.retain(|(peer, _)| peer.is_responsive(now, PATIENCE));
            if let Some(fellow) = fellows.get(turn % fellows.len().max(1)) {
                // A failure costs nothing but time: the next turn starts from the digests again.
                let began = Instant::now();
                self.compare_with(&view, fellow, Purpose::Repair).await;
                // Without room the difference stays, and listing it over and over would tire the peers.
                let rest_until = Instant::now() + began.elapsed() * REST_WITHOUT_ROOM;
                while !view.store.has_room() && Instant::now() < rest_until {
                    sleep(TURN).await;
                }
            }
            self.hand_off(&view, &mut handed_off).await;
        }
    }
}
