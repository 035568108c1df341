//! Only a cluster that its user has put to sleep loses all of its machines and pods at once.

use stockman_api::Role;

use crate::{
    trace::{Facts, Server, is_leaving},
    violation::{Verdict, require},
};

#[derive(Default)]
pub struct Hibernation {
    /// From the user's request until the manager can be expected to know of its end.
    pub is_asked: bool,
}

impl Hibernation {
    pub fn look(&mut self, facts: &Facts<'_>, was_hindered: bool) {
        let Some(cluster) = facts.cluster() else { return };
        let asked = &cluster.spec.hibernation;
        if asked.hibernated || !asked.schedule.is_empty() {
            self.is_asked = true;
        } else if !was_hindered && cluster.hibernation_stage().is_none() {
            self.is_asked = false;
        }
    }

    pub fn ends_pod(&self) -> Verdict {
        require(self.is_asked, 4, || "a pod was deleted past its budget".to_owned())
    }

    /// A restore also stops the instance of a Machine that is leaving, to keep its disk.
    pub fn stops(&self, facts: &Facts<'_>, server: &Server<'_>, had_deadline: bool) -> Verdict {
        let id = &server.instance.provider_id;
        let is_retired = facts.machine_of(server).is_none_or(is_leaving);
        require(self.is_asked || is_retired, 4, || {
            format!("{id} was stopped, and nobody had asked")
        })?;
        let has_pods = server.role == Role::Worker
            && facts.node_of(server).is_some_and(|node| node.has_running_pods);
        require(!has_pods || had_deadline, 3, || format!("{id} was stopped with pods on it"))
    }
}
