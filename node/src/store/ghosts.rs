//! Remembering which keys were evicted lately, in a byte each.
//!
//! A key that is written again soon after its eviction is in demand, though it was never read
//! while it was here. The memory is lossy: a newer key takes an older one's slot, and one stranger
//! in 255 passes for a ghost.

use roundel_ring::Position;

const SLOTS_PER_ITEM: u64 = 4;
/// Small items get fewer, so that ghosts take about one part in this many of the memory at most.
const BYTES_PER_SLOT: u64 = 64;

/// Takes no memory before the first eviction.
#[derive(Default)]
pub struct Ghosts(Box<[u8]>);

impl Ghosts {
    /// Starts afresh if the cache now holds far more or far fewer items.
    pub fn fit(&mut self, items: u64, bytes: u64) {
        let wanted = (SLOTS_PER_ITEM * items).min(bytes / BYTES_PER_SLOT) as usize;
        if !(wanted / 2..=wanted * 2).contains(&self.0.len()) {
            self.0 = vec![0; wanted].into();
        }
    }

    pub fn insert(&mut self, position: Position) {
        if let Some((slot, mark)) = self.slot(position) {
            *slot = mark;
        }
    }

    /// Forgets the key, and says whether it was there.
    #[inline]
    pub fn take(&mut self, position: Position) -> bool {
        self.slot(position).filter(|(slot, mark)| **slot == *mark).map(|(slot, _)| *slot = 0).is_some()
    }

    /// By the low bits, as the high ones are the partition.
    #[inline]
    fn slot(&mut self, Position(bits): Position) -> Option<(&mut u8, u8)> {
        let at = (u64::from(bits as u32) * self.0.len() as u64) >> 32;
        Some((self.0.get_mut(at as usize)?, ((bits >> 32) as u8).max(1)))
    }
}
