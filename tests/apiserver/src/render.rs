//! The forms that a client can ask for in `Accept`: whole objects, their metadata, or a table.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{catalogue::ResourceType, metadata::items, request::Request};

const META: &str = "meta.k8s.io/v1";

pub fn object(request: &Request, object: Value) -> Value {
    let wants_metadata = request.header("accept").contains("as=PartialObjectMetadata");
    if wants_metadata && object["kind"] != "Status" { partial(&object) } else { object }
}

fn partial(object: &Value) -> Value {
    json!({ "apiVersion": META, "kind": "PartialObjectMetadata", "metadata": object["metadata"] })
}

pub fn list(
    request: &Request,
    resource: Option<&ResourceType>,
    metadata: Value,
    objects: Vec<Value>,
) -> Value {
    let accept = request.header("accept");
    let mut list = if accept.contains("as=Table") {
        let columns = resource.map(|resource| &resource.definition["additionalPrinterColumns"]);
        table(columns.map(items).unwrap_or_default(), &objects)
    } else if accept.contains("as=PartialObjectMetadata") {
        let objects: Vec<Value> = objects.iter().map(partial).collect();
        json!({ "apiVersion": META, "kind": "PartialObjectMetadataList", "items": objects })
    } else {
        let api_version = resource.map_or("v1", |resource| &resource.api.api_version);
        let kind = resource.map_or("", |resource| &resource.api.kind);
        json!({ "apiVersion": api_version, "kind": format!("{kind}List"), "items": objects })
    };
    list["metadata"] = metadata;
    list
}

fn table(defined: &[Value], objects: &[Value]) -> Value {
    let mut columns =
        vec![json!({ "name": "Name", "type": "string", "jsonPath": ".metadata.name" })];
    columns.extend_from_slice(defined);
    if defined.is_empty() {
        columns.push(
            json!({ "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" }),
        );
    }
    let row = |object: &Value| {
        let cells: Vec<Value> = columns.iter().map(|column| cell(column, object)).collect();
        json!({ "cells": cells, "object": partial(object) })
    };
    let heading = |column: &Value| {
        json!({
            "name": column["name"], "type": column["type"], "format": "", "description": "",
            "priority": column["priority"].as_i64().unwrap_or(0),
        })
    };
    json!({
        "apiVersion": META,
        "kind": "Table",
        "columnDefinitions": columns.iter().map(heading).collect::<Value>(),
        "rows": objects.iter().map(row).collect::<Value>(),
    })
}

fn cell(column: &Value, object: &Value) -> Value {
    let found = follow(object, column["jsonPath"].as_str().unwrap_or_default());
    let found = found.cloned().unwrap_or_default();
    match found.as_str().and_then(|text| text.parse::<Timestamp>().ok()) {
        Some(time) if column["type"] == "date" => {
            json!(age(Timestamp::now().as_second() - time.as_second()))
        }
        _ => found,
    }
}

fn age(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7_200 => format!("{}m", seconds / 60),
        7_200..172_800 => format!("{}h", seconds / 3_600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// Follows a JSONPath made of `.field`, `[0]` and `[?(@.field=="text")]`.
fn follow<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    if let Some(rest) = path.strip_prefix("[?(@.") {
        let (test, rest) = rest.split_once(")]")?;
        let (field, wanted) = test.split_once("==")?;
        let wanted = wanted.trim().trim_matches(['"', '\'']);
        return follow(items(value).iter().find(|item| item[field.trim()] == wanted)?, rest);
    }
    if let Some(rest) = path.strip_prefix('[') {
        let (index, rest) = rest.split_once(']')?;
        return follow(value.get(index.parse::<usize>().ok()?)?, rest);
    }
    let Some(rest) = path.strip_prefix('.') else { return Some(value) };
    // A dot in a label's name is escaped with a backslash.
    let ends_field = |(at, _): &(usize, &str)| !rest[..*at].ends_with('\\');
    let end = rest.match_indices(['.', '[']).find(ends_field).map_or(rest.len(), |(at, _)| at);
    follow(value.get(rest[..end].replace('\\', ""))?, &rest[end..])
}
