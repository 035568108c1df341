//! Claims and their templates, which now hold what their parameters said.

use serde_json::{Value, json};
use stockman_api::{
    DEVICE_API,
    validation::{self, Problem},
};

use super::input::{Input, metadata};
use crate::{
    ConvertError, Selector,
    class::{cel, driver, opaque},
    items, old_selector, text, vendors,
};

const MONITORS: &str =
    "it monitors, so its namespace needs the label resource.kubernetes.io/admin-access=true";

/// The parts of a claim's `spec.devices`.
#[derive(Default)]
struct Devices {
    requests: Vec<Value>,
    config: Vec<Value>,
}

pub fn convert(
    input: &Input<'_>,
    document: &Value,
    notes: &mut Vec<String>,
) -> Result<Value, ConvertError> {
    let is_template = document["kind"] == "ResourceClaimTemplate";
    let old = if is_template { &document["spec"]["spec"] } else { &document["spec"] };
    let class = &old["resourceClassName"];
    validation::subdomain("resourceClassName", text(class))?;
    check_fields(old, notes)?;
    if document["status"].get("allocation").is_some() {
        notes.push("its allocation is left out, so it is allocated anew".to_owned());
    }

    let mut devices = if old["parametersRef"].is_null() {
        of_vendor(vendors::Request::default(), class, notes)?
    } else {
        let given = input.parameters(&old["parametersRef"], &document["metadata"]["namespace"])?;
        if given["kind"] == "ResourceClaimParameters" {
            structured(given, class, notes)?
        } else {
            of_vendor(vendors::request(given)?, class, notes)?
        }
    };
    if let Some((of_class, _)) = input.class_named(class)
        && let Ok(parameters) = input.parameters(&of_class["parametersRef"], &Value::Null)
        && parameters["spec"]["monitor"] == true
    {
        let watcher =
            json!({ "deviceClassName": class, "adminAccess": true, "allocationMode": "All" });
        devices.requests = vec![json!({ "name": "device", "exactly": watcher })];
        notes.push(MONITORS.to_owned());
    }

    let mut spec = json!({ "devices": { "requests": devices.requests } });
    if !devices.config.is_empty() {
        spec["devices"]["config"] = json!(devices.config);
    }
    if is_template {
        spec = json!({ "spec": spec });
        if document["spec"].get("metadata").is_some() {
            spec["metadata"] = metadata(&document["spec"]);
        }
    }
    let metadata = metadata(document);
    Ok(
        json!({ "apiVersion": DEVICE_API, "kind": document["kind"], "metadata": metadata, "spec": spec }),
    )
}

fn check_fields(spec: &Value, notes: &mut Vec<String>) -> Result<(), Problem> {
    for (field, value) in spec.as_object().into_iter().flatten() {
        match field.as_str() {
            "resourceClassName" | "parametersRef" => {}
            "allocationMode" if value == "WaitForFirstConsumer" => {}
            "allocationMode" => notes.push(format!(
                "allocationMode {value} has no equivalent: a claim now waits for its first pod"
            )),
            _ => {
                return Err(Problem::new(
                    format!("spec.{field}"),
                    "a claim had no such field; remove it",
                ));
            }
        }
    }
    Ok(())
}

fn of_vendor(
    wanted: vendors::Request,
    class: &Value,
    notes: &mut Vec<String>,
) -> Result<Devices, ConvertError> {
    notes.extend(wanted.notes);
    let mut request = json!({ "deviceClassName": wanted.class.map_or(class.clone(), Value::from) });
    if let Some(count @ 2..) = wanted.count {
        request["count"] = json!(count);
    }
    for text in &wanted.selectors {
        Selector::new(text)
            .check()
            .map_err(|error| ConvertError::from(error).at("its selector"))?;
    }
    if !wanted.selectors.is_empty() {
        request["selectors"] = wanted.selectors.into_iter().map(cel).collect();
    }
    let config = wanted.config.and_then(|(driver, parameters)| opaque(driver, &parameters));
    Ok(Devices {
        requests: vec![json!({ "name": "device", "exactly": request })],
        config: Vec::from_iter(config),
    })
}

fn structured(
    parameters: &Value,
    class: &Value,
    notes: &mut Vec<String>,
) -> Result<Devices, ConvertError> {
    let mut devices = Devices::default();
    for (driver_index, of_driver) in items(&parameters["driverRequests"]).enumerate() {
        let driver = driver(text(&of_driver["driverName"]));
        devices.config.extend(opaque(&driver, &of_driver["vendorParameters"]));
        for (index, request) in items(&of_driver["requests"]).enumerate() {
            let old = &request["namedResources"]["selector"];
            // YAML reads the selector `true` as a boolean.
            let old = old.as_str().map_or_else(|| old.to_string(), str::to_owned);
            let selector = old_selector::translate(&old, &driver).map_err(|error| {
                let request = format!("driverRequests[{driver_index}].requests[{index}]");
                error.at(format!("its parameters' {request}.namedResources.selector"))
            })?;
            let name = format!("device-{}", devices.requests.len());
            let selectors = [cel(format!("device.driver == {driver:?}")), cel(selector)];
            let exactly = json!({ "deviceClassName": class, "selectors": selectors });
            devices.requests.push(json!({ "name": name, "exactly": exactly }));
            if let Some(config) = opaque(&driver, &request["vendorParameters"]) {
                devices.config.push(json!({ "requests": [name], "opaque": config["opaque"] }));
            }
        }
    }
    if parameters["shareable"] != true {
        notes.push("it was not shareable, and now any claim is".to_owned());
    }
    Ok(devices)
}
