//! The pause before something is tried again.

use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder};

/// Waits for `mean`, give or take a third, so that a fleet's agents do not return in step.
///
/// Most callers keep one mean. What an agent waits for is usually starting, and a machine's start-up
/// time depends on noticing that soon.
pub async fn pause(mean: Duration) {
    // Jitter adds up to the delay itself.
    let mut pauses = ConstantBuilder::new().with_delay(mean * 2 / 3).with_jitter().build();
    tokio::time::sleep(pauses.next().unwrap_or(mean)).await;
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_differ_and_stay_within_a_third_of_their_mean() {
        let mut lengths = BTreeSet::new();
        for _ in 0..50 {
            let start = tokio::time::Instant::now();
            pause(Duration::from_millis(900)).await;
            lengths.insert(start.elapsed().as_millis());
        }
        assert!(lengths.len() > 10);
        assert!(lengths.iter().all(|length| (600..=1202).contains(length)), "{lengths:?}");
    }
}
