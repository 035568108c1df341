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

/// A driver's configuration, in v1. `None` for none.
pub(crate) fn opaque(driver_name: &str, parameters: &Value) -> Option<Value> {
    (!parameters.is_null())
        .then(|| json!({ "opaque": { "driver": driver(driver_name), "parameters": parameters } }))
}

/// Each filter's driver, and its selector in v1.
pub fn filters(parameters: &ResourceClassParameters) -> Result<Vec<(String, String)>, Problem> {
    validation::class_parameters(parameters)?;
    let each = parameters.spec.filters.iter().enumerate().map(|(index, filter)| {
        let (driver, field) =
            (driver(&filter.driver_name), format!("filters[{index}].namedResources.selector"));
        let selector = old_selector::translate(&filter.named_resources.selector, &driver);
        Ok((driver, selector.map_err(|cause| Problem::new(field, cause))?))
    });
    each.collect()
}

pub fn resolve<'p>(
    reference: &ParametersRef,
    known: impl IntoIterator<Item = &'p ResourceClassParameters>,
) -> Result<&'p ResourceClassParameters, Problem> {
    let (found, ParametersRef { kind, name, .. }): (Vec<_>, _) =
        (known.into_iter().filter(|own| reference.leads_to(own)).collect(), reference);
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

/// With all but `suitableNodes`, for which a DeviceClass has no field.
pub fn device_class(
    class: &ResourceClass,
    parameters: Option<&ResourceClassParameters>,
) -> Result<Value, Problem> {
    validation::resource_class(class)?;
    let own = driver(&class.spec.driver_name);
    let mut selectors = vec![cel(format!("device.driver == {own:?}"))];
    // That driver now lists MIG and VFIO devices beside its GPUs.
    selectors.extend(
        (own == NVIDIA)
            .then(|| cel(format!("device.attributes[{own:?}].?type.orValue(\"gpu\") == \"gpu\""))),
    );
    let filters = parameters.map(filters).transpose()?.unwrap_or_default();
    selectors.extend(
        filters.into_iter().filter(|(driver, _)| *driver == own).map(|(_, selector)| cel(selector)),
    );
    let (mut spec, meta) = (json!({ "selectors": selectors }), &class.metadata);
    let given = parameters.iter().flat_map(|own| &own.spec.vendor_parameters);
    let config: Vec<Value> =
        given.filter_map(|own| opaque(&own.driver_name, own.parameters.as_ref()?)).collect();
    if !config.is_empty() {
        spec["config"] = json!(config);
    }
    let mut metadata = json!({ "name": meta.name });
    meta.labels.iter().for_each(|labels| metadata["labels"] = json!(labels));
    Ok(
        json!({ "apiVersion": DEVICE_API, "kind": "DeviceClass", "metadata": metadata, "spec": spec }),
    )
}
