//! Kubeconfigs with one cluster and one user.

use std::time::Duration;

use base64::prelude::*;
use serde_json::{Value, json};
use stockman_api::{IssuedCredential, user};

use crate::{Authority, Credential, Profile, Result};

pub fn new(name: &str, server: &str, ca: &str, user: &Credential) -> Value {
    let cluster =
        json!({ "server": server, "certificate-authority-data": BASE64_STANDARD.encode(ca) });
    let user = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&user.certificate),
        "client-key-data": BASE64_STANDARD.encode(&user.key.0),
    });
    of(name, cluster, user)
}

/// Signs a certificate for a recorded credential. `user` is the name that the API server sees.
pub fn personal_user(
    authority: &Authority,
    record: &IssuedCredential,
    user: &str,
    lifetime: Duration,
) -> Result<Credential> {
    let profile = Profile::client(user).in_group(record.spec.role.group()).with_uid(record.id());
    authority.as_personal_issuer(&record.spec.verifier).issue(&profile.lasting(lifetime))
}

/// It bypasses RBAC, and needs no record. Every audit policy logs all that it does.
pub fn emergency_user(authority: &Authority, lifetime: Duration) -> Result<Credential> {
    authority.issue(&Profile::client(user::EMERGENCY).in_group("system:masters").lasting(lifetime))
}

pub fn of(name: &str, cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
        "clusters": [{ "name": name, "cluster": cluster }],
        "users": [{ "name": name, "user": user }],
    })
}

#[cfg(test)]
mod tests {
    use stockman_api::agent::Sensitive;

    use super::*;

    #[test]
    fn the_current_context_joins_the_server_and_the_credential() {
        let user = Credential { certificate: "crt".into(), key: Sensitive("key".into()) };
        let config = new("shop", "https://a.test", "ca!", &user);
        assert_eq!(config["current-context"], config["contexts"][0]["name"]);
        assert_eq!(config["contexts"][0]["context"], json!({ "cluster": "shop", "user": "shop" }));
        let cluster = json!({ "server": "https://a.test", "certificate-authority-data": "Y2Eh" });
        assert_eq!(config["clusters"], json!([{ "name": "shop", "cluster": cluster }]));
        let user = json!({ "client-certificate-data": "Y3J0", "client-key-data": "a2V5" });
        assert_eq!(config["users"], json!([{ "name": "shop", "user": user }]));
    }
}
