//! Step two of a change of ring: merging each moving partition from its old replicas.
//!
//! A replica takes records and promises from enough of them to meet every old majority, drawing on
//! all donors at once. The pulls themselves give way to clients.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use roundel_ring::{NodeId, PARTITIONS, Partition, PartitionSet};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::duties::{DONOR_PATIENCE, RETRY};
use super::pull::Purpose;
use crate::events::Event;
use crate::node::Node;
use crate::peer::Peer;
use crate::view::View;

/// Partitions are pulled in lots that take about this long, so that progress shows and a failed
/// donor wastes little.
const LOT_TIME: Duration = Duration::from_millis(200);
const FIRST_LOT: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransferProgress {
    /// Partition copies that have arrived at a new owner, and those that must.
    pub done: usize,
    pub total: usize,
    /// Records taken from other nodes so far.
    pub records: u64,
}

/// A moving partition that this node has yet to merge.
struct Move {
    partition: Partition,
    /// This node had no copy before.
    is_new: bool,
    /// Old replicas that it has not merged from.
    donors: Vec<Arc<Peer>>,
    /// How many more of them it needs.
    needed: usize,
}

type Lots = BTreeMap<NodeId, (Arc<Peer>, PartitionSet)>;

impl Node {
    /// This node's part in the change under way, once it has begun it.
    pub fn transfer_progress(&self) -> Option<TransferProgress> {
        let (epoch, progress) = *self.transfer.lock();
        self.view().filter(|view| view.epoch() == epoch && view.map.change.is_some()).map(|_| progress)
    }

    pub(super) async fn transfer(&self, view: &View) {
        self.salvage(view).await;
        let mut moves = self.moves(view);
        let new_copies = |moves: &[Move]| moves.iter().filter(|moving| moving.is_new).count();
        let (merges, mut lot_size) = (moves.len(), FIRST_LOT);
        let mut progress = TransferProgress { total: new_copies(&moves), ..Default::default() };
        for turn in 0.. {
            moves.retain_mut(|moving| self.has_donors_left(view, moving));
            progress.done = progress.total - new_copies(&moves);
            *self.transfer.lock() = (view.epoch(), progress);
            if moves.is_empty() {
                break;
            }
            let (lots, began) = (self.deal(&moves, lot_size, turn), Instant::now());
            let pulls = lots.values().map(|(peer, partitions)| async move {
                let mut taken = 0;
                self.pull_counting(view, peer, partitions, Purpose::Transfer, &mut taken).await.map(|()| taken)
            });
            let results = join_all(pulls).await;
            for ((donor, (_, partitions)), result) in lots.iter().zip(&results) {
                let Ok(records) = result else { continue };
                progress.records += records;
                for moving in moves.iter_mut().filter(|moving| partitions.contains(moving.partition)) {
                    moving.donors.retain(|peer| peer.node != *donor);
                    moving.needed = moving.needed.saturating_sub(1);
                }
            }
            if results.iter().all(Result::is_err) {
                sleep(RETRY).await;
            } else if began.elapsed() < LOT_TIME {
                lot_size = (lot_size * 2).min(PARTITIONS);
            } else if began.elapsed() > 3 * LOT_TIME {
                lot_size = (lot_size / 2).max(FIRST_LOT / 4);
            }
        }
        self.events.add(Event::PartitionTransferred, merges);
    }

    /// Gives each donor that is answering up to `lot_size` partitions. Turns rotate the choice of donor.
    fn deal(&self, moves: &[Move], lot_size: usize, turn: usize) -> Lots {
        let (now, mut lots) = (self.clock.uptime_micros(), Lots::new());
        for moving in moves {
            let live = || moving.donors.iter().filter(|peer| peer.silence(now) < DONOR_PATIENCE);
            let Some(donor) = live().nth((moving.partition.index() + turn) % live().count().max(1)) else { continue };
            let (_, lot) = lots.entry(donor.node).or_insert_with(|| (donor.clone(), PartitionSet::default()));
            if lot.len() < lot_size {
                lot.insert(moving.partition);
            }
        }
        lots
    }

    /// Once a majority is met, former owners that answer are still drawn on: a write at a weak
    /// quorum may be on one of them alone.
    fn has_donors_left(&self, view: &View, moving: &mut Move) -> bool {
        if moving.needed == 0 {
            let (now, target, partition) = (self.clock.uptime_micros(), view.map.target(), moving.partition);
            let stays = |node| target.index_of(node).is_some_and(|at| target.replicas_of(partition).contains(&at));
            let answers = |peer: &Peer| peer.is_up() && peer.is_responsive(now, DONOR_PATIENCE);
            moving.donors.retain(|peer| !view.map.is_abandoned(partition) && !stays(peer.node) && answers(peer));
        }
        moving.needed > 0 || !moving.donors.is_empty()
    }

    fn moves(&self, view: &View) -> Vec<Move> {
        let map = &view.map;
        let describe = |partition| {
            let others = view.old_replicas(partition).filter_map(|target| target.peer.clone());
            let donors: Vec<_> = others.filter(|peer| !map.is_fenced(peer.node)).collect();
            let is_new = view.old_replicas(partition).all(|target| target.peer.is_some());
            let old = map.ring.replicas_of(partition).len();
            let needed = match (map.is_abandoned(partition), map.cache) {
                (false, _) => old - old / 2 - usize::from(!is_new),
                (true, true) => 0,
                // A forced recovery saves whatever is left.
                (true, false) => donors.len(),
            };
            Move { partition, is_new, donors, needed }
        };
        map.target().partitions_of(self.id).iter().filter(|&partition| map.is_moving(partition)).map(describe).collect()
    }
}
