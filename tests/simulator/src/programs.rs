//! Simulated agents, which take up whatever revision is pinned for them.

use stockman_api::{
    Digest, Revision, Role,
    agent::{Health, PROTOCOL_MINOR, Report},
};
use stockman_checker::{Action, Checker};

use crate::{Reality, Server, release::works};

impl Server {
    /// What its pin asks for, unless it runs that. A pin without files leaves those as they are.
    fn new_programs(&self) -> Option<Revision> {
        let mut revision = self.pin.clone()?;
        if revision.files.is_empty() {
            revision.files.clone_from(&self.programs.as_ref()?.files);
        }
        (Some(&revision) != self.programs.as_ref()).then_some(revision)
    }

    pub(crate) fn has_broken_programs(&self) -> bool {
        self.programs.as_ref().is_some_and(|programs| !works(programs))
    }

    pub(crate) fn programs_are_down(&self) -> bool {
        self.is_restarting || self.has_broken_programs()
    }
}

impl Reality {
    /// A restart lasts for one turn.
    pub(crate) fn run_agents(&mut self, checker: &mut Checker) {
        self.servers.iter_mut().for_each(|server| server.is_restarting = false);
        for index in 0..self.servers.len() {
            let server = &self.servers[index];
            let machine = self.store.machine_of(&server.instance.owner.machine);
            let Some(machine) = machine.filter(|_| server.enrolled && self.is_in_touch(server))
            else {
                continue;
            };
            let pinned =
                machine.resolved_spec().and_then(|resolved_spec| resolved_spec.revision.as_deref());
            let has_news = pinned != server.pin.as_ref();
            let restart = machine
                .resolved_spec()
                .and_then(|spec| Some(spec.kubelet_restart.as_ref()?.certificate));
            let version = machine.resolved_spec().and_then(|resolved_spec| resolved_spec.version);
            let server = &mut self.servers[index];
            server.authority = Some(self.authority.map_or(1, |own| own.generation));
            let is_restarted = std::mem::replace(&mut server.kubelet_restart, restart) != restart;
            if is_restarted || server.kubelets_authority.is_none() {
                server.kubelets_authority = server.authority;
            }
            if !has_news {
                continue;
            }
            (server.pin, server.revision_id) = (pinned.cloned(), pinned.map(Revision::id));
            let Some(revision) = server.new_programs() else { continue };
            let upgrades = server.version != version;
            self.show(
                checker,
                Action::TakesUp {
                    server: index,
                    revision: &revision,
                    works: works(&revision),
                    upgrades,
                },
            );
            let server = &mut self.servers[index];
            server.version = version;
            server.is_restarting = server.programs.replace(revision).is_some();
        }
    }

    pub(crate) fn report_of(&self, server: &Server) -> Report {
        let is_well = server.role == Role::Worker && !server.is_restarting || self.serves(server);
        let health = if server.has_broken_programs() {
            Health::Failing("a program exited: it is broken".to_owned())
        } else if server.blinks {
            Health::Failing("kube-scheduler exited: ".repeat(200))
        } else if is_well {
            Health::Healthy
        } else {
            Health::Starting
        };
        let is_asked_what_it_has = server.pin.as_ref().is_some_and(|pin| pin.files.is_empty());
        Report {
            health,
            crash_loop: server.has_broken_programs(),
            revision: server.revision_id,
            installed: server.programs.as_ref().filter(|_| is_asked_what_it_has).cloned(),
            authority: server.authority.unwrap_or(0),
            etcd_alarm: self.etcd.has_alarm && server.runs_etcd(),
            detached: self.store.cluster().is_some_and(|own| own.is_detaching()),
            interrupted: server.taken_away_at.is_some(),
            protocol_minor: PROTOCOL_MINOR,
            stale_certificate: server.stale_certificate(),
            // No kubeconfig is issued here.
            issuers: Some(Digest::of_json(&[""; 0])),
            ..Report::default()
        }
    }
}
