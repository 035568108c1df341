//! A Cluster: its foundation, credentials and programs, then its control plane.

use kube::ResourceExt;
use stockman_api::{
    Cluster, ClusterStatus, Condition, Foundation, Kind, Machine, keys, validation::Problem,
};

use super::{
    addons, control_plane, foundation, hibernation, infrastructure, issuers, key_rotation, leak,
    load_balancers, metrics, namespace, namespace_restore, restore, revival, rotation, services,
    teardown, upgrade,
};
use crate::{
    Addons, Outcome, Task, Verb, Waiting, Workload, backups, cost, facts,
    machine::{self, Progress},
    objects::{Managed, count},
    pass::Pass,
    revision, template,
};

pub fn plan(pass: &mut Pass<'_>, progress: &Progress) {
    // A cluster that is going, or not there yet, holds no turn.
    pass.plan.revisions = Some(Default::default());
    for cluster in pass.scope.clusters.values() {
        let mut status = cluster.status.clone().unwrap_or_default();
        status.observed_generation = cluster.metadata.generation;
        let outcome = match pass.cluster {
            Some(first) if first.cluster_uid() != cluster.cluster_uid() => {
                surplus(pass, cluster, first)
            }
            _ => step(pass, cluster, progress, &mut status),
        };
        let outcome =
            match pass.live_cluster().filter(|live| live.cluster_uid() == cluster.cluster_uid()) {
                Some(_) => template::follow(pass, cluster, outcome, &mut status),
                None => outcome,
            };
        status.site = Some(cluster.spec.site.clone()).filter(|site| !site.is_empty());
        status.provisioned |= outcome.is_ok();
        pass.conclude(Kind::Cluster, cluster, &mut status.conditions, &outcome);
        if cluster.status.as_ref() != Some(&status) {
            pass.write(Verb::UpdateStatus, Cluster { status: Some(status), ..cluster.clone() });
        }
    }
    teardown::sweep_credentials(pass);
}

fn step<'a>(
    pass: &mut Pass<'a>,
    cluster: &'a Cluster,
    progress: &Progress,
    status: &mut ClusterStatus,
) -> Outcome {
    let workers = pass
        .scope
        .machines
        .values()
        .filter(|machine| !machine.is_deleting() && !facts::is_control_plane(machine));
    status.nodes = count(workers.clone());
    status.ready_nodes = count(workers.filter(|machine| progress.is_ready(machine)));

    status.cost = cost::of_cluster(pass.snapshot, pass.scope);

    if cluster.is_deleting() {
        hibernation::is_awake_for_backup(pass, status)?;
        return teardown::teardown(pass, cluster, progress);
    }
    if !cluster.has_finalizer(keys::FINALIZER) {
        pass.write(Verb::Update, cluster.with_finalizer(keys::FINALIZER));
        return Err(Waiting::Preparing);
    }
    let protected = namespace::protect_as_asked(pass, cluster);
    if let Some(asked) = cluster.requested_restore().filter(|asked| asked.mode.makes_cluster()) {
        return revival::plan(pass, cluster, asked, status);
    }
    let foundation = foundation::stored_or_draft(pass, cluster, status)?;
    let is_reachable = infrastructure::keep(pass, cluster);
    let prepared = prepare(pass, cluster, foundation);
    // A cluster that runs already does not stop being ready because a download fails.
    if !cluster.is_initialized() || prepared == Err(Waiting::CredentialsLost) {
        prepared.clone()?;
    }
    let administrators = super::admin_users::plan(pass, cluster, status);
    let users_addons = administrators.and(addons::plan(pass, cluster, status));
    machine::volume_guard::record_losses(pass, &mut status.lost_with_volumes);
    if cluster.is_external() {
        revision::plan(pass, progress, true, status);
        status.initialized |= pass.nodes().is_ok();
        // Its agents need rights there, without which they start no pod on the built-in network.
        let rights = if cluster.has_built_in_network() {
            has_its_core_addons(pass, cluster, status)
        } else {
            Ok(())
        };
        return prepared
            .and(upgrade::follow_external(pass, cluster, status))
            .and(pass.nodes().map(drop))
            .and(rights)
            .and(protected)
            .and(users_addons);
    }
    services::plan(pass, cluster);
    let balanced = load_balancers::plan(pass, cluster, status);
    let has_metrics = metrics::plan(pass, status);
    if foundation.has_several_pod_ranges()
        && pass.nodes().is_ok_and(|all| all.values().any(|node| !node.has_pod_range))
    {
        pass.start(Task::AssignPodRanges);
    }
    let [set_follows, machines_follow] = control_plane::plan(pass, cluster, progress, status);
    let steps = [
        set_follows,
        machines_follow,
        restore::plan(pass, cluster, status),
        namespace_restore::plan(pass, cluster, status),
        rotation::plan(pass, cluster, status),
        key_rotation::plan(pass, cluster, status),
        clients_are_limited_as_asked(pass, cluster),
    ];
    let rests = |step: &Outcome| {
        let waiting = step.as_ref().err().map(Waiting::root);
        matches!(
            waiting,
            None | Some(
                Waiting::OnDelete
                    | Waiting::AgentFirst
                    | Waiting::UpgradeBlocked { .. }
                    | Waiting::Frozen(_)
            )
        )
    };
    let is_at_rest = steps.iter().all(rests);
    revision::plan(pass, progress, is_at_rest, status);
    let issuers_are_pruned = issuers::prune(pass, cluster);
    let leak = leak::plan(pass, cluster, issuers_are_pruned, status);

    let is_awake = hibernation::begin_or_end(pass, cluster, is_at_rest && leak.is_ok(), status);
    if let Some(verified) = backups::cluster_condition(pass, cluster) {
        status.conditions.set(verified);
    }
    if let Workload::Seen(_) = pass.scope.workload {
        status.initialized = true;
    }
    // Whenever agents may be updated, they get the rights that the new ones need.
    let core_addons = if is_at_rest { has_its_core_addons(pass, cluster, status) } else { Ok(()) };
    let outcomes = [is_reachable].into_iter().chain(steps).chain([leak, is_awake]);
    Waiting::most_telling(outcomes.filter_map(Result::err))?;
    core_addons.and(has_metrics).and(protected).and(balanced).and(users_addons)
}

fn has_its_core_addons(pass: &mut Pass<'_>, cluster: &Cluster, status: &ClusterStatus) -> Outcome {
    let addons = Addons { restore_generation: cluster.restore_generation() };
    match &pass.scope.workload {
        Workload::Seen(_) if pass.scope.addons == Some(addons) => Ok(()),
        Workload::Seen(_) => {
            let step =
                if cluster.is_external() { "give agents their rights" } else { "install DNS" };
            match pass.wait_for(Task::InstallAddons(addons), step, Waiting::Preparing) {
                Waiting::Preparing if status.conditions.holds(Condition::READY) => Ok(()),
                waiting => Err(waiting),
            }
        }
        Workload::Unreachable(cause) => Err(Waiting::ClusterUnreachable(cause.clone())),
        Workload::NotTried => Err(Waiting::ControlPlaneStarting),
    }
}

fn clients_are_limited_as_asked(pass: &Pass<'_>, cluster: &Cluster) -> Outcome {
    let asked = cluster.allowed_clients();
    let lags = |machine: &&Machine| {
        let heard = pass.scope.agents.get(machine.machine_uid());
        heard.is_some_and(|heard| heard.report.clients != asked)
    };
    let lagging = facts::control_plane_machines(pass).find(lags);
    lagging.map_or(Ok(()), |machine| Err(Waiting::Filtering.on_machine(&machine.name_any())))
}

fn prepare(pass: &mut Pass<'_>, cluster: &Cluster, foundation: &Foundation) -> Outcome {
    let mut waits = Vec::new();
    let lacking = !pass.scope.credentials.contains(cluster.cluster_uid());
    if let Some(secret) = cluster.spec.kubeconfig_secret.clone().filter(|_| lacking) {
        let task = Task::ReadKubeconfig { uid: cluster.cluster_uid().clone(), secret };
        waits.push(pass.wait_for(task, "use the kubeconfig", Waiting::Preparing));
    } else if lacking {
        // New authorities would lock out every machine that trusts the old ones.
        if cluster.is_initialized() || cluster.restore().is_some() {
            return Err(Waiting::CredentialsLost);
        }
        let task = Task::CreateCredentials {
            cluster: cluster.name_any(),
            uid: cluster.cluster_uid().clone(),
        };
        waits.push(pass.wait_for(task, "store the credentials", Waiting::Preparing));
    }
    let in_use =
        pass.scope.machines.values().filter_map(|machine| machine.resolved_spec()?.version);
    let mut needed = [foundation.version].into_iter().chain(in_use);
    if let Some(version) = needed.find(|version| !pass.snapshot.fetched.contains_key(version)) {
        let task = Task::FetchPrograms(version);
        waits.push(pass.wait_for(task, "fetch the programs", Waiting::Fetching(version)));
    }
    Waiting::most_telling(waits)
}

fn surplus(pass: &mut Pass<'_>, cluster: &Cluster, first: &Cluster) -> Outcome {
    if cluster.has_finalizer(keys::FINALIZER) {
        pass.write(Verb::Update, cluster.without_finalizer(keys::FINALIZER));
    }
    let message =
        format!("it holds Cluster {} already; use a namespace for each", first.name_any());
    Err(Problem::new("metadata.namespace", message).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{Task, fixtures::*};

    #[test]
    fn anothers_cluster_is_given_agents_rights_only_if_it_uses_the_built_in_network() {
        for built_in in [true, false] {
            let mut fleet = Fleet::new();
            let spec = json!({ "kubeconfigSecret": "access", "network": { "builtIn": built_in } });
            fleet.add(cluster(json!({ "spec": spec })));
            let tasks = fleet.plan(NAMESPACE).tasks;
            assert_eq!(tasks.iter().any(|task| matches!(task, Task::InstallAddons(_))), built_in);
        }
    }
}
