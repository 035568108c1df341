//! What a request changed. Each write to the store notes that here, whichever route it came by.

use std::{cell::RefCell, collections::BTreeSet};

use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use crate::failure::clip;

const MOST_FIELDS: usize = 32;
const LONGEST_VALUE: usize = 1024;
const LONGEST_PATH: usize = 200;
/// These change with every write.
const BOOKKEEPING: [&str; 2] = ["stockman.dev/edits", "stockman.dev/modified"];

tokio::task_local! {
    static CHANGES: RefCell<Vec<Change>>;
}

/// Runs one request, and returns what it changed too.
pub async fn with_changes<T>(request: impl Future<Output = T>) -> (T, Vec<Change>) {
    CHANGES.scope(RefCell::default(), async { (request.await, CHANGES.with(RefCell::take)) }).await
}

/// Outside a request it does nothing: garbage collection only finishes what a request asked for.
pub fn note(change: Change) {
    CHANGES.try_with(|changes| changes.borrow_mut().push(change)).ok();
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    action: &'static str,
    kind: String,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fields: Vec<Field>,
    /// How many more fields changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    fields_omitted: Option<usize>,
    /// The store did not answer, so the change may or may not have been made.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unconfirmed: bool,
}

#[derive(Clone, Debug, Serialize)]
struct Field {
    path: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    old: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    new: Value,
}

impl Change {
    /// For something whose fields are not logged.
    pub fn of(action: &'static str, kind: &str, name: &str) -> Self {
        Self { action, kind: kind.to_owned(), name: name.to_owned(), ..Self::default() }
    }

    pub fn deletion<K: Resource<DynamicType = ()>>(object: &K) -> Self {
        Self {
            namespace: object.namespace(),
            ..Self::of("delete", &K::kind(&()), &object.name_any())
        }
    }

    /// A spec holds no secret, only Secrets' names. Labels and annotations are a user's free text,
    /// which may hold one, so only their keys are logged.
    pub fn between<K: Resource<DynamicType = ()> + Serialize>(
        before: Option<&K>,
        after: &K,
    ) -> Self {
        let (old, new) = (json!(before), json!(after));
        let mut fields = Vec::new();
        compare("spec", &old["spec"], &new["spec"], &mut fields);
        for map in ["labels", "annotations"] {
            let (old, new) = (&old["metadata"][map], &new["metadata"][map]);
            let changed = keys(old, new).filter(|key| old[*key] != new[*key]);
            fields.extend(changed.filter(|key| !BOOKKEEPING.contains(key)).map(|key| Field {
                path: clip(&format!("metadata.{map}.{key}"), LONGEST_PATH),
                old: Value::Null,
                new: Value::Null,
            }));
        }
        let fields_omitted = fields.len().checked_sub(MOST_FIELDS).filter(|more| *more > 0);
        fields.truncate(MOST_FIELDS);
        let action = if before.is_some() { "update" } else { "create" };
        Self { action, fields, fields_omitted, ..Self::deletion(after) }
    }

    pub fn on_cluster(self, name: String) -> Self {
        Self { cluster: Some(name), ..self }
    }

    pub(crate) fn unconfirmed(self) -> Self {
        Self { unconfirmed: true, ..self }
    }
}

fn keys<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = &'a str> {
    let maps = [old, new].into_iter().filter_map(Value::as_object);
    maps.flat_map(|map| map.keys().map(String::as_str)).collect::<BTreeSet<_>>().into_iter()
}

fn compare(path: &str, old: &Value, new: &Value, found: &mut Vec<Field>) {
    if old.is_object() || new.is_object() {
        // Fields come before maps, so that a long map of labels cannot push a size out of the line.
        let (maps, plain): (Vec<_>, Vec<_>) =
            keys(old, new).partition(|key| old[*key].is_object() || new[*key].is_object());
        for key in plain.into_iter().chain(maps) {
            compare(&format!("{path}.{key}"), &old[key], &new[key], found);
        }
    } else if old != new {
        found.push(Field { path: clip(path, LONGEST_PATH), old: short(old), new: short(new) });
    }
}

fn short(value: &Value) -> Value {
    let text = value.to_string();
    if text.len() <= LONGEST_VALUE {
        return value.clone();
    }
    json!(format!("{}…", clip(&text, LONGEST_VALUE)))
}
