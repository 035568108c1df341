//! Signs the certificates of a machine's components.

use axum::{Json, extract::State};
use stockman_api::agent::PemByIdentity;
use stockman_pki::{Host, ProvenKey};
use stockman_planner::node_config::certificate_lifetime;

use super::caller::Agent;
use crate::{
    refusal::{Refusal, Reply},
    server::Shared,
};

/// The names and addresses come from the store and the provider, never from the request.
pub async fn sign(
    State(server): Shared,
    agent: Agent,
    Json(requests): Json<PemByIdentity>,
) -> Reply<PemByIdentity> {
    let namespace = &agent.id.namespace;
    let not_yet = || Refusal::unavailable("the machine has no node configuration yet");
    let node_config =
        server.view.node_config(&agent.id, &server.images).ok_or_else(not_yet)?.node_config;
    let cluster = server.view.scope(namespace).and_then(|scope| scope.cluster().cloned());
    let credentials = server.view.cluster_credentials(&cluster.ok_or_else(not_yet)?);

    let host = Host::of(&node_config);
    let mut signed = PemByIdentity::new();
    for (identity, request) in requests {
        let key = ProvenKey::from_request(&request).map_err(Refusal::bad_request)?;
        let refused = || Refusal::forbidden(format!("this machine may not be that {identity:?}"));
        let lifetime = certificate_lifetime(&node_config, identity).ok_or_else(refused)?;
        let profile = host.profile(identity).lasting(lifetime);
        let certificate = if let Some(credentials) = &credentials {
            credentials.signer(identity).sign(&profile, &key).map_err(Refusal::unavailable)?
        } else {
            // A cluster that somebody else runs signs the request as it stands, names included.
            if !profile.matches(&request).map_err(Refusal::unavailable)? {
                return Err(refused());
            }
            let signed = server.operations.sign_in_cluster(namespace, identity, &request).await;
            signed.map_err(Refusal::unavailable)?
        };
        signed.insert(identity, certificate);
    }
    Ok(Json(signed))
}
