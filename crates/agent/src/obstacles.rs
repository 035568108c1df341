//! What keeps a machine from doing its job, though its programs may all run.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

/// Most troubles pass within this time, as when an API server restarts.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// The name of the obstacle from which most others follow.
pub const NO_API_SERVER: &str = "API servers";

/// Each is noted under a name of its own, by the part of the agent that meets it.
#[derive(Clone, Default)]
pub struct Obstacles(Arc<Noted>);

#[derive(Default)]
struct Noted {
    by_name: Mutex<BTreeMap<String, Obstacle>>,
    changed: Notify,
}

struct Obstacle {
    cause: String,
    since: Instant,
    patience: Duration,
    holds_start: bool,
}

impl Obstacles {
    /// It is reported once it has lasted for `patience`, whatever its causes were meanwhile.
    pub fn note(&self, name: &str, cause: String, patience: Duration) {
        self.put(name, Obstacle { cause, since: Instant::now(), patience, holds_start: false });
    }

    /// The same, for something without which the machine has not finished starting.
    pub fn note_awaited(&self, name: &str, cause: String, patience: Duration) {
        self.put(name, Obstacle { cause, since: Instant::now(), patience, holds_start: true });
        self.0.changed.notify_one();
    }

    fn put(&self, name: &str, obstacle: Obstacle) {
        let mut all = self.0.by_name.lock();
        let since = all.get(name).map_or(obstacle.since, |earlier| earlier.since);
        all.insert(name.to_owned(), Obstacle { since, ..obstacle });
    }

    pub fn clear(&self, name: &str) {
        if self.0.by_name.lock().remove(name).is_some() {
            self.0.changed.notify_one();
        }
    }

    /// Returns the one that has lasted longest, since the others may only follow from it.
    pub fn lasting(&self) -> Option<String> {
        let all = self.0.by_name.lock();
        let lasting =
            all.iter().filter(|(_, obstacle)| obstacle.since.elapsed() >= obstacle.patience);
        let (_, oldest) = lasting.min_by_key(|(_, obstacle)| obstacle.since)?;
        Some(all.get(NO_API_SERVER).unwrap_or(oldest).cause.clone())
    }

    pub fn hold_start(&self) -> bool {
        self.0.by_name.lock().values().any(|obstacle| obstacle.holds_start)
    }

    pub async fn changed(&self) {
        self.0.changed.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_what_lasts_is_reported_and_by_its_latest_cause() {
        let obstacles = Obstacles::default();
        obstacles.note("routes", "refused".to_owned(), PATIENCE);
        tokio::time::advance(PATIENCE / 2).await;
        obstacles.note("routes", "timed out".to_owned(), PATIENCE);
        obstacles.note_awaited("driver", "not registered".to_owned(), PATIENCE);
        assert_eq!((obstacles.lasting(), obstacles.hold_start()), (None, true));
        tokio::time::advance(PATIENCE).await;
        assert_eq!(obstacles.lasting().as_deref(), Some("timed out"));
        obstacles.note(NO_API_SERVER, "cut off".to_owned(), PATIENCE);
        assert_eq!(obstacles.lasting().as_deref(), Some("cut off"));
        obstacles.clear(NO_API_SERVER);
        obstacles.clear("routes");
        assert_eq!(obstacles.lasting().as_deref(), Some("not registered"));
        obstacles.clear("driver");
        assert_eq!((obstacles.lasting(), obstacles.hold_start()), (None, false));
    }
}
