//! What the fuzz targets check. A panic, an overflow, a hang or a large allocation fails each of them.

pub mod conversation;
pub mod frames;
pub mod log;
mod memory_disk;

use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use roundel::clock::Clock;
use roundel::store::{KeyHasher, StoreOptions};
use roundel_ring::Life;

const NOW: u32 = 1_800_000_000;
const LIFE: Life = Life(1);

fn store_options() -> StoreOptions {
    StoreOptions {
        life: LIFE,
        memory: 64 << 20,
        threads: 1,
        evict: false,
        hasher: KeyHasher::new(&mut Xoshiro256PlusPlus::seed_from_u64(0)),
        clock: Arc::new(Clock::new(Duration::from_secs(NOW.into()), 0)),
        events: Arc::default(),
    }
}
