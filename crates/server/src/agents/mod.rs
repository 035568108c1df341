//! The agents' side of the manager. An agent can reach only what belongs to its own Machine.

mod assignment;
mod enrol;
pub mod logs;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{DefaultBodyLimit, FromRequestParts, Path, State},
    http::request::Parts,
    routing::{get, post},
};
use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{
    Digest, Machine, MachineId,
    agent::{self, Duty, PemByIdentity, SyncRequest, SyncResponse},
};
use stockman_pki::{Host, ManagerCredentials, ProvenKey};
use tokio_util::io::ReaderStream;

use crate::{
    Server, Shared,
    listen::Peer,
    refusal::{Refusal, Reply},
};

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route(agent::ENROL, post(enrol::enrol).layer(DefaultBodyLimit::max(16 << 10)))
        .route(agent::SYNC, post(sync))
        .route(agent::CERTIFICATES, post(certificates))
        .route(&format!("{}/{{sha256}}", agent::FILES), get(file))
        .route(
            &format!("{}/{{id}}", agent::LOGS),
            post(logs::answer).layer(DefaultBodyLimit::max(8 << 20)),
        )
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
            let admission = stored(server, &id)?.admission()?;
            let bound = admission.agent_key == Some(holder.key);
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
    server.fleet.state().heard(&agent.id, request.report, Timestamp::now());
    server.fleet.wake(&agent.id.namespace);

    let mut changes = server.fleet.assignments.subscribe();
    let deadline = tokio::time::Instant::now() + agent::SYNC_HOLD;
    loop {
        let current = assignment::current(&server, &agent.id);
        let update = current.filter(|revision| Some(revision.id) != request.revision);
        let log_requests = server.logs.pending(&agent.id);
        let news = update.is_some() || !log_requests.is_empty();
        if news || tokio::time::timeout_at(deadline, changes.changed()).await.is_err() {
            return Ok(Json(SyncResponse { update, log_requests }));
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
    let assignment = assignment::current(&server, &agent.id).ok_or_else(not_yet)?.assignment;
    let credentials = {
        let state = server.fleet.state();
        let cluster =
            state.snapshot.scopes.get(&agent.id.namespace).and_then(|scope| scope.cluster());
        state.credentials(cluster.ok_or_else(not_yet)?)
    };
    let (host, mut signed) = (Host::of(&assignment), PemByIdentity::new());
    for (identity, request) in requests {
        let (profile, key) = (
            host.profile(identity),
            ProvenKey::from_request(&request).map_err(Refusal::bad_request)?,
        );
        let refused = || Refusal::forbidden(format!("this machine may not be that {identity:?}"));
        let certificate = match &credentials {
            _ if !assignment.duty.identities().contains(&identity) => return Err(refused()),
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

/// Only the files that the agent's assignment names, since a loaded image is one tenant's.
async fn file(
    State(server): Shared,
    agent: Agent,
    Path(sha256): Path<Digest>,
) -> Result<Body, Refusal> {
    let unknown = || Refusal::not_found("the machine's assignment names no such file");
    let assignment = assignment::current(&server, &agent.id).ok_or_else(unknown)?.assignment;
    let images = match &assignment.duty {
        Duty::Worker(duty) => duty.images.as_slice(),
        Duty::ControlPlane(_) => &[],
    };
    assignment
        .files
        .values()
        .chain(images)
        .find(|file| file.sha256 == sha256)
        .ok_or_else(unknown)?;
    let cluster =
        server.fleet.state().scope(&agent.id.namespace).cluster().and_then(ResourceExt::uid);
    let settings = &server.fleet.settings;
    let loaded = cluster.map(|uid| settings.images.path(&uid, sha256)).filter(|path| path.exists());
    let opened = tokio::fs::File::open(loaded.unwrap_or_else(|| settings.cache.path(sha256))).await;
    let lost =
        |_| Refusal::unavailable("the file is gone from the cache; run `stockman artifacts fetch`");
    Ok(Body::from_stream(ReaderStream::with_capacity(opened.map_err(lost)?, 1 << 18)))
}
