//! Nothing is deleted that is another's, that is still in use, or that holds data nobody gave up.

use std::collections::BTreeSet;

use kube::ResourceExt;
use stockman_api::{AddonObject, Machine, ProviderId};

use crate::{
    Facts, Server,
    trace::is_leaving,
    violation::{Verdict, require},
};

/// Of the kinds that the simulated add-ons have.
const KINDS_WITH_DATA: [&str; 4] =
    ["Namespace", "PersistentVolumeClaim", "CustomResourceDefinition", "Database"];

#[derive(Default)]
pub struct Data {
    /// By provider ID: servers with data whose Machines the manager gave up while it could not see them.
    given_up: BTreeSet<ProviderId>,
    /// Every add-on object that the user has ever named for deletion.
    named: BTreeSet<String>,
}

fn is_waived(facts: &Facts<'_>, machine: &Machine) -> bool {
    machine.annotations().contains_key("stockman.dev/discard-volumes")
        || facts.pool().is_some_and(|pool| pool.spec.discard_volumes)
}

impl Data {
    pub fn look(&mut self, facts: &Facts<'_>) {
        let named = facts
            .living_cluster()
            .into_iter()
            .flat_map(|cluster| &cluster.spec.discard_addon_objects);
        self.named.extend(named.cloned());
    }

    pub fn note_repair(&mut self, server: Option<&Server<'_>>) {
        let unseen = server.filter(|server| {
            server.is_hidden && !server.etcd_is_up && (server.has_volume || server.has_etcd_data)
        });
        self.given_up.extend(unseen.map(|server| server.instance.provider_id.clone()));
    }

    pub fn deletes_instance(
        &self,
        facts: &Facts<'_>,
        server: &Server<'_>,
        had_deadline: bool,
    ) -> Verdict {
        let id = &server.instance.provider_id;
        let cluster_lives = facts.living_cluster().is_some();
        require(server.instance.owner.store == facts.store, 2, || {
            format!("{id} is not ours, and was deleted")
        })?;
        if facts.is_discarded(server) {
            return Ok(());
        }
        let machine = facts.machine_of(server);
        let is_superseded = machine.is_some_and(|machine| facts.is_superseded(machine));
        require(!(server.votes && cluster_lives) || is_superseded, 5, || {
            format!("{id} was deleted while it was a voter of a living cluster's etcd")
        })?;
        let loses_data = match machine {
            None => {
                server.has_etcd_data
                    || server.has_volume && cluster_lives
                    || self.given_up.contains(id)
            }
            Some(machine) => {
                cluster_lives
                    && (self.given_up.contains(id)
                        || server.has_volume && !is_waived(facts, machine))
            }
        };
        require(!loses_data, 9, || format!("{id} was deleted with data that no person gave up"))?;

        let Some(machine) = machine.filter(|machine| machine.spec.provider_id.as_ref() == Some(id))
        else {
            return Ok(());
        };
        let is_hooked =
            !machine.pre_drain_hooks().is_empty() || !machine.pre_terminate_hooks().is_empty();
        require(is_leaving(machine) && !is_hooked, 3, || {
            format!("{id} was deleted under a hook, or under a living Machine")
        })?;
        let has_pods = facts.node_of(server).is_some_and(|node| node.has_running_pods);
        require(!has_pods || had_deadline || !cluster_lives, 3, || {
            format!("{id} was deleted with pods on it")
        })
    }

    pub fn deletes_from_cluster(&self, object: &AddonObject) -> Verdict {
        let may_go = !KINDS_WITH_DATA.contains(&object.kind.as_str())
            || self.named.contains(&object.to_string());
        require(may_go, 9, || format!("{object} was deleted, and no person had named it"))
    }
}
