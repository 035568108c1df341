//! What the server fills in before it stores an object.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{catalogue::ResourceType, metadata};

pub fn fill(resource: &ResourceType, object: &mut Value) {
    object["apiVersion"] = json!(resource.api.api_version);
    object["kind"] = json!(resource.api.kind);
    metadata::drop_empty_fields(object);
    from_schema(&resource.definition["schema"]["openAPIV3Schema"], object);
    if resource.is_custom {
        return;
    }
    let defaults = match resource.api.kind.as_str() {
        "Secret" => {
            encode_string_data(object);
            json!({ "type": "Opaque" })
        }
        "Namespace" => json!({ "status": { "phase": "Active" } }),
        "Pod" => json!({ "status": { "phase": "Pending" } }),
        "CustomResourceDefinition" => json!({ "status": {
            "acceptedNames": object["spec"]["names"],
            "conditions": [
                { "type": "NamesAccepted", "status": "True" },
                { "type": "Established", "status": "True" },
            ],
        } }),
        _ => return,
    };
    let given = std::mem::replace(object, defaults);
    json_patch::merge(object, &given);
}

fn from_schema(schema: &Value, value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.iter_mut().for_each(|item| from_schema(&schema["items"], item))
        }
        Value::Object(fields) if schema.is_object() => {
            for (field, property) in schema["properties"].as_object().into_iter().flatten() {
                if !property["default"].is_null() {
                    fields.entry(field).or_insert_with(|| property["default"].clone());
                }
            }
            for (field, inner) in fields {
                let property = schema["properties"].get(field);
                from_schema(property.unwrap_or(&schema["additionalProperties"]), inner);
            }
        }
        _ => {}
    }
}

fn encode_string_data(secret: &mut Value) {
    let plain = secret.as_object_mut().and_then(|fields| fields.remove("stringData"));
    for (file, text) in plain.iter().filter_map(Value::as_object).flatten() {
        let encoded = BASE64_STANDARD.encode(text.as_str().unwrap_or_default());
        json_patch::merge(secret, &json!({ "data": { file: encoded } }));
    }
}
