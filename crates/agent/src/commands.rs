//! Carries out the manager's commands: logs, shells, etcd's members and snapshots.

use std::sync::Arc;

use serde_json::{Value, json};
use stockman_api::{
    agent::{AgentCommand, LogChunk, LogRequest},
    validation::suggest,
};
use stockman_supervisor::logs;

use crate::{
    deprecated_apis,
    error::{Error, Result},
    layout::Layout,
    protocol::{CommandHandler, ManagerClient},
    shell::Session,
};

pub struct Commands {
    pub layout: Layout,
    pub manager: Arc<ManagerClient>,
}

impl CommandHandler for Commands {
    type Error = Error;

    async fn handle(&self, id: u64, command: AgentCommand) -> Result<Value> {
        match command {
            AgentCommand::ReadLog(request) => Ok(json!(read_log(&self.layout, &request)?)),
            AgentCommand::ReadMemberList => {
                Ok(json!(self.layout.open_etcd()?.member_list().await?))
            }
            AgentCommand::ChangeMembers { expected, change } => {
                self.layout.open_etcd()?.change(&expected, change).await?;
                Ok(Value::Null)
            }
            AgentCommand::OpenShell(request) => {
                let session = Session::start(&self.layout, &request)?;
                tokio::spawn(session.run(self.manager.open_shell(id).await?));
                Ok(Value::Null)
            }
            AgentCommand::FindDeprecatedApis { since } => {
                let logs = self.layout.log_dir();
                let search =
                    tokio::task::spawn_blocking(move || deprecated_apis::find(&logs, since));
                Ok(json!(search.await.map_err(std::io::Error::other)??))
            }
            AgentCommand::UploadSnapshot => {
                let mut snapshot = stockman_disk::draft(&self.layout.state_dir())?;
                self.layout.open_etcd()?.snapshot(&mut snapshot).await?;
                self.manager.upload(id, tokio::fs::File::open(snapshot.path()).await?).await?;
                Ok(Value::Null)
            }
        }
    }
}

/// The name must be that of a listed log, so no request can reach another file.
fn read_log(layout: &Layout, request: &LogRequest) -> Result<LogChunk> {
    let files = fs_err::read_dir(layout.log_dir())?.flatten();
    let mut known: Vec<String> = files
        .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".log")?.to_owned()))
        .collect();
    known.sort();
    let name = &request.component;
    if !known.contains(name) {
        return Err(Error::NoSuchLog { name: name.clone(), suggestion: suggest(name, &known) });
    }
    Ok(logs::read(&layout.log(name), request.offset, request.lines)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::SimulatedMachine;

    #[test]
    fn only_a_components_log_can_be_read() {
        let machine = SimulatedMachine::new();
        machine.write("/var/log/stockman/kubelet.log", "one\ntwo\n");
        machine.write("/var/log/other.log", "not the agent's");
        let read = |name: &str| {
            let request = LogRequest { component: name.to_owned(), offset: None, lines: 1 };
            read_log(&machine.layout, &request).map_err(|error| error.to_string())
        };
        assert_eq!(read("kubelet").unwrap().text, "two\n");
        let misspelled = r#"this machine runs no "kublet"; did you mean "kubelet"?"#;
        assert_eq!(read("kublet").unwrap_err(), misspelled);
        assert!(read("../other").unwrap_err().ends_with("use one of: kubelet"));
    }
}
