//! Pods, and whatever holds a pod's template.

use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::NodeSelector;

use super::Input;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

impl Input<'_> {
    /// Any other document comes back as it is.
    pub(super) fn workload(
        &self,
        document: &Value,
        notes: &mut Vec<String>,
    ) -> Result<Value, String> {
        let mut new = document.clone();
        for place in [
            "/spec",
            "/template/spec",
            "/spec/template/spec",
            "/spec/jobTemplate/spec/template/spec",
        ] {
            if let Some(spec) =
                new.pointer_mut(place).filter(|spec| spec["resourceClaims"].is_array())
            {
                self.pod(spec, &document["metadata"]["namespace"], notes)?;
            }
        }
        Ok(new)
    }

    fn pod(
        &self,
        spec: &mut Value,
        namespace: &Value,
        notes: &mut Vec<String>,
    ) -> Result<(), String> {
        let mut suitable = Vec::new();
        for claim in spec["resourceClaims"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
        {
            let Some(Value::Object(source)) = claim.remove("source") else { continue };
            for (field, kind, path) in [
                ("resourceClaimName", "ResourceClaim", "/spec"),
                ("resourceClaimTemplateName", "ResourceClaimTemplate", "/spec/spec"),
            ] {
                let found = source.get(field).and_then(|name| self.find(kind, name, namespace));
                let class = found.and_then(|(_, own)| {
                    self.class_named(&own.pointer(path)?["resourceClassName"])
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
                return Err("affinity: this must be a map".to_owned());
            }
            place = &mut place[name];
        }
        let own = Option::<NodeSelector>::deserialize(&*place)
            .map_err(|error| format!("nodeAffinity: {error}"))?;
        *place = json!(own.map_or(wanted.clone(), |own| own.and(&wanted)));
        notes.push("its classes' suitableNodes are now part of its node affinity".to_owned());
        Ok(())
    }
}
