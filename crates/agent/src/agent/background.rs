//! The agent's own standing jobs, such as its proxy.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
pub struct Background(BTreeMap<&'static str, AbortOnDropHandle<()>>);

impl Background {
    /// Starts the job unless it runs, and again whenever it fails or panics. `name` completes "cannot …".
    pub fn keep<F>(&mut self, name: &'static str, job: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = anyhow::Result<Infallible>> + Send,
    {
        let repeat = async move {
            let mut last = String::new();
            loop {
                let ended = stockman_tasks::catch(job()).await;
                let Err(error) = ended.unwrap_or_else(|| Err(anyhow::anyhow!("it has panicked")));
                let error = format!("{error:#}");
                if error != last {
                    tracing::warn!("cannot {name}: {error}");
                }
                last = error;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        self.0.entry(name).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(repeat)));
    }
}
