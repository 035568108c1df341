//! OpenStack writes `null` for a field that has no value, or leaves it out, by service and release.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// Reads a `null` field as one that is missing, so that `#[serde(default)]` covers both. The error
/// is dropped, since it could quote a password or a server's user data.
pub fn read<T: DeserializeOwned>(mut value: Value) -> Option<T> {
    drop_nulls(&mut value);
    serde_json::from_value(value).ok()
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
