//! One long request after another: the report goes up, and node configurations and commands come down.

use std::{collections::BTreeMap, convert::Infallible, io, path::Path, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use stockman_api::{
    Digest,
    agent::{self, Report, SyncRequest, SyncResponse, VersionedNodeConfig},
};
use tokio::{sync::watch, task::JoinHandle};

use super::{LOG_DIR, Manager, commands, manager::Refused, state_file};
use crate::supervisor::logs;

const NODE_CONFIG: &str = "assignment.json";

pub fn stored_node_config() -> io::Result<Option<VersionedNodeConfig>> {
    stockman_disk::read_json(&state_file(NODE_CONFIG))
}

pub async fn keep_in_touch(
    manager: &Arc<Manager>,
    node_configs: watch::Sender<Option<VersionedNodeConfig>>,
    mut reports: watch::Receiver<Report>,
) -> Infallible {
    let (mut last_error, mut under_way) = (None, BTreeMap::new());
    // The node configuration on disk may be another agent's, which dropped the fields that it did not know.
    // So each process asks for it afresh.
    let mut received = None;
    loop {
        if node_configs.borrow().as_ref().is_some_and(|held| held.node_config.detached) {
            take_leave(manager, &reports).await;
            return std::future::pending().await;
        }
        if let Some(held) = &*node_configs.borrow() {
            manager.learn(&held.node_config.managers);
        }
        let error = exchange(manager, &node_configs, &mut received, &mut reports, &mut under_way)
            .await
            .err()
            .map(|e| format!("{e:#}"));
        if let Some(error) = &error {
            // With several managers the cause differs from one try to the next.
            if last_error.is_none() {
                tracing::warn!("no word from the manager, so carrying on as before: {error}");
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        last_error = error;
        logs::rotate(&logs::path(Path::new(LOG_DIR), "agent"));
    }
}

/// It reports until the manager has forgotten it, or for an hour, and heeds no answer.
async fn take_leave(manager: &Manager, reports: &watch::Receiver<Report>) {
    for _ in 0..1800 {
        let request = SyncRequest {
            revision: None,
            report: reports.borrow().clone(),
            working_on: Vec::new(),
        };
        let answer = manager.post::<SyncResponse>(agent::SYNC, &request).await;
        let refused = answer.err().and_then(|error| error.downcast::<Refused>().ok());
        if refused.is_some_and(|refused| refused.status == reqwest::StatusCode::FORBIDDEN) {
            return;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

async fn exchange(
    manager: &Arc<Manager>,
    node_configs: &watch::Sender<Option<VersionedNodeConfig>>,
    received: &mut Option<Digest>,
    reports: &mut watch::Receiver<Report>,
    under_way: &mut BTreeMap<u64, JoinHandle<()>>,
) -> Result<()> {
    under_way.retain(|_, command| !command.is_finished());
    let request = SyncRequest {
        revision: *received,
        report: reports.borrow_and_update().clone(),
        working_on: under_way.keys().copied().collect(),
    };
    let response: SyncResponse = tokio::select! {
        response = manager.post(agent::SYNC, &request) => response?,
        _ = reports.changed() => return Ok(()),
    };
    for (id, command) in response.commands {
        let manager = manager.clone();
        under_way
            .insert(id, tokio::spawn(async move { commands::answer(&manager, id, command).await }));
    }
    if let Some(new) = response.update {
        // Its certificates would lock this machine out of the cluster.
        let held = node_configs.borrow().as_ref().map_or(0, |held| held.node_config.authority);
        ensure!(
            new.node_config.authority >= held,
            "the store is from before a rotation; restore a later backup"
        );
        stockman_disk::write_json(&state_file(NODE_CONFIG), &new)?;
        *received = Some(new.id);
        node_configs.send_replace(Some(new));
    }
    Ok(())
}
