//! How long to wait before the next try.

use std::time::Duration;

use tokio::time::Instant;

const WAIT_MIN: Duration = Duration::from_millis(100);
/// How many times shorter than the longest wait the first is.
const FIRST_SHARE: u32 = 16;
/// A success that has lasted so long was no fluke.
const STEADY_TIME: Duration = Duration::from_secs(10);

pub(super) struct Backoff {
    longest: Duration,
    last: Duration,
    succeeded: Option<Instant>,
}

impl Backoff {
    pub(super) fn up_to(longest: Duration) -> Self {
        Self { longest: longest.max(WAIT_MIN), last: Duration::ZERO, succeeded: None }
    }

    pub(super) fn reset(&mut self) {
        self.last = Duration::ZERO;
    }

    pub(super) fn note_success(&mut self) {
        self.succeeded = Some(Instant::now());
    }

    /// Less by up to a fifth, so that links which have failed together do not return together.
    pub(super) fn next(&mut self) -> Duration {
        if self.succeeded.take().is_some_and(|time| time.elapsed() >= STEADY_TIME) {
            self.reset();
        }
        self.last = (2 * self.last).clamp(WAIT_MIN.max(self.longest / FIRST_SHARE), self.longest);
        self.last.mul_f64(1.0 - fastrand::f64() / 5.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest_and_start_again() {
        let mut backoff = Backoff::up_to(Duration::from_secs(8));
        for millis in [500, 1000, 2000, 4000, 8000, 8000] {
            assert!((millis * 4 / 5..=millis).contains(&backoff.next().as_millis()), "{millis}");
        }
        backoff.reset();
        assert!(backoff.next().as_millis() <= 500);
    }
}
