//! The labels and taints that a pool may put on its Nodes.

use super::{Problem, names};
use crate::{NodePoolSpec, StringMap, Taint, keys};

/// Kubernetes sets and removes such taints as a Node's state changes, and Stockman has its own.
const RESERVED_TAINTS: [(&str, &str); 3] = [
    ("node.kubernetes.io/", "Kubernetes"),
    ("node.cloudprovider.kubernetes.io/", "Kubernetes"),
    ("stockman.dev/", "Stockman"),
];

pub fn of_pool(spec: &NodePoolSpec) -> Result<(), Problem> {
    names::labels("spec.labels", &spec.labels)?;
    refuse_labels("spec.labels", &spec.labels, &keys::KUBELET_LABELS)?;
    refuse_labels("spec.labels", &spec.labels, &[keys::SIMULATED_LABEL])?;
    taints("spec.taints", &spec.taints)?;
    taints("spec.startupTaints", &spec.startup_taints)?;
    let is_lasting = |taint: &Taint| spec.taints.iter().any(|other| other.id() == taint.id());
    match spec.startup_taints.iter().position(is_lasting) {
        Some(index) => Err(Problem::new(
            format!("spec.startupTaints[{index}]"),
            "spec.taints has it too, and would put it back; remove one",
        )),
        None => Ok(()),
    }
}

pub fn refuse_labels(field: &str, labels: &StringMap, reserved: &[&str]) -> Result<(), Problem> {
    match reserved.iter().find(|key| labels.contains_key(**key)) {
        Some(key) => Err(Problem::new(field, format!("the kubelet sets {key} itself; remove it"))),
        None => Ok(()),
    }
}

fn taints(field: &str, taints: &[Taint]) -> Result<(), Problem> {
    names::taints(field, taints)?;
    for (index, Taint { key, .. }) in taints.iter().enumerate() {
        if let Some((_, owner)) = RESERVED_TAINTS.iter().find(|(prefix, _)| key.starts_with(prefix))
        {
            let message = format!("{owner} sets and removes {key} itself; use a key of your own");
            return Err(Problem::new(format!("{field}[{index}]"), message));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_kubelet_or_kubernetes_sets_is_refused_and_a_users_own_is_not() {
        let taint = |key: &str| json!([{ "key": key, "effect": "NoSchedule" }]);
        for (mut spec, field) in [
            (json!({ "labels": { "kubernetes.io/hostname": "same" } }), Some("spec.labels")),
            (json!({ "labels": { "kubernetes.io/arch": "arm64" } }), Some("spec.labels")),
            (
                json!({ "taints": taint("node.kubernetes.io/unschedulable") }),
                Some("spec.taints[0]"),
            ),
            (
                json!({ "startupTaints": taint("stockman.dev/joining") }),
                Some("spec.startupTaints[0]"),
            ),
            (
                json!({ "startupTaints": taint("a"), "taints": taint("a") }),
                Some("spec.startupTaints[0]"),
            ),
            (
                json!({ "labels": { "node-role.kubernetes.io/web": "" }, "startupTaints": taint("node.cilium.io/agent-not-ready") }),
                None,
            ),
        ] {
            spec["machineType"] = json!("small");
            let problem = of_pool(&serde_json::from_value(spec.clone()).unwrap()).err();
            assert_eq!(problem.as_ref().map(|problem| &*problem.field), field, "{spec}");
        }
    }
}
