//! What users and faults do to a simulated control plane.

use kube::ResourceExt;
use stockman_api::{ClusterSpec, Machine, Phase, Power, Role, Version, keys, validation};
use stockman_checker::Action;
use stockman_planner::{DEFAULT_ETCD_QUOTA, Verb};

use crate::{ControlPlaneFault, Simulation, release::RELEASES};

impl Simulation {
    /// Unless the store would refuse the version.
    pub fn edit_cluster(&mut self, edit: impl FnOnce(&mut ClusterSpec)) {
        let Some(mut cluster) = self.reality().store.cluster().cloned() else { return };
        let before = cluster.spec.version.clone();
        edit(&mut cluster.spec);
        // What it ran is in its backup, so only the manager could tell the user of a downgrade.
        let is_coming_back =
            cluster.foundation().is_none() && cluster.requested_restore().is_some();
        if is_coming_back && cluster.spec.version != before {
            return;
        }
        let releases = RELEASES.map(|release| release.parse().unwrap());
        let version = Version::resolve(&cluster.spec.version, &releases);
        if version.is_none_or(|to| validation::upgrade(&cluster, to, &releases).is_ok()) {
            self.write(Verb::Update, cluster.into());
        }
    }

    /// As `rotate --leak` does.
    pub(crate) fn declare_leak(&mut self) {
        let Some(mut cluster) = self.reality().store.cluster().cloned() else { return };
        let id = self.reality().fresh_id().to_string();
        cluster.metadata.annotations.get_or_insert_default().insert(keys::LEAK.to_owned(), id);
        self.write(Verb::Update, cluster.into());
    }

    /// Those that are not leaving, oldest first.
    pub fn control_plane(&self) -> Vec<Machine> {
        let reality = self.reality();
        let stays = |machine: &&Machine| {
            machine.etcd_membership().is_some() && machine.metadata.deletion_timestamp.is_none()
        };
        let mut machines: Vec<Machine> = reality.store.machines().filter(stays).cloned().collect();
        machines.sort_by_key(ResourceExt::creation_timestamp);
        machines
    }

    pub(crate) fn strike_control_plane(&mut self, index: usize, fault: ControlPlaneFault) {
        let machines = self.control_plane();
        let Some(mut machine) = index.checked_rem(machines.len()).map(|at| machines[at].clone())
        else {
            return;
        };
        match fault {
            ControlPlaneFault::Deleted => return self.write(Verb::Delete, machine.into()),
            ControlPlaneFault::Rebooted => {
                machine.annotations_mut().insert(keys::REBOOT.to_owned(), "yes".to_owned());
                return self.write(Verb::Update, machine.into());
            }
            _ => {}
        }
        self.show(Action::Harm(&machine.id().uid));
        let mut reality = self.reality();
        let Some(at) =
            reality.servers.iter().position(|s| s.instance.owner.machine == machine.id())
        else {
            return;
        };
        let others_serve = (0..reality.servers.len())
            .any(|other| other != at && reality.serves(&reality.servers[other]));
        let is_bearable = others_serve && reality.has_quorum_without(Some(&reality.servers[at]));
        match fault {
            ControlPlaneFault::Bloated => reality.servers[at].wasted_bytes = 1 << 30,
            ControlPlaneFault::Filled => {
                (reality.etcd.has_alarm, reality.etcd.has_history) = (true, true);
                // It takes writes to fill it.
                reality.etcd.revision += 1;
                let members = reality.servers.iter_mut().filter(|server| server.has_etcd_data);
                members.for_each(|server| server.wasted_bytes = DEFAULT_ETCD_QUOTA);
            }
            ControlPlaneFault::Blinks => reality.servers[at].blinks = true,
            ControlPlaneFault::PoweredOff => reality.servers[at].instance.power = Power::Stopped,
            ControlPlaneFault::Sick(kubelet_fault) if is_bearable => {
                reality.servers[at].kubelet_fault = Some(kubelet_fault)
            }
            ControlPlaneFault::Vanished if is_bearable => reality.destroy(at),
            _ => {}
        }
    }

    /// As `why` tells the operator to, for one that was never ready or that a reboot did not help.
    pub(crate) fn replace_control_plane_beyond_repair(&mut self) {
        for machine in self.control_plane() {
            let reality = self.reality();
            let mut ailing = reality
                .servers
                .iter()
                .filter(|s| s.role == Role::ControlPlane && s.kubelet_fault.is_some());
            let is_ailing = ailing.any(|server| server.instance.owner.machine == machine.id());
            drop(reality);
            let was_tried = machine.phase() != Some(Phase::Running)
                || machine.annotations().contains_key(keys::REPAIRED_BOOT);
            if is_ailing && was_tried {
                self.write(Verb::Delete, machine.into());
            }
        }
    }
}
