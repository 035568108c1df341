//! The calls that make up each write and task, in order, and what each leaves in the snapshot.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{Fault, FaultKind, Instance, MachineId, Object, ScopeKey, keys};
use stockman_planner::{
    ManagedNodeFields, MemberListReading, NodeReading, Pod, PodListing, Scope, Task, Verb,
    Workload, Write,
};
use stockman_state::Event;

use super::{
    infrastructure,
    runtime::Written,
    world::{Parting, Switch, World},
};

/// What made a reboot safe, such as etcd's quorum, is not relied on for longer than this.
const REBOOT_DECISION_LASTS: SignedDuration = SignedDuration::from_secs(5);

pub async fn write(world: &impl World, write: Write) -> Written {
    let key = write.object.key();
    let report = |fault: Option<&Fault>| {
        let (object, step) = (key.to_string(), format!("{:?}", write.verb));
        let fault = fault.map(ToString::to_string);
        world.report(&key.scope, Event { at: world.now(), object, step, fault });
    };
    let sent = world.send(&write).await;
    if let (Verb::Create, Object::Machine(machine), Ok(None) | Err(_)) =
        (write.verb, &write.object, &sent)
    {
        world.state().update_scope_at(&key.scope, |scope| scope.may_have_created(machine));
    }
    match sent {
        Ok(Some(reply)) => {
            if matches!(write.verb, Verb::Create | Verb::Delete) {
                report(None);
            }
            // An unchanged version means that the object is gone, or that nothing was to change.
            let changed = reply.meta().resource_version != write.object.meta().resource_version;
            world.state().wrote(reply);
            if changed { Written::Done } else { Written::Overtaken }
        }
        Ok(None) => Written::Overtaken,
        Err(fault) => {
            report(Some(&fault));
            world.state().update_scope_at(&key.scope, |scope| {
                scope.note_setback(format!("write {key}"), &fault, world.now())
            });
            if fault.kind == FaultKind::Throttled { Written::Throttled } else { Written::Failed }
        }
    }
}

/// Performs a task that [`stockman_state::State::begin`] has marked, and records how it went.
/// True if it worked.
pub async fn attempt(world: &impl World, key: &ScopeKey, task: Task) -> bool {
    let (subject, step) = (task.subject(), task.step());
    let object = match &task {
        Task::ChangeMembers { change, .. } => format!("etcd: {change:?}"),
        Task::BackUp { policy, folder, .. }
        | Task::ExpireBackups { policy, folder, .. }
        | Task::EraseBackups { policy, folder, .. } => format!("backuppolicy/{policy} {folder}"),
        Task::VerifyBackup { policy, backup, .. } => format!("backuppolicy/{policy} {backup}"),
        Task::SweepInstance { site, instance } => {
            format!("site/{site} machine/{}", instance.owner.machine.name)
        }
        Task::ListCredentials { policy, .. } | Task::ListBackups { policy } => {
            format!("backuppolicy/{policy}")
        }
        Task::SweepInfrastructure { site, cluster } => format!("site/{site} cluster {cluster}"),
        Task::DiscardAddonObject(object) => object.to_string(),
        Task::MarkUnreadable { key, .. } => key.to_string(),
        Task::Evict(pod) | Task::EndPod(pod) => format!("pod/{}/{}", pod.namespace, pod.name),
        _ => task
            .machine()
            .map_or("cluster".to_owned(), |machine| format!("machine/{}", machine.name)),
    };
    let routine = matches!(
        task,
        Task::ListPods { .. }
            | Task::ListBackups { .. }
            | Task::Keep { .. }
            | Task::PruneIssuers { .. }
            | Task::KeepAddon { .. }
            | Task::SurveyAddon { .. }
            | Task::SurveyUpgrade(_)
            | Task::ReadAgentLog { .. }
            | Task::ReadNode { .. }
            | Task::LookUpInstance { .. }
            | Task::ReadMemberList { .. }
    );
    let routine = routine || infrastructure::is_only_a_check(world, &task);
    let result = perform(world, key, task).await;
    let is_news = world.state().finish(key, subject, &result, world.now());
    let is_worth_telling = if result.is_ok() { !routine } else { is_news };
    if is_worth_telling {
        let (step, fault) = (step.to_string(), result.as_ref().err().map(ToString::to_string));
        world.report(key, Event { at: world.now(), object, step, fault });
    }
    result.is_ok()
}

async fn perform(world: &impl World, key: &ScopeKey, task: Task) -> Result<(), Fault> {
    match task {
        Task::CreateInstance { machine, cluster, resolved_spec } => {
            let site = resolved_spec.site.clone();
            // Should the reply be lost, what was known before says nothing any more.
            world.state().update_unscoped(|fleet| fleet.forget_absence(&machine.uid));
            let created = world.create_instance(&machine, cluster, *resolved_spec).await;
            created.and(look_up(world, &site, &machine).await)
        }
        Task::TakeOverServer { ref machine, ref site, .. } => {
            let taken = world.provide(key, task.clone()).await;
            taken.and(look_up(world, site, machine).await)
        }
        Task::LookUpInstance { machine, site } => look_up(world, &site, &machine).await,
        Task::StartInstance { site, instance } => {
            let machine = &instance.owner.machine;
            world
                .state()
                .update_scope(&machine.namespace, |scope| scope.stopped.remove(&machine.uid));
            switch(world, &site, &instance, Switch::Start).await
        }
        Task::StopInstance { site, instance } => {
            switch(world, &site, &instance, Switch::Stop).await?;
            let machine = instance.owner.machine;
            world
                .state()
                .update_scope(&machine.namespace, |scope| scope.stopped.insert(machine.uid));
            Ok(())
        }
        Task::RebootInstance { site, instance } => reboot(world, &site, &instance).await,
        Task::DeleteInstance { site, instance } => {
            switch(world, &site, &instance, Switch::Delete).await?;
            world.state().deleted(&site, &instance.owner.machine);
            Ok(())
        }
        Task::AdoptInstance { site, instance } => {
            switch(world, &site, &instance, Switch::Adopt).await
        }
        Task::ReleaseInstance { site, instance } => {
            switch(world, &site, &instance, Switch::Release).await
        }
        Task::SweepInstance { site, instance } => sweep(world, &site, &instance).await,
        Task::KeepInfrastructure { site, cluster, wanted } => {
            infrastructure::keep(world, site, cluster, wanted).await
        }
        Task::DeleteInfrastructure { site, cluster } => {
            infrastructure::part_with(world, key, site, cluster, Parting::Delete).await
        }
        Task::ReleaseInfrastructure { site, cluster } => {
            infrastructure::part_with(world, key, site, cluster, Parting::Release).await
        }
        Task::SweepInfrastructure { site, cluster } => {
            infrastructure::sweep(world, site, cluster).await
        }
        Task::MarkUnreadable { key: ref object, ref condition } => {
            world.provide(key, task.clone()).await?;
            // Without this, every pass would write it again until the watch had caught up.
            world.state().update_scope_at(key, |scope| {
                if let Some(unreadable) = scope.unreadable.get_mut(object) {
                    unreadable.says = Some(condition.message.clone());
                }
            });
            Ok(())
        }
        other => perform_in_cluster(world, key, other).await,
    }
}

async fn perform_in_cluster(world: &impl World, key: &ScopeKey, task: Task) -> Result<(), Fault> {
    let Some(namespace) = key.namespace() else { return world.provide(key, task).await };
    match task {
        Task::ReadMemberList { via, restore_generation } => {
            read_member_list(world, namespace, &via, restore_generation).await
        }
        Task::ChangeMembers { via, expected, change } => {
            // Whether or not a reply comes, what was known before says nothing any more.
            let before =
                world.state().update_scope(namespace, |scope| scope.member_list.take()).flatten();
            let (first, before) = via.first().zip(before).ok_or_else(no_contact)?;
            let changed = world.change_members(first, expected, change).await;
            if changed.is_ok() {
                world
                    .state()
                    .update_scope(namespace, |scope| scope.etcd_upkeep.note(change, world.now()));
            }
            changed.and(read_member_list(world, namespace, &via, before.restore_generation).await)
        }
        Task::ForgetNode { machine, provider_id } => {
            world.delete_node(&machine, provider_id.as_ref()).await
        }
        Task::UpdateNode { machine, node, resource_version, from, to } => {
            // A listing from before a cordon cannot show that the Node is empty.
            let is_closing = |fields: &ManagedNodeFields| {
                fields.taints.iter().any(|taint| taint.key == keys::CLOSING_TAINT)
            };
            if from.cordoned != to.cordoned || is_closing(&from) != is_closing(&to) {
                world.state().update_scope(namespace, |scope| scope.pods.remove(&machine.uid));
            }
            let updated =
                world.update_node(namespace, &node, &resource_version, &from, &to).await?;
            world.state().update_scope(namespace, |scope| {
                if let Workload::Seen(nodes) = &mut scope.workload
                    && let Some(held) = nodes
                        .get_mut(&node)
                        .filter(|held| held.resource_version == resource_version)
                {
                    *held = updated;
                }
            });
            Ok(())
        }
        Task::ReadNode { machine, node } => {
            let at = world.now();
            let conditions = world.read_node(namespace, &node).await?.map(|node| node.conditions);
            world.state().update_scope(namespace, |scope| {
                if scope.machines.contains_key(&machine.name) {
                    scope.node_readings.insert(machine.uid, NodeReading { at, conditions });
                }
            });
            Ok(())
        }
        Task::ListPods { machine } => {
            let (pods, at) = (world.list_pods(&machine).await?, world.now());
            world.state().update_scope(namespace, |scope| {
                let listing = PodListing::new(at, pods, scope.pods.get(&machine.uid));
                scope.pods.insert(machine.uid, listing)
            });
            Ok(())
        }
        Task::DiscardAddonObject(ref object) => {
            world.provide(key, task.clone()).await?;
            world.state().update_scope(namespace, |scope| scope.discarded.insert(object.clone()));
            Ok(())
        }
        Task::Evict(pod) => {
            world.evict(namespace, &pod).await.map(|()| note_leaving(world, namespace, &pod))
        }
        Task::EndPod(pod) => {
            world.delete_pod(namespace, &pod).await.map(|()| note_leaving(world, namespace, &pod))
        }
        Task::ReleaseWithNode { machine } => release(world, &machine).await,
        other => world.provide(key, other).await,
    }
}

fn no_contact() -> Fault {
    Fault::transient("no control-plane machine is in touch")
}

async fn read_member_list(
    world: &impl World,
    namespace: &str,
    via: &[MachineId],
    restore_generation: u32,
) -> Result<(), Fault> {
    let mut found = Err(no_contact());
    for agent in via {
        // A late reply describes the past, so its age counts from the question.
        let at = world.now();
        found = world.read_member_list(agent).await.map(|member_list| MemberListReading {
            at,
            restore_generation,
            member_list: member_list.bounded(),
        });
        if found.is_ok() {
            break;
        }
    }
    world.state().update_scope(namespace, |scope| scope.member_list = found.as_ref().ok().cloned());
    found.map(drop)
}

async fn look_up(world: &impl World, site: &str, machine: &MachineId) -> Result<(), Fault> {
    let found = world.look_up(site, machine).await?;
    world.state().looked_up(site, machine, found, world.now());
    Ok(())
}

/// Ends with a look-up, so that the next pass sees what really happened.
async fn switch(
    world: &impl World,
    site: &str,
    instance: &Instance,
    switch: Switch,
) -> Result<(), Fault> {
    let switched = world.switch(site, instance, switch).await;
    switched.and(look_up(world, site, &instance.owner.machine).await)
}

/// A lagging listing may still show the boot that an earlier reboot has ended.
async fn reboot(world: &impl World, site: &str, instance: &Instance) -> Result<(), Fault> {
    let decided = world.now();
    let found = world.look_up(site, &instance.owner.machine).await?;
    if world.now().duration_since(decided).abs() > REBOOT_DECISION_LASTS {
        return Err(Fault::transient("the provider took too long to answer"));
    }
    if found.contains(instance) {
        return switch(world, site, instance, Switch::Reboot).await;
    }
    world.state().looked_up(site, &instance.owner.machine, found, world.now());
    Ok(())
}

async fn sweep(world: &impl World, site: &str, instance: &Instance) -> Result<(), Fault> {
    let machine = &instance.owner.machine;
    if world.machine_exists(machine).await? {
        return Err(Fault::transient("its Machine exists after all"));
    }
    // It may have been given up since it was listed.
    let found = world.look_up(site, machine).await?;
    if found
        .iter()
        .all(|now| (&now.provider_id, &now.owner) != (&instance.provider_id, &instance.owner))
    {
        world.state().looked_up(site, machine, found, world.now());
        return Ok(());
    }
    let is_in_sight = |scope: Arc<Scope>| matches!(scope.workload, Workload::Seen(_));
    if world.state().scope(&machine.namespace).is_some_and(is_in_sight) {
        world.delete_node(machine, Some(&instance.provider_id)).await?;
    }
    switch(world, site, instance, Switch::Delete).await
}

/// The next listing says when its grace period ends. Until then it is not asked to leave again.
fn note_leaving(world: &impl World, namespace: &str, pod: &Pod) {
    world.state().update_scope(namespace, |scope| {
        let listed = scope.pods.values_mut().flat_map(|listing| &mut listing.pods);
        listed
            .filter(|listed| listed.uid == pod.uid)
            .for_each(|listed| listed.deadline = Some(Timestamp::MAX));
    });
}

async fn release(world: &impl World, machine: &MachineId) -> Result<(), Fault> {
    let read = || world.state().scope(&machine.namespace)?.machine(machine).cloned();
    let Some(stored) = read() else { return Ok(()) };
    world.delete_node(machine, stored.spec.provider_id.as_ref()).await?;
    // It is read again, since its status may have been written meanwhile.
    let mut released = read().unwrap_or(stored);
    released.finalizers_mut().retain(|finalizer| finalizer != keys::MACHINE_FINALIZER);
    match write(world, Write { verb: Verb::Update, object: released.into() }).await {
        Written::Done | Written::Overtaken => Ok(()),
        Written::Failed | Written::Throttled => {
            Err(Fault::transient("the store did not take the write"))
        }
    }
}
