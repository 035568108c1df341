//! Joins an operator's connection to one that a machine's agent dials for it.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{HttpBody, to_bytes},
    extract::{Path, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use hyper_util::rt::TokioIo;
use stockman_api::{
    agent::AgentCommand,
    shell::{PROTOCOL, ShellRequest},
};
use stockman_state::AgentCommands;

use crate::{
    refusal::Refusal,
    server::{LARGEST_AUDITED_BODY, Server, Shared},
};

pub const SHELLS: &str = "/internal/shells";
const AGENT_TIMEOUT: Duration = Duration::from_secs(10);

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
    if request.body().size_hint().exact().is_none_or(|size| size > LARGEST_AUDITED_BODY as u64) {
        return Err(Refusal::bad_request(
            "the command is past the limit of 8 KiB; pass a script as its input",
        ));
    }
    let body =
        to_bytes(request.into_body(), LARGEST_AUDITED_BODY).await.map_err(Refusal::bad_request)?;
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
