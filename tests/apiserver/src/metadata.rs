//! Reading and writing the parts of an object's JSON that the server itself looks after.

use jiff::Timestamp;
use serde_json::{Value, json};

/// Returns a field of `metadata`, or `None` if it is missing or empty.
pub fn text<'a>(object: &'a Value, field: &str) -> Option<&'a str> {
    object["metadata"][field].as_str().filter(|text| !text.is_empty())
}

/// Returns an array's items, and none for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn seconds_from_now(seconds: i64) -> Value {
    let second = Timestamp::now().as_second().saturating_add(seconds);
    json!(Timestamp::from_second(second).unwrap_or(Timestamp::MAX).to_string())
}

pub fn is_deleting(object: &Value) -> bool {
    text(object, "deletionTimestamp").is_some()
}

pub fn raise_generation(object: &mut Value) {
    if let Some(generation) = object["metadata"]["generation"].as_i64() {
        object["metadata"]["generation"] = json!(generation + 1);
    }
}

/// Drops what a real server would not store, so that equal objects compare as equal.
pub fn drop_empty_fields(object: &mut Value) {
    drop_nulls(object);
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|_, value| *value != json!({}) && *value != json!([]) && *value != "");
    }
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
