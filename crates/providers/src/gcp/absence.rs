//! Looks for a Machine's instance. Finding none is a claim that there is none.

use futures::future::join_all;
use stockman_api::{Fault, Instance, MachineId};

use super::{
    links,
    messages::Vm,
    session::{Gcp, ORIGINAL},
};
use crate::{Result, cloud::tags};

/// An instance's description, which stays when its metadata and labels are replaced.
pub fn description(machine: &MachineId) -> String {
    format!("Stockman's Machine {machine}, with the uid {}", machine.uid)
}

impl Gcp {
    pub(super) async fn search(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let mut by_name = Vec::new();
        let mut silence = Ok(());
        if links::is_name(&machine.name) {
            let in_zone = |zone| format!("{}/instances/{}", self.api.zone_link(zone), machine.name);
            let places: Vec<String> = self.zones.iter().map(|zone| in_zone(zone)).collect();
            for answer in join_all(places.iter().map(|link| self.api.find::<Vm>(link))).await {
                match answer {
                    Ok(found) => by_name.extend(found),
                    Err(fault) => silence = Err(fault),
                }
            }
        }
        let found = self.tagged_for(&by_name, machine);
        if !found.is_empty() {
            return Ok(found);
        }

        // An adopted instance has a name of its own.
        let all = self.api.list_all_zones::<Vm>("instances", None).await?;
        let found = self.tagged_for(&all.items, machine);
        if found.is_empty() {
            silence?;
            for vm in by_name.iter().chain(&all.complete()?) {
                self.ensure_not_untagged(vm, machine)?;
            }
        }
        Ok(found)
    }

    fn tagged_for(&self, vms: &[Vm], machine: &MachineId) -> Vec<Instance> {
        let instances = vms.iter().filter_map(|vm| self.instance(vm));
        instances.filter(|instance| instance.owner.machine == *machine).collect()
    }

    /// Fails if the instance shows signs of being this Machine's, and no longer says whose it is.
    pub(super) fn ensure_not_untagged(&self, vm: &Vm, machine: &MachineId) -> Result<()> {
        let pairs = vm.pairs();
        let provider_id = vm.provider_id(&self.api.project);
        let is_copy = pairs.get(ORIGINAL).is_some_and(|original| original != provider_id.as_str());
        let has_uid = |given: Option<&String>| given.is_some_and(|uid| uid == machine.uid.as_str());
        let shows_signs = vm.description == description(machine)
            || has_uid(vm.labels.get(tags::MACHINE))
            || has_uid(pairs.get(tags::MACHINE));
        let has_owner = pairs.get(tags::OWNER).is_some_and(|text| text.starts_with("stockman:"));
        if shows_signs && !is_copy && !(has_owner && pairs.contains_key(ORIGINAL)) {
            return Err(Fault::transient(format!(
                "{provider_id} was made for it, but its metadata lacks {} or {ORIGINAL}; restore them, or delete the instance",
                tags::OWNER
            )));
        }
        Ok(())
    }
}
