//! Prunes the ConfigMap from which a cluster's aggregated APIs learn whom to trust.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::PostParams};
use stockman_api::{Digest, Fault};
use stockman_pki::{EMERGENCY_AUTHORITY, certificates_in, name_of};
use stockman_store::request_fault;

use crate::context::Context;

const PUBLISHED: &str = "extension-apiserver-authentication";

/// Each API server puts back at once whatever it still trusts, so taking too much does no harm.
pub async fn prune(
    context: &Context,
    namespace: &str,
    source: Digest,
    issuers: &[String],
    machines: usize,
) -> Result<(), Fault> {
    let trusted = context.cluster(namespace)?.trusted_authority();
    let credentials = context.cluster_credentials(namespace)?;
    let api = Api::<ConfigMap>::namespaced(context.cluster_client(namespace)?, "kube-system");
    if let Some(stored) = api.get_opt(PUBLISHED).await.map_err(request_fault)? {
        let mut pruned = stored.clone();
        for (key, bundle) in pruned.data.iter_mut().flatten() {
            let authority = match key.as_str() {
                "client-ca-file" => &credentials.ca,
                "requestheader-client-ca-file" => &credentials.front_proxy_ca,
                _ => continue,
            };
            *bundle = keep(bundle, credentials.root(authority, trusted), issuers, machines);
        }
        if pruned != stored {
            api.replace(PUBLISHED, &PostParams::default(), &pruned).await.map_err(request_fault)?;
        }
    }
    context.state.update_scope(namespace, |scope| scope.pruned_issuers = Some(source));
    Ok(())
}

/// Only its machine knows an emergency authority. So all of them go if there is one too many.
fn keep(bundle: &str, root: &str, issuers: &[String], machines: usize) -> String {
    let is_for_emergencies =
        |certificate: &&str| name_of(certificate).is_some_and(|name| name == EMERGENCY_AUTHORITY);
    let has_departed = certificates_in(bundle).filter(is_for_emergencies).count() > machines;
    let stays = |certificate: &&str| {
        *certificate == root
            || issuers.iter().any(|issuer| issuer == certificate)
            || is_for_emergencies(certificate) && !has_departed
    };
    let kept: String = certificates_in(bundle).filter(stays).collect();
    if kept.contains(root) { kept } else { kept + root }
}

#[cfg(test)]
mod tests {
    use stockman_pki::Authority;

    use super::*;

    #[test]
    fn what_was_revoked_rotated_or_has_lost_its_machine_goes() {
        let [old, root, valid, revoked, first, second] =
            ["old", "root", "valid", "revoked", EMERGENCY_AUTHORITY, EMERGENCY_AUTHORITY]
                .map(|name| Authority::generate(name).unwrap().certificate().to_owned());
        let all = [&*old, &first, &revoked, &root, &second, &valid].concat();
        let issuers = [valid.clone()];
        assert_eq!(keep(&all, &root, &issuers, 2), [&*first, &root, &second, &valid].concat());
        assert_eq!(keep(&all, &root, &issuers, 1), [&*root, &valid].concat());
        assert_eq!(keep(&old, &root, &[], 1), root);
    }
}
