//! The agents' side of the manager. An agent can reach only what belongs to its own Machine.

mod commands;
mod enrol;
mod files;
mod firewall;
mod node_config;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, FromRequestParts, State},
    http::request::Parts,
    routing::{get, post, put},
};
use jiff::Timestamp;
use stockman_api::{
    Machine, MachineId, ResolvedSpec,
    agent::{self, PemByIdentity, SyncRequest, SyncResponse},
};
use stockman_pki::{Host, ManagerCredentials, ProvenKey};

use crate::{
    Server, Shared,
    listen::Peer,
    refusal::{Refusal, Reply},
};

const HOLD_DURING_A_STEP: Duration = Duration::from_secs(1);

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route(agent::ENROL, post(enrol::enrol).layer(DefaultBodyLimit::max(16 << 10)))
        .route(agent::PROGRAM, get(files::program))
        .route(agent::SYNC, post(sync))
        .route(agent::CERTIFICATES, post(certificates))
        .route(&format!("{}/{{sha256}}", agent::FILES), get(files::download))
        .route(
            &format!("{}/{{id}}", agent::COMMANDS),
            post(commands::answer).layer(DefaultBodyLimit::max(8 << 20)),
        )
        .route(&format!("{}/{{id}}", agent::UPLOADS), put(commands::upload))
}

/// The caller, which holds the key that its Machine is bound to. Deleting the Machine revokes it.
pub struct Agent {
    id: MachineId,
}

fn user_name(machine: &MachineId) -> String {
    format!("{machine}/{}", machine.uid)
}

fn stored(server: &Server, id: &MachineId) -> Option<Machine> {
    let state = server.fleet.state();
    let machine = state.snapshot.scopes.get(&id.namespace)?.machines.get(&id.name)?;
    (machine.id() == *id).then(|| machine.clone())
}

impl FromRequestParts<Arc<Server>> for Agent {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Refusal> {
        let identify = || {
            let holder = parts.extensions.get::<Peer>()?.0.as_ref()?;
            let mut names = holder.user.split('/').map(str::to_owned);
            let id =
                MachineId { namespace: names.next()?, name: names.next()?, uid: names.next()? };
            let bound = stored(server, &id)?.resolved_spec()?.agent_key == Some(holder.key);
            let is_agent = holder.group.as_deref() == Some(ManagerCredentials::AGENT_GROUP);
            (bound && is_agent).then_some(Agent { id })
        };
        identify().ok_or_else(|| Refusal::forbidden("this is not the agent of any Machine"))
    }
}

/// Answers as soon as there is news for the agent, or else after a while.
async fn sync(
    State(server): Shared,
    agent: Agent,
    Json(request): Json<SyncRequest>,
) -> Reply<SyncResponse> {
    let is_news = server.fleet.state().heard(&agent.id, request.report, Timestamp::now());
    if is_news {
        server.fleet.wake(&agent.id.namespace);
    }

    let (mut changes, mut posted) =
        (server.fleet.node_configs.subscribe(), server.fleet.commands.posted.subscribe());
    // Only a call shows that the agent still lives, and a step of its revision waits for that.
    let is_restarting = stored(&server, &agent.id)
        .is_some_and(|machine| machine.resolved_spec().is_some_and(ResolvedSpec::is_restarting));
    let hold = if is_restarting { HOLD_DURING_A_STEP } else { agent::SYNC_HOLD };
    let deadline = tokio::time::Instant::now() + hold;
    let news = || {
        node_config::current(&server, &agent.id)
            .filter(|current| Some(current.id) != request.revision)
    };
    let mut update = news();
    loop {
        server.fleet.settings.leadership.check().map_err(Refusal::unavailable)?;
        let commands = server.fleet.commands.pending(&agent.id, &request.working_on);
        if update.is_some() || !commands.is_empty() {
            return Ok(Json(SyncResponse { update, commands }));
        }
        tokio::select! {
            _ = changes.changed() => {
                let began = tokio::time::Instant::now();
                update = news();
                // In a large cluster this takes a while, and changes keep coming.
                tokio::time::sleep(began.elapsed() * 20 * u32::from(update.is_none())).await;
            }
            _ = posted.changed() => {}
            () = tokio::time::sleep_until(deadline) => return Ok(Json(SyncResponse::default())),
        }
    }
}

/// The names and addresses come from the store and the provider, never from the request.
async fn certificates(
    State(server): Shared,
    agent: Agent,
    Json(requests): Json<PemByIdentity>,
) -> Reply<PemByIdentity> {
    let not_yet = || Refusal::unavailable("the machine has no assignment yet");
    let node_config = node_config::current(&server, &agent.id).ok_or_else(not_yet)?.node_config;
    let credentials = {
        let state = server.fleet.state();
        let cluster =
            state.snapshot.scopes.get(&agent.id.namespace).and_then(|scope| scope.cluster());
        state.credentials(cluster.ok_or_else(not_yet)?)
    };
    let (host, mut signed) = (Host::of(&node_config), PemByIdentity::new());
    for (identity, request) in requests {
        let (profile, key) = (
            host.profile(identity).lasting(Duration::from_secs(node_config.certificate_seconds)),
            ProvenKey::from_request(&request).map_err(Refusal::bad_request)?,
        );
        let refused = || Refusal::forbidden(format!("this machine may not be that {identity:?}"));
        let certificate = match &credentials {
            _ if !node_config.role_config.identities().contains(&identity) => return Err(refused()),
            Some(own) => own.signer(identity).sign(&profile, &key).map_err(Refusal::unavailable)?,
            None if !profile.matches(&request).map_err(Refusal::unavailable)? => {
                return Err(refused());
            }
            None => server
                .fleet
                .sign_in_cluster(&agent.id.namespace, identity, &request)
                .await
                .map_err(Refusal::unavailable)?,
        };
        signed.insert(identity, certificate);
    }
    Ok(Json(signed))
}
