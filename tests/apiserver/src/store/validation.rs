//! The checks of metadata that hold for every kind.

use serde_json::Value;

use super::objects::Key;
use crate::{
    catalogue::ResourceType,
    metadata,
    status::{Refusal, Result},
};

/// Refuses a body that is no object, or that belongs at another URL.
pub fn check_identity(key: &Key, object: &Value) -> Result<()> {
    if !object["metadata"].is_object() {
        return Err(Refusal::new(400, "the body is not an object with metadata"));
    }
    for (field, in_url) in [("name", Some(&key.name)), ("namespace", key.namespace.as_ref())] {
        if let (Some(in_body), Some(in_url)) = (metadata::text(object, field), in_url)
            && in_body != in_url
        {
            let message = format!(
                "the {field} of the object ({in_body}) does not match the {field} on the URL ({in_url})"
            );
            return Err(Refusal::new(400, message));
        }
    }
    Ok(())
}

pub fn check_metadata(resource: &ResourceType, key: &Key, object: &Value) -> Result<()> {
    let invalid = |field: &str, value: &str| {
        let why = format!("metadata.{field}: Invalid value: {value:?}");
        Err(Refusal::invalid(&resource.api.kind, &key.name, &why))
    };
    let name = key.name.as_str();
    let is_valid = match key.collection.group.as_str() {
        "rbac.authorization.k8s.io" => !name.contains(['/', '%']),
        _ if name != name.to_lowercase() => false,
        _ if key.collection.is_namespaces() => is_word(name, 63, "-"),
        _ => is_word(name, 253, "-."),
    };
    if !is_valid {
        return invalid("name", name);
    }
    for (label, value) in object["metadata"]["labels"].as_object().into_iter().flatten() {
        if !is_word(label.split_once('/').map_or(label, |(_, name)| name), 63, "-_.") {
            return invalid("labels", label);
        }
        match value.as_str() {
            Some(text) if text.is_empty() || is_word(text, 63, "-_.") => {}
            Some(text) => return invalid("labels", text),
            None => return invalid("labels", &value.to_string()),
        }
    }
    Ok(())
}

/// A word has letters and digits, with `punctuation` allowed anywhere but at its ends.
fn is_word(text: &str, longest: usize, punctuation: &str) -> bool {
    let is_punctuation = |letter: char| punctuation.contains(letter);
    (1..=longest).contains(&text.len())
        && text.trim_matches(is_punctuation) == text
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || is_punctuation(letter))
}

/// Refuses a write whose `uid` or `resourceVersion` is not that of the stored object.
pub fn check_preconditions(key: &Key, wanted: &Value, stored: &Value) -> Result<()> {
    let reasons = [
        ("uid", "Precondition failed: the UID in the precondition is not the object's"),
        (
            "resourceVersion",
            "the object has been modified; please apply your changes to the latest version and try again",
        ),
    ];
    for (field, why) in reasons {
        let wanted = wanted[field].as_str().filter(|text| !text.is_empty());
        if wanted.is_some() && wanted != metadata::text(stored, field) {
            return Err(Refusal::conflict(&key.collection.title(), &key.name, why));
        }
    }
    Ok(())
}
