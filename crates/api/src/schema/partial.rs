//! A Cluster's spec is stored as it was written, since a default that the store filled in would pass
//! for an override of the template.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{JSON, JSONSchemaProps};
use serde_json::json;

/// A rule that compares a field with its old value applies only where both exist.
const ALWAYS_PRESENT: [&str; 2] = ["controlPlane", "network"];

fn fields(schema: &mut JSONSchemaProps) -> impl Iterator<Item = (&String, &mut JSONSchemaProps)> {
    schema.properties.iter_mut().flatten()
}

/// An item of a list is taken whole, so its defaults stay.
fn move_defaults_to_descriptions(schema: &mut JSONSchemaProps) {
    for (_, field) in fields(schema) {
        if let Some(JSON(default)) = field.default.take().filter(|JSON(own)| !own.is_object()) {
            let text = default.as_str().map_or_else(|| default.to_string(), str::to_owned);
            let description = field.description.take().unwrap_or_default();
            field.description = Some(format!("{description} Default: {text}.").trim().to_owned());
        }
        move_defaults_to_descriptions(field);
    }
}

pub fn as_overrides(spec: &mut JSONSchemaProps) {
    move_defaults_to_descriptions(spec);
    for (_, field) in fields(spec).filter(|(name, _)| ALWAYS_PRESENT.contains(&name.as_str())) {
        field.default = Some(JSON(json!({})));
    }
}

/// Whether a template may change a fixed field depends on its clusters, which the planner knows.
pub fn as_template(spec: &mut JSONSchemaProps) {
    spec.x_kubernetes_validations = None;
    for (_, field) in fields(spec) {
        field.default = None;
        field.x_kubernetes_validations = None;
    }
    if let Some(known) = &mut spec.properties {
        known.remove("template");
    }
}
