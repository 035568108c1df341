//! Writes a pool's groups as MachineSets, and carries its labels and taints to existing Machines.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use stockman_api::{
    Digest, MachineSet, MachineSetSpec, MachineSpec, MachineTemplate, NodePool, Placement, Taint,
    TemplateMeta, keys,
};

use super::group::{Group, is_marked};
use crate::{
    Verb,
    objects::{Managed, string_map},
    pass::Pass,
};

/// A set's name is also a label's value, which has at most 63 characters. The hash takes six.
const MAX_NAME_PREFIX: usize = 57;

/// A set whose name is not one of these is outdated, so this must give the same name in every
/// release: a change here would replace every machine.
pub fn set_name(pool: &NodePool, placement: &Placement) -> String {
    let Placement {
        site,
        machine_type,
        zone,
        subnet,
        image,
        root_volume,
        spot,
        version,
        node,
        authority: _,
        key_stage: _,
        control_plane: _,
    } = placement;
    let version = version.map(String::from).unwrap_or_default();
    let zone = zone.as_deref().unwrap_or_default();
    let subnet = subnet.as_deref().unwrap_or_default();
    let volume = root_volume.as_ref().map_or(String::new(), |volume| {
        format!("/{}/{}", volume.type_.as_deref().unwrap_or_default(), volume.size_gb)
    });
    let node = if *node == Default::default() {
        String::new()
    } else {
        format!("/{}", Digest::of_json(node))
    };
    let image = image.as_ref().map_or(String::new(), |image| format!("/image/{image}"));
    let spot = if *spot { "/spot" } else { "" };
    let later = format!("{volume}{node}{image}{spot}");
    let hash =
        Digest::of(format!("{site}/{machine_type}/{subnet}/{zone}/{version}{later}")).suffix();
    let readable = format!("{}-{zone}", pool.name_any());

    let prefix = if readable.len() <= MAX_NAME_PREFIX { readable } else { pool.name_any() };
    format!("{prefix}-{hash}")
}

/// Creates the group's MachineSet if it needs one, and otherwise updates it.
pub fn apply(pass: &mut Pass<'_>, pool: &NodePool, cluster: &str, group: &Group<'_>) {
    match (group.set, &group.placement) {
        (None, Some(placement)) if group.replicas > 0 => {
            pass.write(Verb::Create, new_set(pool, cluster, placement, group.replicas));
        }
        _ => update(pass, pool, group),
    }
}

pub fn update(pass: &mut Pass<'_>, pool: &NodePool, group: &Group<'_>) {
    match group.set {
        None => {}
        Some(set) if group.replicas + set.spec.replicas == 0 && group.machines().count() == 0 => {
            pass.delete(set);
        }
        Some(set) => {
            let mut updated = set.clone();
            updated.spec.replicas = group.replicas;
            apply_labels_and_taints(&mut updated.spec.template.spec, pool, false);
            if let Some(version) = group.placement.as_ref().and_then(|placement| placement.version)
            {
                updated.spec.template.spec.provider_spec.set_version(version);
            }
            if updated.spec != set.spec {
                pass.write(Verb::Update, updated);
            }
        }
    }
    // Machines that are leaving get it too, so that a drain that is stuck can be given a deadline.
    for machine in group.machines() {
        let deadline = pool.spec.drain_timeout.as_ref().map(|period| period.0.as_str());
        pass.annotate(machine, keys::DRAIN_TIMEOUT, deadline);
    }
    let [current, outdated] = [false, true].map(|outdated| {
        let mut model = MachineSpec::default();
        apply_labels_and_taints(&mut model, pool, outdated);
        (model.metadata.map(|metadata| metadata.labels), model.taints)
    });
    for &machine in group.members.iter().filter(|_| !pool.is_deleting()) {
        let is_outdated = !group.is_current() || is_marked(machine);
        let (labels, taints) = if is_outdated { &outdated } else { &current };
        let own_labels = machine.spec.metadata.as_ref().map(|metadata| &metadata.labels);
        // After an upgrade in place, its spec names the version that it has come to run.
        let runs = machine
            .resolved_spec()
            .filter(|resolved| resolved.revision_step.is_none())
            .and_then(|resolved| resolved.version);
        let upgraded = runs.filter(|runs| {
            machine.spec.provider_spec.version().is_some_and(|asked| asked != *runs)
        });
        if own_labels != labels.as_ref() || machine.spec.taints != *taints || upgraded.is_some() {
            let mut labelled = machine.clone();
            if let Some(version) = upgraded {
                labelled.spec.provider_spec.set_version(version);
            }
            apply_labels_and_taints(&mut labelled.spec, pool, is_outdated);
            pass.write(Verb::Update, labelled);
        }
    }
}

/// The parts of a Machine that follow its pool in place.
fn apply_labels_and_taints(spec: &mut MachineSpec, pool: &NodePool, outdated: bool) {
    let mut labels = string_map([("node-role.kubernetes.io/worker", "")]);
    labels.extend(pool.spec.labels.clone());
    labels.insert(keys::POOL_LABEL.to_owned(), pool.name_any());
    spec.metadata.get_or_insert_default().labels = labels;
    spec.taints.clone_from(&pool.spec.taints);
    // The taint keeps a pod that is evicted from landing on another Node that is about to go.
    spec.taints.extend(outdated.then(|| Taint {
        key: keys::OUTDATED_TAINT.to_owned(),
        value: None,
        effect: "PreferNoSchedule".to_owned(),
        time_added: None,
    }));
}

pub fn machine_spec(pool: &NodePool, placement: &Placement) -> MachineSpec {
    let mut spec =
        MachineSpec { provider_spec: placement.to_provider_spec(), ..MachineSpec::default() };
    apply_labels_and_taints(&mut spec, pool, false);
    spec
}

pub fn new_set(pool: &NodePool, cluster: &str, placement: &Placement, replicas: u32) -> MachineSet {
    let name = set_name(pool, placement);
    let own_labels =
        string_map([(keys::CLUSTER_LABEL, cluster), (keys::POOL_LABEL, &pool.name_any())]);
    let mut selected = own_labels.clone();
    selected.insert(keys::MACHINE_SET_LABEL.to_owned(), name.clone());
    let mut labels = string_map([(keys::ROLE_LABEL, "worker"), (keys::TYPE_LABEL, "worker")]);
    labels.extend(selected.clone());
    let spec = machine_spec(pool, placement);
    MachineSet {
        metadata: pool.child(name, own_labels),
        spec: MachineSetSpec {
            replicas,
            selector: LabelSelector { match_labels: Some(selected), ..LabelSelector::default() },
            template: MachineTemplate {
                metadata: TemplateMeta { labels, ..TemplateMeta::default() },
                spec,
            },
            ..MachineSetSpec::default()
        },
        status: None,
    }
}
