//! Self-contained kubeconfigs.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::Credential;

pub fn new(name: &str, server: &str, ca: &str, user: &Credential) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
        "clusters": [{ "name": name, "cluster": {
            "server": server,
            "certificate-authority-data": BASE64_STANDARD.encode(ca),
        }}],
        "users": [{ "name": name, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(&user.certificate),
            "client-key-data": BASE64_STANDARD.encode(&user.key.0),
        }}],
    })
}
