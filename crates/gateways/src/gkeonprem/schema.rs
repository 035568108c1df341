//! Protobuf's JSON: its several spellings of one message, required fields, and update masks.

use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use stockman_api::{manifest, validation::Problem};

use crate::failure::{Cause, Failure, Result};

static SCHEMAS: LazyLock<Vec<Value>> =
    LazyLock::new(|| manifest::read_yaml(include_bytes!("shapes.yaml")).unwrap_or_default());

#[derive(Clone, Copy)]
pub struct Schema(&'static Value);

/// `on_prem_version` as `onPremVersion`.
pub fn camel(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |mut name, word| {
        let mut letters = word.chars();
        name.extend(
            letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters),
        );
        name
    })
}

fn below(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

impl Schema {
    pub fn of(message: &str) -> Self {
        Self(SCHEMAS.first().map_or(&Value::Null, |shapes| &shapes[message]))
    }

    /// Each with whether it is required.
    fn fields(self) -> impl Iterator<Item = (&'static str, bool, Schema)> {
        let fields = self.0.as_object().into_iter().flatten();
        fields
            .map(|(name, schema)| (name.trim_end_matches('!'), name.ends_with('!'), Schema(schema)))
    }

    fn field(self, path: &str, given: &str) -> Result<(&'static str, Schema)> {
        let wanted = camel(given);
        let found = self.fields().find(|(name, ..)| *name == wanted);
        let unknown =
            || Problem::unknown(path, "field", given, self.fields().map(|(name, ..)| name));
        Ok(found.map(|(name, _, schema)| (name, schema)).ok_or_else(unknown)?)
    }

    /// In one spelling, and without what only a server sets.
    pub fn read(self, path: &str, value: Value) -> Result<Value> {
        let wrong = |expected: &str| Cause::Invalid.at(path, format!("this must be {expected}"));
        let number = || value.as_i64().or_else(|| value.as_str()?.parse().ok());
        match (self.0, self.0.as_str().unwrap_or_default()) {
            (Value::Object(_), _) => {
                let Value::Object(given) = value else { return Err(wrong("an object")) };
                self.read_fields(path, given)
            }
            (Value::Array(_), _) => {
                let Value::Array(items) = value else { return Err(wrong("a list")) };
                let read =
                    |(index, item)| Schema(&self.0[0]).read(&format!("{path}[{index}]"), item);
                items.into_iter().enumerate().map(read).collect()
            }
            (_, "text") => {
                Some(value).filter(Value::is_string).ok_or_else(|| wrong("text, in quotes"))
            }
            (_, "bool") => {
                Some(value).filter(Value::is_boolean).ok_or_else(|| wrong("true or false"))
            }
            (_, "map") => {
                let is_map = |value: &Value| {
                    value.as_object().is_some_and(|map| map.values().all(Value::is_string))
                };
                Some(value).filter(is_map).ok_or_else(|| wrong("an object whose values are text"))
            }
            (_, "int64") => {
                number().map(|n| json!(n.to_string())).ok_or_else(|| wrong("a whole number"))
            }
            (_, "int32") => {
                let small = number().and_then(|n| i32::try_from(n).ok());
                small.map(Value::from).ok_or_else(|| wrong("a whole number of 32 bits"))
            }
            (_, names) => {
                let found = names
                    .split('|')
                    .zip(0..)
                    .find(|(name, index)| value == *name || value == *index);
                let expected = || wrong(&format!("one of {}", names.replace('|', ", ")));
                found.map(|(name, _)| json!(name)).ok_or_else(expected)
            }
        }
    }

    fn read_fields(self, path: &str, given: Map<String, Value>) -> Result<Value> {
        let mut fields = Map::new();
        for (spelt, value) in given {
            let at = below(path, &spelt);
            let (name, schema) = self.field(&at, &spelt)?;
            if !value.is_null()
                && schema.0 != "output"
                && fields.insert(name.to_owned(), schema.read(&at, value)?).is_some()
            {
                return Err(Cause::Invalid.at(at, "it is given in two spellings; remove one"));
            }
        }
        Ok(Value::Object(fields))
    }

    /// A refusal for each required field that is absent or empty.
    pub fn lacks(self, path: &str, value: &Value) -> Vec<Failure> {
        if let Some(items) = value.as_array() {
            let each = |(index, item)| Schema(&self.0[0]).lacks(&format!("{path}[{index}]"), item);
            return items.iter().enumerate().flat_map(each).collect();
        }
        let check = |(name, required, schema): (&str, bool, Schema)| match value.get(name) {
            Some(given) if given != "" && *given != json!([]) => {
                schema.lacks(&below(path, name), given)
            }
            _ => Vec::from_iter(
                required.then(|| Cause::Invalid.at(below(path, name), "it is missing; add it")),
            ),
        };
        self.fields().flat_map(check).collect()
    }

    /// With no mask, each field that `given` holds is set. Maps and lists are replaced whole.
    pub fn update(self, mut target: Value, given: &Value, mask: Option<&str>) -> Result<Value> {
        match mask {
            None => self.merge(&mut target, given),
            Some("*") => target = given.clone(),
            Some(mask) => {
                for path in mask.split(',') {
                    let (mut schema, mut names) = (self, Vec::new());
                    for spelt in path.trim().split('.') {
                        let name;
                        (name, schema) = schema.field("updateMask", spelt)?;
                        names.push(name);
                    }
                    let path = names.join(".");
                    match get(given, &path) {
                        Value::Null => drop(take(&mut target, &path)),
                        value => set(&mut target, &path, value.clone()),
                    }
                }
            }
        }
        Ok(target)
    }

    fn merge(self, target: &mut Value, given: &Value) {
        if !self.0.is_object() || !target.is_object() {
            return given.clone_into(target);
        }
        for (name, _, schema) in self.fields() {
            given.get(name).into_iter().for_each(|value| schema.merge(&mut target[name], value));
        }
    }
}

/// A path, here and below, is field names joined by dots.
pub fn get<'v>(value: &'v Value, path: &str) -> &'v Value {
    path.split('.').fold(value, |value, name| &value[name])
}

/// Reads a part of a message as its type. [`Schema::read`] has checked the message, so a part that
/// gives the default is absent.
pub fn part<T: DeserializeOwned + Default>(message: &Value, path: &str) -> T {
    T::deserialize(get(message, path)).unwrap_or_default()
}

pub fn take_part<T: DeserializeOwned + Default>(message: &mut Value, path: &str) -> T {
    take(message, path).and_then(|part| T::deserialize(part).ok()).unwrap_or_default()
}

pub fn set(target: &mut Value, path: &str, value: Value) {
    let mut place = target;
    for name in path.split('.') {
        if !place.is_object() {
            *place = json!({});
        }
        place = &mut place[name];
    }
    *place = value;
}

/// With the objects that this leaves empty.
pub fn take(target: &mut Value, path: &str) -> Option<Value> {
    let fields = target.as_object_mut()?;
    let Some((first, rest)) = path.split_once('.') else { return fields.remove(path) };
    let taken = take(fields.get_mut(first)?, rest);
    if fields.get(first) == Some(&json!({})) {
        fields.remove(first);
    }
    taken
}

/// Takes a number that the model holds.
pub fn take_number(target: &mut Value, path: &str) -> Result<Option<u32>> {
    let parsed = take(target, path).map(|value| value.as_str().unwrap_or_default().parse());
    parsed.transpose().map_err(|_| Cause::Invalid.at(path, "it is negative or too large"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_reads_as_one_and_mistakes_are_named() {
        let read = |value| Schema::of("VmwareNodePool").read("", value);
        let spelt = json!({
            "state": "RUNNING", "display_name": null, "node_pool_autoscaling": { "minReplicas": "1" },
            "config": { "memory_mb": 512, "taints": [{ "effect": 3 }], "labels": { "a_b": "c" } },
        });
        let plain = json!({
            "nodePoolAutoscaling": { "minReplicas": 1 },
            "config": { "memoryMb": "512", "taints": [{ "effect": "NO_EXECUTE" }], "labels": { "a_b": "c" } },
        });
        assert_eq!(read(spelt), Ok(plain));
        let refusal = |value| read(value).unwrap_err().to_string();
        assert!(
            refusal(json!({ "config": { "replicaz": 1 } })).starts_with("config.replicaz: unknown")
        );
        assert!(
            refusal(json!({ "config": { "cpus": 1.5 } })).starts_with("config.cpus: this must")
        );
        assert!(
            refusal(json!({ "display_name": "a", "displayName": "b" })).contains("two spellings")
        );
    }

    #[test]
    fn a_mask_changes_only_what_it_names() {
        let stored =
            json!({ "displayName": "old", "config": { "cpus": "1", "labels": { "a": "1" } } });
        let given = json!({ "config": { "replicas": "2", "labels": { "b": "2" } } });
        let update = |mask| Schema::of("VmwareNodePool").update(stored.clone(), &given, mask);
        assert_eq!(
            update(Some("display_name,config.replicas")),
            Ok(json!({ "config": { "cpus": "1", "replicas": "2", "labels": { "a": "1" } } }))
        );
        assert_eq!(
            update(Some("config")),
            Ok(json!({ "displayName": "old", "config": given["config"] }))
        );
        assert_eq!(
            update(None),
            Ok(
                json!({ "displayName": "old", "config": { "cpus": "1", "replicas": "2", "labels": { "b": "2" } } })
            )
        );
        assert!(update(Some("config.labels.a")).is_err() && update(Some("config,")).is_err());
    }

    /// What `shapes.yaml` would say of that schema of Google's.
    fn described(schemas: &Value, schema: &Value) -> Value {
        let schema = schema["$ref"].as_str().map_or(schema, |name| &schemas[name]);
        let field = |(name, own): (&String, &Value)| {
            let says = |start| own["description"].as_str().unwrap_or_default().starts_with(start);
            match own["readOnly"] == true && name != "etag" {
                true => (name.clone(), json!("output")),
                false => (
                    format!("{name}{}", if says("Required") { "!" } else { "" }),
                    described(schemas, own),
                ),
            }
        };
        match (schema["type"].as_str().unwrap(), &schema["properties"], &schema["enum"]) {
            (_, Value::Object(fields), _) => fields.iter().map(field).collect(),
            (_, _, Value::Array(names)) => {
                json!(names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("|"))
            }
            ("array", ..) => json!([described(schemas, &schema["items"])]),
            ("object", ..) => json!("map"),
            ("boolean", ..) => json!("bool"),
            _ => json!(schema["format"].as_str().unwrap_or("text")),
        }
    }

    #[test]
    fn the_shapes_are_those_that_google_describes() {
        let file = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../../shared/specs/gkeonprem/gkeonprem.v1.json"
        );
        let Ok(text) = std::fs::read(file) else {
            assert!(std::env::var_os("CI").is_none(), "CI needs {file}");
            return eprintln!("skipped: {file} is absent");
        };
        let schemas = &serde_json::from_slice::<Value>(&text).unwrap()["schemas"];
        for message in ["VmwareCluster", "VmwareNodePool", "BareMetalCluster", "BareMetalNodePool"]
        {
            assert_eq!(*Schema::of(message).0, described(schemas, &schemas[message]), "{message}");
        }
    }
}
