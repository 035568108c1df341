//! Prunes the ConfigMap from which a cluster's aggregated APIs learn whom to trust.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::PostParams};
use stockman_api::{Digest, Fault};
use stockman_pki::certificates_in;
use stockman_store::request_fault;

use crate::context::Context;

const PUBLISHED: &str = "extension-apiserver-authentication";

/// Each API server puts back at once whatever it still trusts, so taking too much does no harm.
pub async fn prune(
    context: &Context,
    namespace: &str,
    source: Digest,
    issuers: &[String],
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
            *bundle = keep(bundle, credentials.root(authority, trusted), issuers);
        }
        if pruned != stored {
            api.replace(PUBLISHED, &PostParams::default(), &pruned).await.map_err(request_fault)?;
        }
    }
    context.state.update_scope(namespace, |scope| scope.pruned_issuers = Some(source));
    Ok(())
}

/// Only its machine knows an emergency authority, so all of those go.
fn keep(bundle: &str, root: &str, issuers: &[String]) -> String {
    let is_listed = |certificate: &&str| issuers.iter().any(|issuer| issuer == certificate);
    [root].into_iter().chain(certificates_in(bundle).filter(is_listed)).collect()
}

#[cfg(test)]
mod tests {
    use stockman_pki::Authority;

    use super::*;

    #[test]
    fn only_the_present_authority_and_the_listed_issuers_stay() {
        let [old, root, valid, revoked] = ["old", "root", "valid", "revoked"]
            .map(|name| Authority::generate(name).unwrap().certificate().to_owned());
        let all = [&*old, &revoked, &root, &valid].concat();
        assert_eq!(keep(&all, &root, std::slice::from_ref(&valid)), [&*root, &valid].concat());
        assert_eq!(keep(&old, &root, &[]), root);
    }
}
