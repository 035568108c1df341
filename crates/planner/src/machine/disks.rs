//! A persistent volume that lives on a machine's disk keeps that machine, unless the user waives it.

use kube::ResourceExt;
use stockman_api::{Machine, keys};

use crate::{Outcome, Scope, Volume, Waiting, Workload, objects::Managed, pass::Pass};

/// The first volume that would go with it.
pub fn loses(scope: &Scope, machine: &Machine) -> Option<Waiting> {
    let Workload::Seen(nodes) = &scope.workload else { return None };
    let (name, volumes) = (machine.node_name()?, &scope.contents.as_ref()?.volumes);
    // The selector of a volume whose Node was deleted still names its host.
    let labels = nodes.get(name).map(|node| &node.shape.labels);
    let is_on_it = |volume: &Volume| {
        let terms = volume.nodes.node_selector_terms.iter();
        let mut rules =
            terms.flat_map(|term| term.match_expressions.iter().chain(&term.match_fields));
        let hostname = labels.and_then(|own| own.get("kubernetes.io/hostname"));
        let is_named = |value: &String| value == name || Some(value) == hostname;
        rules.any(|rule| rule.operator == "In" && rule.values.iter().any(is_named))
            || volume.is_local && labels.is_some_and(|labels| volume.nodes.matches(name, labels))
    };
    let mut all = volumes.iter().filter(|(_, volume)| is_on_it(volume));
    let (volume, claim) =
        all.find_map(|(name, volume)| Some((name.clone(), volume.holds.clone()?)))?;
    (!is_waived(scope, machine)).then_some(Waiting::HoldsVolume { volume, claim })
}

fn is_waived(scope: &Scope, machine: &Machine) -> bool {
    let pool = machine.labels().get(keys::POOL_LABEL).and_then(|name| scope.pools.get(name));
    machine.annotations().get(keys::DISCARD_VOLUMES).is_some_and(|value| value != "false")
        || pool.is_some_and(|pool| pool.spec.discard_volumes)
}

/// Asked before a Machine is deleted, since that cannot be taken back, and again before its instance is.
pub fn may_go(pass: &Pass<'_>, machine: &Machine) -> Outcome {
    let Some(admission) = machine.admission().filter(|_| machine.node_name().is_some()) else {
        return Ok(());
    };
    let is_lost =
        pass.inventory(&admission.site).is_ok_and(|own| own.absent.contains(machine.uid_str()));
    if is_lost || pass.live_cluster().is_none() || is_waived(pass.scope, machine) {
        return Ok(());
    }
    pass.nodes()?;
    pass.scope.contents.as_ref().ok_or(Waiting::ListingVolumes)?;
    loses(pass.scope, machine).map_or(Ok(()), Err)
}
