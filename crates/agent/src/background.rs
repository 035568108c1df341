//! The agent's standing jobs, such as its proxy.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use stockman_api::agent::NodeConfig;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    error::Result,
    layout::Layout,
    nodes::Peers,
    obstacles::{Obstacles, PATIENCE},
    retry,
};

/// A job that has run for this long has got past what failed before.
const STEADY: Duration = Duration::from_secs(6);
const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// What every job is given, and can follow as it changes.
#[derive(Clone)]
pub struct JobInputs {
    pub layout: Layout,
    pub node_config: watch::Receiver<NodeConfig>,
    pub peers: watch::Receiver<Peers>,
    pub obstacles: Obstacles,
}

/// Dropping it ends the jobs.
pub struct Jobs {
    inputs: JobInputs,
    running: BTreeMap<&'static str, AbortOnDropHandle<()>>,
}

impl Jobs {
    pub fn new(inputs: JobInputs) -> Self {
        Self { inputs, running: BTreeMap::new() }
    }

    /// Starts the job unless one of that name runs, and again whenever it fails or panics.
    /// `name` completes "cannot …". A machine on which it keeps failing does not count as ready.
    pub fn ensure<F>(&mut self, name: &'static str, job: impl Fn(JobInputs) -> F + Send + 'static)
    where
        F: Future<Output = Result<Infallible>> + Send,
    {
        self.start(name, self.inputs.obstacles.clone(), job);
    }

    /// The same, for a job that pods can do without. Its failures are only logged.
    pub fn ensure_aside<F>(
        &mut self,
        name: &'static str,
        job: impl Fn(JobInputs) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<Infallible>> + Send,
    {
        self.start(name, Obstacles::default(), job);
    }

    fn start<F>(
        &mut self,
        name: &'static str,
        obstacles: Obstacles,
        job: impl Fn(JobInputs) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<Infallible>> + Send,
    {
        let inputs = self.inputs.clone();
        let restart_for_ever = async move {
            let mut logged = None;
            loop {
                let mut running = std::pin::pin!(stockman_tasks::catch(job(inputs.clone())));
                let ended = match tokio::time::timeout(STEADY, &mut running).await {
                    Ok(ended) => ended,
                    Err(_) => {
                        obstacles.clear(name);
                        running.await
                    }
                };
                let cause = match ended {
                    Some(Err(error)) => error.to_string(),
                    None => "it has panicked".to_owned(),
                };
                if logged.as_ref() != Some(&cause) {
                    tracing::warn!("cannot {name}: {cause}");
                }
                obstacles.note(name, format!("its agent cannot {name}: {cause}"), PATIENCE);
                logged = Some(cause);
                retry::pause(RESTART_PAUSE).await;
            }
        };
        let start = || AbortOnDropHandle::new(tokio::spawn(restart_for_ever));
        self.running.entry(name).or_insert_with(start);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    };

    use super::*;
    use crate::{error::Error, testing::SimulatedMachine};

    #[tokio::test(start_paused = true)]
    async fn a_job_runs_once_and_starts_again_after_a_failure_or_a_panic() {
        let machine = SimulatedMachine::new();
        let mut jobs = Jobs::new(machine.job_inputs(machine.worker()).inputs);
        let starts = Arc::new(AtomicU32::new(0));
        for _ in 0..2 {
            let starts = starts.clone();
            jobs.ensure("work", move |_| {
                let earlier = starts.fetch_add(1, Relaxed);
                async move {
                    match earlier {
                        0 => Err(Error::ContainerdSilent),
                        1 => panic!("on purpose"),
                        _ => std::future::pending().await,
                    }
                }
            });
        }
        tokio::time::sleep(RESTART_PAUSE / 2).await;
        assert_eq!(starts.load(Relaxed), 1);
        tokio::time::sleep(RESTART_PAUSE * 10).await;
        assert_eq!(starts.load(Relaxed), 3);
    }
}
