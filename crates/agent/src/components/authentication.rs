//! An API server's users who have no personal kubeconfig: root, an OpenID provider's, and nobody.

use std::{io, path::PathBuf};

use serde_json::{Value, json};
use stockman_api::{Oidc, agent::Sensitive};
use stockman_pki::{Authority, Credential};

use super::config_dir::ConfigDir;

/// Load balancers probe the first four without credentials. RBAC keeps the rest closed, unless the
/// cluster's owner has opened them to let others join nodes or check service accounts' tokens.
const OPEN_PATHS: [&str; 7] = [
    "/healthz",
    "/livez",
    "/readyz",
    "/version",
    "/.well-known/openid-configuration",
    "/openid/v1/jwks",
    "/api/v1/namespaces/kube-public/configmaps/cluster-info",
];

impl ConfigDir {
    /// This machine's own authority, which its API server alone trusts. It needs no manager, and
    /// ends with the machine.
    pub fn emergency_authority(&self) -> io::Result<Authority> {
        let path = self.path("emergency-ca.json");
        if let Some((certificate, key)) = stockman_disk::read_json::<(String, Sensitive)>(&path)? {
            return Ok(Authority::from_credential(Credential { certificate, key }));
        }
        let authority = Authority::generate("emergency-ca").map_err(io::Error::other)?;
        stockman_disk::write_json(&path, &(authority.certificate(), &authority.credential().key))?;
        Ok(authority)
    }

    pub(super) fn token_issuers(&self, oidc: Option<&Oidc>) -> io::Result<PathBuf> {
        let settings = json!({
            "apiVersion": "apiserver.config.k8s.io/v1beta1",
            "kind": "AuthenticationConfiguration",
            "anonymous": { "enabled": true, "conditions": OPEN_PATHS.map(|path| json!({ "path": path })) },
            "jwt": oidc.into_iter().map(issuer).collect::<Vec<_>>(),
        });
        self.write("authentication.json", settings.to_string())
    }
}

fn issuer(oidc: &Oidc) -> Value {
    let claim =
        |name: &str| json!({ "claim": name, "prefix": oidc.prefix.as_deref().unwrap_or("oidc:") });
    json!({
        "issuer": { "url": oidc.issuer, "audiences": [oidc.client_id], "certificateAuthority": oidc.ca },
        "claimMappings": {
            "username": claim(oidc.username_claim.as_deref().unwrap_or("sub")),
            "groups": oidc.groups_claim.as_deref().map(claim),
        },
    })
}
