//! A pool's own MachineHealthCheck.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use stockman_api::{
    MachineHealthCheck, MachineHealthCheckSpec, NodePool, UnhealthyCondition, keys,
};

use crate::{
    Verb,
    objects::{Managed, string_map},
    pass::Pass,
};

pub fn apply(pass: &mut Pass<'_>, pool: &NodePool) {
    let repair = &pool.spec.repair;
    let stored = pass.scope.checks.get(&pool.name_any());
    // A user's own check of that name takes its place.
    if stored.is_some_and(|check| !check.is_controlled_by(pool)) {
        return;
    }
    if !repair.enabled {
        if let Some(check) = stored {
            pass.delete(check);
        }
        return;
    }
    let labels = string_map([(keys::POOL_LABEL, &pool.name_any())]);
    let not_ready = |status: &str| UnhealthyCondition {
        type_: "Ready".to_owned(),
        status: status.to_owned(),
        timeout: repair.unhealthy_after.clone(),
    };
    let spec = MachineHealthCheckSpec {
        selector: LabelSelector { match_labels: Some(labels.clone()), match_expressions: None },
        unhealthy_conditions: vec![not_ready("False"), not_ready("Unknown")],
        max_unhealthy: repair.max_unhealthy.clone(),
        node_startup_timeout: repair.startup_timeout.clone(),
        remediation_template: None,
    };
    if stored.is_some_and(|check| {
        check.spec == spec && check.annotations().contains_key(keys::PAUSED) == pool.spec.paused
    }) {
        return;
    }
    let metadata =
        stored.map_or_else(|| pool.child(pool.name_any(), labels), |check| check.metadata.clone());
    let mut check = MachineHealthCheck {
        metadata,
        spec,
        status: stored.and_then(|check| check.status.clone()),
    };
    check.annotations_mut().remove(keys::PAUSED);
    if pool.spec.paused {
        check.annotations_mut().insert(keys::PAUSED.to_owned(), String::new());
    }
    pass.write(if stored.is_some() { Verb::Update } else { Verb::Create }, check);
}
