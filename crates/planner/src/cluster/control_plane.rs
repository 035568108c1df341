//! The Cluster's ControlPlaneMachineSet, and that set's one Machine.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Resource, ResourceExt};
use stockman_api::{
    Cluster, ControlPlaneMachineSet, ControlPlaneMachineSetSpec, ControlPlaneMachineTemplate,
    ControlPlaneMeta, ControlPlaneState, ControlPlaneStrategy, ControlPlaneTemplate, Digest, Kind,
    Machine, MachineSpec, Placement, TemplateKind, keys,
    validation::{self, Problem},
};

use crate::{
    Outcome, Verb, Waiting,
    machine::{self, Progress},
    objects::{Managed, count, string_map},
    pass::Pass,
    waiting,
};

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, progress: &Progress) -> Outcome {
    let Some(set) = pass.scope.control_planes.get(keys::CONTROL_PLANE_SET_NAME) else {
        pass.write(Verb::Create, new_set(pass, cluster)?);
        return Err(Waiting::Creating);
    };
    if set.is_deleting() {
        return Err(Waiting::Preparing);
    }
    if !set.is_controlled_by(cluster) {
        let message =
            "it holds a ControlPlaneMachineSet that this Cluster does not own; delete that";
        return Err(Problem::new("metadata.namespace", message).into());
    }
    if set.spec.replicas != cluster.spec.control_plane.replicas {
        let mut restored = set.clone();
        restored.spec.replicas = cluster.spec.control_plane.replicas;
        pass.write(Verb::Update, restored);
    }

    let machines =
        pass.scope.machines.values().filter(|machine| machine::is_control_plane(machine));
    let outcome = keep_one(pass, cluster, set, machines.clone().collect(), progress);
    let mut status = set.status.clone().unwrap_or_default();
    status.observed_generation = set.metadata.generation;
    status.replicas = count(machines.clone());
    status.ready_replicas = count(machines.filter(|machine| progress.is_ready(machine)));
    status.updated_replicas = status.ready_replicas;
    status.unavailable_replicas = set.spec.replicas.saturating_sub(status.ready_replicas);
    let mut available = waiting::condition("Available", &outcome, pass.now);
    available.reason =
        if outcome.is_ok() { "AllReplicasAvailable" } else { "UnavailableReplicas" }.into();
    status.conditions.set(available);
    pass.conclude(Kind::ControlPlaneMachineSet, set, &mut status.conditions, &outcome);
    if set.status.as_ref() != Some(&status) {
        pass.write(
            Verb::UpdateStatus,
            ControlPlaneMachineSet { status: Some(status), ..set.clone() },
        );
    }
    outcome
}

fn keep_one(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    set: &ControlPlaneMachineSet,
    machines: Vec<&Machine>,
    progress: &Progress,
) -> Outcome {
    if !machines.is_empty() {
        for machine in machines.iter().filter(|m| !m.is_controlled_by(set) && !m.is_deleting()) {
            let mut adopted = (*machine).clone();
            adopted.metadata.owner_references =
                set.controller_owner_ref(&()).map(|owner| vec![owner]);
            pass.write(Verb::Update, adopted);
        }
        return Waiting::most_telling(progress.waits(machines));
    }
    if cluster.is_initialized() {
        return Err(Waiting::ControlPlaneLost);
    }
    if let Some(template) = &set.spec.template.machine {
        let name =
            format!("{}-master-{}-0", cluster.name_any(), Digest::of(set.uid_str()).suffix());
        let mut metadata = set.child(name, template.metadata.labels.clone());
        metadata.annotations = Some(template.metadata.annotations.clone());
        let machine = Machine { metadata, spec: template.spec.clone(), status: None };
        pass.write(Verb::Create, machine.with_finalizer(keys::MACHINE_FINALIZER));
    }
    Err(Waiting::Creating)
}

fn new_set(pass: &Pass<'_>, cluster: &Cluster) -> Result<ControlPlaneMachineSet, Problem> {
    let layout = validation::cluster(cluster, &pass.snapshot.sites, &pass.snapshot.releases)?;
    let placement = Placement {
        site: layout.control_plane_site.name_any(),
        machine_type: layout.control_plane_type.name.clone(),
        zone: None,
        subnet: cluster.endpoint().map(|endpoint| endpoint.subnet.clone()),
    };
    let labels = string_map([
        (keys::CLUSTER_LABEL, &cluster.name_any()),
        (keys::ROLE_LABEL, "master"),
        (keys::TYPE_LABEL, "master"),
    ]);
    let template = ControlPlaneMachineTemplate {
        failure_domains: None,
        metadata: ControlPlaneMeta { labels: labels.clone(), annotations: [].into() },
        spec: MachineSpec { provider_spec: placement.to_provider_spec(), ..MachineSpec::default() },
    };
    let set = ControlPlaneMachineSet {
        metadata: cluster.child(keys::CONTROL_PLANE_SET_NAME.to_owned(), labels.clone()),
        spec: ControlPlaneMachineSetSpec {
            replicas: cluster.spec.control_plane.replicas,
            machine_name_prefix: None,
            state: ControlPlaneState::Active,
            strategy: ControlPlaneStrategy::default(),
            selector: LabelSelector { match_labels: Some(labels), ..LabelSelector::default() },
            template: ControlPlaneTemplate {
                machine_type: TemplateKind::Machine,
                machine: Some(template),
            },
        },
        status: None,
    };
    Ok(set.with_finalizer(keys::CONTROL_PLANE_SET_FINALIZER))
}

/// Deleting the set leaves its Machine running: left to the garbage collector, the Machine would
/// be marked for deletion, and that cannot be taken back.
pub fn let_go(pass: &mut Pass<'_>, set: &ControlPlaneMachineSet) {
    let mut owned = pass.scope.machines.values().filter(|m| m.is_controlled_by(set)).peekable();
    if owned.peek().is_none() && set.has_finalizer(keys::CONTROL_PLANE_SET_FINALIZER) {
        pass.write(Verb::Update, set.without_finalizer(keys::CONTROL_PLANE_SET_FINALIZER));
    }
    for machine in owned {
        let mut released = machine.clone();
        released.owner_references_mut().retain(|owner| owner.uid != set.uid_str());
        pass.write(Verb::Update, released);
    }
}
