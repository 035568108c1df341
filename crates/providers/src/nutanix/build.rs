//! Makes a virtual machine, powers it on, and notes its address. Each step looks for what an
//! earlier try did.

use std::{net::Ipv4Addr, time::Duration};

use base64::prelude::*;
use reqwest::Method;
use serde_json::json;
use sha2::{Digest, Sha256};
use stockman_api::{Fault, Instance, OwnerTags, Power, StringMap};
use uuid::Uuid;

use super::{
    api::{Change, VMS},
    description::{self, ADDRESS, OWN_DISKS, UUID},
    errors::Error,
    plan::{Plan, object_type},
    session::Nutanix,
    vm::{Action, Vm, uuid_of, vanished},
};
use crate::{
    Order, Result,
    cloud::{boot, provider_spec, tags, wait},
};

/// A virtual machine may be unreadable just after its task. After this long, it has been deleted.
const LONGEST_LAG: Duration = Duration::from_secs(10);
/// The next try carries on, so this only bounds how long the cause goes unreported.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(120);

/// A manager that starts again sends the same id, and so gets the task that it lost sight of.
fn first_request_id(owner: &OwnerTags) -> Uuid {
    let digest = Sha256::digest(format!("{}/{}", owner.store.id, owner.machine.uid));
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&digest[..16]);
    uuid::Builder::from_random_bytes(bytes).into_uuid()
}

impl Nutanix {
    pub(super) async fn build(&self, order: &Order) -> Result<Instance> {
        let found = self.search_by_name(&order.owner.machine).await?;
        let own = found.into_iter().filter(|found| tags::is_same(&found.owner, &order.owner));
        let mut instance = match own.min_by_key(|found| found.power == Power::Unfinished) {
            Some(instance) => instance,
            None => {
                let plan = self.plan(&provider_spec(&order.resolved_spec)?).await?;
                self.create_vm(plan, order).await?
            }
        };
        if instance.power == Power::Unfinished {
            instance = self.finish(&instance, order.endpoint).await?;
        }
        self.requests.lock().remove(&order.owner.machine.uid);
        Ok(instance)
    }

    /// Removes what a creation that failed has made.
    pub(super) async fn delete_unfinished(&self, owner: &OwnerTags) -> Result<()> {
        for instance in self.search_by_name(&owner.machine).await? {
            if instance.power == Power::Unfinished && tags::is_same(&instance.owner, owner) {
                self.renew_request_id(owner);
                self.delete_vm(&instance).await?;
            }
        }
        Ok(())
    }

    /// Prism Central would answer the old id with the old outcome, even once its cause has passed.
    fn renew_request_id(&self, owner: &OwnerTags) {
        self.requests.lock().insert(owner.machine.uid.clone(), Uuid::new_v4());
    }

    async fn create_vm(&self, plan: Plan, order: &Order) -> Result<Instance> {
        let owner = &order.owner;
        let renewed = self.requests.lock().get(&owner.machine.uid).copied();
        let request_id = renewed.unwrap_or_else(|| first_request_id(owner));
        let element = plan.vm["cluster"]["extId"].as_str().unwrap_or_default().to_owned();
        let task = match self.api.run(self.creation(plan, order)?, request_id, None).await {
            Err(Error::Refused { fault, .. }) => {
                self.renew_request_id(owner);
                return Err(fault);
            }
            outcome => outcome?,
        };
        let entity = task.entities_affected.iter().find(|entity| entity.rel.ends_with(":vm"));
        let uuid = entity.and_then(|entity| entity.ext_id.parse().ok());
        let uuid = uuid.ok_or(Fault::transient("Prism Central's task names no virtual machine"))?;
        self.remember(uuid, &owner.machine, &element);
        let Ok(vm) = tokio::time::timeout(LONGEST_LAG, wait(|| self.api.vm(uuid))).await else {
            // Only Prism Central's own word shows that it is gone. The time may have gone on retries.
            if self.api.vm(uuid).await?.is_none() {
                self.renew_request_id(owner);
            }
            return Err(Fault::transient("Prism Central does not show the new virtual machine"));
        };
        let instance = self.recognise(&vm?).filter(|made| tags::is_same(&made.owner, owner));
        instance.ok_or(Fault::transient("the new virtual machine lacks its owner tags"))
    }

    fn creation(&self, plan: Plan, order: &Order) -> Result<Change> {
        let Plan { mut vm, disks } = plan;
        let machine = &order.owner.machine;
        let mut tags = self.tagger.pairs(&order.owner);
        tags.insert(OWN_DISKS.to_owned(), disks.join(","));
        vm["name"] = json!(machine.name);
        vm["description"] = json!(description::with("", &tags)?);
        // Without a `uuid`, cloud-init takes the drive for a broken one.
        let metadata = json!({ "hostname": machine.name, "uuid": machine.uid });
        vm["guestCustomization"] = json!({ "config": {
            "$objectType": object_type("CloudInit"),
            "datasourceType": "CONFIG_DRIVE_V2",
            "metadata": BASE64_STANDARD.encode(metadata.to_string()),
            "cloudInitScript": {
                "$objectType": object_type("Userdata"),
                "value": BASE64_STANDARD.encode(boot::user_data(&order.user_data)),
            },
        } });
        Ok(Change { method: Method::POST, path: VMS.to_owned(), body: Some(vm) })
    }

    async fn finish(&self, instance: &Instance, endpoint: Option<Ipv4Addr>) -> Result<Instance> {
        let uuid = uuid_of(&instance.provider_id).ok_or_else(vanished)?;
        self.change(instance, |vm| Ok(vm.is_off().then_some(Action::PowerOn))).await?;
        // On a subnet that Nutanix does not manage, it learns the address from the guest's packets.
        let address = wait(|| async {
            let vm: Vm = self.api.vm(uuid).await?.ok_or_else(vanished)?;
            Ok(vm.address(endpoint))
        });
        let Ok(address) = tokio::time::timeout(ADDRESS_TIMEOUT, address).await else {
            return Err(Fault::transient(
                "its virtual machine has no IPv4 address yet; check that the image boots with this bootType, and that the subnet has a DHCP server",
            ));
        };
        let tags = [(ADDRESS, address?.to_string()), (UUID, uuid.to_string())];
        self.tag(instance, tags).await?;
        let vm = self.api.vm(uuid).await?;
        vm.and_then(|vm| self.recognise(&vm)).ok_or_else(vanished)
    }

    /// Acts on the instance's virtual machine, as long as it has the instance's owner.
    pub(super) async fn change(
        &self,
        instance: &Instance,
        decide: impl Fn(&Vm) -> Result<Option<Action>>,
    ) -> Result<()> {
        let uuid = uuid_of(&instance.provider_id).ok_or_else(vanished)?;
        let if_owned = |vm: &Vm| self.ensure_still_owned(vm, instance).and_then(|()| decide(vm));
        self.api.change_vm(uuid, if_owned).await
    }

    pub(super) async fn tag<const N: usize>(
        &self,
        instance: &Instance,
        tags: [(&str, String); N],
    ) -> Result<()> {
        let tags: StringMap =
            tags.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        self.change(instance, |_| Ok(Some(Action::Tag(tags.clone())))).await
    }
}
