//! Whether this manager is doing its job.

use jiff::Timestamp;
use stockman_api::ScopeKey;

use crate::state::State;

#[derive(Debug, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NotReady {
    #[error("starting")]
    Starting,
    #[error("the store does not work: {0}")]
    Store(String),
    #[error("the task that {0} keeps failing")]
    TaskFails(String),
}

impl State {
    /// Notes that the store has been listed in full. The statuses in it are an earlier manager's.
    pub fn finish_listing(&self, now: Timestamp) {
        let mut fleet = self.fleet.write();
        fleet.unscoped.started = now;
        fleet.is_listed = true;
        for cell in fleet.cells() {
            cell.state.lock().is_stale = true;
        }
    }

    /// Notes that the scope's stored statuses are this manager's own findings.
    pub fn confirm_statuses(&self, key: &ScopeKey) {
        self.with_scope(key, |cluster| cluster.is_stale = false);
    }

    /// Notes why the store takes no write, if it does not. Returns true if that is news.
    pub fn set_store_trouble(&self, trouble: Option<String>) -> bool {
        let mut fleet = self.fleet.write();
        let is_news = fleet.store_trouble != trouble;
        fleet.store_trouble = trouble;
        is_news
    }

    pub fn readiness(&self) -> Result<(), NotReady> {
        if let Some(task) = stockman_tasks::failing() {
            return Err(NotReady::TaskFails(task.to_owned()));
        }
        let fleet = self.fleet.read();
        if let Some(cause) = &fleet.store_trouble {
            return Err(NotReady::Store(cause.clone()));
        }
        let is_stale = fleet.cells().any(|cell| cell.state.lock().is_stale);
        if fleet.is_listed && !is_stale { Ok(()) } else { Err(NotReady::Starting) }
    }
}
