//! How many values one batch asks for.
//!
//! A value's size is not known until it has been fetched, so a connection goes by those that it has
//! just seen. Small values get few, large batches, and large values get little memory at a time.

use super::budget::STEP;

/// The values of one batch should fill about this many steps.
const STEPS: usize = 8;
const LARGEST: usize = 256;
/// While memory is short, a wrong guess must cost little.
const LARGEST_LEAN: usize = 8;
/// Values are charged for as at least this large, since the next may be nothing like the last.
const LEAST_CHARGE: usize = 1 << 10;
/// Until a connection has seen a value. In an ordinary step it gives a window of 32.
const FIRST_GUESS: usize = 16 << 10;

pub struct Window {
    /// The size that the next values are expected to have.
    guess: usize,
}

impl Window {
    pub fn new() -> Self {
        Self { guess: FIRST_GUESS }
    }

    #[inline]
    pub fn size(&self, step: usize) -> usize {
        (STEPS * step / self.guess).clamp(1, if step < STEP { LARGEST_LEAN } else { LARGEST })
    }

    #[inline]
    pub fn expected_bytes(&self, values: usize) -> usize {
        values * self.guess.max(LEAST_CHARGE)
    }

    /// The guess rises at once and falls by degrees. Misses count as small values.
    #[inline]
    pub fn learn(&mut self, found: usize, bytes: usize) {
        self.guess = match bytes.checked_div(found) {
            Some(mean) => mean.max(self.guess / 8).max(1),
            None => self.guess.div_ceil(2),
        };
    }
}
