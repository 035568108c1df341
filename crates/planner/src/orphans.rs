//! Instances that carry this store's tags, but whose Machine is gone.

use crate::{Task, objects::Managed, pass::Pass};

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
                !scope.unreadable.is_empty()
                    || scope.machines.get(&id.name).is_some_and(|m| m.uid_str() == id.uid)
            });
            if !claimed {
                pass.start(Task::SweepInstance { site: site.clone(), instance: instance.clone() });
            }
        }
    }
}
