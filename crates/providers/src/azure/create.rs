//! Makes a Machine's public address, its interface and its virtual machine, or carries on with them.

use serde_json::{Value, json};
use stockman_api::{Fault, Instance, MachineId, OwnerTags, Power, StringMap};

use super::{
    api::Condition,
    ids::{DISK, INTERFACE, Id, last_segment},
    inventory::{ADDRESS, DATA_DISKS, Found, OS_DISK, os_disk_name},
    plan::Plan,
    replies::{Interface, Resource, VirtualMachine},
    requests,
    session::Azure,
    spec::Spec,
};
use crate::{
    Order, Result,
    cloud::{provider_spec, tags, wait},
    faults::is_lasting,
};

/// What Azure answers if the name is taken, which it is after a reply was lost.
const NAME_IS_TAKEN: &str = "PreconditionFailed";

fn name_is_taken(machine: &MachineId) -> Fault {
    Fault::invalid(format!(
        "the resource group has another owner's virtual machine {}; give the Machine another name",
        machine.name
    ))
}

pub fn lun_list(luns: impl Iterator<Item = u64>) -> String {
    luns.map(|lun| lun.to_string()).collect::<Vec<_>>().join(",")
}

impl Azure {
    pub(super) async fn create_instance(&self, order: &Order) -> Result<Instance> {
        let spec: Spec = provider_spec(&order.resolved_spec)?;
        let outcome = self.build(&spec, order).await;
        if let Err(fault) = &outcome
            && is_lasting(fault)
        {
            self.clean_up_after(fault, &order.owner).await?;
        }
        outcome
    }

    /// Until nothing is left, the failure must not look final.
    async fn clean_up_after(&self, fault: &Fault, owner: &OwnerTags) -> Result<()> {
        self.delete_unfinished(owner).await.map_err(|second| {
            if second == *fault {
                return second;
            }
            Fault::transient(format!("{}; and in cleaning up, {}", fault.message, second.message))
        })
    }

    async fn build(&self, spec: &Spec, order: &Order) -> Result<Instance> {
        let mut outcome = Ok(());
        if self.settled(&order.owner).await?.is_none() {
            outcome = self.launch(spec, order).await;
        }
        // A request that failed may have left a virtual machine, whose state then tells the rest.
        let Some((server, instance)) = self.settled(&order.owner).await? else {
            outcome?;
            return Err(Fault::transient("its virtual machine does not show yet"));
        };
        if instance.power != Power::Unfinished {
            return Ok(instance);
        }
        if server.properties.provisioning_state == "Failed" && !server.has_booted() {
            // Azure keeps it, with its disks, and it would never run.
            let fault = server.properties.instance_view.error().refusal(None).fault;
            self.clean_up_after(&fault, &order.owner).await?;
            return Err(fault);
        }
        self.finish(spec, &order.owner.machine, server).await?;
        match self.settled(&order.owner).await? {
            Some((_, instance)) if instance.power != Power::Unfinished => Ok(instance),
            _ => Err(Fault::transient("its virtual machine does not show its tags yet")),
        }
    }

    /// The Machine's virtual machine, once Azure is neither making nor deleting it.
    async fn settled(&self, owner: &OwnerTags) -> Result<Option<(VirtualMachine, Instance)>> {
        wait(|| async {
            match self.find(&owner.machine).await? {
                Found::Nothing => Ok(Some(None)),
                Found::Own(server, instance) if tags::is_same(&instance.owner, owner) => {
                    let state = server.properties.provisioning_state.as_str();
                    let is_settled = instance.power != Power::Unfinished
                        || matches!(state, "Succeeded" | "Failed");
                    Ok(is_settled.then_some(Some((*server, *instance))))
                }
                Found::SomebodyElses(Some(former)) if tags::is_namesake(&former, owner) => {
                    Err(Fault::transient("an earlier Machine's virtual machine still has its name"))
                }
                Found::Own(..) | Found::SomebodyElses(_) => Err(name_is_taken(&owner.machine)),
            }
        })
        .await
    }

    async fn launch(&self, spec: &Spec, order: &Order) -> Result<()> {
        let machine = &order.owner.machine;
        let mut plan = self.plan(spec).await?;
        self.join_firewall(&mut plan, spec, order).await?;
        for disk in &spec.data_disks {
            let name = requests::data_disk_name(machine, disk);
            if self.api.get::<Resource>(&self.id(DISK, &name), &[]).await?.is_some() {
                let fix = "delete it, or give the Machine another name";
                return Err(Fault::invalid(format!("the resource group has a disk {name}; {fix}")));
            }
        }
        let interface = self.make_interface(spec, &plan, &order.owner).await?;

        let goes_along = spec.data_disks.iter().filter(|disk| disk.deletion_policy == "Delete");
        let mut pairs = spec.tags.clone();
        pairs.extend(self.tagger.pairs(&order.owner));
        pairs.insert(OS_DISK.to_owned(), os_disk_name(machine));
        pairs.insert(DATA_DISKS.to_owned(), lun_list(goes_along.map(|disk| disk.lun.into())));
        let mut body = requests::virtual_machine(spec, &plan, order, &interface)?;
        body["location"] = json!(self.region);
        body["tags"] = json!(pairs);
        match self.api.put(&self.machine_id(machine), &body, Condition::IfAbsent).await {
            Err(refusal) if refusal.code == NAME_IS_TAKEN => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    async fn make_interface(&self, spec: &Spec, plan: &Plan, owner: &OwnerTags) -> Result<Id> {
        let tags_of = |id: &Id| {
            let mut pairs = spec.tags.clone();
            pairs.extend(self.part_tags(id, owner));
            pairs
        };
        let address = spec.public_ip.then(|| self.address_id(&owner.machine));
        if let Some(id) = &address {
            let body = requests::public_address(&self.region, &self.zones().await?, &tags_of(id));
            self.put_part(id, &body, owner).await?;
        }
        let id = self.interface_id(&owner.machine);
        let properties = requests::interface_properties(spec, plan, address.as_ref());
        let body =
            json!({ "location": self.region, "tags": tags_of(&id), "properties": properties });
        self.put_part(&id, &body, owner).await?;
        Ok(id)
    }

    /// One from an earlier attempt is written again, since its spec or its firewall may have changed.
    async fn put_part(&self, id: &Id, body: &Value, owner: &OwnerTags) -> Result<()> {
        let present = self.await_resource(id).await?;
        if present.is_some_and(|present| !self.is_own_part(&present, owner)) {
            return Err(tags::has_another_owner(id.name()));
        }
        Ok(self.api.put(id, body, Condition::Always).await?)
    }

    /// The tags come last, since with them the machine counts as made.
    async fn finish(&self, spec: &Spec, machine: &MachineId, server: VirtualMachine) -> Result<()> {
        let id = self.machine_id(machine);
        let mut storage = server.properties.storage_profile;
        let mut has_changed = false;
        for asked in spec.data_disks.iter().filter(|disk| disk.deletion_policy == "Detach") {
            for disk in &mut storage.data_disks {
                if disk.lun() == Some(asked.lun.into()) && disk.is_deleted_too() {
                    disk.set_deleted_too(false);
                    has_changed = true;
                }
            }
        }
        if has_changed {
            let body = json!({ "properties": { "storageProfile": storage } });
            self.api.patch(&id, &body, Condition::unchanged(server.etag.as_ref())).await?;
        }

        let attached = server.properties.network_profile.primary();
        let name = attached.map_or("", |interface| last_segment(&interface.id));
        let interface: Option<Interface> = self.api.get(&self.id(INTERFACE, name), &[]).await?;
        let Some(address) = interface.and_then(|found| found.properties.address()) else {
            return Err(Fault::transient("its interface shows no address yet"));
        };
        let pairs = [(ADDRESS, address.to_string()), tags::now(tags::BOOTED)];
        let pairs = StringMap::from(pairs.map(|(key, value)| (key.to_owned(), value)));
        self.api.add_tags(&id, &pairs).await
    }
}
