//! The long poll that takes an agent's report, and brings it its node configuration and commands.

use std::time::Duration;

use axum::{Json, extract::State};
use stockman_api::{
    Machine, ResolvedSpec,
    agent::{SYNC_HOLD, SyncRequest, SyncResponse},
};
use tokio::time::{Instant, sleep_until};

use super::caller::Agent;
use crate::{
    refusal::{Refusal, Reply},
    server::Shared,
};

/// Only a call shows that the agent still lives, and a step of its revision waits for that.
const HOLD_DURING_A_RESTART: Duration = Duration::from_secs(1);

/// Answers as soon as there is news for the agent, or else after a while.
pub async fn sync(
    State(server): Shared,
    agent: Agent,
    Json(request): Json<SyncRequest>,
) -> Reply<SyncResponse> {
    let view = &server.view;
    view.agent_reported(&agent.id, request.report);
    let Some(mut changes) = view.subscribe_to_node_config(&agent.id) else {
        return Ok(Json(SyncResponse::default()));
    };
    let mut posted = server.commands.posted.subscribe();
    let mut issued = view.subscribe_to_issued();
    let machine = view.machine(&agent.id);
    let resolved_spec = machine.as_ref().and_then(Machine::resolved_spec);
    let is_restarting = resolved_spec.is_some_and(ResolvedSpec::is_restarting);
    let has_api_server = resolved_spec.is_some_and(|spec| spec.etcd_membership.is_some());
    let deadline = Instant::now() + if is_restarting { HOLD_DURING_A_RESTART } else { SYNC_HOLD };
    let new_config = || {
        let current = view.node_config(&agent.id, &server.images);
        current.filter(|current| Some(current.id) != request.revision)
    };
    let mut update = new_config();
    loop {
        view.leadership.check().map_err(Refusal::unavailable)?;
        let commands = server.commands.pending(&agent.id, &request.working_on);
        if update.is_some() || !commands.is_empty() {
            return Ok(Json(SyncResponse { update, commands }));
        }
        tokio::select! {
            () = changes.changed() => update = new_config(),
            Ok(()) = issued.changed(), if has_api_server => update = new_config(),
            Ok(()) = posted.changed() => {}
            () = sleep_until(deadline) => return Ok(Json(SyncResponse::default())),
        }
    }
}
