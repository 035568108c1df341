//! Kubeconfigs with one cluster and one user.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::Credential;

pub fn new(name: &str, server: &str, ca: &str, user: &Credential) -> Value {
    let cluster =
        json!({ "server": server, "certificate-authority-data": BASE64_STANDARD.encode(ca) });
    let user = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&user.certificate),
        "client-key-data": BASE64_STANDARD.encode(&user.key.0),
    });
    of(name, cluster, user)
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
