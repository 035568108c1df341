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
