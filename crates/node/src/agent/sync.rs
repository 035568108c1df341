//! One long request after another: the report goes up, and assignments and log requests come down.

use std::{convert::Infallible, io, path::Path, time::Duration};

use anyhow::Result;
use stockman_api::agent::{
    self, LogReply, LogRequest, Report, Revision, SyncRequest, SyncResponse,
};
use tokio::sync::watch;

use super::{LOG_DIR, Manager, state_file};
use crate::supervisor::logs;

const REVISION: &str = "assignment.json";

pub fn stored_revision() -> io::Result<Option<Revision>> {
    stockman_disk::read_json(&state_file(REVISION))
}

pub async fn keep_in_touch(
    manager: &Manager,
    revisions: watch::Sender<Option<Revision>>,
    mut reports: watch::Receiver<Report>,
) -> Infallible {
    let mut last_error = None;
    loop {
        let error =
            exchange(manager, &revisions, &mut reports).await.err().map(|e| format!("{e:#}"));
        if let Some(error) = &error {
            if last_error.as_ref() != Some(error) {
                tracing::warn!("no word from the manager, so carrying on as before: {error}");
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        last_error = error;
        logs::rotate(&logs::path(Path::new(LOG_DIR), "agent"));
    }
}

async fn exchange(
    manager: &Manager,
    revisions: &watch::Sender<Option<Revision>>,
    reports: &mut watch::Receiver<Report>,
) -> Result<()> {
    let request = SyncRequest {
        revision: revisions.borrow().as_ref().map(|revision| revision.id),
        report: reports.borrow_and_update().clone(),
    };
    let response: SyncResponse = tokio::select! {
        response = manager.post(agent::SYNC, &request) => response?,
        _ = reports.changed() => return Ok(()),
    };
    if let Some(revision) = response.update {
        stockman_disk::write_json(&state_file(REVISION), &revision)?;
        revisions.send_replace(Some(revision));
    }
    for (id, request) in response.log_requests {
        manager.post::<()>(&format!("{}/{id}", agent::LOGS), &read_log(&request)).await?;
    }
    Ok(())
}

fn read_log(request: &LogRequest) -> LogReply {
    let names = fs_err::read_dir(LOG_DIR).map_err(|error| error.to_string())?.flatten();
    let mut known: Vec<String> = names
        .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".log")?.to_owned()))
        .collect();
    known.sort();
    if !known.contains(&request.component) {
        let fix = stockman_api::validation::suggest(&request.component, known);
        return Err(format!("this machine runs no {:?}; {fix}", request.component));
    }
    let path = logs::path(Path::new(LOG_DIR), &request.component);
    logs::read(&path, request.offset, request.lines).map_err(|error| error.to_string())
}
