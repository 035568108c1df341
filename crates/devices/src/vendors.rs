//! What the vendors' drivers have renamed, and what their claim parameters now come to.

use serde_json::{Value, json};
use stockman_api::validation::{Problem, is_identifier};

use crate::{ConvertError, items, text};

pub const NVIDIA: &str = "gpu.nvidia.com";
const INTEL: &str = "gpu.intel.com";

pub fn driver(old: &str) -> String {
    match &*old.to_ascii_lowercase() {
        "gpu.resource.nvidia.com" => NVIDIA,
        "gpu.resource.intel.com" => INTEL,
        "gaudi.resource.intel.com" => "gaudi.intel.com",
        "gpu.resource.example.com" => "gpu.example.com",
        other => other,
    }
    .to_owned()
}

/// Names are now C identifiers, so `product-name` is `productName`.
pub fn attribute(driver: &str, old: &str) -> Result<String, ConvertError> {
    let mut words = old.split(['-', '.']);
    let mut name = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        name.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        name.extend(letters);
    }
    match (driver, name.as_str()) {
        (NVIDIA, "index" | "migEnabled") | (INTEL, "uid") => {
            Err(ConvertError::RemovedAttribute { driver: driver.to_owned(), name: old.to_owned() })
        }
        _ if is_identifier(&name) => Ok(name),
        _ => Err(ConvertError::AttributeName(old.to_owned())),
    }
}

/// One request, as far as a vendor's parameters settle it.
#[derive(Default)]
pub struct Request {
    pub class: Option<&'static str>,
    pub count: Option<u64>,
    pub selectors: Vec<String>,
    /// A driver's name, and the configuration to pass to it.
    pub config: Option<(&'static str, Value)>,
    pub notes: Vec<String>,
}

pub fn request(parameters: &Value) -> Result<Request, ConvertError> {
    let group = text(&parameters["apiVersion"]).split('/').next().unwrap_or_default();
    let kind = text(&parameters["kind"]);
    let driver = driver(group);
    let mut request = Request::default();
    if driver == group
        || !["GpuClaimParameters", "GaudiClaimParameters", "MigDeviceClaimParameters"]
            .contains(&kind)
    {
        return Err(ConvertError::UnknownParameters {
            kind: kind.to_owned(),
            group: group.to_owned(),
        });
    }
    for (field, value) in parameters["spec"].as_object().into_iter().flatten() {
        let at_least = |name: &str, unit: &str| {
            format!("device.capacity[{INTEL:?}].{name}.compareTo(quantity(\"{value}{unit}\")) >= 0")
        };
        match (driver.as_str(), field.as_str()) {
            (_, "count") => {
                request.count =
                    Some(value.as_u64().filter(|count| *count > 0).ok_or(ConvertError::Count)?)
            }
            (NVIDIA, "selector") => {
                request.selectors.extend(nvidia_selector(value, &mut request.notes)?)
            }
            (NVIDIA, "profile") => {
                request.class = Some("mig.nvidia.com");
                request.selectors.push(format!("device.attributes[{NVIDIA:?}].profile == {value}"));
                request
                    .notes
                    .push("a MIG device is now of the driver's class mig.nvidia.com".to_owned());
            }
            (NVIDIA, "sharing") if value.is_object() => {
                let mut sharing = value.clone();
                if let Some(slicing) =
                    sharing.get_mut("timeSlicingConfig").and_then(Value::as_object_mut)
                    && let Some(length) = slicing.remove("timeSlice")
                {
                    slicing.insert("interval".to_owned(), length);
                }
                let kind =
                    if kind == "GpuClaimParameters" { "GpuConfig" } else { "MigDeviceConfig" };
                request.config = Some((
                    NVIDIA,
                    json!({ "apiVersion": "resource.nvidia.com/v1beta1", "kind": kind, "sharing": sharing }),
                ));
            }
            (INTEL, "type") if value == "gpu" => {}
            (INTEL, "memory" | "millicores") if value.is_u64() => {
                request.selectors.push(at_least(field, if field == "memory" { "Mi" } else { "" }));
                request.notes.push(format!(
                    "spec.{field} was a share of a GPU, and is now the least that a whole one has"
                ));
            }
            _ => request
                .notes
                .push(format!("spec.{field} of its {kind} has no equivalent, and is left out")),
        }
    }
    Ok(request)
}

/// Returns `None` when the selector allows any GPU.
fn nvidia_selector(
    selector: &Value,
    notes: &mut Vec<String>,
) -> Result<Option<String>, ConvertError> {
    let mut all = Vec::new();
    for (name, value) in selector.as_object().ok_or(ConvertError::SelectorNotMap)? {
        let mut each = || {
            items(value)
                .map(|operand| nvidia_selector(operand, notes))
                .collect::<Result<Vec<_>, _>>()
        };
        let attribute = format!("device.attributes[{NVIDIA:?}].{name}");
        let written =
            value["value"].as_str().map_or_else(|| value["value"].to_string(), str::to_owned);
        match name.as_str() {
            "andExpression" => all.extend(each()?.into_iter().flatten()),
            "orExpression" => {
                let choices = each()?.into_iter().collect::<Option<Vec<_>>>().filter(|choices| !choices.is_empty());
                if let Some(choices) = choices {
                    all.push(format!("({})", choices.join(" || ")));
                }
            }
            "uuid" => all.push(format!("{attribute} == {value}")),
            "productName" | "brand" | "architecture" => {
                let pattern = regex::escape(&text(value).to_ascii_lowercase()).replace(r"\*", ".*");
                all.push(format!("{attribute}.lowerAscii().matches({})", json!(format!("^{pattern}$"))));
            }
            "memory" => all.push(format!("device.capacity[{NVIDIA:?}].memory.compareTo(quantity({written:?})) {} 0", relation(value)?)),
            "cudaComputeCapability" | "driverVersion" | "cudaDriverVersion" => {
                let parts = written.trim_start_matches('v').split('.').chain(["0"; 2]).take(3);
                let parts: Result<Vec<String>, _> = parts.map(|part| part.parse::<u32>().map(|number| number.to_string())).collect();
                let version = parts.map_err(|_| Problem::new(name, format!("{written:?} is no version")))?.join(".");
                all.push(format!("{attribute}.compareTo(semver({version:?})) {} 0", relation(value)?));
            }
            _ => notes.push(format!("{NVIDIA} no longer has the attribute {name:?}, so its selector allows more GPUs than it did")),
        }
    }
    Ok((!all.is_empty()).then(|| all.join(" && ")))
}

fn relation(comparison: &Value) -> Result<&'static str, ConvertError> {
    Ok(match text(&comparison["operator"]) {
        "Equals" => "==",
        "LessThan" => "<",
        "LessThanOrEqualTo" => "<=",
        "GreaterThan" => ">",
        "GreaterThanOrEqualTo" => ">=",
        other => return Err(ConvertError::UnknownOperator(other.to_owned())),
    })
}
