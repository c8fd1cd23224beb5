//! Keeps a log line that outsiders can cause from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: u32 = 10;

#[derive(Default)]
pub struct Throttle(Mutex<Window>);

#[derive(Default)]
struct Window {
    began: Option<Instant>,
    passed: u32,
    held_back: u64,
}

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new(Window { began: None, passed: 0, held_back: 0 }))
    }

    /// `Some` if this line may be logged, with the number held back since the last that was.
    pub fn pass(&self) -> Option<u64> {
        self.pass_at(Instant::now())
    }

    fn pass_at(&self, now: Instant) -> Option<u64> {
        let mut window = self.0.lock();
        if window.began.is_none_or(|began| now - began >= PERIOD) {
            (window.began, window.passed) = (Some(now), 0);
        }
        if window.passed == LINES_PER_PERIOD {
            window.held_back += 1;
            return None;
        }
        window.passed += 1;
        Some(std::mem::take(&mut window.held_back))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_short_and_then_counted() {
        let (throttle, start) = (Throttle::new(), Instant::now());
        assert_eq!((0..1000).filter_map(|_| throttle.pass_at(start)).count(), 10);
        assert_eq!(throttle.pass_at(start + PERIOD), Some(990));
    }
}
