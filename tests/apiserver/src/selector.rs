//! Which objects a list or a watch is about.

use serde_json::Value;

use crate::{
    catalogue::Collection,
    request::Request,
    status::{Refusal, Result},
    store::Key,
};

struct Requirement {
    key: String,
    /// `None` asks only that the key exists.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Requirement {
    fn parse(text: &str) -> Result<Self> {
        let operators =
            [("!=", true), ("==", false), ("=", false), (" notin ", true), (" in ", false)];
        let binary = operators.into_iter().find_map(|(operator, negated)| {
            let (key, values) = text.split_once(operator)?;
            let values = values.trim().trim_start_matches('(').trim_end_matches(')');
            let values = values.split(',').map(|value| value.trim().to_owned()).collect();
            Some(Self { key: key.trim().to_owned(), values: Some(values), negated })
        });
        let requirement = binary.unwrap_or_else(|| Self {
            key: text.trim().trim_start_matches('!').to_owned(),
            values: None,
            negated: text.trim().starts_with('!'),
        });
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_./".contains(letter);
        if requirement.key.is_empty() || !requirement.key.chars().all(is_allowed) {
            return Err(Refusal::new(400, format!("unable to parse requirement: {text:?}")));
        }
        Ok(requirement)
    }

    fn accepts(&self, found: Option<&str>) -> bool {
        let is_listed = |found: &str| match &self.values {
            Some(values) => values.iter().any(|value| value == found),
            None => true,
        };
        found.is_some_and(is_listed) != self.negated
    }
}

fn requirements(selector: Option<&str>) -> Result<Vec<Requirement>> {
    let Some(selector) = selector else { return Ok(Vec::new()) };
    let mut in_parentheses = false;
    let separates = |letter: char| {
        in_parentheses = letter == '(' || (in_parentheses && letter != ')');
        letter == ',' && !in_parentheses
    };
    selector.split(separates).map(Requirement::parse).collect()
}

pub struct Selector {
    collection: Collection,
    namespace: Option<String>,
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
}

impl Selector {
    pub fn of(request: &Request, collection: &Collection) -> Result<Self> {
        Ok(Self {
            collection: collection.clone(),
            namespace: request.namespace.clone(),
            labels: requirements(request.parameter("labelSelector"))?,
            fields: requirements(request.parameter("fieldSelector"))?,
        })
    }

    pub fn selects(&self, key: &Key, object: &Value) -> bool {
        let labels = &object["metadata"]["labels"];
        key.collection == self.collection
            && (self.namespace.is_none() || key.namespace == self.namespace)
            && self.labels.iter().all(|label| label.accepts(labels[&label.key].as_str()))
            && self.fields.iter().all(|field| field.accepts(Some(&field_text(object, &field.key))))
    }
}

/// A field selector reads a missing field as empty, so `spec.nodeName=` finds unscheduled pods.
fn field_text(object: &Value, path: &str) -> String {
    match path.split('.').fold(object, |value, field| &value[field]) {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
