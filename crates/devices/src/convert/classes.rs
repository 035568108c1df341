//! ResourceClasses, which become DeviceClasses and take in their parameters.

use serde_json::{Value, json};
use stockman_api::{Object, ResourceClassParameters, validation};

use super::input::{Input, read};
use crate::{ConvertError, class, text};

const MONITOR: &str =
    "monitor is now a claim's adminAccess, which claims that are converted with this class get";
const SUITABLE_NODES: &str = "suitableNodes has no equivalent in a DeviceClass. Pods that are \
    converted with it get it as node affinity, and `stockman apply` enforces it for all";

pub fn convert(
    input: &Input<'_>,
    document: &Value,
    notes: &mut Vec<String>,
) -> Result<Value, ConvertError> {
    let Some(Object::ResourceClass(old)) = read(document)? else {
        return Err(ConvertError::WrongKind("ResourceClass"));
    };
    validation::resource_class(&old)?;
    let reference = &document["parametersRef"];
    let mut structured = None;
    if !reference.is_null() {
        let given = input.parameters(reference, &reference["namespace"])?;
        if given["kind"] == "ResourceClassParameters" {
            structured = Some(parameters(given)?);
        }
        for (field, value) in given["spec"].as_object().into_iter().flatten() {
            let kind = text(&reference["kind"]);
            match (field.as_str(), value.as_bool()) {
                (_, Some(false)) => {}
                ("monitor", _) => notes.push(MONITOR.to_owned()),
                _ => notes
                    .push(format!("spec.{field} of its {kind} has no equivalent, and is left out")),
            }
        }
    }
    let driver = class::driver(&old.spec.driver_name);
    for filter in structured.iter().flat_map(|parameters| &parameters.spec.filters) {
        if class::driver(&filter.driver_name) != driver {
            notes.push(format!(
                "the filter for {} is left out, since the class has only {driver}'s devices",
                filter.driver_name
            ));
        }
    }
    if old.spec.structured_parameters != Some(true) {
        notes.push(class::UNSTRUCTURED.to_owned());
    }
    if old.spec.suitable_nodes.is_some() {
        notes.push(SUITABLE_NODES.to_owned());
    }
    let mut new = class::device_class(&old, structured.as_ref())?;
    if let Some(annotations) = &old.metadata.annotations {
        new["metadata"]["annotations"] = json!(annotations);
    }
    Ok(new)
}

pub fn parameters(document: &Value) -> Result<ResourceClassParameters, ConvertError> {
    let Some(Object::ResourceClassParameters(parameters)) = read(document)? else {
        return Err(ConvertError::WrongKind("ResourceClassParameters"));
    };
    class::filters(&parameters)?;
    Ok(*parameters)
}
