//! Holds a document against its kind's schema, for messages that name the field and the fix.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::LazyLock};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Kind, validation::Problem};

static SCHEMAS: LazyLock<BTreeMap<Kind, Value>> =
    LazyLock::new(|| Kind::ALL.iter().map(|kind| (*kind, schema(*kind))).collect());

fn schema(kind: Kind) -> Value {
    let mut schema = kind.schema();
    let text = json!({ "type": "string" });
    let map = json!({ "type": "object", "additionalProperties": text });
    schema["properties"]["apiVersion"] = text.clone();
    schema["properties"]["kind"] = text.clone();
    schema["properties"]["metadata"] = json!({ "type": "object", "properties": {
        "name": text, "namespace": text, "generateName": text, "labels": map, "annotations": map,
        "finalizers": {}, "ownerReferences": {},
    }});
    schema
}

/// Also drops nulls, which is what `labels:` with nothing under it means.
pub fn check(kind: Kind, document: &mut Value) -> Result<(), Problem> {
    SCHEMAS.get(&kind).map_or(Ok(()), |schema| walk("", document, schema))?;
    if kind == Kind::Cluster
        && document["spec"]["template"].is_null()
        && let Some(name) = ["site", "version"].iter().find(|name| document["spec"][name].is_null())
    {
        return Err(Problem::new(format!("spec.{name}"), "it is missing; add it"));
    }
    if matches!(
        kind,
        Kind::Cluster | Kind::ClusterTemplate | Kind::NodePool | Kind::Site | Kind::Tenant
    ) {
        let schema = SCHEMAS.get(&kind).map_or(&Value::Null, |own| &own["properties"]["spec"]);
        document.get_mut("spec").into_iter().for_each(|spec| drop_empty_maps(spec, schema));
    }
    Ok(())
}

/// In these kinds an empty map means the same as none. A server-side apply turns one that had
/// entries before into a null, and then refuses that.
fn drop_empty_maps(value: &mut Value, schema: &Value) {
    if let Some((fields, known)) = value.as_object_mut().zip(schema["properties"].as_object()) {
        fields.retain(|name, own| {
            drop_empty_maps(own, known.get(name).unwrap_or(&Value::Null));
            *own != json!({})
        });
    }
}

pub fn unquoted(field: &str) -> Problem {
    Problem::new(
        field,
        "this must be text, and YAML reads it as a number or a boolean; put it in quotes",
    )
}

fn walk(path: &str, value: &mut Value, schema: &Value) -> Result<(), Problem> {
    if schema["x-kubernetes-preserve-unknown-fields"] == true {
        return Ok(());
    }
    let wrong = |expected: &str| Err(Problem::new(path, format!("this must be {expected}")));
    match (schema["type"].as_str(), value) {
        (None, value) if schema["x-kubernetes-int-or-string"] == true => {
            if value.is_string() || value.is_i64() {
                Ok(())
            } else {
                wrong("a whole number, or a percentage like 25%")
            }
        }
        (Some("object"), Value::Object(fields)) => walk_fields(path, fields, schema),
        (Some("object"), _) => wrong("a map of `name: value` pairs"),
        (Some("array"), Value::Array(items)) => (items.iter_mut().enumerate())
            .try_for_each(|(i, item)| walk(&format!("{path}[{i}]"), item, &schema["items"])),
        (Some("array"), _) => wrong("a list, like [one, two]"),
        (Some("string"), Value::Number(_) | Value::Bool(_)) => Err(unquoted(path)),
        (Some("string"), value) if !value.is_string() => wrong("text"),
        (Some("string"), Value::String(text)) => match schema["format"].as_str() {
            Some("ipv4") if text.parse::<Ipv4Addr>().is_err() => {
                wrong("an IPv4 address with no leading zeros, like 10.0.0.1")
            }
            Some("date-time") if text.parse::<Timestamp>().is_err() => {
                wrong("a time like 2030-01-31T12:00:00Z")
            }
            _ => Ok(()),
        },
        (Some("boolean"), value) if !value.is_boolean() => wrong("true or false, without quotes"),
        (Some("integer"), value) => {
            let least = schema["minimum"].as_f64().unwrap_or(0.0);
            let most = schema["maximum"].as_f64().unwrap_or(i32::MAX.into());
            match value.as_f64() {
                Some(number) if !value.is_f64() && (least..=most).contains(&number) => Ok(()),
                _ => wrong(&format!("a whole number from {least} to {most}, without quotes")),
            }
        }
        _ => Ok(()),
    }
}

fn walk_fields(
    path: &str,
    fields: &mut serde_json::Map<String, Value>,
    schema: &Value,
) -> Result<(), Problem> {
    let at = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let Some(known) = schema["properties"].as_object() else {
        let each = &schema["additionalProperties"];
        return fields.iter_mut().try_for_each(|(name, value)| walk(&at(name), value, each));
    };
    fields.retain(|_, value| !value.is_null());
    for (name, value) in fields.iter_mut() {
        let Some(schema) = known.get(name) else {
            return Err(Problem::unknown(&at(name), "field", name, known.keys()));
        };
        walk(&at(name), value, schema)?;
    }
    let mut required =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    match required.find(|name| !fields.contains_key(*name) && known[*name]["default"].is_null()) {
        Some(name) => Err(Problem::new(at(name), "it is missing; add it")),
        None => Ok(()),
    }
}
