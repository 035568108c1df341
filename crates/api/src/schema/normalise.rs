//! Makes readable the harmless values that an API server accepts whatever the schema says.

use serde_json::Value;

/// An API server takes a number for an integer if it is this close to one, relative to its size.
const INTEGER_TOLERANCE: f64 = 2e-9;

pub fn normalise(object: &mut Value, schema: &Value) {
    drop_managed_times(object);
    round_integers(object, schema);
}

/// A schema cannot constrain metadata, and a client may write any time into `managedFields`.
/// No decision rests on those times.
fn drop_managed_times(object: &mut Value) {
    let entries = object.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut);
    for entry in entries.into_iter().flatten().filter_map(Value::as_object_mut) {
        entry.remove("time");
    }
}

/// A script's arithmetic can give 3.0000000000000004, which is stored as it was sent.
fn round_integers(value: &mut Value, schema: &Value) {
    let is_integer = schema["type"] == "integer" || schema["x-kubernetes-int-or-string"] == true;
    match value {
        Value::Number(number) if is_integer && number.is_f64() => {
            let given = number.as_f64().unwrap_or_default();
            if given.fract().abs() <= given.abs() * INTEGER_TOLERANCE {
                *value = Value::from(given as i64);
            }
        }
        Value::Array(items) => {
            for item in items {
                round_integers(item, &schema["items"]);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                let declared = schema["properties"].get(name);
                round_integers(field, declared.unwrap_or(&schema["additionalProperties"]));
            }
        }
        _ => {}
    }
}
