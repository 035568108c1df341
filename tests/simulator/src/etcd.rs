//! A simulated etcd, and the API servers on it. It allows any change, so the checker sees every
//! unsafe one.

use kube::ResourceExt;
use stockman_api::{
    MachineUid, Power, Role,
    etcd::{Alarm, Member, MemberChange, MemberId, MemberList},
};

use stockman_checker::{Action, Checker};
use stockman_planner::DEFAULT_ETCD_QUOTA;

use crate::{
    Hiding, KubeletFault, Reality, Server,
    etcd_state::{Etcd, SimulatedMember},
};

impl Server {
    /// On a control-plane machine, `Hung` stops all, and `Broken` only the API server.
    pub(crate) fn runs_etcd(&self) -> bool {
        let is_up =
            self.instance.power != Power::Stopped && self.kubelet_fault != Some(KubeletFault::Hung);
        let can_run = self.hidden != Some(Hiding::Frozen) && !self.programs_are_down();
        self.role == Role::ControlPlane && self.enrolled && is_up && can_run
    }
}

impl Reality {
    pub fn voters(&self) -> impl Iterator<Item = &SimulatedMember> {
        self.etcd.members.iter().filter(|member| !member.learner)
    }

    fn host_of(&self, member: &SimulatedMember) -> Option<&Server> {
        self.servers.iter().find(|server| member.is_on(server) && server.runs_etcd())
    }

    pub fn has_quorum(&self) -> bool {
        self.has_quorum_without(None)
    }

    pub fn has_quorum_without(&self, lost: Option<&Server>) -> bool {
        let stays = |member: &&SimulatedMember| {
            self.host_of(member).is_some() && lost.is_none_or(|lost| !member.is_on(lost))
        };
        self.voters().filter(stays).count() * 2 > self.voters().count()
    }

    pub fn serves(&self, server: &Server) -> bool {
        let votes = || self.voters().any(|member| member.is_on(server)) && self.has_quorum();
        let stood_down = || {
            let machine = self.store.machine_of(&server.instance.owner.machine);
            machine.is_some_and(|machine| {
                machine.annotations().contains_key("stockman.dev/standing-down")
            })
        };
        server.runs_etcd()
            && server.kubelet_fault.is_none()
            && !server.blinks
            && votes()
            && !stood_down()
    }

    pub fn cluster_runs(&self) -> bool {
        self.servers.iter().any(|server| self.serves(server))
    }

    /// What the agents do by themselves: found etcd, start as a learner, and elect a leader.
    pub(crate) fn run_etcd(&mut self, checker: &mut Checker) {
        self.etcd.revision += u64::from(!self.etcd.has_alarm);
        if self.cluster_runs() {
            self.etcd.last_write = self.now.as_second().cast_unsigned();
        }
        for index in 0..self.servers.len() {
            let server = &self.servers[index];
            if !server.runs_etcd() || server.has_etcd_data {
                continue;
            }
            let (machine, address) =
                (server.instance.owner.machine.clone(), server.instance.address);
            let (id, own) = (self.counter + 1, Some(server.instance.provider_id.clone()));
            let etcd_membership =
                self.store.machine(&machine.uid).and_then(|machine| machine.etcd_membership());
            let restore_generation =
                self.store.cluster().map_or(0, |cluster| cluster.restore_generation());
            if etcd_membership.is_some_and(|etcd_membership| {
                etcd_membership.bootstrap_member
                    && etcd_membership.restore_generation == restore_generation
            }) {
                // An earlier bootstrap member, which was lost before it had served anyone, is no
                // part of the etcd that this one starts.
                self.etcd.members.clear();
                self.restore_if_asked(checker);
                self.fresh_id();
                self.etcd.members.push(SimulatedMember {
                    id,
                    address,
                    server: None,
                    name: String::new(),
                    learner: false,
                });
            }
            if let Some(member) =
                self.etcd.members.iter_mut().find(|m| m.address == address && m.server.is_none())
            {
                (member.server, member.name) = (own, machine.member_name());
                self.servers[index].has_etcd_data = true;
            }
        }
        self.etcd.leader = self.leader().unwrap_or(0);
    }

    /// As etcdutl does it.
    fn restore_if_asked(&mut self, checker: &mut Checker) {
        let Some(restore) = self.store.cluster().and_then(|cluster| cluster.restore()) else {
            return;
        };
        if self.etcd.restore_generation == restore.number {
            return;
        }
        let (revision, restore_generation) =
            (restore.etcd_revision.max(1_000_000_000), restore.number);
        let last_write =
            self.backups.borrow().open(&restore.source()).map_or(0, |own| own.last_write);
        self.etcd = Etcd { revision, restore_generation, last_write, ..Etcd::default() };
        self.show(checker, Action::EtcdRestored);
    }

    fn leader(&self) -> Option<u64> {
        let up = self.voters().filter(|member| self.host_of(member).is_some());
        up.map(|member| member.id)
            .min_by_key(|id| *id != self.etcd.leader)
            .filter(|_| self.has_quorum())
    }

    /// As the agent of that Machine finds it.
    pub(crate) fn member_list(&self, machine_uid: &MachineUid) -> Option<MemberList> {
        self.voters()
            .filter_map(|m| self.host_of(m))
            .find(|s| s.instance.owner.machine.uid == *machine_uid)?;
        let describe = |member: &SimulatedMember| Member {
            id: MemberId(member.id),
            name: member.name.clone(),
            address: member.address,
            learner: member.learner,
            healthy: self.host_of(member).is_some(),
            size: self.host_of(member).map_or(0, |server| server.wasted_bytes),
            used: self
                .host_of(member)
                .filter(|_| self.etcd.has_history)
                .map_or(0, |own| own.wasted_bytes),
        };
        Some(MemberList {
            leader: MemberId(self.leader()?),
            members: self.etcd.members.iter().map(describe).collect(),
            revision: self.etcd.revision,
            alarms: self
                .etcd
                .has_alarm
                .then_some(Alarm::NoSpace(MemberId(self.etcd.leader)))
                .into_iter()
                .collect(),
        })
    }

    /// What happened, for the transcript.
    pub(crate) fn change_members(&mut self, change: MemberChange) -> String {
        let id = match change {
            MemberChange::AddLearner(address) => {
                let id = self.fresh_id();
                self.etcd.members.push(SimulatedMember {
                    id,
                    address,
                    server: None,
                    name: String::new(),
                    learner: true,
                });
                return format!("AddLearner {address}");
            }
            MemberChange::Compact(_) => {
                self.etcd.has_history = false;
                return "Compact etcd".to_owned();
            }
            MemberChange::Disarm => {
                let mut running = self.voters().filter_map(|member| self.host_of(member));
                let is_still_full = running.any(|server| server.wasted_bytes >= DEFAULT_ETCD_QUOTA);
                drop(running);
                self.etcd.has_alarm = is_still_full;
                return "Disarm etcd".to_owned();
            }
            MemberChange::Promote(id)
            | MemberChange::MoveLeader(id)
            | MemberChange::Remove(id)
            | MemberChange::Defragment(id) => id.0,
        };
        let index = self.etcd.members.iter().position(|member| member.id == id).unwrap();
        let (member, name) = (&mut self.etcd.members[index], format!("{change:?}"));
        let told = format!("{} {}", name.split('(').next().unwrap(), member.name);
        match change {
            MemberChange::Promote(_) => member.learner = false,
            MemberChange::MoveLeader(_) => self.etcd.leader = id,
            MemberChange::Remove(_) => _ = self.etcd.members.remove(index),
            _ if self.etcd.has_history => {}
            _ => {
                self.servers.iter_mut().filter(|s| member.is_on(s)).for_each(|s| s.wasted_bytes = 0)
            }
        }
        told
    }
}
