//! Enrolment. A token binds its Machine to the first key that uses it: a retry by the same
//! instance succeeds, and a second instance fails.

use axum::{Json, extract::State};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use stockman_api::{
    Digest, Machine,
    agent::{EnrolRequest, Enrolment},
};
use stockman_controllers::describe;
use stockman_pki::{DAY, ManagerCredentials, Profile, ProvenKey};

use super::{stored, user_name};
use crate::{
    Server, Shared,
    refusal::{Refusal, Reply},
};

/// One answer for every cause, so that it tells a stranger nothing.
fn refused() -> Refusal {
    Refusal::forbidden("the token is wrong, expired or used, or its Machine is gone")
}

pub async fn enrol(State(server): Shared, Json(request): Json<EnrolRequest>) -> Reply<Enrolment> {
    let key = ProvenKey::from_request(&request.csr).map_err(Refusal::bad_request)?;
    let bound =
        || stored(&server, &request.machine).and_then(|machine| machine.resolved_spec()?.agent_key);
    if bound() != Some(key.fingerprint()) {
        let mut changes = server.fleet.node_configs.subscribe();
        bind(&server, &request, key.fingerprint()).await?;
        // The agent's next request is checked against the cache.
        while bound().is_none()
            && tokio::time::timeout(std::time::Duration::from_secs(2), changes.changed())
                .await
                .is_ok()
        {}
    }
    let profile =
        Profile::client(&user_name(&request.machine)).in_group(ManagerCredentials::AGENT_GROUP);
    let certificate = server.fleet.credentials.ca.sign(&profile.lasting(30 * DAY), &key);
    Ok(Json(Enrolment { certificate: certificate.map_err(Refusal::unavailable)? }))
}

async fn bind(server: &Server, request: &EnrolRequest, key: Digest) -> Result<(), Refusal> {
    let id = &request.machine;
    if !server.fleet.credentials.accepts(&request.token, id, Timestamp::now().as_second()) {
        return Err(refused());
    }
    server.fleet.settings.leadership.check().map_err(Refusal::unavailable)?;
    let machines = Api::<Machine>::namespaced(server.fleet.store.clone(), &id.namespace);
    let unavailable = |error: kube::Error| Refusal::unavailable(describe(&error));
    loop {
        let machine = machines
            .get_opt(&id.name)
            .await
            .map_err(unavailable)?
            .filter(|m| m.id() == *id)
            .ok_or_else(refused)?;
        match machine.resolved_spec().ok_or_else(refused)?.agent_key {
            Some(bound) if bound == key => return Ok(()),
            // A leaving Machine that never enrolled is not drained, so it must not get a Node.
            None if machine.metadata.deletion_timestamp.is_none() => {}
            _ => return Err(refused()),
        }
        // The version makes this a compare-and-swap, so of two instances only one can win.
        let patch = json!({
            "metadata": { "resourceVersion": machine.resource_version() },
            "status": { "providerStatus": { "agentKey": key } },
        });
        match machines.patch_status(&id.name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            result => return result.map(drop).map_err(unavailable),
        }
    }
}
