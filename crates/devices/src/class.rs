//! The DeviceClass that means what a ResourceClass meant.

use serde_json::{Value, json};
use stockman_api::{
    DEVICE_API, ParametersRef, ResourceClass, ResourceClassParameters,
    validation::{self, Problem},
};

pub use crate::vendors::driver;
use crate::{old_selector, vendors::NVIDIA};

pub const UNSTRUCTURED: &str = "structuredParameters is not true, so its driver's own controller chose the devices, and \
    Kubernetes no longer allows that. The driver, filters, vendor parameters and suitableNodes are kept. The scheduler \
    now chooses, so the driver must publish ResourceSlices, and any sharing or policy of that controller's is lost";

pub fn cel(expression: impl Into<String>) -> Value {
    json!({ "cel": { "expression": expression.into() } })
}

/// A driver's configuration in v1, unless `parameters` is null.
pub(crate) fn opaque(driver_name: &str, parameters: &Value) -> Option<Value> {
    (!parameters.is_null())
        .then(|| json!({ "opaque": { "driver": driver(driver_name), "parameters": parameters } }))
}

/// Each filter's driver, and its selector in v1.
pub fn filters(parameters: &ResourceClassParameters) -> Result<Vec<(String, String)>, Problem> {
    validation::class_parameters(parameters)?;
    let each = parameters.spec.filters.iter().enumerate().map(|(index, filter)| {
        let driver = driver(&filter.driver_name);
        let field = format!("filters[{index}].namedResources.selector");
        let selector = old_selector::translate(&filter.named_resources.selector, &driver);
        Ok((driver, selector.map_err(|cause| Problem::new(field, cause.to_string()))?))
    });
    each.collect()
}

pub fn resolve<'p>(
    reference: &ParametersRef,
    known: impl IntoIterator<Item = &'p ResourceClassParameters>,
) -> Result<&'p ResourceClassParameters, Problem> {
    let ParametersRef { kind, name, .. } = reference;
    let found: Vec<_> =
        known.into_iter().filter(|parameters| reference.leads_to(parameters)).collect();
    let message = match found[..] {
        [only] => return Ok(only),
        [] if kind == "ResourceClassParameters" => {
            format!("there is no {kind} {name:?}; supply it too")
        }
        [] => format!(
            "there is no {kind} {name:?}, and no ResourceClassParameters is generatedFrom it; supply one too"
        ),
        _ => format!("several ResourceClassParameters are generatedFrom {kind} {name:?}; keep one"),
    };
    Err(Problem::new("parametersRef", message))
}

/// The DeviceClass has all of the class but `suitableNodes`, for which a DeviceClass has no field.
pub fn device_class(
    class: &ResourceClass,
    parameters: Option<&ResourceClassParameters>,
) -> Result<Value, Problem> {
    validation::resource_class(class)?;
    let class_driver = driver(&class.spec.driver_name);
    let mut selectors = vec![cel(format!("device.driver == {class_driver:?}"))];
    if class_driver == NVIDIA {
        // That driver now lists MIG and VFIO devices beside its GPUs.
        selectors
            .push(cel(format!("device.attributes[{NVIDIA:?}].?type.orValue(\"gpu\") == \"gpu\"")));
    }
    let mut config = Vec::new();
    if let Some(parameters) = parameters {
        for (driver, selector) in filters(parameters)? {
            if driver == class_driver {
                selectors.push(cel(selector));
            }
        }
        let of_vendors = parameters.spec.vendor_parameters.iter();
        config.extend(
            of_vendors
                .filter_map(|vendor| opaque(&vendor.driver_name, vendor.parameters.as_ref()?)),
        );
    }
    let mut spec = json!({ "selectors": selectors });
    if !config.is_empty() {
        spec["config"] = json!(config);
    }
    let mut metadata = json!({ "name": class.metadata.name });
    if let Some(labels) = &class.metadata.labels {
        metadata["labels"] = json!(labels);
    }
    Ok(
        json!({ "apiVersion": DEVICE_API, "kind": "DeviceClass", "metadata": metadata, "spec": spec }),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_has_to_lead_to_exactly_one_object() {
        let source = json!({ "apiGroup": "a.test", "kind": "Tuning", "name": "roomy" });
        let generated =
            json!({ "metadata": { "name": "made" }, "spec": { "generatedFrom": source } });
        let generated: ResourceClassParameters = serde_json::from_value(generated).unwrap();
        let reference = serde_json::from_value(source).unwrap();
        let refusal =
            |reference, copies| resolve(reference, vec![&generated; copies]).unwrap_err().message;
        assert_eq!(resolve(&reference, [&generated]).unwrap().metadata, generated.metadata);
        assert!(refusal(&reference, 0).contains("no ResourceClassParameters is generatedFrom it"));
        assert!(refusal(&reference, 2).starts_with("several"));
        let direct = json!({ "kind": "ResourceClassParameters", "name": "other" });
        assert!(refusal(&serde_json::from_value(direct).unwrap(), 1).ends_with("supply it too"));
    }
}
