//! Runs the planner for the console, without starving the controllers.

use jiff::Timestamp;
use serde_json::{Value, json};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use stockman_api::{Digest, Object};
use stockman_planner::{Action, Changes, Waiting, follow_templates, forecast};

use stockman_gateways::{Cause, Result};
use stockman_state::View;

const MOST_SHOWN: usize = 100;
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

    /// What storing those objects would do, in that namespace or else in the whole fleet. `basis` is
    /// what a confirmation has to name.
    pub async fn forecast(
        &self,
        namespace: Option<String>,
        mut applied: Vec<Object>,
        basis: Digest,
    ) -> Result<Value> {
        let forecast = self.run(move |view| {
            let whole = view.snapshot();
            let snapshot =
                namespace.map_or_else(|| whole.clone(), |namespace| whole.only(&namespace));
            let templates = follow_templates(&snapshot, &mut applied, Timestamp::now())?;
            Ok((templates, forecast(&snapshot, applied, Timestamp::now())?))
        });
        let (templates, Changes { machines, infrastructure, costs, unseen }) = forecast
            .await?
            .map_err(|waiting: Waiting| Cause::WrongState.with(waiting.to_string()))?;
        let counts = [Action::Create, Action::Update, Action::Replace, Action::Delete]
            .map(|action| (action, machines.iter().filter(|own| own.action == action).count()));
        Ok(json!({
            "basis": basis, "counts": counts, "changes": machines[..machines.len().min(MOST_SHOWN)],
            "infrastructure": infrastructure, "templates": templates, "costs": costs, "unseen": unseen,
        }))
    }

    pub async fn run<T: Send + 'static>(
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
