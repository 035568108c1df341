//! An instance that a search by its Machine's tag does not find may still exist.

use std::time::{Duration, Instant};

use stockman_api::{Fault, Instance, MachineId};

use super::{Aws, api::filter, has_ended, provider_id_of, tags_of};
use crate::{
    Result,
    cloud::{tags, xml::Paths},
};

/// EC2's replies may lag by a few minutes. It shows an instance that has ended for about an hour,
/// so one that vanishes sooner than this has not ended.
const LONGEST_LAG: Duration = Duration::from_secs(300);

/// An instance that EC2 has lately shown alive.
pub struct Sighting {
    machine_uid: String,
    at: Instant,
}

impl Aws {
    pub(super) fn note_sighting(&self, id: &str, machine: &MachineId) {
        let sighting = Sighting { machine_uid: machine.uid.clone(), at: Instant::now() };
        self.sightings.lock().insert(id.to_owned(), sighting);
    }

    /// Finds the Machine's instances without its tag. Fails in place of finding none, if one may live.
    pub(super) async fn search_widely(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let mut alive = filter("instance-state-name", "pending");
        alive.values.extend(["running", "stopping", "stopped"].map(str::to_owned));
        let mut found = Vec::new();
        for described in self.instances_with(&alive).await? {
            let is_untagged = described.text("clientToken").starts_with(&machine.uid)
                && !tags_of(&described).contains_key(tags::OWNER)
                && !has_ended(&described);
            if is_untagged {
                return Err(Fault::transient(format!(
                    "{} was launched for it, but lacks the tag {}; restore the tag, or terminate the instance",
                    provider_id_of(&described),
                    tags::OWNER
                )));
            }
            found.extend(self.instance(&described).filter(|one| one.owner.machine == *machine));
        }
        if found.is_empty() {
            self.ensure_sighted_have_ended(machine).await?;
        }
        Ok(found)
    }

    async fn ensure_sighted_have_ended(&self, machine: &MachineId) -> Result<()> {
        let ids: Vec<String> = {
            let mut sightings = self.sightings.lock();
            sightings.retain(|_, sighting| sighting.at.elapsed() < LONGEST_LAG);
            let own = sightings.iter().filter(|(_, sighting)| sighting.machine_uid == machine.uid);
            own.map(|(id, _)| id.clone()).collect()
        };
        for id in ids {
            if !self.instances_with(&filter("instance-id", &id)).await?.iter().any(has_ended) {
                return Err(Fault::transient(format!(
                    "EC2 showed instance {id} lately, and does not say that it has ended"
                )));
            }
            self.sightings.lock().remove(&id);
        }
        Ok(())
    }
}
