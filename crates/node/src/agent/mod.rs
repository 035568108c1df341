//! The agent: it enrols, learns what its machine is to run, and keeps that running.
//!
//! All that it learns is kept on disk, so the machine restarts and runs on without a manager.

mod certificates;
mod duty;
mod images;
mod install;
mod manager;
mod sync;

use std::{convert::Infallible, path::Path};

use anyhow::Context;
use stockman_api::agent::{Report, USER_DATA_FILE};
use tokio::sync::watch;

use manager::Manager;

pub const LOG_DIR: &str = "/var/log/stockman";
const STATE_DIR: &str = "/var/lib/stockman";

fn state_file(name: &str) -> std::path::PathBuf {
    Path::new(STATE_DIR).join(name)
}

pub async fn run() -> anyhow::Result<Infallible> {
    let user_data = stockman_disk::read_json(Path::new(USER_DATA_FILE))?.with_context(|| {
        format!("{USER_DATA_FILE} is missing; the agent runs on machines that Stockman made")
    })?;
    stockman_disk::create_dir(Path::new(STATE_DIR), stockman_disk::PRIVATE)?;
    let manager = Manager::new(user_data)?;
    let (revisions, assigned) = watch::channel(sync::stored_revision()?);
    let (reports, reported) = watch::channel(Report::default());
    tokio::select! {
        never = sync::keep_in_touch(&manager, revisions, reported) => Ok(never),
        never = duty::perform(&manager, assigned, reports) => Ok(never),
    }
}
