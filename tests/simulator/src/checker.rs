//! The eight invariants. This judges by what really happens, and calls nothing of the planner's.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{Admission, Amount, Kind, Machine, MachineSet, Role};

use crate::reality::{PODS_PER_NODE, Reality, Server};

pub const OWN_STORE: &str = "ours";

#[derive(Clone, Debug)]
pub struct Violation {
    pub invariant: u8,
    pub what: String,
}

#[derive(Default)]
pub struct Checker {
    pub violation: Option<Violation>,
    /// The Machines to which something really happened, by uid.
    pub harmed: BTreeSet<String>,
    /// Since the pool was last whole: the fewest Machines that it was ever allowed.
    floor: Option<i64>,
    /// Since then, too: joined Machines that it lost other than by its own choice.
    losses: i64,
    /// The Machines that each set has made, by its uid and generation.
    made: BTreeMap<(String, Option<i64>), Vec<String>>,
    had_deadline: bool,
    /// When a control-plane machine last failed.
    pub last_mishap: Timestamp,
    /// When the user or a fault last gave the autoscaler cause to think again.
    last_cause: Timestamp,
    /// Since then it has given up a working machine.
    has_shrunk: bool,
}

fn is_leaving(machine: &Machine) -> bool {
    machine.metadata.deletion_timestamp.is_some()
}

fn cluster_lives(reality: &Reality) -> bool {
    reality.store.objects.iter().any(|(key, object)| {
        key.kind == Kind::Cluster && object.meta().deletion_timestamp.is_none()
    })
}

fn joined(reality: &Reality) -> i64 {
    let has_joined = |machine: &&&Machine| {
        !is_leaving(machine) && reality.nodes.contains_key(&machine.name_any())
    };
    reality.workers().iter().filter(has_joined).count() as i64
}

impl Checker {
    fn require(&mut self, holds: bool, invariant: u8, what: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            self.violation = Some(Violation { invariant, what: what() });
        }
    }

    /// After each of the user's edits, and each step of time.
    pub fn look(&mut self, reality: &Reality) {
        let founders = reality
            .servers
            .iter()
            .filter_map(|s| reality.store.machine_of(&s.instance.owner.machine)?.seat());
        self.require(founders.filter(|seat| seat.founder).count() <= 1, 5, || {
            "two machines founded etcd".to_owned()
        });
        let Some(pool) = reality.store.pool() else { return };
        self.had_deadline |= pool.spec.drain_timeout.is_some();
        let spare =
            if let Amount::Number(spare) = pool.spec.rollout.max_unavailable { spare } else { 0 };
        let wanted = pool.size().unwrap_or(0);
        let allowed = (i64::from(wanted) - spare).min(joined(reality) + self.losses);
        let status = pool
            .status
            .as_ref()
            .filter(|status| status.observed_generation == pool.metadata.generation);
        let is_whole = status.is_some_and(|status| status.conditions.holds("Ready"))
            && joined(reality) == i64::from(wanted)
            && reality.workers().len() == wanted as usize;
        if is_whole {
            (self.floor, self.losses) = (None, 0);
        }
        self.floor = Some(self.floor.map_or(allowed, |floor| floor.min(allowed)));
    }

    pub fn circumstances_change(&mut self, now: Timestamp) {
        (self.last_cause, self.has_shrunk) = (now, false);
    }

    /// After the manager has moved a pool's target.
    pub fn autoscaled(&mut self, reality: &Reality, rose: bool) {
        self.look(reality);
        self.require(!(rose && self.has_shrunk), 8, || {
            "the pool oscillates: it grew after it had shrunk, with nothing changed".to_owned()
        });
        let leaving = reality
            .store
            .pool()
            .and_then(|pool| pool.scaling())
            .map_or(&[][..], |own| &own.leaving);
        // A Node looks well for a minute after it has failed, and a stale cache may hide any change.
        let could_know = reality.now.duration_since(self.last_cause).as_secs() > 60
            && !reality.faults.stale_cache;
        self.has_shrunk = !rose && could_know && leaving.iter().any(|name| reality.is_ready(name));
    }

    pub fn user_deletes_machine(&mut self) {
        self.losses += 1;
    }

    /// Before the store accepts a new Machine. `sets` are as the manager saw them when it decided.
    pub fn creating(&mut self, reality: &Reality, machine: &Machine, sets: &[MachineSet]) {
        let owner = machine.owner_references().first().map(|owner| &owner.uid);
        let Some(set) = sets.iter().find(|set| set.metadata.uid.as_ref() == owner) else { return };
        let made = self.made.entry((set.uid().unwrap(), set.metadata.generation)).or_default();
        made.retain(|name| {
            reality
                .store
                .machines()
                .any(|other| other.metadata.name.as_ref() == Some(name) && !is_leaving(other))
        });
        made.push(machine.name_any());
        let (made, wanted) = (made.len(), set.spec.replicas as usize);
        self.require(made <= wanted, 7, || {
            format!("a repeated step made {made} Machines for a set of {wanted}")
        });
    }

    /// Before the store accepts the manager's deletion of a Machine.
    pub fn retiring(&mut self, reality: &Reality, machine: &Machine, as_repair: bool) {
        let name = machine.name_any();
        let is_detached = |server: &Server| {
            let owner = &server.instance.owner;
            owner.machine == machine.id() && owner.store == stockman_api::StoreIdentity::nobody()
        };
        if !cluster_lives(reality)
            || !reality.nodes.contains_key(&name)
            || reality.servers.iter().any(is_detached)
        {
            return;
        }
        let harmed = self.harmed.contains(&machine.uid().unwrap());
        if as_repair {
            self.require(harmed || machine.node_name().is_none(), 6, || {
                format!("{name} was replaced, though it was only out of sight")
            });
        }
        if as_repair || harmed || !reality.is_ready(&name) || machine.node_name().is_none() {
            self.losses += 1;
            return;
        }
        let (left, floor) = (joined(reality) - 1 + self.losses, self.floor.unwrap_or(0));
        self.require(left >= floor, 4, || {
            format!("deleting {name} leaves {left} machines, and the budget keeps {floor}")
        });
    }

    pub fn changed_members(&mut self, reality: &Reality, change: &str) {
        self.require(reality.has_quorum(), 5, || format!("{change} cost etcd its quorum"));
    }

    pub fn creating_instance(&mut self, reality: &Reality, uid: &str, admission: &Admission) {
        let own = i32::from(admission.version.unwrap().minor);
        let allowed = if admission.role == Role::Worker { -3..=0 } else { -1..=1 };
        for server in reality.servers.iter().filter(|server| reality.serves(server)) {
            let skew = own - i32::from(server.version.unwrap().minor);
            self.require(allowed.contains(&skew), 4, || {
                format!("a new machine is {skew} minor versions from an API server")
            });
        }
        let unrecorded =
            reality.store.machine(uid).is_some_and(|machine| machine.admission().is_none());
        self.require(!unrecorded, 1, || {
            "an instance was created before its identity was stored".to_owned()
        });
    }

    pub fn deleting_instance(&mut self, reality: &Reality, server: &Server) {
        let (owner, id) = (&server.instance.owner, &server.instance.provider_id);
        self.require(owner.store.id == OWN_STORE && owner.store.epoch == 2, 2, || {
            format!("{id} is not ours, and was deleted")
        });
        let is_needed = reality.voters().any(|member| member.is_on(server));
        self.require(!(is_needed && cluster_lives(reality)), 5, || {
            format!("{id} was deleted while it was a voter of a living cluster's etcd")
        });
        let own = reality
            .store
            .machine(&owner.machine.uid)
            .filter(|m| m.spec.provider_id.as_ref() == Some(id));
        let Some(machine) = own else { return };
        let hooked =
            !machine.pre_drain_hooks().is_empty() || !machine.pre_terminate_hooks().is_empty();
        self.require(is_leaving(machine) && !hooked, 3, || {
            format!("{id} was deleted under a hook, or under a living Machine")
        });
        let running =
            reality.pods.iter().any(|pod| pod.node == owner.machine.name && pod.deadline.is_none());
        let waived = self.had_deadline || !cluster_lives(reality);
        self.require(!running || waived, 3, || format!("{id} was deleted with pods on it"));
    }

    pub fn rebooting(&mut self, reality: &Reality, server: &Server, asked: Timestamp) {
        let machine = reality.store.machine_of(&server.instance.owner.machine);
        let as_repair =
            machine.is_some_and(|m| m.annotations().contains_key("stockman.dev/repaired-boot"));
        let name = &server.instance.owner.machine.name;
        // No look at the members can rule out that one fails just after it, or while the call travels.
        let unforeseeable =
            reality.faults.flaky || asked.duration_since(self.last_mishap).as_secs() < 5;
        let keeps_quorum = reality.voters().count() < 2
            || !reality.has_quorum()
            || reality.has_quorum_without(Some(server));
        self.require(keeps_quorum || unforeseeable, 5, || {
            format!("rebooting {name} cost etcd its quorum")
        });
        let running = reality.pods.iter().any(|pod| pod.node == *name && pod.deadline.is_none());
        self.require(as_repair || !running, 4, || format!("{name} was rebooted with pods on it"));
    }

    /// What is still wrong, now that the faults have stopped.
    pub fn unsettled(reality: &Reality) -> Option<Violation> {
        let broken = |invariant, what: &str| Some(Violation { invariant, what: what.to_owned() });
        let ours = reality.servers.iter().filter(|s| {
            s.instance.owner.store.id == OWN_STORE && s.instance.owner.store.epoch == 2
        });
        let claimed = |server: &Server| {
            reality
                .store
                .machines()
                .any(|m| m.spec.provider_id.as_ref() == Some(&server.instance.provider_id))
        };
        if !ours.clone().all(claimed) {
            return broken(1, "a duplicate or an orphan was never removed");
        }
        let Some(pool) = reality.store.pool().filter(|_| cluster_lives(reality)) else {
            let remains = reality.store.objects.keys().any(|key| key.kind != Kind::Site)
                || !reality.credentials.is_empty();
            return broken(8, "the deleted cluster left something behind").filter(|_| remains);
        };
        let cluster = reality.store.cluster().unwrap();
        let is_current = |server: &Server| server.version.unwrap().is_named(&cluster.spec.version);
        let serving = ours.clone().filter(|server| reality.serves(server)).count();
        let sizes = [
            serving,
            reality.etcd.members.len(),
            ours.clone().filter(|s| s.role == Role::ControlPlane).count(),
        ];
        let is_ready =
            cluster.status.as_ref().is_some_and(|status| status.conditions.holds("Ready"));
        if !(sizes == [cluster.spec.control_plane.replicas as usize; 3]
            && is_ready
            && ours.clone().all(is_current))
        {
            return broken(8, "the control plane or the version never became what was asked for");
        }
        let workers = reality.workers();
        let as_asked = |machine: &&Machine| {
            let node = reality
                .nodes
                .get(&machine.name_any())
                .filter(|node| !node.shape.cordoned && node.shape.taints.is_empty());
            !is_leaving(machine)
                && reality.is_ready(&machine.name_any())
                && machine
                    .admission()
                    .is_some_and(|admission| admission.machine_type.name == pool.spec.machine_type)
                && node.is_some_and(|node| {
                    node.shape.labels.get("team") == pool.spec.labels.get("team")
                })
                && !["stockman.dev/replace", "stockman.dev/reboot"]
                    .iter()
                    .any(|key| machine.annotations().contains_key(*key))
        };
        let needed = reality.wanted_pods.div_ceil(PODS_PER_NODE) as u32;
        let wanted = pool
            .spec
            .autoscaling
            .as_ref()
            .map_or(pool.spec.replicas, |own| needed.clamp(own.min, own.max))
            as usize;
        let says_so = pool.status.as_ref().is_some_and(|status| status.conditions.holds("Ready"));
        let whole = workers.len() == wanted
            && reality.nodes.len() == wanted
            && workers.iter().all(as_asked);
        broken(8, "the pool never became what was asked for").filter(|_| !(whole && says_so))
    }

    pub fn conclude(&mut self, unsettled: Option<Violation>, idle_writes: u64) {
        self.violation = self.violation.take().or(unsettled);
        self.require(idle_writes == 0, 8, || {
            format!("a settled fleet caused {idle_writes} writes")
        });
    }
}
