//! A NodePool, as one MachineSet for each revision and zone.

mod health_check;
mod resize;
mod template;

use kube::ResourceExt;
use stockman_api::{
    Cluster, Kind, Machine, MachineSet, NodePool, NodePoolStatus, Placement, Source, keys,
    validation,
};

use crate::{
    Outcome, Snapshot, Verb, Waiting,
    autoscaler::Decisions,
    departure,
    machine::Progress,
    objects::{Managed, count},
    pass::Pass,
};

pub use resize::{excess, hold_on_replacements};
pub use template::machine_spec;

const SMALL: u32 = 64;

/// One revision in one zone: its MachineSet, if it has one yet, and the size planned for it.
struct Group<'a> {
    set: Option<&'a MachineSet>,
    /// `None` when the group no longer matches the pool.
    placement: Option<Placement>,
    replicas: u32,
    /// How many the autoscaler wants in its zone.
    share: u32,
    /// In the order in which they would leave.
    members: Vec<&'a Machine>,
    leaving: Vec<&'a Machine>,
    /// Of its last `n` members, how many are marked for replacement, and how many may be serving.
    /// Sizes change by one at a time, and counting afresh for each would take minutes.
    last: Vec<Tally>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    marked: u32,
    serving: u32,
}

/// A user has just edited it, and the work that follows is brief.
pub fn is_small_change(pool: &NodePool) -> bool {
    let (seen, has) =
        pool.status.as_ref().map_or((None, 0), |own| (own.observed_generation, own.replicas));
    seen != pool.metadata.generation && has.max(pool.spec.replicas) <= SMALL
}

pub fn plan(pass: &mut Pass<'_>, pool: &NodePool, progress: &Progress, decisions: &Decisions) {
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
        let name = template::set_name(pool, &placement);
        match groups.iter_mut().find(|group| group.set.is_some_and(|set| set.name_any() == name)) {
            Some(group) => group.placement = Some(placement),
            None => groups.push(Group { placement: Some(placement), ..Group::new(None) }),
        }
    }
    for group in &mut groups {
        let share = || pool.scaling()?.zones.get(group.placement.as_ref()?.zone.as_ref()?).copied();
        group.share = share().unwrap_or(0);
    }
    let current = groups.iter().filter(|group| group.is_current());
    status.updated_replicas = count(current.flat_map(|group| &group.members));

    let revision = Some(pool.spec.revision());
    if status.revision != revision {
        status.previous_revision = std::mem::replace(&mut status.revision, revision);
    }

    // The mark decides who leaves, so it is stored before any size changes.
    let members = groups.iter().flat_map(|group| &group.members);
    let strays: Vec<_> =
        members.filter(|own| is_off_its_list(pool, own) && !is_marked(own)).collect();
    if !strays.is_empty() {
        strays
            .iter()
            .for_each(|own| pass.annotate(own, keys::REPLACE, Some("its host is not listed")));
        return Err(Waiting::Rolling);
    }

    // By the target that is stored, and not one that this pass may fail to store.
    let wanted = pool.size().ok_or(Waiting::Creating)?;
    let held = resize::resize(pass, pool, wanted, &mut groups, progress)?;
    for group in &groups {
        template::apply(pass, pool, &cluster.name_any(), group);
    }
    health_check::apply(pass, pool);
    waits.extend(reach_is_usable(pass, pool).err());
    for given_up in groups
        .iter()
        .flat_map(|group| &group.members[..group.members.len() - group.staying().len()])
    {
        waits.extend(progress.loss(given_up).map(|own| own.on_machine(&given_up.name_any())));
    }
    let is_due =
        |group: &Group<'_>| group.members.iter().any(|m| !group.is_current() || is_marked(m));
    if groups.iter().any(is_due) {
        waits.push(held.unwrap_or(Waiting::Rolling));
    } else if status.updated_replicas < wanted.max(status.desired_replicas) {
        waits.push(Waiting::Creating);
    } else if status.updated_replicas > wanted.min(status.desired_replicas) {
        waits.push(Waiting::Removing);
    }
    Waiting::most_telling(waits)
}

/// Until it is, the machines keep what they have, and the pool works on.
fn reach_is_usable(pass: &Pass<'_>, pool: &NodePool) -> Outcome {
    let proxy_and_registries = &pool.spec.node.proxy_and_registries;
    validation::proxy_and_registries("spec.node", proxy_and_registries)?;
    let has_login =
        |name: &String| pass.source(&Source::Secret(name.clone()), &["username", "password"]);
    proxy_and_registries.secrets().try_for_each(|name| has_login(name).map(drop))
}

/// None of these members is to be replaced.
pub fn are_current(pool: &NodePool, placements: &[Placement], members: &[&Machine]) -> bool {
    let sets: Vec<String> = placements.iter().map(|own| template::set_name(pool, own)).collect();
    members
        .iter()
        .all(|own| !is_marked(own) && own.controller().is_some_and(|set| sets.contains(&set.name)))
}

/// For each of a pool's Machines, whether it is to stay as it is.
pub fn is_up_to_date(
    snapshot: &Snapshot,
    cluster: &Cluster,
    pool: &NodePool,
) -> impl Fn(&Machine) -> bool + use<> {
    let placements = validation::node_pool(pool, cluster, &snapshot.sites).ok();
    let sets: Option<Vec<String>> =
        placements.map(|all| all.iter().map(|own| template::set_name(pool, own)).collect());
    move |machine| {
        let is_in =
            |sets: &Vec<String>| machine.controller().is_some_and(|set| sets.contains(&set.name));
        !is_marked(machine) && sets.as_ref().is_none_or(is_in)
    }
}

pub fn is_off_its_list(pool: &NodePool, machine: &Machine) -> bool {
    let listed = &pool.spec.hosts;
    !listed.is_empty() && machine.internal_address().is_some_and(|own| !listed.contains(&own))
}

/// Someone has asked for it to be replaced.
fn is_marked(machine: &Machine) -> bool {
    machine.annotations().get(keys::REPLACE).is_some_and(|value| !value.is_empty())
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
        template::apply(pass, pool, "", group);
    }
}

fn existing_groups<'a>(pass: &Pass<'a>, pool: &NodePool, progress: &Progress) -> Vec<Group<'a>> {
    let group = |set: &'a MachineSet| {
        let owned = pass.controlled_by(set).iter().copied();
        let (leaving, mut members): (Vec<_>, Vec<_>) = owned.partition(|m| m.is_deleting());
        departure::sort(&mut members, set.spec.delete_policy, progress);
        let mut sum = Tally::default();
        let mut last = vec![sum];
        for machine in members.iter().rev() {
            sum.marked += u32::from(is_marked(machine));
            sum.serving += u32::from(progress.may_be_serving(machine));
            last.push(sum);
        }
        Group { members, leaving, last, ..Group::new(Some(set)) }
    };
    pass.scope.sets.values().filter(|set| set.is_controlled_by(pool)).map(group).collect()
}

impl<'a> Group<'a> {
    fn new(set: Option<&'a MachineSet>) -> Self {
        let replicas = set.map_or(0, |set| set.spec.replicas);
        let (members, leaving, last) = Default::default();
        Self { set, placement: None, replicas, share: 0, members, leaving, last }
    }

    fn is_current(&self) -> bool {
        self.placement.is_some()
    }

    fn machines(&self) -> impl Iterator<Item = &'a Machine> {
        self.members.iter().chain(&self.leaving).copied()
    }

    /// The members that the planned size keeps.
    fn staying(&self) -> &[&'a Machine] {
        &self.members[self.members.len().saturating_sub(self.replicas as usize)..]
    }

    fn tally_of_staying(&self) -> Tally {
        self.last.get(self.staying().len()).copied().unwrap_or_default()
    }

    /// The Machine that would go if the group shrank by one. `None` if it is not even made yet.
    fn next_to_leave(&self) -> Option<&'a Machine> {
        self.staying().first().copied().filter(|_| self.staying().len() == self.replicas as usize)
    }
}
