//! The fields in which two versions of an object differ.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A field that is absent is null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldChange {
    /// Like `spec.addons[ingress].chart.version`.
    pub path: String,
    pub old: Value,
    pub new: Value,
    /// It is a secret, so both values only say whether there is one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
}

impl FieldChange {
    pub fn hide(self) -> Self {
        let mask = |value: Value| if value.is_null() { value } else { "(hidden)".into() };
        Self { old: mask(self.old), new: mask(self.new), hidden: true, ..self }
    }
}

/// `path` is where both values stand in their objects, and is empty for whole ones.
pub fn between(path: &str, old: &Value, new: &Value) -> Vec<FieldChange> {
    let mut found = Vec::new();
    compare(path, old, new, &mut found);
    found
}

fn compare(path: &str, old: &Value, new: &Value, found: &mut Vec<FieldChange>) {
    if old == new {
        return;
    }
    let before = found.len();
    if [old, new].iter().all(|side| side.is_object() || side.is_null()) {
        let maps = [old, new].into_iter().filter_map(Value::as_object);
        for key in maps.flat_map(|map| map.keys()).collect::<BTreeSet<_>>() {
            let dot = if path.is_empty() { "" } else { "." };
            compare(&format!("{path}{dot}{key}"), &old[key], &new[key], found);
        }
    } else if let Some((old, new)) = by_name(old).zip(by_name(new))
        && keep_their_order(&old, &new)
    {
        let gone = old.iter().filter(|(name, _)| item(&new, name).is_null());
        for (name, _) in new.iter().chain(gone) {
            compare(&format!("{path}[{name}]"), item(&old, name), item(&new, name), found);
        }
    }
    // An empty map or list has no field to show, and may still mean something.
    if found.len() == before && !path.is_empty() {
        let (path, old, new) = (path.to_owned(), old.clone(), new.clone());
        found.push(FieldChange { path, old, new, hidden: false });
    }
}

/// A JSON merge patch that turns one into the other, and touches nothing that they share.
pub fn merge_patch(from: &Value, to: &Value) -> Value {
    let (Some(old), Some(new)) = (from.as_object(), to.as_object()) else { return to.clone() };
    let changed = old.keys().chain(new.keys()).filter(|key| from[*key] != to[*key]);
    Value::Object(changed.map(|key| (key.clone(), merge_patch(&from[key], &to[key]))).collect())
}

type Named<'a> = Vec<(&'a str, &'a Value)>;

/// Comparing by name takes time in the square of this. A longer list is shown whole.
const MOST_NAMED: usize = 1000;

/// Returns `None` unless each item of the list has a name of its own.
fn by_name(list: &Value) -> Option<Named<'_>> {
    let items = if list.is_null() { &[][..] } else { list.as_array()? };
    let named: Named<'_> =
        items.iter().map(|item| Some((item["name"].as_str()?, item))).collect::<Option<_>>()?;
    let distinct: BTreeSet<_> = named.iter().map(|(name, _)| name).collect();
    (distinct.len() == named.len() && named.len() <= MOST_NAMED).then_some(named)
}

fn item<'a>(list: &Named<'a>, name: &str) -> &'a Value {
    list.iter().find(|(own, _)| *own == name).map_or(&Value::Null, |(_, item)| item)
}

fn keep_their_order(old: &Named<'_>, new: &Named<'_>) -> bool {
    let shared = |one: &Named<'_>, other: &Named<'_>| -> Vec<String> {
        let names = one.iter().map(|(name, _)| (*name).to_owned());
        names.filter(|name| !item(other, name).is_null()).collect()
    };
    shared(old, new) == shared(new, old)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(old: Value, new: Value) -> Vec<String> {
        let line = |own: FieldChange| format!("{} {} {}", own.path, own.old, own.new);
        between("", &old, &new).into_iter().map(line).collect()
    }

    #[test]
    fn each_changed_leaf_is_named_and_items_go_by_their_names() {
        let old = json!({ "a": { "b": 1, "c": 2 }, "zones": ["a"], "list": [{ "name": "x", "v": 1 }, { "name": "y" }] });
        let new = json!({ "a": { "b": 3, "d": {} }, "zones": ["a", "b"], "list": [{ "name": "z" }, { "name": "x", "v": 2 }] });
        assert_eq!(
            lines(old, new),
            [
                "a.b 1 3",
                "a.c 2 null",
                "a.d null {}",
                r#"list[z].name null "z""#,
                "list[x].v 1 2",
                r#"list[y].name "y" null"#,
                r#"zones ["a"] ["a","b"]"#,
            ]
        );
    }

    #[test]
    fn a_list_whose_order_changes_is_shown_whole() {
        let [x, y] = ["x", "y"].map(|name| json!({ "name": name }));
        let found = between("list", &json!([x, y]), &json!([y, x]));
        assert_eq!((found.len(), &found[0].new), (1, &json!([y, x])));
    }
}
