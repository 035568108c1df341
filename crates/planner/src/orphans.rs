//! Instances that carry this store's tags, but whose Machine is gone.

use crate::{Task, Workload, objects::Managed, pass::Pass};

pub fn plan(pass: &mut Pass<'_>) {
    let snapshot = pass.snapshot;
    for (site, inventory) in snapshot.inventories.iter().filter(|(_, i)| i.error.is_none()) {
        for instance in inventory
            .instances
            .values()
            .filter_map(|all| all.iter().find(|i| i.owner.store == snapshot.store))
        {
            let id = &instance.owner.machine;
            let claimed = snapshot.scopes.get(&id.namespace).is_some_and(|scope| {
                // Until the cluster has been tried, the instance's Node could not go with it.
                scope.workload == Workload::NotTried && scope.cluster().is_some()
                    || !scope.unreadable.is_empty()
                    || scope.machines.get(&id.name).is_some_and(|m| m.uid_str() == id.uid)
            });
            if !claimed {
                pass.start(Task::SweepInstance { site: site.clone(), instance: instance.clone() });
            }
        }
    }
}
