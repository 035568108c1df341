//! OpenShift's own `providerSpec`s. A cloud's provider sees no other kind: a Placement becomes one
//! as its Machine is admitted.

pub mod aws;
pub mod openstack;
pub mod vsphere;

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{ProviderKind, ProviderSpec, ResolvedSpec, SiteSpec, validation::Problem};

/// What a Placement settles, in the cloud's own names.
pub(crate) struct Choices<'a> {
    resolved_spec: &'a ResolvedSpec,
    machine_type: &'a str,
    subnet: &'a str,
    /// With its size in GB.
    root_volume: Option<(Option<&'a str>, u32)>,
}

impl ProviderKind {
    /// Published manifests sometimes leave the kind out.
    pub fn speaks(self, spec: &ProviderSpec) -> bool {
        let own = match self {
            Self::OpenStack => "OpenstackProviderSpec",
            Self::Aws => "AWSMachineProviderConfig",
            Self::VSphere => "VSphereMachineProviderSpec",
            Self::Local | Self::Sim | Self::BareMetal => return false,
        };
        spec.value.as_ref().is_some_and(|value| value.get("kind").is_none_or(|kind| kind == own))
    }
}

/// As Go reads it: names in any case, and unknown fields and nulls ignored. `at` is its own path.
pub fn read<T: DeserializeOwned + JsonSchema>(at: &str, value: &Value) -> Result<T, Problem> {
    let inline = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let schema = inline.into_generator().into_root_schema_for::<T>();
    serde_path_to_error::deserialize(respell(value, schema.as_value()))
        .map_err(|error| Problem::new(format!("{at}.{}", error.path()), error.inner().to_string()))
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

/// The Site's template, with what a Placement chose. `None` off the clouds.
pub(crate) fn of_placement(
    site: &SiteSpec,
    resolved_spec: &ResolvedSpec,
) -> Result<Option<Value>, Problem> {
    const AT: &str = "the Site's spec.template";
    let volume_type = |name: Option<&String>| {
        let found = site.volume_types.iter().find(|own| name.is_none_or(|name| own.name == *name));
        found.map(|own| own.id.as_deref().unwrap_or(&own.name))
    };
    let (size, subnet) = (&resolved_spec.machine_type, site.subnet(Some(&resolved_spec.subnet)));
    let choices = Choices {
        resolved_spec,
        machine_type: size.id.as_ref().unwrap_or(&size.name),
        subnet: subnet.and_then(|subnet| subnet.id.as_ref()).unwrap_or(&resolved_spec.subnet),
        root_volume: resolved_spec
            .root_volume
            .as_ref()
            .map(|own| (volume_type(own.type_.as_ref()), own.size_gb)),
    };
    let template = site.template.clone().unwrap_or(json!({}));
    Ok(Some(without_blanks(match site.provider {
        ProviderKind::OpenStack => json!(read::<openstack::Spec>(AT, &template)?.choose(&choices)),
        ProviderKind::Aws => json!(read::<aws::Spec>(AT, &template)?.choose(&choices)),
        ProviderKind::VSphere => json!(read::<vsphere::Spec>(AT, &template)?.choose(&choices)),
        ProviderKind::BareMetal => json!({}),
        ProviderKind::Local | ProviderKind::Sim => return Ok(None),
    })))
}

/// It is stored in each Machine, so what equals a default is left out.
fn without_blanks(value: Value) -> Value {
    let blanks = [json!(null), json!(""), json!([])];
    match value {
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        Value::Object(fields) => {
            // These hold the user's own keys.
            let is_map = |name: &str| ["serverMetadata", "profile"].contains(&name);
            let kept = fields.into_iter().filter(|(_, value)| !blanks.contains(value));
            kept.map(
                |(name, value)| {
                    if is_map(&name) { (name, value) } else { (name, without_blanks(value)) }
                },
            )
            .collect()
        }
        other => other,
    }
}

/// The machine type and the zone that a spec names.
pub(crate) fn summarise(
    provider: ProviderKind,
    at: &str,
    value: &Value,
) -> Result<[String; 2], Problem> {
    Ok(match provider {
        ProviderKind::OpenStack => {
            read(at, value).map(|own: openstack::Spec| [own.flavor, own.availability_zone])?
        }
        ProviderKind::Aws => read(at, value)
            .map(|own: aws::Spec| [own.instance_type, own.placement.availability_zone])?,
        ProviderKind::VSphere => read(at, value).map(|own: vsphere::Spec| {
            [format!("custom-{}-{}", own.num_cpus, own.memory_mib), String::new()]
        })?,
        ProviderKind::Local | ProviderKind::Sim | ProviderKind::BareMetal => Default::default(),
    })
}

/// Every field has a default, as in Go.
macro_rules! specs {
    ($($(#[$note:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$note])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", default)]
        pub struct $name { $(pub $field: $type),* }
    )*};
}
use specs;

specs! {
    /// On bare metal: the hosts that a new Machine may take, the best first.
    Candidates { hosts: Vec<String> }
}
