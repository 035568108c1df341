//! Deletes an instance with the disks that were made for it, and no others.

use stockman_api::{Fault, FaultKind, Instance, MachineId};

use super::{
    links,
    messages::{TargetPool, Vm},
    plan::disk_name,
    session::{Gcp, OWN_DISKS, TARGET_POOLS, listed},
};
use crate::Result;

impl Gcp {
    pub(super) async fn delete_instance(&self, instance: &Instance) -> Result<()> {
        let Some(vm) = self.describe_again(instance).await? else { return Ok(()) };
        if vm.deletion_protection {
            let (name, zone) = (&vm.name, vm.zone());
            let fix = format!(
                "gcloud compute instances update {name} --zone {zone} --no-deletion-protection"
            );
            let message =
                format!("instance {name} is protected from deletion; to allow it, run `{fix}`");
            return Err(Fault::new(FaultKind::Denied, message));
        }
        self.keep_foreign_disks(&vm, &instance.owner.machine).await?;
        self.leave_target_pools(&vm).await?;
        match self.api.delete(&self.link_to(&vm)).await {
            // An earlier deletion may have ended meanwhile, and the refusal may name it otherwise.
            Err(_) if self.describe_again(instance).await?.is_none() => Ok(()),
            deleted => deleted,
        }
    }

    async fn keep_foreign_disks(&self, vm: &Vm, machine: &MachineId) -> Result<()> {
        let pairs = vm.pairs();
        let disks = format!("{}/disks", self.api.zone_link(vm.zone()));
        // The list may have been lost, but the disks that Stockman makes have names of their own.
        let made = (0..vm.disks.len()).map(|index| disk_name(machine, index));
        let names = listed(&pairs, OWN_DISKS).map(str::to_owned).chain(made);
        let own: Vec<String> = names.map(|name| format!("{disks}/{name}")).collect();
        for disk in &vm.disks {
            let is_own = own.iter().any(|link| link == links::relative(&disk.source));
            if disk.auto_delete && !disk.is_local() && !is_own {
                let query = [("deviceName", disk.device_name.as_str()), ("autoDelete", "false")];
                self.api.act(&format!("{}/setDiskAutoDelete", self.link_to(vm)), &query).await?;
            }
        }
        Ok(())
    }

    /// A target pool goes on listing a deleted instance, and would send to the next of that name.
    async fn leave_target_pools(&self, vm: &Vm) -> Result<()> {
        let pairs = vm.pairs();
        for name in listed(&pairs, TARGET_POOLS) {
            if let Some(pool) = self.api.find::<TargetPool>(&self.target_pool_link(name)).await?
                && self.is_in(&pool, vm)
            {
                let link = format!("{}/removeInstance", self.target_pool_link(&pool.name));
                self.api.post(&link, &self.pool_entry(vm)).await?;
            }
        }
        Ok(())
    }
}
