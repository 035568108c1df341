//! OpenShift's own `providerSpec`s. A cloud's provider sees no other kind: a Placement becomes one
//! as its Machine's spec is resolved.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use schemars::{JsonSchema, Schema, generate::SchemaSettings};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{MachineType, ProviderSpec, Subnet, problem::Problem};

/// What a provider knows of its cloud's `providerSpec`. Each function's first argument is the path
/// of the value, for messages.
#[derive(Clone, Copy)]
pub struct NativeSpec {
    pub kind: &'static str,
    /// Fills in a Site's template with what a Placement chose.
    pub fill_in: fn(&str, &Value, &Choices<'_>) -> Result<Value, Problem>,
    pub summarise: fn(&str, &Value) -> Result<Summary, Problem>,
}

impl NativeSpec {
    /// Published manifests sometimes leave the kind out.
    pub fn is_kind_of(&self, spec: &ProviderSpec) -> bool {
        let is_own = |value: &Value| value.get("kind").is_none_or(|kind| kind == self.kind);
        spec.value.as_ref().is_some_and(is_own)
    }
}

/// What a Placement settles, in the cloud's own names.
pub struct Choices<'a> {
    pub zone: &'a str,
    pub machine_type: &'a str,
    pub size: &'a MachineType,
    pub subnet: &'a str,
    /// The Site's entry for that subnet.
    pub addressing: &'a Subnet,
    pub image: Option<&'a str>,
    /// Its type, and its size in GB.
    pub root_volume: Option<(Option<&'a str>, u32)>,
    /// False leaves the template as it is.
    pub spot: bool,
}

/// What a cloud's `providerSpec` names, for a Machine's labels. A part that it leaves out is empty.
#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    pub machine_type: String,
    pub zone: String,
    /// The cloud may take the machine away.
    pub is_spot: bool,
    /// It names the user's own security groups, or their like.
    pub has_own_firewall: bool,
}

/// As Go reads it: names in any case, and unknown fields and nulls ignored. `at` is its own path.
pub fn read<T: DeserializeOwned + JsonSchema>(at: &str, value: &Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(respell(value, schema_of::<T>().as_value()))
        .map_err(|error| Problem::new(format!("{at}.{}", error.path()), error.inner().to_string()))
}

/// Returns the schema of the fields that [`read`] takes in, with no references.
pub fn schema_of<T: JsonSchema>() -> Arc<Schema> {
    // The planner reads a Site's template in every pass, and deriving a schema is slow.
    static DERIVED: Mutex<BTreeMap<Cow<'static, str>, Arc<Schema>>> = Mutex::new(BTreeMap::new());
    let derive = || {
        let inline = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        Arc::new(inline.into_generator().into_root_schema_for::<T>())
    };
    DERIVED.lock().entry(T::schema_id()).or_insert_with(derive).clone()
}

fn respell(value: &Value, schema: &Value) -> Value {
    match (value, schema["properties"].as_object()) {
        (Value::Array(items), _) => {
            items.iter().map(|item| respell(item, &schema["items"])).collect()
        }
        (Value::Object(fields), Some(known)) => {
            let field = |(given, value): (&String, &Value)| {
                let (name, schema) =
                    known.iter().find(|(name, _)| name.eq_ignore_ascii_case(given))?;
                (!value.is_null()).then(|| (name.clone(), respell(value, schema)))
            };
            fields.iter().filter_map(field).collect()
        }
        (other, _) => other.clone(),
    }
}

/// It is stored in each Machine, so what equals a default is left out.
pub(crate) fn without_blanks(value: Value) -> Value {
    let blanks = [json!(null), json!(""), json!([])];
    match value {
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        Value::Object(fields) => {
            // These hold the user's own keys.
            let is_map = |name: &str| {
                ["serverMetadata", "profile", "labels", "tags", "annotations"].contains(&name)
            };
            let kept = fields.into_iter().filter(|(_, value)| !blanks.contains(value));
            kept.map(|(name, value)| {
                if is_map(&name) && value.is_object() {
                    (name, value)
                } else {
                    (name, without_blanks(value))
                }
            })
            .collect()
        }
        other => other,
    }
}

/// Where machines take listed hosts: those that a new Machine may take, the best first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Candidates {
    pub hosts: Vec<String>,
    /// Whose the Machine is. Absent: the operator's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
}
