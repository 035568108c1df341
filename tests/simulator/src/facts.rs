//! Shows the checker what is really so.

use stockman_api::StoreIdentity;
use stockman_checker::{Action, Checker, Etcd, Facts, Hindrances, Node, Server};
use stockman_planner::NodeHealth;

use crate::{Reality, reality::PODS_PER_NODE};

pub fn own_store() -> StoreIdentity {
    StoreIdentity { id: "ours".into(), epoch: 2 }
}

impl Reality {
    pub(crate) fn show(&self, checker: &mut Checker, action: Action<'_>) {
        checker.observe(&self.facts(), action);
    }

    pub(crate) fn facts(&self) -> Facts<'_> {
        let describe = |server| self.describe(server);
        let nodes = self.nodes.iter().map(|(name, node)| {
            let node = Node {
                is_ready: matches!(node.health, NodeHealth::Ready { .. }),
                is_open: !node.shape.cordoned && node.shape.taints.is_empty(),
                has_running_pods: self
                    .pods
                    .iter()
                    .any(|pod| pod.node == *name && pod.deadline.is_none()),
                labels: &node.shape.labels,
            };
            (name.as_str(), node)
        });
        let servers: Vec<Server<'_>> = self.servers.iter().map(describe).collect();
        Facts {
            now: self.now,
            store: own_store(),
            objects: &self.store.objects,
            has_unreadable_object: self.has_unreadable_pool,
            has_credentials: !self.credentials.is_empty(),
            etcd: Etcd {
                members: self.etcd.members.len(),
                voters: self.voters().count(),
                voters_up: servers
                    .iter()
                    .filter(|server| server.votes && server.etcd_is_up)
                    .count(),
                has_alarm: self.etcd.has_alarm,
                revision: self.etcd.revision,
            },
            servers,
            nodes: nodes.collect(),
            nodes_needed: self.wanted_pods.div_ceil(PODS_PER_NODE).try_into().unwrap(),
            missing_addon_objects: self.missing_addon_objects(),
            hindrances: Hindrances {
                calls_hang: self.faults.flaky,
                caches_lag: self.faults.stale_cache,
                clock_is_off: self.faults.clock_off != 0,
            },
        }
    }

    fn describe<'a>(&self, server: &'a crate::Server) -> Server<'a> {
        Server {
            instance: &server.instance,
            role: server.role,
            minor_version: server.version.map_or(0, |version| version.minor),
            is_hidden: server.hidden.is_some(),
            is_in_touch: self.is_in_touch(server),
            programs_are_down: server.programs_are_down(),
            programs: server.programs.as_ref(),
            runs_newest_programs: server
                .programs
                .as_ref()
                .is_some_and(|own| own.agent == self.release.agent()),
            has_volume: server.has_volume,
            has_etcd_data: server.has_etcd_data,
            votes: server.has_etcd_data && self.voters().any(|member| member.is_on(server)),
            etcd_is_up: server.runs_etcd(),
            serves_the_api: self.serves(server),
            authority: server.authority,
        }
    }
}
