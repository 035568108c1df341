//! Waits for something that a cloud does in the background.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::Result;

/// Jitter can double a pause, so no two questions are more than 10 seconds apart.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(350))
    .with_factor(1.5)
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times()
    .with_jitter();

/// Asks until there is an answer or a fault, less and less often. Only the time limit of the
/// provider's call ends it otherwise.
pub async fn wait<T, F: Future<Output = Result<Option<T>>>>(
    mut ask: impl FnMut() -> F,
) -> Result<T> {
    let mut pauses = PAUSES.build();
    loop {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn questions_get_rarer_up_to_a_limit() {
        let mut times = Vec::new();
        let ask = || {
            times.push(Instant::now());
            std::future::ready(Ok((times.len() == 20).then_some("done")))
        };
        assert_eq!(wait(ask).await, Ok("done"));
        assert!(times[1] - times[0] < Duration::from_secs(1));
        assert!((5..=10).contains(&(times[19] - times[18]).as_secs()));
    }
}
