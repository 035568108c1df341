//! Joins an operator's connection to one that a machine's agent dials for it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{HttpBody, to_bytes},
    extract::{Path, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use stockman_api::{
    MachineId,
    agent::AgentCommand,
    shell::{PROTOCOL, ShellRequest},
};
use stockman_state::AgentCommands;
use tokio::sync::oneshot;

use crate::{
    audit::LARGEST_READ,
    refusal::Refusal,
    server::{Server, Shared},
};

pub const SHELLS: &str = "/internal/shells";
const AGENT_TIMEOUT: Duration = Duration::from_secs(10);

/// The connections that agents have been asked to dial, by their command's id.
#[derive(Default)]
pub struct Awaited(Mutex<BTreeMap<u64, (MachineId, oneshot::Sender<OnUpgrade>)>>);

impl Awaited {
    fn expect(&self, machine: MachineId, id: u64) -> oneshot::Receiver<OnUpgrade> {
        let (sender, receiver) = oneshot::channel();
        let mut all = self.0.lock();
        all.retain(|_, (_, sender)| !sender.is_closed());
        all.insert(id, (machine, sender));
        receiver
    }

    /// Takes the connection only from the machine that was asked.
    pub(crate) fn offer(
        &self,
        machine: &MachineId,
        id: u64,
        connection: OnUpgrade,
    ) -> Result<(), Refusal> {
        let mut all = self.0.lock();
        let is_awaited = all.get(&id).is_some_and(|(asked, _)| asked == machine);
        let taken = is_awaited
            .then(|| all.remove(&id))
            .flatten()
            .and_then(|(_, sender)| sender.send(connection).ok());
        taken.ok_or_else(|| Refusal::not_found("no such shell is awaited"))
    }
}

pub(crate) fn routes() -> Router<Arc<Server>> {
    Router::new().route(&format!("{SHELLS}/{{namespace}}/{{name}}"), post(open))
}

pub(crate) fn switching_protocols() -> Response {
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, PROTOCOL)];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

async fn open(
    State(server): Shared,
    Path((namespace, name)): Path<(String, String)>,
    mut request: Request,
) -> Result<Response, Refusal> {
    let operator = hyper::upgrade::on(&mut request);
    // No command runs that the audit log has not read.
    if request.body().size_hint().exact().is_none_or(|size| size > LARGEST_READ as u64) {
        return Err(Refusal::bad_request(
            "the command is past the limit of 8 KiB; pass a script as its input",
        ));
    }
    let body = to_bytes(request.into_body(), LARGEST_READ).await.map_err(Refusal::bad_request)?;
    let asked: ShellRequest = serde_json::from_slice(&body).map_err(Refusal::bad_request)?;
    let scope = server.view.scope(&namespace);
    let machine = scope.as_ref().and_then(|scope| scope.machines.get(&name));
    let machine =
        machine.ok_or_else(|| Refusal::not_found(format!("there is no machine {name}")))?;
    match machine.resolved_spec() {
        Some(spec) if !spec.runs_programs() => {
            return Err(Refusal::bad_request(format!(
                "machine {name} runs none of Stockman's programs, so it has no shell"
            )));
        }
        Some(spec) if spec.agent_key.is_some() => {}
        _ => {
            return Err(Refusal::unavailable(format!(
                "machine {name} has not enrolled; see `stockman why machine/{name}`"
            )));
        }
    }
    let (machine, id) = (machine.id(), AgentCommands::new_id());
    let mut offered = server.shells.expect(machine.clone(), id);
    let opened = server.commands.ask_as::<()>(
        id,
        &machine,
        AgentCommand::OpenShell(asked),
        None,
        AGENT_TIMEOUT,
    );
    opened.await.map_err(Refusal::unavailable)?;
    let agent = offered
        .try_recv()
        .map_err(|_| Refusal::unavailable("the agent has dialled no connection"))?;
    tokio::spawn(async move {
        let (operator, agent) = tokio::try_join!(operator, agent).ok()?;
        tokio::io::copy_bidirectional(&mut TokioIo::new(operator), &mut TokioIo::new(agent))
            .await
            .ok()
    });
    Ok(switching_protocols())
}
