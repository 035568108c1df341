//! An upgrade: the control plane's machines first, and then the version that pools follow.

use kube::ResourceExt;
use stockman_api::{Cluster, ClusterStatus, Machine, Upgrade, Version, validation};

use super::safeguard;
use crate::{Occasion, Outcome, Task, Waiting, facts, pass::Pass};

fn version_of(machine: &Machine) -> Option<Version> {
    machine.resolved_spec()?.version
}

/// `Ok` once control-plane machines of that version may be made.
pub fn advance(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    to: Version,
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
    Ok(())
}

/// Someone else upgrades its control plane, so only the pools follow.
pub fn follow_external(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    status: &mut ClusterStatus,
) -> Outcome {
    let layout = validation::cluster(cluster, &pass.snapshot.sites, &pass.snapshot.releases)?;
    advance(pass, cluster, layout.version, status)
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
