//! A snapshot of one large cluster at rest, for timing the planner.

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use stockman_api::{Digest, Kind, Machine, ScopeKey, keys};
use stockman_planner::{Snapshot, Workload};

use crate::{NAMESPACE, Simulation};

const POOLS: u32 = 5;
const ZONES: u32 = 2;

/// Five pools over two zones, whose Machines are copies of those that a simulation made.
pub fn at_rest(workers: u32) -> (Snapshot, Timestamp) {
    let mut small = Simulation::new(0, None, false);
    for pool in 0..POOLS {
        let spec = json!({ "replicas": ZONES, "machineType": "small" });
        small.create(Kind::NodePool, json!({ "name": format!("p{pool}") }), spec);
    }
    (0..12).for_each(|_| small.wait(10));
    let (mut snapshot, now) = (small.manager.state().snapshot(), small.reality().now);

    let (scope, each) = (snapshot.scope(NAMESPACE), workers / POOLS / ZONES);
    scope.pools.values_mut().for_each(|pool| pool.spec.replicas *= each);
    scope.sets.values_mut().for_each(|set| set.spec.replicas *= each);
    let models: Vec<Machine> = small.reality().workers().into_iter().cloned().collect();
    for index in 1..each {
        models.iter().for_each(|model| add_copy(&mut snapshot, model, index));
    }
    for _ in 0..3 {
        let plan = stockman_planner::plan(&snapshot, &ScopeKey::namespaced(NAMESPACE), now);
        plan.writes.into_values().for_each(|write| snapshot.insert(write.object));
    }
    let plan = stockman_planner::plan(&snapshot, &ScopeKey::namespaced(NAMESPACE), now);
    assert!(plan.writes.is_empty() && plan.waiting.is_empty(), "it is not at rest: {plan:?}");
    assert_eq!(snapshot.scope(NAMESPACE).machines.len(), workers as usize + 1);
    (snapshot, now)
}

fn add_copy(snapshot: &mut Snapshot, model: &Machine, index: u32) {
    let (old, mut machine) = (model.id(), model.clone());
    let uid = Digest::of(format!("{}/{index}", old.uid)).to_string()[..36].to_owned();
    let name = format!("{}-{}", model.labels()[keys::POOL_LABEL], &uid[24..]);
    (machine.metadata.name, machine.metadata.uid) = (Some(name.clone()), Some(uid.clone()));
    machine.spec.provider_id = Some(uid.as_str().into());
    let status = machine.status.as_mut().unwrap();
    status.addresses[1].address.clone_from(&name);
    status.node_ref.as_mut().unwrap().name = Some(name.clone());

    let instances = &mut snapshot.inventories.get_mut("site").unwrap().instances;
    let mut instance = instances[&old.uid][0].clone();
    (instance.provider_id, instance.owner.machine) = (uid.as_str().into(), machine.id());
    instances.insert(uid.as_str().into(), vec![instance]);

    let scope = snapshot.scope(NAMESPACE);
    let Workload::Seen(nodes) = &mut scope.workload else { unreachable!() };
    let mut node = nodes[&old.name].clone();
    node.provider_id = Some(uid.as_str().into());
    node.shape.annotations.insert(keys::NODE_MACHINE.to_owned(), machine.id().to_string());
    nodes.insert(name.clone(), node);
    let heard = scope.agents[&old.uid].clone();
    scope.agents.insert(uid.into(), heard);
    scope.machines.insert(name, machine);
}
