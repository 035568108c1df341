//! How flags and settings are spelled.

use std::path::Path;

use serde_json::Value;
use stockman_api::{Range, first_of_each};

pub fn flag(name: &str, path: impl AsRef<Path>) -> String {
    format!("--{name}={}", path.as_ref().display())
}

/// Kubernetes takes one range of each family.
pub fn ranges_flag_value(ranges: &[Range]) -> String {
    first_of_each(ranges).iter().map(Range::to_string).collect::<Vec<_>>().join(",")
}

/// Each top-level field that the user gives replaces the document's own.
pub fn overlay(document: &mut Value, given: &Value) {
    if let Value::Object(fields) = given {
        for (name, value) in fields {
            document[name] = value.clone();
        }
    }
}

/// For TLS 1.2, those with forward secrecy and authenticated encryption. Every certificate of
/// Stockman's has an ECDSA key, and the rest are for certificates that users bring.
pub const CIPHER_SUITES: [&str; 6] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
];
