//! etcd keeps its quorum and its revision, and no member is repaired before its time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{Cluster, Machine, MachineUid, Object, ProviderId, Role};

use crate::{
    Facts, Server,
    trace::is_leaving,
    violation::{Verdict, require},
};

#[derive(Default)]
pub struct ControlPlane {
    /// By provider ID, for each that does not serve: when it was last seen to.
    last_served: BTreeMap<ProviderId, Timestamp>,
    last_harm: Timestamp,
    clock_has_jumped: bool,
    highest_revision: u64,
}

impl ControlPlane {
    pub fn look(&mut self, facts: &Facts<'_>, last_turn: Timestamp) -> Verdict {
        self.clock_has_jumped |= facts.hindrances.clock_is_off;
        self.highest_revision = self.highest_revision.max(facts.etcd.revision);
        let mut founded = Vec::new();
        for server in facts.servers.iter().filter(|server| server.role == Role::ControlPlane) {
            let id = &server.instance.provider_id;
            if server.serves_the_api {
                self.last_served.remove(id);
            } else if !self.last_served.contains_key(id) {
                self.last_served.insert(id.clone(), last_turn);
            }
            let etcd_membership = facts.machine_of(server).and_then(Machine::etcd_membership);
            if let Some(etcd_membership) =
                etcd_membership.filter(|membership| membership.bootstrap_member)
            {
                require(!founded.contains(&etcd_membership.restore_generation), 5, || {
                    "two machines founded etcd".to_owned()
                })?;
                founded.push(etcd_membership.restore_generation);
            }
        }
        Ok(())
    }

    pub fn note_harm(&mut self, facts: &Facts<'_>, uid: &MachineUid) {
        let is_it = |server: &Server<'_>| server.instance.owner.machine.uid == *uid;
        if facts.servers.iter().any(|server| is_it(server) && server.role == Role::ControlPlane) {
            self.last_harm = facts.now;
        }
    }

    pub fn may_be_surplus(&self, facts: &Facts<'_>, machine: &Machine) -> bool {
        let is_member = |machine: &&Machine| {
            !is_leaving(*machine)
                && machine
                    .owner_references()
                    .iter()
                    .any(|owner| owner.kind == "ControlPlaneMachineSet")
        };
        let sizes = facts.objects.values().filter_map(|object| match object {
            Object::ControlPlaneMachineSet(set) => Some(set.spec.replicas as usize),
            _ => None,
        });
        let index = |machine: &Machine| machine.name_any().rsplit('-').next().map(str::to_owned);
        let shares_its_index = |other: &Machine| index(other) == index(machine);
        // A replacement that never joined makes way for another when the template changes.
        facts.is_superseded(machine)
            || facts.machines().filter(is_member).filter(|other| shares_its_index(other)).count()
                > 1
            || facts.server_of(machine).is_some_and(|server| !server.votes)
            || sizes.min().is_none_or(|size| facts.machines().filter(is_member).count() > size)
            || facts.machines().any(|other| other.etcd_membership().is_some() && is_leaving(other))
    }

    /// Checks that a repair came no sooner than stated. A machine that its provider has lost too
    /// need only be silent.
    pub fn repairs(&self, facts: &Facts<'_>, server: &Server<'_>, how: &str) -> Verdict {
        let stated = facts.living_cluster().and_then(|cluster| {
            cluster
                .spec
                .control_plane
                .unhealthy_after
                .length("spec.controlPlane.unhealthyAfter")
                .ok()
        });
        let unwell_for = self
            .last_served
            .get(&server.instance.provider_id)
            .map(|at| facts.now.duration_since(*at));
        let has_lasted = unwell_for >= stated || unwell_for.is_some() && server.is_hidden;
        require(has_lasted || self.clock_has_jumped, 6, || {
            format!(
                "{} was {how} before it had been unhealthy for long enough",
                server.instance.provider_id
            )
        })
    }

    pub fn reboots(&self, facts: &Facts<'_>, server: &Server<'_>, asked: Timestamp) -> Verdict {
        // No look at the members can rule out that one fails just after it, or while the call travels.
        let unforeseeable =
            facts.hindrances.calls_hang || asked.duration_since(self.last_harm).as_secs() < 5;
        let keeps_quorum = facts.etcd.voters < 2
            || !facts.etcd.has_quorum_without(0)
            || facts.etcd.has_quorum_without(usize::from(server.votes && server.etcd_is_up))
            || facts.machine_of(server).is_some_and(|machine| facts.is_superseded(machine));
        require(keeps_quorum || unforeseeable, 5, || {
            format!("rebooting {} cost etcd its quorum", server.instance.owner.machine.name)
        })
    }

    pub fn restored(&self, facts: &Facts<'_>) -> Verdict {
        let from = self.highest_revision;
        let to = facts.etcd.revision;
        require(to > from, 11, || {
            format!("a restore took etcd's revision back from {from} to {to}")
        })
    }
}

/// A machine that still shows certificates of the old authorities would be cut off.
pub fn drops_authorities(facts: &Facts<'_>, written: &Cluster) -> Verdict {
    let trusted = written.trusted_authority();
    if facts.living_cluster().is_none_or(|stored| stored.trusted_authority() >= trusted) {
        return Ok(());
    }
    let is_in_use = |server: &&Server<'_>| {
        // A leak's rotation does not wait long for a worker.
        (written.open_leak().is_none() || server.role == Role::ControlPlane)
            && !server.is_hidden
            && facts.machine_of(server).is_some_and(|machine| !is_leaving(machine))
    };
    let behind = facts
        .servers
        .iter()
        .filter(is_in_use)
        .find(|server| server.authority.is_some_and(|authority| authority < trusted));
    require(behind.is_none() || facts.hindrances.caches_lag, 4, || {
        "the old authorities were dropped while a machine still used them".to_owned()
    })
}

/// An API server that is two stages behind would refuse the others' tokens, or fail on their Secrets.
pub fn moves_keys_on(facts: &Facts<'_>, written: &Cluster) -> Verdict {
    let stage = written.key_stage().0;
    if facts.living_cluster().is_none_or(|stored| stored.key_stage().0 >= stage) {
        return Ok(());
    }
    let serving = facts.servers.iter().filter(|server| server.serves_the_api);
    let mut members = serving.filter_map(|server| facts.machine_of(server)?.etcd_membership());
    require(members.all(|member| member.key_stage.0 + 1 == stage), 4, || {
        "the keys moved on while an API server had not reached the stage before".to_owned()
    })
}
