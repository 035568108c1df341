//! Failure domains, each as the fields that it sets in a `providerSpec`.

use serde_json::{Value, json};
use stockman_api::{AwsReference, FailureDomains, ProviderSpec};

/// A path, and the value for it.
type Field = (&'static [&'static str], Value);

/// The default domain sets no field, so every Machine is in it.
#[derive(Default, PartialEq)]
pub struct Domain(Vec<Field>);

impl Domain {
    pub fn zone(zone: &str) -> Self {
        Self(vec![(&["zone"], json!(zone))])
    }

    fn of<const N: usize>(fields: [Field; N]) -> Self {
        Self(fields.into_iter().filter(|(_, value)| !value.is_null()).collect())
    }

    pub fn inject(&self, spec: &ProviderSpec) -> ProviderSpec {
        let Some(mut value) = spec.value.clone() else { return spec.clone() };
        for (path, wanted) in &self.0 {
            // A domain moves a root volume, and gives none to a server that has none.
            if path.first() != Some(&"rootVolume") || value["rootVolume"].is_object() {
                *path.iter().fold(&mut value, |parent, name| field(parent, name)) = wanted.clone();
            }
        }
        ProviderSpec { value: Some(value) }
    }

    pub fn holds(&self, spec: &ProviderSpec) -> bool {
        is_same(&self.inject(spec), spec)
    }
}

fn field<'v>(parent: &'v mut Value, name: &str) -> &'v mut Value {
    if !parent.is_object() {
        *parent = json!({});
    }
    &mut parent[name]
}

/// Returns the domains in a fixed order, whatever order they were written in. vSphere's are only
/// names, whose meaning is in an OpenShift cluster's Infrastructure object, so they set nothing.
pub fn listed(domains: &FailureDomains) -> Vec<Domain> {
    let aws = domains.aws.iter().flatten().map(|domain| {
        let zone = domain.placement.as_ref().map(|placement| &placement.availability_zone);
        let subnet = domain.subnet.as_ref().map(aws_reference);
        Domain::of([
            (&["placement", "availabilityZone"], json!(zone)),
            (&["subnet"], json!(subnet)),
        ])
    });
    let azure = (domains.azure.iter().flatten()).map(|domain| {
        Domain::of([(&["zone"], json!(domain.zone)), (&["subnet"], json!(domain.subnet))])
    });
    let gcp = domains.gcp.iter().flatten().map(|domain| Domain::zone(&domain.zone));
    let nutanix = (domains.nutanix.iter().flatten())
        .map(|domain| Domain::of([(&["failureDomain", "name"], json!(domain.name))]));
    let openstack = domains.openstack.iter().flatten().map(|domain| {
        let volume = json!(domain.root_volume);
        Domain::of([
            (&["availabilityZone"], json!(domain.availability_zone)),
            (&["rootVolume", "availabilityZone"], volume["availabilityZone"].clone()),
            (&["rootVolume", "volumeType"], volume["volumeType"].clone()),
        ])
    });
    let mut all: Vec<Domain> =
        aws.chain(azure).chain(gcp).chain(nutanix).chain(openstack).collect();
    all.sort_by_cached_key(|domain| json!(domain.0).to_string());
    all.dedup();
    all
}

/// A `providerSpec` spells it without the `type`.
fn aws_reference(reference: &AwsReference) -> Value {
    let mut value = json!(reference);
    value.as_object_mut().map(|fields| fields.remove("type"));
    value
}

/// Controllers in Go add and drop empty fields as they store a spec, which changes no server.
pub fn is_same(one: &ProviderSpec, other: &ProviderSpec) -> bool {
    one.value.as_ref().and_then(essence) == other.value.as_ref().and_then(essence)
}

/// On AWS and Azure, these ask for a spot machine just by being there.
const MEANINGFUL_WHEN_EMPTY: [&str; 2] = ["spotMarketOptions", "spotVMOptions"];

fn essence(value: &Value) -> Option<Value> {
    let of_field = |(name, field): (&String, &Value)| {
        let stays = field.is_object() && MEANINGFUL_WHEN_EMPTY.contains(&name.as_str());
        let kept = essence(field).or_else(|| stays.then(|| json!({})))?;
        Some((name.clone(), kept))
    };
    let kept = match value {
        Value::Object(fields) => Value::Object(fields.iter().filter_map(of_field).collect()),
        Value::Array(items) => items.iter().filter_map(essence).collect(),
        other => other.clone(),
    };
    (![json!(null), json!(""), json!([]), json!({})].contains(&kept)).then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_field_changes_a_server_only_if_it_asks_for_a_spot_machine() {
        let spec = |value| ProviderSpec { value: Some(value) };
        let plain = spec(json!({ "zone": "1" }));
        let stored = json!({ "zone": "1", "metadata": {}, "tags": [], "spotVMOptions": null });
        assert!(is_same(&plain, &spec(stored)));
        assert!(!is_same(&plain, &spec(json!({ "zone": "1", "spotVMOptions": {} }))));
        assert!(!is_same(&plain, &spec(json!({ "zone": "1", "spotMarketOptions": {} }))));
    }
}
