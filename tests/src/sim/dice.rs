//! The simulator's only source of chance.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

/// Clones draw from the same sequence.
#[derive(Clone)]
pub struct Dice(Arc<Mutex<Xoshiro256PlusPlus>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed))))
    }

    /// A sequence of its own, so that one part's draws do not shift another's.
    pub fn fork(&self) -> Self {
        Self::new(self.any())
    }

    pub fn any(&self) -> u64 {
        self.0.lock().next_u64()
    }

    pub fn roll(&self, range: RangeInclusive<u64>) -> u64 {
        self.0.lock().random_range(range)
    }

    pub fn below(&self, count: usize) -> usize {
        self.roll(0..=count as u64 - 1) as usize
    }

    pub fn chance(&self, probability: f64) -> bool {
        probability > 0.0 && self.0.lock().random_bool(probability)
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn millis(&self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.roll(range))
    }
}
