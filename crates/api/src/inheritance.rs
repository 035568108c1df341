//! Lays one spec over another, as JSON. Maps are merged, add-ons are matched by name, and any other
//! value or list is taken whole.

use serde_json::{Map, Value, json};

/// The fields of a Cluster's spec that are fixed when it is created.
pub const FIXED_FIELDS: [&str; 9] = [
    "site",
    "network",
    "kubeconfigSecret",
    "externalCloudProvider",
    "controlPlane.endpoint",
    "controlPlane.virtualAddress",
    "controlPlane.loadBalancer",
    "controlPlane.suppliedSet",
    "controlPlane.dedicated",
];

const ADDONS: &str = "addons";

/// Returns `Null` if there is no such field.
pub fn field<'a>(spec: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(spec, |parent, name| &parent[name])
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn keys<'a>(one: &'a Value, other: &'a Value) -> std::collections::BTreeSet<&'a String> {
    [one, other].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect()
}

pub fn fixed_part(spec: &Value) -> Value {
    let mut part = json!({});
    for path in FIXED_FIELDS.into_iter().filter(|path| !field(spec, path).is_null()) {
        *path.split('.').fold(&mut part, |parent, name| &mut parent[name]) =
            field(spec, path).clone();
    }
    part
}

/// For a Cluster's spec.
pub fn overlay(under: &Value, over: &Value) -> Value {
    let mut merged = merge(under, over);
    let (inherited, own) = (items(&under[ADDONS]), items(&over[ADDONS]));
    if !inherited.is_empty() && merged.is_object() {
        let namesake = |all: &[Value], addon: &Value| {
            all.iter().find(|other| other["name"] == addon["name"]).cloned()
        };
        let kept = inherited.iter().map(|addon| namesake(own, addon).unwrap_or(addon.clone()));
        let added = own.iter().filter(|addon| namesake(inherited, addon).is_none());
        merged[ADDONS] = kept.chain(added.cloned()).collect();
    }
    merged
}

fn merge(under: &Value, over: &Value) -> Value {
    match (under, over) {
        (Value::Object(_), Value::Object(_)) => {
            let merged = |key: &String| (key.clone(), merge(&under[key], &over[key]));
            Value::Object(keys(under, over).into_iter().map(merged).collect())
        }
        (_, Value::Null) => under.clone(),
        _ => over.clone(),
    }
}

/// Returns `written` with the edits that lead from `before` to `after`, which are specs in effect.
pub fn with_edits(written: &Value, inherited: &Value, before: &Value, after: &Value) -> Value {
    let mut edited = edit(written, inherited, before, after);
    if before[ADDONS] != after[ADDONS]
        && let Some(addons) = edited.get_mut(ADDONS).and_then(Value::as_array_mut)
    {
        addons.retain(|addon| !items(&inherited[ADDONS]).contains(addon));
    }
    edited
}

fn edit(written: &Value, inherited: &Value, before: &Value, after: &Value) -> Value {
    let mut fields = written.as_object().cloned().unwrap_or_default();
    for key in keys(before, after).into_iter().filter(|key| before[*key] != after[*key]) {
        let nested = || edit(&written[key], &inherited[key], &before[key], &after[key]);
        // A field that is cleared has to say so, or the inherited value would come back.
        let value = match (&before[key], &after[key], &inherited[key]) {
            (Value::Object(_), Value::Object(_), _) | (_, Value::Null, Value::Object(_)) => {
                nested()
            }
            (_, Value::Null, Value::Bool(_)) => json!(false),
            (_, Value::Null, Value::Array(_)) => json!([]),
            (_, value, _) => value.clone(),
        };
        match value {
            Value::Null => fields.remove(key),
            value => fields.insert(key.clone(), value),
        };
    }
    Value::Object(fields)
}

/// Moves `own` from the base `from` to the base `to`. What differs from `from` was set by hand, and
/// stays.
pub fn rebase(own: &Value, from: &Value, to: &Value) -> Value {
    match (own, to) {
        _ if own == from => to.clone(),
        (Value::Object(_), Value::Object(_)) => {
            let moved = |key: &String| (key.clone(), rebase(&own[key], &from[key], &to[key]));
            let fields = keys(own, to).into_iter().map(moved);
            Value::Object(fields.filter(|(_, value)| !value.is_null()).collect())
        }
        _ => own.clone(),
    }
}

/// Each value that is taken whole, with the keys that lead to it.
pub fn leaves(spec: &Value) -> Vec<(Vec<&str>, &Value)> {
    let Some(fields) = spec.as_object() else { return vec![(Vec::new(), spec)] };
    let mut all = Vec::new();
    for (key, value) in fields {
        for (mut path, leaf) in leaves(value) {
            path.insert(0, key);
            all.push((path, leaf));
        }
    }
    all
}

pub fn at<'a>(spec: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(spec, |parent, name| &parent[*name])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_merge_and_lists_are_taken_whole_but_for_addons() {
        let under = json!({
            "controlPlane": { "replicas": 3, "allowFrom": ["10.0.0.0/8"] },
            "addons": [{ "name": "a", "manifests": "old" }, { "name": "b" }],
        });
        let over = json!({
            "controlPlane": { "allowFrom": [] },
            "addons": [{ "name": "c" }, { "name": "a", "configMap": "new" }],
        });
        let merged = json!({
            "controlPlane": { "replicas": 3, "allowFrom": [] },
            "addons": [{ "name": "a", "configMap": "new" }, { "name": "b" }, { "name": "c" }],
        });
        assert_eq!(overlay(&under, &over), merged);
    }

    #[test]
    fn only_an_edit_becomes_an_override() {
        let inherited = json!({ "site": "a", "on": true, "addons": [{ "name": "a" }] });
        let after = json!({ "site": "a", "addons": [{ "name": "a" }, { "name": "b" }] });
        let written = with_edits(&json!({}), &inherited, &inherited, &after);
        assert_eq!(written, json!({ "on": false, "addons": [{ "name": "b" }] }));
    }

    #[test]
    fn what_was_set_by_hand_outlasts_a_new_base() {
        let from = json!({ "replicas": 3, "type": "small", "labels": { "a": "1", "b": "1" } });
        let own = json!({ "replicas": 5, "type": "small", "paused": true, "labels": { "a": "1" } });
        let to = json!({ "replicas": 4, "type": "large", "labels": { "b": "1", "c": "1" } });
        let moved =
            json!({ "replicas": 5, "type": "large", "paused": true, "labels": { "c": "1" } });
        assert_eq!(rebase(&own, &from, &to), moved);
    }
}
