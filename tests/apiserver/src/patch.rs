//! The four kinds of patch. The crate's documentation says where they are approximate.

use serde_json::{Map, Value, json};

use crate::{
    metadata::items,
    status::{Refusal, Result},
};

pub const APPLY: &str = "application/apply-patch+yaml";
const MERGE_KEYS: [&str; 3] = ["uid", "name", "type"];

/// Carries out any kind of patch but an apply.
pub fn patched(
    mut object: Value,
    media_type: &str,
    patch: &Value,
    is_custom: bool,
) -> Result<Value> {
    match media_type {
        "application/merge-patch+json" => json_patch::merge(&mut object, patch),
        // Only built-in kinds have the merge keys that a strategic patch needs.
        "application/strategic-merge-patch+json" if !is_custom => strategic(&mut object, patch),
        "application/json-patch+json" => {
            let steps: json_patch::Patch = serde_json::from_value(patch.clone())
                .map_err(|error| Refusal::new(400, error.to_string()))?;
            json_patch::patch(&mut object, &steps)
                .map_err(|error| Refusal::new(422, error.to_string()))?;
        }
        _ => return Err(Refusal::new(415, format!("this resource takes no {media_type:?}"))),
    }
    Ok(object)
}

fn strategic(target: &mut Value, patch: &Value) {
    if let (Value::Array(present), Value::Array(changes)) = (&mut *target, patch)
        && let Some(key) = merge_key(changes)
    {
        return merge_by_key(present, changes, key);
    }
    let Value::Object(changes) = patch else { return target.clone_from(patch) };
    if !target.is_object() || patch["$patch"] == "replace" {
        *target = json!({});
    }
    for (field, change) in changes {
        if let Some(list) = field.strip_prefix("$deleteFromPrimitiveList/") {
            if let Some(present) = target[list].as_array_mut() {
                present.retain(|item| !items(change).contains(item));
            }
        } else if field == "finalizers" && change.is_array() {
            target[field] = union(&target[field], change);
        } else if !field.starts_with('$') {
            strategic(&mut target[field], change);
        }
    }
}

fn merge_key(changes: &[Value]) -> Option<&'static str> {
    let is_shared = |key: &&str| changes.iter().all(|item| item.get(*key).is_some());
    MERGE_KEYS.into_iter().find(is_shared)
}

fn merge_by_key(present: &mut Vec<Value>, changes: &[Value], key: &str) {
    for change in changes {
        if change["$patch"] == "delete" {
            present.retain(|item| item[key] != change[key]);
        } else if let Some(item) = present.iter_mut().find(|item| item[key] == change[key]) {
            strategic(item, change);
        } else {
            present.push(change.clone());
        }
    }
}

fn union(present: &Value, added: &Value) -> Value {
    let new = items(added).iter().filter(|item| !items(present).contains(item));
    items(present).iter().chain(new).cloned().collect()
}

/// Merges `configuration` into `object`, less what `manager` applied before and now leaves out.
pub fn applied(mut object: Value, configuration: &Value, manager: &str) -> Value {
    let finalizers =
        union(&object["metadata"]["finalizers"], &configuration["metadata"]["finalizers"]);
    let mut previous = Value::Null;
    let mut kept = field_set(configuration);
    for entry in items(&object["metadata"]["managedFields"]) {
        if entry["operation"] == "Apply" && entry["manager"] == manager {
            previous = entry["fieldsV1"].clone();
        } else if entry["fieldsV1"].is_object() {
            json_patch::merge(&mut kept, &entry["fieldsV1"]);
        }
    }
    remove_fields(&mut object, &previous, &kept);
    json_patch::merge(&mut object, configuration);
    if object["metadata"].is_object() {
        object["metadata"]["finalizers"] = finalizers;
    }
    object
}

/// Returns the fields that `value` sets, in the form of `fieldsV1`.
pub fn field_set(value: &Value) -> Value {
    let mut set = Map::new();
    for (field, inner) in value.as_object().into_iter().flatten() {
        set.insert(format!("f:{field}"), field_set(inner));
    }
    Value::Object(set)
}

fn remove_fields(value: &mut Value, previous: &Value, kept: &Value) {
    let Some(fields) = value.as_object_mut() else { return };
    fields.retain(|field, inner| {
        let entry = format!("f:{field}");
        let Some(applied) = previous.get(&entry) else { return true };
        remove_fields(inner, applied, &kept[&entry]);
        let holds_other_fields = inner.as_object().is_some_and(|rest| !rest.is_empty());
        holds_other_fields || kept.get(&entry).is_some()
    });
}
