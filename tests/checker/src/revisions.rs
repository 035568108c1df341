//! Programs change on one machine at a time, and broken ones are taken back at the first.

use std::collections::BTreeMap;

use stockman_api::{Amount, Digest, MachineId, ProviderId, Revision, Role};

use crate::{
    Facts, Server,
    trace::is_leaving,
    violation::{Verdict, require},
};

const SHIM: &str = "bin/containerd-shim-runc-v2";

#[derive(Default)]
pub struct Revisions {
    /// By provider ID: the working revision that a server last left, and whether for a broken one.
    left: BTreeMap<ProviderId, Departure>,
    /// By broken revision: the working machine that was given it last.
    victims: BTreeMap<Digest, MachineId>,
}

struct Departure {
    from: Digest,
    to: Digest,
    is_broken: bool,
}

fn stays(facts: &Facts<'_>, server: &Server<'_>) -> bool {
    !server.is_hidden
        && facts
            .machine_of(server)
            .is_some_and(|machine| !is_leaving(machine) && !facts.is_superseded(machine))
}

impl Revisions {
    /// Returns true if the server is down because it was moved on from programs that worked.
    fn is_disrupted(&self, facts: &Facts<'_>, server: &Server<'_>) -> bool {
        let departure = self.left.get(&server.instance.provider_id);
        server.programs_are_down
            && stays(facts, server)
            && departure.is_some_and(|left| Some(left.to) == server.programs.map(Revision::id))
    }

    pub fn takes_up(
        &mut self,
        facts: &Facts<'_>,
        server: &Server<'_>,
        revision: &Revision,
        works: bool,
        had_deadline: bool,
    ) -> Verdict {
        let id = &server.instance.provider_id;
        let name = &server.instance.owner.machine.name;
        let Some(before) = server.programs.filter(|_| stays(facts, server)) else { return Ok(()) };
        let goes_back = self.left.get(id).is_some_and(|left| left.from == revision.id());
        if goes_back || server.programs_are_down {
            self.left.remove(id);
            return Ok(());
        }
        let is_peer =
            |other: &&Server<'_>| other.role == server.role && self.is_disrupted(facts, other);
        let others = facts.servers.iter().filter(is_peer).count();
        self.left.insert(
            id.clone(),
            Departure { from: before.id(), to: revision.id(), is_broken: !works },
        );
        if server.role == Role::ControlPlane {
            require(others == 0, 5, || {
                format!("{name} restarted its etcd while another member did")
            })?;
        } else {
            let budget = facts.pool().map(|pool| &pool.spec.rollout.max_unavailable);
            let allowed = if let Some(Amount::Number(allowed)) = budget { *allowed } else { 0 };
            let is_within = i64::try_from(others).is_ok_and(|others| others < allowed.max(1));
            require(is_within, 4, || format!("{name} restarted while {others} other workers did"))?;
            let stops_pods = before.files.get(SHIM) != revision.files.get(SHIM)
                && facts.node_of(server).is_some_and(|node| node.has_running_pods);
            require(!stops_pods || had_deadline, 4, || {
                format!("{name} got a new shim with pods on it")
            })?;
        }
        if works {
            return Ok(());
        }
        let machine = server.instance.owner.machine.clone();
        let first =
            self.victims.insert(revision.id(), machine.clone()).filter(|first| *first != machine);
        let is_still_there = |other: &Server<'_>| {
            Some(&other.instance.owner.machine) == first.as_ref() && stays(facts, other)
        };
        require(!facts.servers.iter().any(is_still_there), 10, || {
            format!("{name} was given programs that had failed on another machine")
        })
    }

    pub fn all_are_rolled_back(&self, facts: &Facts<'_>) -> Verdict {
        let was_broken = |server: &Server<'_>| {
            self.left.get(&server.instance.provider_id).is_some_and(|left| left.is_broken)
        };
        let stuck = facts.servers.iter().find(|server| {
            server.is_in_touch && was_broken(server) && self.is_disrupted(facts, server)
        });
        require(stuck.is_none(), 10, || {
            "a machine was left on programs that do not work".to_owned()
        })
    }
}

/// A kubelet of another version may restart the pods that it finds. One that is rolled back has none.
pub fn upgrades(facts: &Facts<'_>, server: &Server<'_>, had_deadline: bool) -> Verdict {
    let has_pods = facts.node_of(server).is_some_and(|node| node.has_running_pods);
    require(
        !has_pods || had_deadline || server.programs_are_down || !stays(facts, server),
        4,
        || format!("{} was upgraded with pods on it", server.instance.owner.machine.name),
    )
}
