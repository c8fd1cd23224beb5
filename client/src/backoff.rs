//! Pauses that grow, with jitter so that many clients do not return at the same moment.

use std::time::Duration;

use tokio::time::{Instant, sleep};

pub(crate) struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(2);

    /// The first pause is none at all; later ones double up to `longest`.
    pub fn up_to(longest: Duration) -> Self {
        Self { next: Duration::ZERO, longest }
    }

    /// Between tries of one call.
    pub fn for_call() -> Self {
        Self::up_to(Duration::from_millis(100))
    }

    pub async fn pause(&mut self) {
        let pause = self.next.mul_f32(rand::random_range(0.5..1.0));
        self.next = (self.next * 2).clamp(Self::SHORTEST, self.longest);
        if !pause.is_zero() {
            sleep(pause).await;
        }
    }

    /// Pauses and returns true, unless that could leave no time for another try before `deadline`.
    pub async fn pause_within(&mut self, deadline: Instant) -> bool {
        let in_time = Instant::now() + self.next * 2 < deadline;
        if in_time {
            self.pause().await;
        }
        in_time
    }
}
