//! Finds in an agent's log why it has not become a new program.
//!
//! The agent of a Machine that has no pinned revision reports nothing of this. It logs that it is
//! updating, the new program says its last words there, and the machine starts the old one again.

use std::time::Duration;

use jiff::Timestamp;
use stockman_api::{
    Fault, MachineId,
    agent::{AgentCommand, LogChunk, LogRequest},
    text,
};
use stockman_planner::AgentLogReading;

use crate::context::Context;

pub async fn read(
    context: &Context,
    machine: &MachineId,
    offset: Option<u64>,
) -> Result<(), Fault> {
    let request = LogRequest { component: "agent".to_owned(), offset, lines: 0 };
    let asked =
        context.commands.ask(machine, AgentCommand::ReadLog(request), None, Duration::from_secs(5));
    let LogChunk { text, end } = asked.await?;
    let reading = AgentLogReading { at: Timestamp::now(), end, failure: failure(&text) };
    context.state.update_scope(&machine.namespace, |scope| {
        if scope.machine(machine).is_some() {
            scope.agent_logs.insert(machine.uid.clone(), reading);
        }
    });
    Ok(())
}

fn failure(log: &str) -> Option<String> {
    let last_words = log.lines().rev().find_map(|line| line.strip_prefix("error: "));
    let cause = if let Some(last_words) = last_words {
        format!("the agent exited: {last_words}")
    } else if log.contains("it does not run here") {
        "the agent does not run on this machine".to_owned()
    } else if log.matches("updating the agent").count() > 1 {
        "the agent exits as it starts".to_owned()
    } else {
        return None;
    };
    Some(text::bounded(cause))
}

#[cfg(test)]
mod tests {
    use super::failure;

    #[test]
    fn only_an_update_that_has_failed_counts() {
        let updating = "2026-01-01T00:00:00Z  INFO updating the agent\n";
        assert_eq!(failure(updating), None);
        let said = failure(&format!("{updating}error: no such file\n"));
        assert_eq!(said.as_deref(), Some("the agent exited: no such file"));
        assert!(failure(&updating.repeat(2)).is_some());
    }
}
