//! Keeps the Cluster's ControlPlaneMachineSet at the size and the template that the Cluster asks for.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Resource, ResourceExt};
use stockman_api::{
    Cluster, ClusterStatus, ControlPlaneMachineSet, ControlPlaneMachineSetSpec,
    ControlPlaneMachineTemplate, ControlPlaneMeta, ControlPlaneState, ControlPlaneStrategy,
    ControlPlaneTemplate, Kind, MachineSpec, Placement, Stamp, TemplateKind, keys,
    validation::{self, Problem},
};

use super::upgrade;
use crate::{
    Outcome, Verb, Waiting, control_plane, facts,
    machine::Progress,
    objects::{Managed, string_map},
    pass::Pass,
};

/// Returns whether the set follows the Cluster, and whether its machines follow the set. A change that
/// is held back must not hide that they are busy.
pub fn plan(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    progress: &Progress,
    status: &mut ClusterStatus,
) -> [Outcome; 2] {
    let mut follows = Ok(());
    let runs = keep_set(pass, cluster, status, &mut follows)
        .and_then(|set| control_plane::plan_own(pass, cluster, set, progress));
    [follows, runs]
}

/// Returns the set, once its machines can be planned. `follows` gets what keeps it from changing.
fn keep_set<'a>(
    pass: &mut Pass<'a>,
    cluster: &Cluster,
    status: &mut ClusterStatus,
    follows: &mut Outcome,
) -> Result<&'a ControlPlaneMachineSet, Waiting> {
    if let Some(unreadable) = pass.unreadable(Kind::ControlPlaneMachineSet) {
        return Err(unreadable);
    }
    let placement = placement(pass, cluster, status);
    let is_supplied = cluster.spec.control_plane.supplied_set;
    let Some(set) = pass.scope.control_planes.get(keys::CONTROL_PLANE_SET_NAME) else {
        if is_supplied {
            return placement.and(Err(Waiting::NoSuppliedSet));
        }
        pass.write(Verb::Create, new_set(cluster, &placement?));
        return Err(Waiting::Creating);
    };
    if set.is_deleting() {
        return Err(Waiting::Preparing);
    }
    pass.can_read_children(set)?;
    if is_supplied {
        check_supplied(pass, cluster, set)?;
    }
    if is_supplied && set.controller().is_none() {
        let mut owned = set.with_finalizer(keys::CONTROL_PLANE_SET_FINALIZER);
        owned.owner_references_mut().extend(cluster.controller_owner_ref(&()));
        pass.write(Verb::Update, owned);
        return Err(Waiting::Preparing);
    }
    if !set.is_controlled_by(cluster) {
        let message =
            "it holds a ControlPlaneMachineSet that this Cluster does not own; delete that";
        return Err(Problem::new("metadata.namespace", message).into());
    }
    // A change that cannot be made leaves the set as it was, and it goes on healing.
    *follows = placement.and_then(|placement| {
        let mut wanted = set.clone();
        wanted.spec.replicas = cluster.spec.control_plane.replicas;
        if let Some(template) = &mut wanted.spec.template.machine {
            match placement.version.zip(placement.authority).filter(|_| is_supplied) {
                Some((version, authority)) => {
                    let Placement { key_stage, control_plane: settings, .. } = placement;
                    Stamp { version, authority, key_stage, settings }
                        .put_on(&mut template.spec.provider_spec)
                }
                None => template.spec.provider_spec = placement.to_provider_spec(),
            }
        }
        if wanted.spec == set.spec {
            return Ok(());
        }
        if wanted.spec.template != set.spec.template
            && cluster.is_founded()
            && cluster.upgrade().is_none()
        {
            facts::is_unfrozen(cluster, pass.now)?;
        }
        pass.write(Verb::Update, wanted);
        Err(Waiting::Rolling)
    });
    // Machines without the stamp would pass for another controller's.
    let template = set.spec.template.machine.as_ref();
    if is_supplied
        && template.is_none_or(|template| Stamp::of(&template.spec.provider_spec).is_none())
    {
        return Err(Waiting::Rolling);
    }
    Ok(set)
}

fn check_supplied(
    pass: &Pass<'_>,
    cluster: &Cluster,
    set: &ControlPlaneMachineSet,
) -> Result<(), Problem> {
    let template = set.spec.template.machine.as_ref();
    if template.is_none_or(|template| facts::native_site(pass, &template.spec).is_none()) {
        let message =
            "the set's providerSpec is not for the cloud of this Cluster's Site; correct it";
        return Err(Problem::new("spec.controlPlane.suppliedSet", message));
    }
    if set.spec.state == ControlPlaneState::Inactive {
        return Err(Problem::new(
            "spec.controlPlane.suppliedSet",
            "the set is Inactive; make it Active",
        ));
    }
    if set.controller().is_none() && set.spec.replicas != cluster.spec.control_plane.replicas {
        let message = format!("the set has {}; make them agree", set.spec.replicas);
        return Err(Problem::new("spec.controlPlane.replicas", message));
    }
    Ok(())
}

fn placement(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    status: &mut ClusterStatus,
) -> Result<Placement, Waiting> {
    let layout = validation::cluster(cluster, &pass.snapshot.sites, &pass.snapshot.releases)?;
    let version = upgrade::plan(pass, cluster, layout.version, status)?;
    let endpoint = cluster.endpoint().ok_or(Waiting::Preparing)?;
    Ok(Placement {
        site: endpoint.site.clone(),
        machine_type: layout.control_plane_type.name,
        subnet: Some(endpoint.subnet.clone()),
        version: Some(version),
        authority: Some(cluster.trusted_authority()),
        key_stage: cluster.key_stage(),
        control_plane: cluster.spec.control_plane.settings.clone(),
        ..Placement::default()
    })
}

fn new_set(cluster: &Cluster, placement: &Placement) -> ControlPlaneMachineSet {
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
    set.with_finalizer(keys::CONTROL_PLANE_SET_FINALIZER)
}
