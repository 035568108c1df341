//! What the manager asks of the agent, beside its node configuration.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use stockman_api::agent::{self, AgentCommand, CommandReply, LogChunk, LogRequest};

use super::{LOG_DIR, Manager, STATE_DIR};
use crate::{components::control_plane::Ports, etcd::Etcd, supervisor::logs};

/// If the answer is lost, the manager gives up waiting and decides afresh.
pub async fn answer(manager: &Manager, id: u64, command: Value) {
    let reply: CommandReply =
        perform(manager, id, command).await.map_err(|error| format!("{error:#}"));
    manager.post::<()>(&format!("{}/{id}", agent::COMMANDS), &reply).await.ok();
}

async fn perform(manager: &Manager, id: u64, command: Value) -> Result<Value> {
    let etcd = || Etcd::open(&super::config().etcd_client(), Ports::STANDARD.etcd);
    Ok(match serde_json::from_value(command).context("the agent has not been updated yet")? {
        AgentCommand::ReadLog(request) => json!(read_log(&request)?),
        AgentCommand::ReadMemberList => json!(etcd()?.member_list().await?),
        AgentCommand::ChangeMembers { expected, change } => {
            json!(etcd()?.change(&expected, change).await?)
        }
        AgentCommand::UploadSnapshot => {
            let mut snapshot = stockman_disk::draft(Path::new(STATE_DIR))?;
            etcd()?.snapshot(&mut snapshot).await?;
            json!(manager.upload(&format!("{}/{id}", agent::UPLOADS), snapshot.path()).await?)
        }
    })
}

fn read_log(request: &LogRequest) -> Result<LogChunk> {
    let files = fs_err::read_dir(LOG_DIR)?.flatten();
    let mut known: Vec<String> = files
        .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".log")?.to_owned()))
        .collect();
    known.sort();
    let (name, fix) =
        (&request.component, stockman_api::validation::suggest(&request.component, &known));
    ensure!(known.contains(name), "this machine runs no {name:?}; {fix}");
    Ok(logs::read(&logs::path(Path::new(LOG_DIR), name), request.offset, request.lines)?)
}
