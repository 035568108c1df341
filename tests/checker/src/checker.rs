//! Hands each action of a trace to the invariants that it could break.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{Machine, MachineUid, Object, ResolvedSpec, Role};

use crate::{
    Action, Facts, Server, Violation, budget, control_plane, data, hibernation, infrastructure,
    recovery, revisions, sets,
    violation::{Verdict, require},
};

/// Twice what the manager keeps of one text, to allow for the words around it.
const LONGEST_MESSAGE: usize = 2048;

#[derive(Default)]
pub struct Checker {
    /// The first violation that was found.
    pub violation: Option<Violation>,
    /// The Machines to which something really happened, by uid.
    harmed: BTreeSet<MachineUid>,
    /// When the manager may last have been acting on old news.
    last_hindered: Option<Timestamp>,
    /// The time of the present turn, and of the one before.
    turns: (Timestamp, Timestamp),
    budget: budget::Budget,
    control_plane: control_plane::ControlPlane,
    data: data::Data,
    hibernation: hibernation::Hibernation,
    recovery: recovery::Recovery,
    revisions: revisions::Revisions,
    sets: sets::Sets,
}

impl Checker {
    pub fn observe(&mut self, facts: &Facts<'_>, action: Action<'_>) {
        let verdict = self.judge(facts, action);
        self.violation = self.violation.take().or(verdict.err());
    }

    /// Ends a run, given what is still wrong and how many writes its last hour saw.
    pub fn conclude(&mut self, unsettled: Option<Violation>, idle_writes: u64) {
        let idle =
            require(idle_writes == 0, 8, || format!("a settled fleet caused {idle_writes} writes"));
        self.violation = self.violation.take().or(unsettled).or(idle.err());
    }

    /// A call that hangs, or a cache that lags, reaches into the next turn.
    fn was_hindered(&self) -> bool {
        self.last_hindered.is_some_and(|at| at >= self.turns.1)
    }

    fn judge(&mut self, facts: &Facts<'_>, action: Action<'_>) -> Verdict {
        if facts.now != self.turns.0 {
            self.turns = (facts.now, self.turns.0);
        }
        if facts.hindrances.calls_hang || facts.hindrances.caches_lag {
            self.last_hindered = Some(facts.now);
        }
        match action {
            Action::WorldChanged => {
                self.sets.look(facts, self.was_hindered());
                self.hibernation.look(facts, self.was_hindered());
                self.budget.look(facts);
                self.data.look(facts);
                self.recovery.look(facts)?;
                // When its provider and its Node both say so, nobody can tell it from a lost one.
                let seems_lost = |server: &&Server<'_>| {
                    server.is_hidden && facts.node_of(server).is_some_and(|node| !node.is_ready)
                };
                let lost = facts.servers.iter().filter(seems_lost);
                self.harmed.extend(lost.map(|server| server.instance.owner.machine.uid.clone()));
                return self.control_plane.look(facts, self.turns.1);
            }
            Action::Disturbance => self.budget.note_cause(facts.now),
            Action::Harm(uid) => {
                self.harmed.insert(uid.clone());
                self.control_plane.note_harm(facts, uid);
            }
            Action::UserDeletesWorker => self.budget.note_loss(),
            Action::UserBringsBack => {
                let (violation, mut recovery) =
                    (self.violation.take(), std::mem::take(&mut self.recovery));
                recovery.brings_back();
                *self = Self {
                    violation,
                    recovery,
                    data: std::mem::take(&mut self.data),
                    ..Self::default()
                };
            }
            Action::Rotates => return recovery::rotates(facts),
            Action::OverwritesVolumes => return recovery::overwrites_volumes(facts),
            Action::OverwritesNamespace(restore) => {
                return self.recovery.overwrites_namespace(facts, restore);
            }
            Action::StartsNamespace(restore) => self.recovery.starts_namespace(restore),
            Action::ManagerCreates(Object::Machine(machine)) => {
                return self.sets.creates(facts, machine);
            }
            Action::ManagerCreates(object) | Action::ManagerUpdates(object) => {
                return self.writes(facts, object);
            }
            Action::ManagerDeletes(Object::Machine(machine)) => {
                return self.deletes(facts, machine);
            }
            Action::ManagerDeletes(_) => {}
            Action::PoolTargetMoved { rose } => return self.budget.target_moved(facts, rose),
            Action::CreatesInstance { machine_uid, resolved_spec } => {
                infrastructure::creates_instance(facts)?;
                return creates_instance(facts, machine_uid, resolved_spec);
            }
            Action::DeletesInfrastructure(owner) => return infrastructure::deletes(facts, owner),
            Action::DeletesInstance(server) => {
                let server = &facts.servers[server];
                self.data.deletes_instance(facts, server, self.budget.had_deadline)?;
                recovery::deletes_instance(facts, server)?;
            }
            Action::StopsInstance(server) => {
                return self.hibernation.stops(
                    facts,
                    &facts.servers[server],
                    self.budget.had_deadline,
                );
            }
            Action::DeletesPod => return self.hibernation.ends_pod(),
            Action::Reboots { server, asked } => {
                return self.reboots(facts, &facts.servers[server], asked);
            }
            Action::TakesUp { server, revision, works, upgrades } => {
                // Pods that a broken Node turns out are a new demand.
                if !works {
                    self.budget.note_cause(facts.now);
                }
                let server = &facts.servers[server];
                if upgrades && works {
                    revisions::upgrades(facts, server, self.budget.had_deadline)?;
                }
                return self.revisions.takes_up(
                    facts,
                    server,
                    revision,
                    works,
                    self.budget.had_deadline,
                );
            }
            Action::EtcdMembersChanged(change) => {
                return require(facts.etcd.has_quorum_without(0), 5, || {
                    format!("{change} cost etcd its quorum")
                });
            }
            Action::EtcdRestored => return self.control_plane.restored(facts),
            Action::DeletesFromCluster(object) => return self.data.deletes_from_cluster(object),
            Action::CalmHasLasted => return self.revisions.all_are_rolled_back(facts),
        }
        Ok(())
    }

    fn writes(&mut self, facts: &Facts<'_>, object: &Object) -> Verdict {
        match object {
            Object::MachineSet(set) => self.sets.writes(facts, set),
            Object::Cluster(cluster) => {
                control_plane::drops_authorities(facts, cluster)?;
                control_plane::moves_keys_on(facts, cluster)?;
                recovery::begins_upgrade(facts, cluster)?;
            }
            Object::Machine(machine) => {
                infrastructure::updates(facts, machine)?;
                // Pods that a drain turns out are a new demand.
                let step =
                    machine.resolved_spec().and_then(|resolved| resolved.revision_step.as_ref());
                if step.is_some_and(|step| step.cordons) {
                    self.budget.note_cause(facts.now);
                }
                let ready =
                    machine.status.as_ref().and_then(|status| status.conditions.get("Ready"));
                let length = ready.map_or(0, |ready| ready.message.len());
                require(length <= LONGEST_MESSAGE, 10, || {
                    format!("a message of {length} bytes was stored")
                })?;
            }
            _ => {}
        }
        Ok(())
    }

    /// A deletion is voluntary if the Machine's owner has one too many. Any other is a repair.
    fn deletes(&mut self, facts: &Facts<'_>, machine: &Machine) -> Verdict {
        let name = machine.name_any();
        let server = facts.server_of(machine);
        let is_detached =
            server.is_some_and(|server| server.instance.owner.store.id != facts.store.id);
        if facts.living_cluster().is_none() || is_detached {
            return Ok(());
        }
        if machine.etcd_membership().is_some() {
            if self.control_plane.may_be_surplus(facts, machine) {
                return Ok(());
            }
            self.data.note_repair(server);
            let repaired = server.filter(|_| !self.was_hindered());
            return repaired
                .map_or(Ok(()), |server| self.control_plane.repairs(facts, server, "replaced"));
        }
        if !facts.nodes.contains_key(&*name) {
            return Ok(());
        }
        if self.hibernation.is_asked {
            self.budget.note_loss();
            self.budget.note_cause(facts.now);
            return Ok(());
        }
        let is_harmed = self.harmed.contains(machine.machine_uid());
        let is_repair = !self.sets.may_be_surplus(facts, machine);
        let has_joined = machine.node_name().is_some();
        if is_repair {
            self.data.note_repair(server);
            require(is_harmed || !has_joined, 6, || {
                format!("{name} was replaced, though it was only out of sight")
            })?;
        }
        // A deletion that hangs can land after the Node has come back.
        let was_down = !facts.is_ready(&name)
            || self.was_hindered() && self.budget.was_down_since(&name, self.turns.1);
        if is_repair || is_harmed || was_down || !has_joined {
            self.budget.note_loss();
            return Ok(());
        }
        self.budget.gives_up(facts, &name)
    }

    /// A reboot is voluntary if a user has asked for it. Any other is a repair.
    fn reboots(&mut self, facts: &Facts<'_>, server: &Server<'_>, asked: Timestamp) -> Verdict {
        let id = &server.instance.owner.machine;
        let is_requested = facts
            .machine_of(server)
            .is_some_and(|machine| machine.annotations().contains_key("stockman.dev/reboot"));
        if server.role == Role::ControlPlane {
            self.control_plane.reboots(facts, server, asked)?;
            let is_repair = !is_requested && !self.was_hindered();
            return if is_repair {
                self.control_plane.repairs(facts, server, "rebooted")
            } else {
                Ok(())
            };
        }
        let Some(node) = facts.node_of(server) else { return Ok(()) };
        let may_need_repair =
            !node.is_ready || self.harmed.contains(&id.uid) || self.was_hindered();
        require(is_requested || may_need_repair, 6, || {
            format!("{} was rebooted for no cause", id.name)
        })?;
        require(may_need_repair || !node.has_running_pods, 4, || {
            format!("{} was rebooted with pods on it", id.name)
        })
    }
}

fn creates_instance(
    facts: &Facts<'_>,
    machine_uid: &MachineUid,
    resolved_spec: &ResolvedSpec,
) -> Verdict {
    let minor = resolved_spec.version.map_or(0, |version| i32::from(version.minor));
    let allowed = if resolved_spec.role == Role::Worker { -3..=0 } else { -1..=1 };
    for server in facts.servers.iter().filter(|server| server.serves_the_api) {
        let skew = minor - i32::from(server.minor_version);
        require(allowed.contains(&skew), 4, || {
            format!("a new machine is {skew} minor versions from an API server")
        })?;
    }
    let stored = facts.machines().find(|machine| machine.machine_uid() == machine_uid);
    require(stored.is_none_or(|machine| machine.resolved_spec().is_some()), 1, || {
        "an instance was created before its identity was stored".to_owned()
    })
}
