//! Slows an agent that calls too often. A tenant with root on a machine holds its agent's key.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use stockman_api::MachineUid;
use stockman_gateways::Bucket;

/// A real agent calls a few times a second as it starts, and every 20 seconds from then on.
const PER_SECOND: u32 = 10;
const DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct AgentPace(Mutex<Buckets>);

#[derive(Default)]
struct Buckets {
    by_machine: BTreeMap<MachineUid, Bucket>,
    /// Those that have emptied are forgotten whenever the map has doubled.
    sweep_at: usize,
}

impl AgentPace {
    /// It delays a call and never refuses one, since a silent agent would look like a lost machine.
    pub async fn wait(&self, machine: &MachineUid) {
        if !self.take(machine) {
            tokio::time::sleep(DELAY).await;
        }
    }

    fn take(&self, machine: &MachineUid) -> bool {
        let Buckets { by_machine, sweep_at } = &mut *self.0.lock();
        if by_machine.len() >= *sweep_at {
            by_machine.retain(|_, bucket| bucket.level(PER_SECOND.into()) > 0.0);
            *sweep_at = 2 * by_machine.len() + 64;
        }
        by_machine.entry(machine.clone()).or_default().take(PER_SECOND)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_the_agent_that_floods_is_slowed() {
        let pace = AgentPace::default();
        let began = Instant::now();
        for _ in 0..100 {
            pace.wait(&"noisy".into()).await;
        }
        pace.wait(&"quiet".into()).await;
        assert_eq!(began.elapsed(), Duration::ZERO);
        pace.wait(&"noisy".into()).await;
        assert_eq!(began.elapsed(), DELAY);
    }
}
