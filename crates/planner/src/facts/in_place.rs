//! Which machines get a new Kubernetes version where they stand.

use kube::ResourceExt;
use stockman_api::{Machine, Version, keys};

use crate::{Scope, objects::Managed};

/// Returns the version that the Machine's pool upgrades it to in place, if it has another. One that
/// is to be replaced anyway is left as it is.
pub fn in_place_target(scope: &Scope, machine: &Machine) -> Option<Version> {
    scope.pools.get(machine.pool_name()?).filter(|pool| pool.spec.upgrades_in_place())?;
    let wanted = scope.cluster()?.foundation()?.version;
    let resolved_spec = machine.resolved_spec().filter(|resolved| resolved.runs_programs())?;
    if resolved_spec.version? == wanted || machine.is_deleting() {
        return None;
    }
    // A pool moves the version in the template of each set that stays.
    let template = &scope.sets.get(&machine.controller()?.name)?.spec.template.spec.provider_spec;
    let stays =
        template.version() == Some(wanted) && !machine.annotations().contains_key(keys::REPLACE);
    stays.then_some(wanted)
}
