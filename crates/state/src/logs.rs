//! Reads a machine's log through its agent, or else from its provider.

use std::{sync::Arc, time::Duration};

use stockman_api::{
    Fault, FaultKind, Instance, ResolvedSpec,
    agent::{AgentCommand, LogChunk, LogRequest},
};

use crate::{commands::AgentCommands, operations::ClusterOperations, view::View};

const AGENT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("machine {0} has no instance")]
    NoInstance(String),
    #[error("its agent does not answer")]
    AgentSilent,
    #[error("{0}")]
    NoSuchLog(Fault),
    #[error("{0}")]
    Provider(Fault),
}

#[derive(Clone)]
pub struct MachineLogs {
    pub view: View,
    pub commands: Arc<AgentCommands>,
    pub operations: Arc<dyn ClusterOperations>,
}

impl MachineLogs {
    pub fn instance_of(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<(Instance, ResolvedSpec), LogError> {
        let find = || {
            let scope = self.view.scope(namespace)?;
            let machine = scope.machines.get(name)?;
            let resolved_spec = machine.resolved_spec()?.clone();
            let fleet = self.view.unscoped();
            let inventory = fleet.inventories.get(&resolved_spec.site)?;
            Some((inventory.instances.get(machine.machine_uid())?.first()?.clone(), resolved_spec))
        };
        find().ok_or_else(|| LogError::NoInstance(name.to_owned()))
    }

    pub async fn through_agent(
        &self,
        namespace: &str,
        name: &str,
        request: &LogRequest,
    ) -> Result<LogChunk, LogError> {
        let (instance, resolved_spec) = self.instance_of(namespace, name)?;
        resolved_spec.agent_key.ok_or(LogError::AgentSilent)?;
        let command = AgentCommand::ReadLog(request.clone());
        let reply = self.commands.ask(&instance.owner.machine, command, None, AGENT_TIMEOUT).await;
        reply.map_err(|fault| match fault.kind {
            FaultKind::Transient => LogError::AgentSilent,
            _ => LogError::NoSuchLog(fault),
        })
    }

    /// The agent's own log can be had without the agent.
    pub async fn read(
        &self,
        namespace: &str,
        name: &str,
        request: &LogRequest,
    ) -> Result<LogChunk, LogError> {
        match self.through_agent(namespace, name, request).await {
            Err(LogError::AgentSilent) if request.component == "agent" => {
                let (instance, resolved_spec) = self.instance_of(namespace, name)?;
                let read = self.operations.console_log(&resolved_spec.site, &instance, request);
                read.await.map_err(LogError::Provider)
            }
            read => read,
        }
    }
}
