//! Runs the planner for the console, without starving the controllers.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use stockman_api::{Object, ObjectKey};
use stockman_gateways::{Cause, Result};
use stockman_planner::{Changes, Explanation, TemplateChange, explain, follow_templates, forecast};
use stockman_state::View;
use tokio::time::Instant;

const LONGEST_QUEUE: Duration = Duration::from_secs(15);
/// Resting three times as long as each run gives all consoles together a quarter of a core.
const REST_PER_RUN: u32 = 3;

pub struct PlannerQueue {
    view: View,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl PlannerQueue {
    pub fn new(view: View) -> Self {
        Self { view, turn: Arc::default() }
    }

    /// What storing those objects would do, in that namespace or else in the whole fleet.
    pub async fn forecast(
        &self,
        namespace: Option<String>,
        mut applied: Vec<Object>,
    ) -> Result<(Vec<TemplateChange>, Changes)> {
        if applied.is_empty() {
            return Ok(Default::default());
        }
        let forecast = self.run(move |view| {
            let whole = view.snapshot();
            let snapshot =
                namespace.map_or_else(|| whole.clone(), |namespace| whole.only(&namespace));
            let templates = follow_templates(&snapshot, &mut applied, Timestamp::now())?;
            Ok((templates, forecast(&snapshot, applied, Timestamp::now())))
        });
        forecast.await?
    }

    pub async fn explain(&self, key: ObjectKey) -> Result<Explanation> {
        self.run(move |view| explain(&view.snapshot(), &key, Timestamp::now())).await
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&View) -> T + Send + 'static,
    ) -> Result<T> {
        let turn = tokio::time::timeout(LONGEST_QUEUE, self.turn.clone().lock_owned()).await;
        let turn = turn.map_err(|_| Cause::Throttled.with("the planner is busy; try again"))?;
        let view = self.view.clone();
        let began = Instant::now();
        let done = tokio::task::spawn_blocking(move || work(&view)).await;
        tokio::spawn(async move {
            tokio::time::sleep(began.elapsed() * REST_PER_RUN).await;
            drop(turn);
        });
        done.map_err(|_| Cause::Unavailable.with("the manager is stopping"))
    }
}
