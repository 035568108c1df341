//! Turns documents of `resource.k8s.io/v1alpha2`, and of the drivers of its time, into today's.

mod claims;
mod classes;
mod input;
mod pods;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use input::Input;
use serde_json::Value;
use stockman_api::{OLD_DEVICE_API, validation::Problem};

use crate::{ConvertError, text};

/// What became of one document.
pub struct Converted {
    /// It is `None` when the document is now part of another, or is left out.
    pub object: Result<Option<Value>, ConvertError>,
    /// They say what has no equivalent.
    pub notes: Vec<String>,
}

const UNUSED: &str = "parameters are now part of a class or claim, and none here refers to these; \
    convert them together";

/// Returns one result for each document. The documents may refer to each other.
pub fn convert(documents: &[Value]) -> Vec<Converted> {
    let input = Input::new(documents);
    let mut all = Vec::new();
    for document in documents {
        let mut notes = Vec::new();
        let object = convert_one(&input, document, &mut notes);
        let mut seen = BTreeSet::new();
        notes.retain(|note| seen.insert(note.clone()));
        all.push(Converted { object, notes });
    }
    for (index, converted) in all.iter_mut().enumerate() {
        if is_parameters(&documents[index]) && !input.is_used(index) {
            converted.notes.push(UNUSED.to_owned());
        }
    }
    all
}

fn is_parameters(document: &Value) -> bool {
    ["ClassParameters", "ClaimParameters"].iter().any(|end| text(&document["kind"]).ends_with(end))
}

fn convert_one(
    input: &Input<'_>,
    document: &Value,
    notes: &mut Vec<String>,
) -> Result<Option<Value>, ConvertError> {
    let Some(version) = document["apiVersion"].as_str() else {
        return Err(Problem::new("apiVersion", "it is missing; add it").into());
    };
    let is_old = [OLD_DEVICE_API, "resource.k8s.io/v1alpha1"].contains(&version);
    match text(&document["kind"]) {
        "ResourceClassParameters" => classes::parameters(document).map(|_| None),
        _ if is_parameters(document) => Ok(None),
        "ResourceClass" if version.starts_with("resource.k8s.io/") => {
            classes::convert(input, document, notes).map(Some)
        }
        "ResourceClaim" | "ResourceClaimTemplate" if is_old => {
            claims::convert(input, document, notes).map(Some)
        }
        kind if is_old => {
            notes.push(format!(
                "a {kind} is made by its driver or by Kubernetes, so it is left out"
            ));
            Ok(None)
        }
        _ if version.starts_with("resource.k8s.io/v1alpha") => Err(ConvertError::OtherVersion),
        _ => pods::convert(input, document, notes).map(Some),
    }
}
