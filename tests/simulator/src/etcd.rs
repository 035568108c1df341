//! A simulated etcd, and the API servers on it. It allows any change, so the checker sees every
//! unsafe one.

use std::net::Ipv4Addr;

use kube::ResourceExt;
use stockman_api::{
    Power, Role,
    etcd::{Member, MemberChange, MemberId, Roster},
};

use crate::{Ailment, Reality, Server};

#[derive(Default)]
pub struct Etcd {
    pub members: Vec<Seat>,
    pub leader: u64,
}

pub struct Seat {
    pub id: u64,
    pub address: Ipv4Addr,
    /// The provider ID of the server that holds its data, once it has started.
    pub server: Option<String>,
    name: String,
    pub learner: bool,
}

impl Server {
    /// On a control-plane machine, `Hung` stops all, and `Broken` only the API server.
    pub(crate) fn runs_etcd(&self) -> bool {
        let is_up = self.instance.power != Power::Stopped && self.ailment != Some(Ailment::Hung);
        self.role == Role::ControlPlane && self.enrolled && is_up
    }
}

impl Seat {
    pub fn is_on(&self, server: &Server) -> bool {
        self.server.as_ref() == Some(&server.instance.provider_id)
    }
}

impl Reality {
    pub fn voters(&self) -> impl Iterator<Item = &Seat> {
        self.etcd.members.iter().filter(|member| !member.learner)
    }

    fn host_of(&self, member: &Seat) -> Option<&Server> {
        self.servers.iter().find(|server| member.is_on(server) && server.runs_etcd())
    }

    pub fn has_quorum(&self) -> bool {
        self.has_quorum_without(None)
    }

    pub fn has_quorum_without(&self, lost: Option<&Server>) -> bool {
        let stays = |member: &&Seat| {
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
        server.runs_etcd() && server.ailment.is_none() && votes() && !stood_down()
    }

    pub fn cluster_runs(&self) -> bool {
        self.servers.iter().any(|server| self.serves(server))
    }

    /// What the agents do by themselves: found etcd, start as a learner, and elect a leader.
    pub(crate) fn run_etcd(&mut self) {
        for index in 0..self.servers.len() {
            let server = &self.servers[index];
            if !server.runs_etcd() || server.has_etcd_data {
                continue;
            }
            let (machine, address) =
                (server.instance.owner.machine.clone(), server.instance.address);
            let (id, own) = (self.counter + 1, Some(server.instance.provider_id.clone()));
            if self
                .store
                .machine(&machine.uid)
                .and_then(|m| m.seat())
                .is_some_and(|seat| seat.founder)
            {
                self.fresh_id();
                self.etcd.members.push(Seat {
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

    fn leader(&self) -> Option<u64> {
        let up = self.voters().filter(|member| self.host_of(member).is_some());
        up.map(|member| member.id)
            .min_by_key(|id| *id != self.etcd.leader)
            .filter(|_| self.has_quorum())
    }

    /// As the agent of that Machine finds it.
    pub(crate) fn roster(&self, machine_uid: &str) -> Option<Roster> {
        self.voters()
            .filter_map(|m| self.host_of(m))
            .find(|s| s.instance.owner.machine.uid == machine_uid)?;
        let describe = |member: &Seat| Member {
            id: MemberId(member.id),
            name: member.name.clone(),
            address: member.address,
            learner: member.learner,
            healthy: self.host_of(member).is_some(),
            size: self.host_of(member).map_or(0, |server| server.wasted_bytes),
            used: 0,
        };
        Some(Roster {
            leader: MemberId(self.leader()?),
            members: self.etcd.members.iter().map(describe).collect(),
        })
    }

    /// What happened, for the transcript.
    pub(crate) fn change_members(&mut self, change: MemberChange) -> String {
        let id = match change {
            MemberChange::AddLearner(address) => {
                let id = self.fresh_id();
                self.etcd.members.push(Seat {
                    id,
                    address,
                    server: None,
                    name: String::new(),
                    learner: true,
                });
                return format!("AddLearner {address}");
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
            _ => {
                self.servers.iter_mut().filter(|s| member.is_on(s)).for_each(|s| s.wasted_bytes = 0)
            }
        }
        told
    }
}
