//! An upgrade: the control plane's machines first, and then the version that pools follow.

use kube::ResourceExt;
use stockman_api::{Cluster, ClusterStatus, Machine, Upgrade, Version, validation};

use super::{safeguard, upgrade_checks};
use crate::{Occasion, Outcome, Task, Waiting, facts, pass::Pass, waiting};

fn version_of(machine: &Machine) -> Option<Version> {
    machine.resolved_spec()?.version
}

/// The condition of a cluster that has `autoPatch`.
const PATCHED: &str = "Patched";

/// Returns the version of which control-plane machines are made now, on the way to `target`.
pub fn plan(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    target: Version,
    status: &mut ClusterStatus,
) -> Result<Version, Waiting> {
    let runs = cluster.foundation().map(|foundation| foundation.version);
    let is_idle = runs == Some(target) && cluster.upgrade().is_none();
    if cluster.spec.maintenance.auto_patch && is_idle {
        // Nobody has asked for the patch, so what holds it up does not make the cluster unready.
        let outcome = take_patch(pass, cluster, target, status);
        status.conditions.set(waiting::condition(PATCHED, &outcome, pass.now));
        return Ok(target);
    }
    if !cluster.spec.maintenance.auto_patch {
        status.conditions.remove(PATCHED);
    }
    let step = validation::next_step(cluster, target, &pass.snapshot.releases);
    advance(pass, cluster, step, target, status).map(|()| step)
}

fn take_patch(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    runs: Version,
    status: &mut ClusterStatus,
) -> Outcome {
    let snapshot = pass.snapshot;
    let at_hand =
        snapshot.releases.iter().filter(|release| !snapshot.out_of_reach.contains(release));
    let patches = at_hand.filter(|release| release.minor_name() == runs.minor_name());
    let Some(&patch) = patches.max().filter(|newest| **newest > runs) else { return Ok(()) };
    facts::is_open_for_maintenance(cluster, pass.now)?;
    if facts::is_to_sleep(cluster, pass.now) || !safeguard::has_data(cluster) {
        return Err(Waiting::Preparing);
    }
    advance(pass, cluster, patch, patch, status)
}

/// `Ok` once control-plane machines of that version may be made.
fn advance(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    to: Version,
    target: Version,
    status: &mut ClusterStatus,
) -> Outcome {
    let Some(foundation) = &mut status.foundation else { return Err(Waiting::Preparing) };
    if to == foundation.version {
        status.upgrade = None;
        return Ok(());
    }
    nodes_allow(pass, to)?;
    if !pass.snapshot.fetched.contains_key(&to) {
        return Err(pass.wait_for(
            Task::FetchPrograms(to),
            "fetch the programs",
            Waiting::Fetching(to),
        ));
    }
    if cluster.upgrade().is_none_or(|begun| begun.to != to) && safeguard::has_data(cluster) {
        if cluster.upgrade().is_none() {
            facts::is_unfrozen(cluster, pass.now)?;
            if !upgrade_checks::is_waived(cluster, target) {
                upgrade_checks::pass_all(pass, cluster, to)?;
            }
        }
        safeguard::required(pass, cluster, Occasion::Upgrade(to))?;
    }
    let mut machines =
        facts::control_plane_machines(pass).filter(|machine| machine.resolved_spec().is_some());
    let has_served = machines
        .clone()
        .any(|machine| version_of(machine) == Some(to) && facts::is_serving(pass, machine));
    if cluster.is_external()
        || has_served && machines.all(|machine| version_of(machine) == Some(to))
    {
        foundation.version = to;
        status.upgrade = None;
        return Ok(());
    }
    let reached = cluster.upgrade().map_or(foundation.version, |upgrade| upgrade.reached);
    status.upgrade = Some(Upgrade { to, reached: if has_served { to } else { reached } });
    // The checks and the window are asked only until this is stored, so no machine comes before it.
    if cluster.upgrade().is_none() && safeguard::has_data(cluster) {
        Err(Waiting::Rolling)
    } else {
        Ok(())
    }
}

/// Someone else upgrades its control plane, so only the pools follow.
pub fn follow_external(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    status: &mut ClusterStatus,
) -> Outcome {
    let layout = validation::cluster(cluster, &pass.snapshot.sites, &pass.snapshot.releases)?;
    advance(pass, cluster, layout.version, layout.version, status)
}

fn nodes_allow(pass: &Pass<'_>, to: Version) -> Outcome {
    let workers = pass.scope.machines.values().filter(|machine| !facts::is_control_plane(machine));
    let oldest =
        workers.filter_map(|machine| Some((version_of(machine)?, machine.name_any()))).min();
    match oldest {
        Some((version, name)) if !to.supports_node(version) => {
            Err(Waiting::NodeTooOld { name, version, to })
        }
        _ => Ok(()),
    }
}
