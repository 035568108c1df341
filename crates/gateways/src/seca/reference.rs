//! References, in each of the ways that the specification and its guides spell them.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::place::{Place, Provider, SKU_TENANT};
use crate::failure::{Cause, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reference {
    resource: String,
    provider: Option<String>,
    tenant: Option<String>,
    workspace: Option<String>,
    region: Option<String>,
    #[serde(rename = "ref")]
    _ref: Option<IgnoredAny>,
}

/// What a field refers to.
#[derive(Clone, Copy)]
pub struct Target {
    pub field: &'static str,
    pub provider: Provider,
    pub collection: &'static str,
}

/// A text is short for an object with that `resource`.
pub fn as_object(given: Value) -> Value {
    if given.is_string() { json!({ "resource": given }) } else { given }
}

impl Target {
    /// The name that it refers to.
    pub fn resolve(&self, place: &Place<'_>, given: &Value) -> Result<String> {
        let invalid = |message: String| Cause::Invalid.at(self.field, message);
        let example = format!(r#"write one like {{"resource": "{}/NAME"}}"#, self.collection);
        let unreadable =
            || invalid(format!("it is no reference to {}; {example}", self.collection));
        let own = Reference::deserialize(given)
            .ok()
            .filter(|own| given.is_object() && own.resource.len() <= 256);
        let own = own.ok_or_else(unreadable)?;
        let mut claims = vec![
            ("provider", own.provider),
            ("tenants", own.tenant),
            ("workspaces", own.workspace),
            ("regions", own.region),
        ];
        let parts: Vec<&str> = own.resource.split('/').collect();
        let ([parents @ .., [collection, name]], []) = parts.as_chunks() else {
            return Err(unreadable());
        };
        if *collection != self.collection {
            return Err(unreadable());
        }
        claims.extend(parents.iter().map(|[kind, name]| match kind.starts_with("seca.") {
            true => ("provider", Some(format!("{kind}/{name}"))),
            false => (*kind, Some((*name).to_owned())),
        }));
        for (kind, claimed) in claims {
            let Some(claimed) = claimed.filter(|claimed| !claimed.is_empty()) else { continue };
            let mut networks = place.site.spec.networks.iter();
            let holds = match kind {
                "provider" => claimed.split('/').next() == Some(self.provider.name().0),
                "tenants" => {
                    claimed == place.call.tenant()
                        || claimed == SKU_TENANT && self.collection == "skus"
                }
                "workspaces" => Some(&*claimed) == place.workspace,
                "regions" => claimed == place.region,
                "networks" if self.collection == "subnets" => networks.any(|network| {
                    network.name == claimed && network.subnets.iter().any(|s| s.name == *name)
                }),
                _ => return Err(unreadable()),
            };
            if !holds {
                let kind = kind.trim_end_matches('s');
                return Err(invalid(format!(
                    "{kind} {claimed:?} has no such resource for this request; {example}"
                )));
            }
        }
        Ok((*name).to_owned())
    }

    /// As the client spelt it, unless it has been changed through another API.
    pub fn to_wire(self, place: &Place<'_>, kept: &Value, name: &str) -> Value {
        if self.resolve(place, kept).is_ok_and(|own| own == name) {
            return kept.clone();
        }
        json!({ "provider": self.provider.id(), "resource": format!("{}/{name}", self.collection) })
    }
}
