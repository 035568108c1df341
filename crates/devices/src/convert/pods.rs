//! Pods, and whatever holds a pod's template.

use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{NodeSelector, validation::Problem};

use super::input::Input;
use crate::ConvertError;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Any other document comes back as it is.
pub fn convert(
    input: &Input<'_>,
    document: &Value,
    notes: &mut Vec<String>,
) -> Result<Value, ConvertError> {
    let mut new = document.clone();
    for place in
        ["/spec", "/template/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"]
    {
        if let Some(spec) = new.pointer_mut(place).filter(|spec| spec["resourceClaims"].is_array())
        {
            pod(input, spec, &document["metadata"]["namespace"], notes)?;
        }
    }
    Ok(new)
}

fn pod(
    input: &Input<'_>,
    spec: &mut Value,
    namespace: &Value,
    notes: &mut Vec<String>,
) -> Result<(), ConvertError> {
    let mut suitable = Vec::new();
    for claim in
        spec["resourceClaims"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut)
    {
        let Some(Value::Object(source)) = claim.remove("source") else { continue };
        for (field, kind, path) in [
            ("resourceClaimName", "ResourceClaim", "/spec"),
            ("resourceClaimTemplateName", "ResourceClaimTemplate", "/spec/spec"),
        ] {
            let found = source.get(field).and_then(|name| input.find(kind, name, namespace));
            let class = found.and_then(|(_, document)| {
                input.class_named(&document.pointer(path)?["resourceClassName"])
            });
            suitable.extend(class.and_then(|(_, class)| class.spec.suitable_nodes));
        }
        claim.extend(source);
    }
    suitable.dedup();
    let Some(wanted) = suitable.into_iter().reduce(|all, next| all.and(&next)) else {
        return Ok(());
    };
    let mut place = spec;
    for name in ["affinity", "nodeAffinity", REQUIRED] {
        if !(place.is_object() || place.is_null()) {
            return Err(Problem::new("affinity", "this must be a map").into());
        }
        place = &mut place[name];
    }
    let existing = Option::<NodeSelector>::deserialize(&*place).map_err(ConvertError::Affinity)?;
    *place = json!(existing.map_or(wanted.clone(), |existing| existing.and(&wanted)));
    notes.push("its classes' suitableNodes are now part of its node affinity".to_owned());
    Ok(())
}
