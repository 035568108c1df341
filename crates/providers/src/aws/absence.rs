//! An instance that a search by its Machine's tag does not find may still exist.

use stockman_api::{Fault, Instance, MachineId};

use super::{api::LONGEST_LAG, messages::Ec2Instance, parameters::filter, session::Aws};
use crate::{Result, cloud::tags};

impl Aws {
    /// Finds the Machine's instances without its tag. Fails in place of finding none, if one may live.
    pub(super) async fn search_widely(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let mut alive = filter("instance-state-name", "pending");
        alive.values.extend(["running", "stopping", "stopped"].map(str::to_owned));
        let mut found = Vec::new();
        for described in self.instances_with(alive).await? {
            let is_untagged = described.client_token.starts_with(machine.uid.as_str())
                && !described.tags().contains_key(tags::OWNER)
                && !described.has_ended();
            if is_untagged {
                return Err(Fault::transient(format!(
                    "{} was launched for it, but lacks the tag {}; restore the tag, or terminate the instance",
                    described.provider_id(),
                    tags::OWNER
                )));
            }
            if let Some(instance) = self.instance(&described)
                && instance.owner.machine == *machine
            {
                found.push(instance);
            }
        }
        if found.is_empty() {
            self.ensure_sighted_have_ended(machine).await?;
        }
        Ok(found)
    }

    fn sighted_lately(&self, machine: &MachineId) -> Vec<String> {
        let mut sightings = self.sightings.lock();
        sightings.retain(|_, sighting| sighting.at.elapsed() < LONGEST_LAG);
        let its = sightings.iter().filter(|(_, sighting)| sighting.machine_uid == machine.uid);
        its.map(|(id, _)| id.clone()).collect()
    }

    async fn ensure_sighted_have_ended(&self, machine: &MachineId) -> Result<()> {
        for id in self.sighted_lately(machine) {
            let described = self.instances_with(filter("instance-id", &id)).await?;
            if !described.iter().any(Ec2Instance::has_ended) {
                return Err(Fault::transient(format!(
                    "EC2 showed instance {id} lately, and does not say that it has ended"
                )));
            }
            self.sightings.lock().remove(&id);
        }
        Ok(())
    }
}
