//! Brings a pool's MachineSets and its health check into line with its spec, and writes its status.

use kube::ResourceExt;
use stockman_api::{Kind, NodePool, NodePoolStatus, Source, keys, validation};

use super::{
    group::{Group, existing_groups, is_marked},
    health_check, in_place, marks, resize, template,
    up_to_date::stands_for,
};
use crate::{
    Outcome, Verb, Waiting,
    machine::Progress,
    objects::{Managed, count},
    pass::Pass,
    plan::ScalingDecisions,
};

/// A pool of up to this many Machines is planned by itself when its user edits it.
const SMALL: u32 = 64;

/// Returns true if a user has just edited the pool, and the work that follows is brief.
pub fn is_small_change(pool: &NodePool) -> bool {
    let (seen, has) = pool
        .status
        .as_ref()
        .map_or((None, 0), |status| (status.observed_generation, status.replicas));
    seen != pool.metadata.generation && has.max(pool.spec.replicas) <= SMALL
}

pub fn plan(
    pass: &mut Pass<'_>,
    pool: &NodePool,
    progress: &Progress,
    decisions: &ScalingDecisions,
) {
    let mut status = pool.status.clone().unwrap_or_default();
    status.observed_generation = pool.metadata.generation;
    status.label_selector = Some(format!("{}={}", keys::POOL_LABEL, pool.name_any()));
    status.autoscaling = decisions.get(&pool.key(Kind::NodePool)).or(pool.scaling()).cloned();
    status.desired_replicas = match (&status.autoscaling, &pool.spec.autoscaling) {
        (Some(scaling), _) => scaling.target,
        (None, Some(_)) => status.desired_replicas,
        (None, None) => pool.spec.replicas,
    };
    let outcome = step(pass, pool, progress, &mut status);
    status.provisioned |= outcome.is_ok();
    pass.conclude(Kind::NodePool, pool, &mut status.conditions, &outcome);
    if pool.status.as_ref() != Some(&status) {
        pass.write(Verb::UpdateStatus, NodePool { status: Some(status), ..pool.clone() });
    }
}

fn step(
    pass: &mut Pass<'_>,
    pool: &NodePool,
    progress: &Progress,
    status: &mut NodePoolStatus,
) -> Outcome {
    pass.can_size_pool(pool)?;
    let mut groups = existing_groups(pass, pool, progress);
    let members = groups.iter().flat_map(|group| &group.members);
    status.ready_replicas = count(members.filter(|machine| progress.is_ready(machine)));
    status.replicas = count(groups.iter().flat_map(Group::machines));
    let mut waits = progress.waits(groups.iter().flat_map(Group::machines));

    if pool.is_deleting() {
        empty(pass, pool, &mut groups);
        return Waiting::most_telling(waits).and(Err(Waiting::Removing));
    }
    let cluster = pass.live_cluster().ok_or(Waiting::NoCluster)?;
    if !pool.has_finalizer(keys::FINALIZER) {
        pass.write(Verb::Update, pool.with_finalizer(keys::FINALIZER));
        return Err(Waiting::Creating);
    }
    let placements = validation::node_pool(pool, cluster, &pass.snapshot.sites)?;
    if !cluster.foundation().ok_or(Waiting::Preparing)?.version.is_named(&cluster.spec.version) {
        waits.push(Waiting::ControlPlaneFirst);
    }
    for placement in placements {
        let is_for_it =
            |group: &&mut Group<'_>| group.set.is_some_and(|set| stands_for(pool, set, &placement));
        let mut has_set = false;
        for group in groups.iter_mut().filter(is_for_it) {
            group.placement = Some(placement.clone());
            has_set = true;
        }
        if !has_set {
            groups.push(Group { placement: Some(placement), ..Group::new(None) });
        }
    }
    for group in &mut groups {
        let share = || pool.scaling()?.zones.get(group.placement.as_ref()?.zone.as_ref()?).copied();
        group.share = share().unwrap_or(0);
    }
    let current = groups.iter().filter(|group| group.is_current());
    status.updated_replicas = count(current.flat_map(|group| {
        group.members.iter().filter(move |machine| !in_place::is_pending(group, machine))
    }));

    let revision = Some(pool.spec.revision());
    if status.revision != revision {
        status.previous_revision = std::mem::replace(&mut status.revision, revision);
    }

    marks::apply(pass, cluster, pool, &groups, progress)?;

    // This goes by the stored target, and not by one that this pass may fail to store.
    let wanted = pool.size().ok_or(Waiting::Creating)?;
    let held = resize::resize(pass, pool, wanted, &mut groups, progress)?;
    for group in &groups {
        template::apply(pass, pool, &cluster.name_any(), group);
    }
    health_check::apply(pass, pool);
    waits.extend(proxy_and_registries_are_usable(pass, pool).err());
    for given_up in groups
        .iter()
        .flat_map(|group| &group.members[..group.members.len() - group.staying().len()])
    {
        waits.extend(progress.loss(given_up).map(|loss| loss.on_machine(&given_up.name_any())));
    }
    let is_due = |group: &Group<'_>| {
        group.members.iter().any(|machine| !group.is_current() || is_marked(machine))
    };
    if groups.iter().any(is_due) {
        waits.push(held.unwrap_or(Waiting::Rolling));
    } else if let Some(upgrading) = in_place::wait(pass, pool, &groups) {
        waits.push(upgrading);
    } else if status.updated_replicas < wanted.max(status.desired_replicas) {
        waits.push(Waiting::Creating);
    } else if status.updated_replicas > wanted.min(status.desired_replicas) {
        waits.push(Waiting::Removing);
    }
    Waiting::most_telling(waits)
}

/// While these settings are not usable, the machines keep what they have, and the pool works on.
fn proxy_and_registries_are_usable(pass: &Pass<'_>, pool: &NodePool) -> Outcome {
    let proxy_and_registries = &pool.spec.node.proxy_and_registries;
    validation::proxy_and_registries("spec.node", proxy_and_registries)?;
    let has_login =
        |name: &String| pass.source(&Source::Secret(name.clone()), &["username", "password"]);
    proxy_and_registries.secrets().try_for_each(|name| has_login(name).map(drop))
}

/// The pool stays until its last Machine has drained and gone.
fn empty(pass: &mut Pass<'_>, pool: &NodePool, groups: &mut [Group<'_>]) {
    // `kubectl delete --cascade=orphan` asks for the MachineSets to be kept.
    if pool.has_finalizer("orphan") {
        return;
    }
    if groups.is_empty() && pool.has_finalizer(keys::FINALIZER) {
        pass.write(Verb::Update, pool.without_finalizer(keys::FINALIZER));
    }
    for group in groups {
        group.members.iter().for_each(|machine| pass.delete(*machine));
        group.replicas = 0;
        template::update(pass, pool, group);
    }
}
