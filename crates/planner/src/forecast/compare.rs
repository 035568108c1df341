//! Turns the Machines before and after a forecast into changes, each with the field that caused it.

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{
    Cluster, Kind, Machine, NodePool, Placement, ScopeKey, Taint, keys, validation,
};

use super::change::{AFTER_A_DRAIN, Action, Change};
use crate::{
    Scope, Snapshot, Waiting, facts, local_volumes::LocalVolumes, machine, objects::Managed,
    pass::Pass, revision,
};

const VERSION: &str = "spec.version";
const UPGRADE_IN_PLACE: &str = "spec.version, after a drain";
const HIBERNATION: &str = "spec.hibernation";
const IS_DELETED: &str = "is deleted";
const MAX_AGE: &str = "spec.maxAge";

fn is_the_clusters(fields: &[&str]) -> bool {
    matches!(fields, [only] if only.starts_with(VERSION) || only.starts_with(HIBERNATION))
}

/// For a Machine that stays.
fn hibernation_change(before: &Scope, after: &Scope) -> Option<&'static str> {
    match [before, after].map(|scope| scope.cluster().is_some_and(Cluster::is_hibernating)) {
        [false, true] => Some("spec.hibernation (it stops)"),
        [true, false] => Some("spec.hibernation (it starts)"),
        _ => None,
    }
}

fn is_too_old(machine: &Machine, pool: &NodePool, now: Timestamp) -> bool {
    let limit = validation::budget(pool).ok().and_then(|budget| budget.max_age);
    limit.is_some() && machine.creation_timestamp().map(|made| now.duration_since(made.0)) > limit
}

/// `asked` is the namespace with the manifests applied and nothing done about them yet.
pub fn compare(before: &Scope, asked: &Scope, after: &Scope, now: Timestamp) -> Vec<Change> {
    let survivor = |scope: &Scope, machine: &Machine| {
        let namesake = scope.machines.get(&machine.name_any());
        namesake
            .filter(|other| other.machine_uid() == machine.machine_uid() && !other.is_deleting())
            .cloned()
    };
    let is_new = |machine: &&Machine| !machine.is_deleting() && survivor(before, machine).is_none();
    let mut created: Vec<&Machine> = after.machines.values().filter(is_new).collect();

    let mut changes = Vec::new();
    let disks = LocalVolumes::new(asked);
    for old in before.machines.values().filter(|machine| !machine.is_deleting()) {
        let pool = pool_of(asked, old);
        if let Some(kept) = survivor(after, old) {
            let mut fields = changed_in_place(old, &kept, pool.is_some());
            fields.extend(pool_of(before, old).zip(pool).into_iter().flat_map(followed_in_place));
            let version =
                |machine: &Machine| machine.resolved_spec().and_then(|resolved| resolved.version);
            let is_upgraded = version(old).is_some() && version(old) != version(&kept);
            fields.extend(is_upgraded.then_some(UPGRADE_IN_PLACE));
            fields.extend(hibernation_change(before, after));
            if !fields.is_empty() {
                let machine_key = Some(old.key(Kind::Machine).to_string())
                    .filter(|_| pool.is_none() && !is_the_clusters(&fields));
                let change = describe(Action::Update, Some(old), old, asked, fields);
                let held = pool.filter(|_| is_upgraded).and_then(|pool| held(asked, pool, now));
                changes.push(Change { cause: machine_key.unwrap_or(change.cause), held, ..change });
            }
            continue;
        }
        let mut fields = pool.map(|pool| outdated_by(old, pool)).unwrap_or_default();
        fields.extend(outdated_by_cluster(old, after));
        if fields.is_empty() && pool.is_some_and(|pool| is_too_old(old, pool, now)) {
            fields.push(MAX_AGE);
        }
        let zone = |machine: &Machine| placement(machine).and_then(|placement| placement.zone);
        let siblings = (0..created.len())
            .filter(|&index| !fields.is_empty() && pool_of(asked, created[index]) == pool)
            .filter(|&index| {
                facts::is_control_plane(created[index]) == facts::is_control_plane(old)
            });
        let successor = siblings.min_by_key(|&index| zone(created[index]) != zone(old));
        let change = match successor.map(|index| created.remove(index)) {
            Some(new) => Change {
                held: pool.map_or_else(|| frozen(asked, now), |pool| held(asked, pool, now)),
                ..describe(Action::Replace, Some(old), new, asked, fields)
            },
            None if asked.cluster().is_some_and(Managed::is_deleting) => Change {
                cause: asked
                    .cluster()
                    .map_or_else(String::new, |own| own.key(Kind::Cluster).to_string()),
                ..describe(Action::Delete, Some(old), old, asked, vec![IS_DELETED])
            },
            None if after.cluster().is_some_and(Cluster::is_hibernating) => {
                describe(Action::Delete, Some(old), old, asked, vec![HIBERNATION])
            }
            None if pool.is_some_and(Managed::is_deleting) || survivor(asked, old).is_none() => {
                describe(Action::Delete, Some(old), old, asked, vec![IS_DELETED])
            }
            None if facts::is_control_plane(old) => {
                describe(Action::Delete, Some(old), old, asked, vec!["spec.controlPlane.replicas"])
            }
            None => describe(Action::Delete, Some(old), old, asked, vec!["spec.replicas"]),
        };
        let loss = disks.loses(old).map(|waiting| waiting.to_string());
        changes.push(Change { held: loss.or(change.held), ..change });
    }
    for new in created {
        let field = match (facts::is_control_plane(new), new.controller()) {
            (true, _) => "spec.controlPlane",
            (false, Some(_)) => "spec.replicas",
            (false, None) => "spec",
        };
        changes.push(describe(Action::Create, None, new, asked, vec![field]));
    }
    changes
}

/// Each Machine that stays, and whose agent or programs are still to be updated.
pub fn add_revisions(asked: &Snapshot, namespace: &str, now: Timestamp, changes: &mut Vec<Change>) {
    let Some(pass) = Pass::new(asked, &ScopeKey::namespaced(namespace), now) else { return };
    let Some(cluster) = pass.live_cluster() else { return };
    let mut pending = Vec::new();
    for (candidate, held) in revision::pending(&pass) {
        // `compare` has listed it.
        if candidate.upgrade_to.is_some() {
            continue;
        }
        let drain = if candidate.needs_drain() { AFTER_A_DRAIN } else { "" };
        let field = format!("revision ({}{drain})", candidate.changes().join(", "));
        pending.push((candidate.machine, field, held));
    }
    for (machine, held) in machine::kubelet_restart::pending(&pass) {
        pending.push((machine, "certificates (the kubelet restarts)".to_owned(), held));
    }
    for (machine, field, held) in pending {
        let name = Some(machine.name_any());
        match changes.iter_mut().find(|change| change.machine == name) {
            Some(change) if change.action == Action::Update => change.fields.push(field),
            Some(_) => {}
            None => changes.push(Change {
                cause: cluster.key(Kind::Cluster).to_string(),
                held: held.map(|held| held.to_string()),
                ..describe(Action::Update, Some(machine), machine, pass.scope, vec![&field])
            }),
        }
    }
}

fn pool_of<'a>(scope: &'a Scope, machine: &Machine) -> Option<&'a NodePool> {
    scope.pools.get(machine.labels().get(keys::POOL_LABEL)?)
}

fn placement(machine: &Machine) -> Option<Placement> {
    Placement::parse(&machine.spec.provider_spec)?.ok()
}

fn describe(
    action: Action,
    old: Option<&Machine>,
    result: &Machine,
    asked: &Scope,
    fields: Vec<&str>,
) -> Change {
    let cause = match (pool_of(asked, result), asked.cluster(), result.controller()) {
        (_, Some(cluster), _) if is_the_clusters(&fields) => cluster.key(Kind::Cluster).to_string(),
        (Some(pool), ..) => pool.key(Kind::NodePool).to_string(),
        (_, Some(cluster), _) if facts::is_control_plane(result) => {
            cluster.key(Kind::Cluster).to_string()
        }
        (.., Some(owner)) => format!("{}/{}", owner.kind.to_lowercase(), owner.name),
        _ => result.key(Kind::Machine).to_string(),
    };
    let resolved_spec = result.resolved_spec();
    Change {
        namespace: result.namespace().unwrap_or_default(),
        action,
        machine: old.map(ResourceExt::name_any),
        machine_type: resolved_spec
            .as_ref()
            .map(|resolved| resolved.machine_type.name.clone())
            .unwrap_or_default(),
        zone: resolved_spec.map(|resolved_spec| resolved_spec.zone.clone()).unwrap_or_default(),
        cause,
        fields: fields.into_iter().map(str::to_owned).collect(),
        held: None,
    }
}

fn changed_in_place(old: &Machine, new: &Machine, pooled: bool) -> Vec<&'static str> {
    let taints = |machine: &Machine| -> Vec<Taint> {
        machine
            .spec
            .taints
            .iter()
            .filter(|taint| taint.key != keys::OUTDATED_TAINT)
            .cloned()
            .collect()
    };
    let deadline = |machine: &Machine| machine.annotations().get(keys::DRAIN_TIMEOUT).cloned();
    let differences = [
        (
            old.spec.metadata != new.spec.metadata,
            if pooled { "spec.labels" } else { "spec.metadata" },
        ),
        (taints(old) != taints(new), "spec.taints"),
        (deadline(old) != deadline(new), "spec.drainTimeout"),
    ];
    differences.into_iter().filter_map(|(differs, field)| differs.then_some(field)).collect()
}

/// Returns the changed fields of a pool that a Machine's agent takes up without a replacement.
fn followed_in_place((old, new): (&NodePool, &NodePool)) -> Vec<&'static str> {
    let before = &old.spec.node.proxy_and_registries;
    let after = &new.spec.node.proxy_and_registries;
    let differences = [
        (old.spec.security_group != new.spec.security_group, "spec.securityGroup"),
        (before.registries != after.registries, "spec.node.registries"),
        (before.trusted_cas != after.trusted_cas, "spec.node.trustedCAs"),
        (before.proxy != after.proxy, "spec.node.proxy"),
        (before.ssh_keys != after.ssh_keys, "spec.node.sshKeys"),
    ];
    differences.into_iter().filter_map(|(differs, field)| differs.then_some(field)).collect()
}

/// Returns the pool's fields that the Machine no longer matches.
fn outdated_by(machine: &Machine, pool: &NodePool) -> Vec<&'static str> {
    let Some(placed) = placement(machine) else { return Vec::new() };
    let spec = &pool.spec;
    let before = pool.status.as_ref().and_then(|status| status.revision.as_ref());
    let mark = machine.annotations().get(keys::REPLACE);
    let moved = match &spec.subnet {
        Some(subnet) => placed.subnet.as_ref() != Some(subnet),
        None => before.is_some_and(|before| before.subnet.is_some()),
    };
    let causes = [
        (placed.machine_type != spec.machine_type, "spec.machineType"),
        (moved, "spec.subnet"),
        (placed.image != spec.image, "spec.image"),
        (placed.node.kubelet != spec.node.boot.kubelet, "spec.node.kubelet"),
        (placed.node.sysctls != spec.node.boot.sysctls, "spec.node.sysctls"),
        (placed.node.files != spec.node.boot.files, "spec.node.files"),
        (placed.node.commands != spec.node.boot.commands, "spec.node.commands"),
        (placed.root_volume != spec.root_volume, "spec.rootVolume"),
        (placed.spot != spec.spot, "spec.spot"),
        (
            !spec.zones.is_empty() && placed.zone.is_some_and(|zone| !spec.zones.contains(&zone)),
            "spec.zones",
        ),
        (crate::pool::is_on_unlisted_host(pool, machine), "spec.hosts"),
        (mark.is_some_and(|cause| cause != crate::pool::TOO_OLD), keys::REPLACE),
        (mark.is_some_and(|cause| cause == crate::pool::TOO_OLD), MAX_AGE),
    ];
    causes.into_iter().filter_map(|(applies, field)| applies.then_some(field)).collect()
}

/// The Cluster's fields that the Machine no longer matches, now that all is done.
fn outdated_by_cluster(machine: &Machine, after: &Scope) -> Vec<&'static str> {
    let (Some(placed), Some(cluster)) = (placement(machine), after.cluster()) else {
        return Vec::new();
    };
    let template = after.control_planes.values().find_map(|set| set.spec.template.machine.as_ref());
    let wanted = template.filter(|_| facts::is_control_plane(machine));
    let wanted = wanted.and_then(|template| Placement::parse(&template.spec.provider_spec)?.ok());
    let wanted = wanted.as_ref().unwrap_or(&placed);
    let old = &placed.control_plane;
    let new = &wanted.control_plane;
    let versions = placed.version.zip(cluster.foundation().map(|foundation| foundation.version));
    let causes = [
        (versions.is_some_and(|(runs, asked)| runs != asked), VERSION),
        (placed.machine_type != wanted.machine_type, "spec.controlPlane.machineType"),
        (placed.authority != wanted.authority, "spec.certificates.authority"),
        (placed.key_stage != wanted.key_stage, "spec.certificates.keys"),
        (old.extra_args != new.extra_args, "spec.controlPlane.extraArgs"),
        (old.feature_gates != new.feature_gates, "spec.controlPlane.featureGates"),
        (old.certificate_names != new.certificate_names, "spec.controlPlane.certificateNames"),
        (old.audit_policy != new.audit_policy, "spec.controlPlane.auditPolicy"),
        (
            old.admission_configuration != new.admission_configuration,
            "spec.controlPlane.admissionConfiguration",
        ),
    ];
    causes.into_iter().filter_map(|(applies, field)| applies.then_some(field)).collect()
}

fn frozen(asked: &Scope, now: Timestamp) -> Option<String> {
    Some(facts::is_unfrozen(asked.cluster()?, now).err()?.to_string())
}

fn held(asked: &Scope, pool: &NodePool, now: Timestamp) -> Option<String> {
    let budget = validation::budget(pool).ok()?;
    crate::pool::hold_on_replacements(asked.cluster(), pool, &budget, now)
        .map(|waiting: Waiting| waiting.to_string())
}
