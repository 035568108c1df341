//! Turns documents of `resource.k8s.io/v1alpha2`, and of the drivers of its time, into today's.

mod claims;
mod pods;

use std::{cell::RefCell, collections::BTreeSet};

use serde_json::{Value, json};
use stockman_api::{OLD_DEVICE_API, Object, ResourceClass, ResourceClassParameters, manifest};

use crate::{class, text};

/// What became of one document.
pub struct Converted {
    /// `None` when it is now part of another, or of none.
    pub object: Result<Option<Value>, String>,
    /// What has no equivalent.
    pub notes: Vec<String>,
}

struct Input<'a> {
    documents: &'a [Value],
    /// The places of the parameters that something refers to.
    used: RefCell<BTreeSet<usize>>,
}

/// One for each document. They may refer to each other.
pub fn convert(documents: &[Value]) -> Vec<Converted> {
    let input = Input { documents, used: RefCell::default() };
    let one = |document: &Value| {
        let mut notes = Vec::new();
        let object = input.convert(document, &mut notes);
        let mut seen = BTreeSet::new();
        notes.retain(|note| seen.insert(note.clone()));
        Converted { object, notes }
    };
    let mut all: Vec<Converted> = documents.iter().map(one).collect();
    for (place, own) in all.iter_mut().enumerate() {
        if is_parameters(&documents[place]) && !input.used.borrow().contains(&place) {
            own.notes.push("parameters are now part of a class or claim, and none here refers to these; convert them together".to_owned());
        }
    }
    all
}

fn is_parameters(document: &Value) -> bool {
    ["ClassParameters", "ClaimParameters"].iter().any(|end| text(&document["kind"]).ends_with(end))
}

/// Without what a server set, which was another cluster's.
fn metadata(document: &Value) -> Value {
    let kept = ["name", "generateName", "namespace", "labels", "annotations"].into_iter();
    kept.map(|name| (name, document["metadata"][name].clone()))
        .filter(|(_, value)| !value.is_null())
        .collect()
}

fn read(document: &Value) -> Result<Object, String> {
    let mut plain = document.clone();
    (plain["metadata"], plain["apiVersion"]) = (metadata(document), json!(OLD_DEVICE_API));
    match manifest::documents(vec![plain]) {
        Err(manifest::Error::Invalid { problem, .. }) => {
            Err(problem.to_string().trim_start_matches("spec.").to_owned())
        }
        other => other
            .map_err(|error| error.to_string())?
            .pop()
            .and_then(|own| own.object)
            .ok_or("it cannot be read".to_owned()),
    }
}

impl<'a> Input<'a> {
    /// A document with no namespace is in whichever the others are applied to.
    fn find(&self, kind: &str, name: &Value, namespace: &Value) -> Option<(usize, &'a Value)> {
        self.documents.iter().enumerate().find(|(_, own)| {
            let theirs = &own["metadata"]["namespace"];
            own["kind"] == kind
                && own["metadata"]["name"] == *name
                && (theirs.is_null() || namespace.is_null() || theirs == namespace)
        })
    }

    /// What a reference names: the generated form if there is one, and else the vendor's own.
    fn parameters(&self, reference: &Value, namespace: &Value) -> Result<&'a Value, String> {
        let (kind, name) = (text(&reference["kind"]), &reference["name"]);
        let generated = self.documents.iter().enumerate().find(|(_, own)| {
            let (source, theirs) = (&own["generatedFrom"], &own["metadata"]["namespace"]);
            source["kind"] == kind
                && source["name"] == *name
                && (theirs.is_null() || namespace.is_null() || theirs == namespace)
        });
        let found: Vec<_> = generated.into_iter().chain(self.find(kind, name, namespace)).collect();
        self.used.borrow_mut().extend(found.iter().map(|(place, _)| place));
        let absent = || {
            format!("parametersRef: there is no {kind} {name} in the input; add its file with -f")
        };
        found.first().map(|(_, own)| *own).ok_or_else(absent)
    }

    fn class_named(&self, name: &Value) -> Option<(&'a Value, ResourceClass)> {
        let (_, document) = self.find("ResourceClass", name, &Value::Null)?;
        if let Ok(Object::ResourceClass(class)) = read(document) {
            Some((document, *class))
        } else {
            None
        }
    }

    fn convert(&self, document: &Value, notes: &mut Vec<String>) -> Result<Option<Value>, String> {
        let version = document["apiVersion"].as_str().ok_or("apiVersion: it is missing; add it")?;
        let is_old = [OLD_DEVICE_API, "resource.k8s.io/v1alpha1"].contains(&version);
        match text(&document["kind"]) {
            "ResourceClassParameters" => parameters(document).map(|_| None),
            _ if is_parameters(document) => Ok(None),
            "ResourceClass" if version.starts_with("resource.k8s.io/") => {
                self.class(document, notes).map(Some)
            }
            "ResourceClaim" | "ResourceClaimTemplate" if is_old => {
                self.claim(document, notes).map(Some)
            }
            kind if is_old => {
                notes.push(format!(
                    "a {kind} is made by its driver or by Kubernetes, so it is left out"
                ));
                Ok(None)
            }
            _ if version.starts_with("resource.k8s.io/v1alpha") => {
                Err(format!("apiVersion: only {OLD_DEVICE_API} is converted"))
            }
            _ => self.workload(document, notes).map(Some),
        }
    }

    fn class(&self, document: &Value, notes: &mut Vec<String>) -> Result<Value, String> {
        let Object::ResourceClass(own) = read(document)? else {
            return Err("it is no ResourceClass".to_owned());
        };
        stockman_api::validation::resource_class(&own).map_err(|problem| problem.to_string())?;
        let reference = &document["parametersRef"];
        let given = (!reference.is_null())
            .then(|| self.parameters(reference, &reference["namespace"]))
            .transpose()?;
        let structured = given
            .filter(|own| own["kind"] == "ResourceClassParameters")
            .map(parameters)
            .transpose()?;
        for (field, value) in given.and_then(|own| own["spec"].as_object()).into_iter().flatten() {
            match (field.as_str(), value.as_bool()) {
                (_, Some(false)) => {}
                ("monitor", _) => notes.push("monitor is now a claim's adminAccess, which claims that are converted with this class get".to_owned()),
                _ => notes.push(format!("spec.{field} of its {} has no equivalent, and is left out", text(&reference["kind"]))),
            }
        }
        let driver = class::driver(&own.spec.driver_name);
        for other in structured
            .iter()
            .flat_map(|own| &own.spec.filters)
            .filter(|own| class::driver(&own.driver_name) != driver)
        {
            notes.push(format!(
                "the filter for {} is left out, since the class has only {driver}'s devices",
                other.driver_name
            ));
        }
        notes.extend(
            (own.spec.structured_parameters != Some(true)).then(|| class::UNSTRUCTURED.to_owned()),
        );
        let affinity = "suitableNodes has no equivalent in a DeviceClass. Pods that are converted with it get it as node affinity, and `stockman apply` enforces it for all";
        notes.extend(own.spec.suitable_nodes.as_ref().map(|_| affinity.to_owned()));
        let mut new = class::device_class(&own, structured.as_ref())
            .map_err(|problem| problem.to_string())?;
        own.metadata.annotations.iter().for_each(|all| new["metadata"]["annotations"] = json!(all));
        Ok(new)
    }
}

fn parameters(document: &Value) -> Result<ResourceClassParameters, String> {
    let Object::ResourceClassParameters(own) = read(document)? else {
        return Err("it is no ResourceClassParameters".to_owned());
    };
    class::filters(&own).map_err(|problem| problem.to_string())?;
    Ok(*own)
}
