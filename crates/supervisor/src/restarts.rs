//! How long to wait before a program is started again, and when its exits are a crash loop.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// A program that has run this long is taken to have recovered.
pub const STEADY: Duration = Duration::from_secs(10);
/// A program that only misses what it depends on waits longer than this before it gives up.
const QUICK_EXIT: Duration = Duration::from_secs(5);
pub const QUICK_EXITS_OF_A_CRASH_LOOP: u32 = 3;

/// Jitter makes each pause up to twice as long, so the pauses run from about 0.2 to at most 10 seconds.
const FIRST_PAUSE: Duration = Duration::from_millis(130);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(FIRST_PAUSE)
    .with_max_delay(LONGEST_PAUSE)
    .with_jitter()
    .without_max_times();

pub struct Restarts {
    pauses: ExponentialBackoff,
    /// How many times in a row the program has ended at once.
    pub quick_exits: u32,
}

impl Restarts {
    pub fn new() -> Self {
        Self { pauses: PAUSES.build(), quick_exits: 0 }
    }

    /// Notes an exit, and returns the pause before the next start.
    pub fn after_exit(&mut self, ran_for: Duration) -> Duration {
        self.quick_exits = if ran_for < QUICK_EXIT { self.quick_exits + 1 } else { 0 };
        if ran_for > STEADY {
            self.pauses = PAUSES.build();
        }
        self.pauses.next().unwrap_or(LONGEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_a_limit_and_start_over_only_after_a_steady_run() {
        let mut restarts = Restarts::new();
        let pauses: Vec<Duration> = (0..12).map(|_| restarts.after_exit(Duration::ZERO)).collect();
        assert!((130..=260).contains(&pauses[0].as_millis()), "{pauses:?}");
        assert!((5_000..=10_000).contains(&pauses[11].as_millis()), "{pauses:?}");
        assert!(pauses[8..].iter().any(|pause| *pause != pauses[8]), "{pauses:?}");
        assert!(restarts.after_exit(STEADY) >= LONGEST_PAUSE);
        assert!(restarts.after_exit(STEADY + QUICK_EXIT) <= 2 * FIRST_PAUSE);
    }

    #[test]
    fn only_quick_exits_in_a_row_are_counted() {
        let mut restarts = Restarts::new();
        let counts = [0, 4, 5, 1].map(|seconds| {
            restarts.after_exit(Duration::from_secs(seconds));
            restarts.quick_exits
        });
        assert_eq!(counts, [1, 2, 0, 1]);
    }
}
