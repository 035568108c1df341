//! Trades a new instance's token for an agent's certificate.

use std::time::Duration;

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
use stockman_pki::{DAY, ManagerCredentials, Profile, ProvenKey};
use stockman_planner::enrolment::{self, Decision};
use stockman_store::describe;

use super::caller::user_name;
use crate::{
    refusal::{Refusal, Reply},
    server::{Server, Shared},
};

/// It renews with the key alone, so no outage is too long for it.
const CERTIFICATE_LIFETIME: Duration = DAY.saturating_mul(30);

/// One answer for every cause, so that it tells a stranger nothing.
fn refused() -> Refusal {
    Refusal::forbidden("the token is wrong, expired or used, or its Machine is gone")
}

pub async fn enrol(State(server): Shared, Json(request): Json<EnrolRequest>) -> Reply<Enrolment> {
    let key = ProvenKey::from_request(&request.csr).map_err(Refusal::bad_request)?;
    let known = server.view.machine(&request.machine);
    if known.is_none_or(|machine| enrolment::decide(&machine, key.fingerprint()) != Decision::Bound)
    {
        let mut bound = bind(&server, &request, key.fingerprint()).await?;
        // The state keeps no list of who set each field, which would double a Machine's size.
        bound.metadata.managed_fields = None;
        // The agent's next request is checked against the view, and the watch may lag.
        server.view.wrote(bound.into());
    }
    let profile =
        Profile::client(&user_name(&request.machine)).in_group(ManagerCredentials::AGENT_GROUP);
    let certificate = server.view.credentials.ca.sign(&profile.lasting(CERTIFICATE_LIFETIME), &key);
    Ok(Json(Enrolment { certificate: certificate.map_err(Refusal::unavailable)? }))
}

/// Returns the Machine as it is stored, with that key on it.
async fn bind(server: &Server, request: &EnrolRequest, key: Digest) -> Result<Machine, Refusal> {
    let id = &request.machine;
    if !server.view.credentials.accepts(&request.token, id, Timestamp::now().as_second()) {
        server.view.enrolment_refused(
            id,
            "its token is wrong, or it took over 15 minutes to boot; replace the machine",
        );
        return Err(refused());
    }
    server.view.leadership.check().map_err(Refusal::unavailable)?;
    let machines = Api::<Machine>::namespaced(server.view.store.clone(), &id.namespace);
    let unavailable = |error: kube::Error| Refusal::unavailable(describe(&error));
    loop {
        let stored = machines.get_opt(&id.name).await.map_err(unavailable)?;
        let machine = stored.filter(|machine| machine.id() == *id).ok_or_else(refused)?;
        match enrolment::decide(&machine, key) {
            Decision::Bound => return Ok(machine),
            Decision::Refused => {
                server.view.enrolment_refused(
                    id,
                    "its token has been used with another key, or its Machine is being deleted",
                );
                return Err(refused());
            }
            Decision::Bind => {}
        }
        // The version makes this a compare-and-swap, so of two instances only one can win.
        let patch = json!({
            "metadata": { "resourceVersion": machine.resource_version() },
            "status": { "providerStatus": { "agentKey": key } },
        });
        match machines.patch_status(&id.name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            result => return result.map_err(unavailable),
        }
    }
}
