//! The agent: it enrols, learns what its machine is to run, and keeps that running.
//!
//! All that it learns is kept on disk, so the machine restarts and runs on without a manager.

mod background;
mod certificates;
mod commands;
mod control_plane;
mod endpoint;
mod images;
mod install;
mod manager;
mod role_config;
mod set_up;
mod sync;
mod update;
mod worker;

use std::{convert::Infallible, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use stockman_api::{
    Endpoint,
    agent::{LOG_DIR, Report, RoleConfig, USER_DATA_FILE},
};
use stockman_pki::Profile;
use tokio::sync::watch;

use crate::{components::ConfigDir, supervisor::logs};
pub use certificates::renew;
use manager::Manager;

const STATE_DIR: &str = "/var/lib/stockman";

fn state_file(name: &str) -> std::path::PathBuf {
    Path::new(STATE_DIR).join(name)
}

fn config() -> ConfigDir {
    ConfigDir(state_file("config"))
}

pub async fn run() -> Result<Infallible> {
    let user_data = stockman_disk::read_json(Path::new(USER_DATA_FILE))?.with_context(|| {
        format!("{USER_DATA_FILE} is missing; the agent runs on machines that Stockman made")
    })?;
    stockman_disk::create_dir(Path::new(STATE_DIR), stockman_disk::PRIVATE)?;
    // Those of the agent before, since this one has logged nothing yet.
    let last_words = logs::last_words(&logs::path(Path::new(LOG_DIR), "agent"));
    let manager = Arc::new(Manager::new(user_data)?);
    let (node_configs, assigned) = watch::channel(sync::stored_node_config()?);
    let (reports, reported) = watch::channel(Report::default());
    tokio::select! {
        never = sync::keep_in_touch(&manager, node_configs, reported) => Ok(never),
        failed = role_config::perform(&manager, assigned, reports, &last_words) => failed,
    }
}

/// For this control-plane machine's own API server. It needs no manager.
pub fn emergency_kubeconfig(lifetime: Duration) -> Result<serde_json::Value> {
    let node_config = sync::stored_node_config()?.map(|stored| stored.node_config);
    let node_config = node_config
        .filter(|node_config| matches!(node_config.role_config, RoleConfig::ControlPlane(_)))
        .context("this is no control-plane machine; run it as root on one")?;
    let profile =
        Profile::client("stockman:emergency").in_group("system:masters").lasting(lifetime);
    let (user, server) = (
        config().emergency_authority()?.issue(&profile)?,
        format!("https://{}:{}", node_config.address, Endpoint::PORT),
    );
    Ok(stockman_pki::kubeconfig::new("emergency", &server, &node_config.cluster_ca, &user))
}
