//! Claims and their templates, which now hold what their parameters said.

use serde_json::{Value, json};
use stockman_api::{DEVICE_API, validation};

use super::{Input, metadata};
use crate::{
    Selector,
    class::{cel, driver, opaque},
    items, old_selector, text, vendors,
};

impl Input<'_> {
    pub(super) fn claim(&self, document: &Value, notes: &mut Vec<String>) -> Result<Value, String> {
        let (is_template, namespace) =
            (document["kind"] == "ResourceClaimTemplate", &document["metadata"]["namespace"]);
        let old = if is_template { &document["spec"]["spec"] } else { &document["spec"] };
        let class = &old["resourceClassName"];
        validation::subdomain("resourceClassName", text(class))
            .map_err(|problem| problem.to_string())?;
        for (field, value) in old.as_object().into_iter().flatten() {
            match field.as_str() {
                "resourceClassName" | "parametersRef" => {}
                "allocationMode" if value == "WaitForFirstConsumer" => {}
                "allocationMode" => notes.push(format!(
                    "allocationMode {value} has no equivalent: a claim now waits for its first pod"
                )),
                _ => return Err(format!("spec.{field}: a claim had no such field; remove it")),
            }
        }
        notes.extend(
            document["status"]
                .get("allocation")
                .map(|_| "its allocation is left out, so it is allocated anew".to_owned()),
        );

        let given = (!old["parametersRef"].is_null())
            .then(|| self.parameters(&old["parametersRef"], namespace))
            .transpose()?;
        let (mut requests, config) = match given {
            Some(own) if own["kind"] == "ResourceClaimParameters" => structured(own, class, notes)?,
            Some(own) => of_vendor(vendors::request(own)?, class, notes)?,
            None => of_vendor(vendors::Request::default(), class, notes)?,
        };
        let of_class = self
            .class_named(class)
            .and_then(|(own, _)| self.parameters(&own["parametersRef"], &Value::Null).ok());
        if of_class.is_some_and(|own| own["spec"]["monitor"] == true) {
            let watcher =
                json!({ "deviceClassName": class, "adminAccess": true, "allocationMode": "All" });
            requests = vec![json!({ "name": "device", "exactly": watcher })];
            notes.push("it monitors, so its namespace needs the label resource.kubernetes.io/admin-access=true".to_owned());
        }
        let mut spec = json!({ "devices": { "requests": requests } });
        if !config.is_empty() {
            spec["devices"]["config"] = json!(config);
        }
        if is_template {
            spec = json!({ "spec": spec });
            document["spec"]
                .get("metadata")
                .into_iter()
                .for_each(|_| spec["metadata"] = metadata(&document["spec"]));
        }
        Ok(
            json!({ "apiVersion": DEVICE_API, "kind": document["kind"], "metadata": metadata(document), "spec": spec }),
        )
    }
}

/// Its requests and its configuration.
type Parts = (Vec<Value>, Vec<Value>);

fn of_vendor(
    own: vendors::Request,
    class: &Value,
    notes: &mut Vec<String>,
) -> Result<Parts, String> {
    notes.extend(own.notes);
    let mut request = json!({ "deviceClassName": own.class.map_or(class.clone(), Value::from) });
    own.count
        .filter(|count| *count > 1)
        .into_iter()
        .for_each(|count| request["count"] = json!(count));
    own.selectors.iter().try_for_each(|text| {
        Selector::new(text).check().map_err(|cause| format!("its selector: {cause}"))
    })?;
    if !own.selectors.is_empty() {
        request["selectors"] = own.selectors.into_iter().map(cel).collect();
    }
    let config = own.config.and_then(|(driver, parameters)| opaque(driver, &parameters));
    Ok((vec![json!({ "name": "device", "exactly": request })], Vec::from_iter(config)))
}

fn structured(parameters: &Value, class: &Value, notes: &mut Vec<String>) -> Result<Parts, String> {
    let (mut requests, mut config) = (Vec::new(), Vec::new());
    for (d, of_driver) in items(&parameters["driverRequests"]).enumerate() {
        let driver = driver(text(&of_driver["driverName"]));
        config.extend(opaque(&driver, &of_driver["vendorParameters"]));
        for (r, request) in items(&of_driver["requests"]).enumerate() {
            let (name, old) =
                (format!("device-{}", requests.len()), &request["namedResources"]["selector"]);
            let selector = old_selector::translate(
                &old.as_str().map_or_else(|| old.to_string(), str::to_owned),
                &driver,
            );
            let selector = selector.map_err(|cause| format!("its parameters' driverRequests[{d}].requests[{r}].namedResources.selector: {cause}"))?;
            let selectors = [cel(format!("device.driver == {driver:?}")), cel(selector)];
            requests.push(json!({ "name": name, "exactly": { "deviceClassName": class, "selectors": selectors } }));
            config.extend(
                opaque(&driver, &request["vendorParameters"])
                    .map(|own| json!({ "requests": [name], "opaque": own["opaque"] })),
            );
        }
    }
    notes.extend(
        (parameters["shareable"] != true)
            .then(|| "it was not shareable, and now any claim is".to_owned()),
    );
    Ok((requests, config))
}
