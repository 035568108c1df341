//! Clones the template, fits the clone out, and boots it. Each step looks for what an earlier try did.

use std::net::Ipv4Addr;

use base64::prelude::*;
use ipnet::Ipv4Net;
use stockman_api::{Fault, Instance, OwnerTags, Power, StringMap};

use super::spec::Spec;
use super::{
    clone::{self, ClonePlan},
    devices::{self, DEVICES},
    disks,
    identity::Anonymous,
    session::VSphere,
    soap::{Managed, Object},
    virtual_machine::{ADDRESS, BIOS_UUID, CLONED_UUID, POWER, is_off, settings},
};
use crate::cloud::xml::{Paths, leaf};
use crate::{
    Order, Result,
    cloud::{boot, tags, wait},
};

impl VSphere {
    pub(super) async fn build(&self, spec: &Spec, order: &Order) -> Result<Instance> {
        let plan = self.plan_clone(spec).await?;
        if self.clone_of(&order.owner).await?.is_none() {
            self.clone_template(&plan, &order.owner).await?;
        }
        let (instance, machine) = self
            .clone_of(&order.owner)
            .await?
            .ok_or(Fault::transient("the clone is not listed yet"))?;
        if instance.power != Power::Unfinished {
            return Ok(instance);
        }
        let fresh = self.soap.read(&machine, &[POWER, DEVICES]).await?;
        if is_off(&fresh) {
            self.fit_out(&fresh, spec, &plan, order).await?;
            // DRS chooses the host as the machine is powered on.
            if let Some(group) = &plan.group {
                self.join(group, &machine).await?;
            }
            self.soap.tag(&spec.tag_ids, Some(&machine)).await?;
            self.soap.run("PowerOnVM", &machine, "").await?;
        }
        let address = match static_address(spec) {
            Some(address) => address,
            None => wait(|| self.reported_address(&machine)).await?,
        };
        self.configure(&machine, &settings([(ADDRESS, address)])).await?;
        let (finished, _) = self
            .clone_of(&order.owner)
            .await?
            .ok_or(Fault::transient("vCenter no longer has it"))?;
        Ok(finished)
    }

    async fn clone_of(&self, owner: &OwnerTags) -> Result<Option<(Instance, Managed)>> {
        let found = self.machines_of(&owner.machine, Anonymous::Ignore).await?;
        Ok(found.into_iter().find(|(instance, _)| tags::is_same(&instance.owner, owner)))
    }

    /// The folder refuses a second machine of this name, should an earlier clone still be under way.
    async fn clone_template(&self, plan: &ClonePlan, owner: &OwnerTags) -> Result<()> {
        // Up to 24.4, cloud-init reads an OVA's vApp settings in place of the user data.
        let marks = leaf("instanceUuid", owner.machine.uid.as_str())
            + &plan.data_disks
            + &settings(self.tagger.pairs(owner))
            + &leaf("vAppConfigRemoved", true);
        let snapshot = plan.snapshot.as_ref().map(|snapshot| snapshot.named("snapshot"));
        let arguments = format!(
            "{}{}<spec><location>{}</location><template>false</template><config>{marks}</config><powerOn>false</powerOn>{}</spec>",
            plan.folder.named("folder"),
            leaf("name", &owner.machine.name),
            plan.location,
            snapshot.unwrap_or_default(),
        );
        self.soap.run("CloneVM", &plan.template, &arguments).await
    }

    /// Takes two steps, since cloud-init's settings name the hardware addresses of the new cards.
    async fn fit_out(
        &self,
        fresh: &Object,
        spec: &Spec,
        plan: &ClonePlan,
        order: &Order,
    ) -> Result<()> {
        let machine = &fresh.reference;
        self.configure(machine, &clone::hardware(spec, plan, fresh)).await?;
        let fitted = self.soap.read(machine, &[DEVICES, BIOS_UUID]).await?;
        let cards: Vec<String> =
            devices::cards(&fitted).iter().map(|card| card.text("macAddress")).collect();
        let mut all = StringMap::new();
        for (name, text) in [
            ("userdata", boot::user_data(&order.user_data)),
            ("metadata", clone::metadata(spec, &order.owner.machine.name, &cards)?.to_string()),
        ] {
            all.insert(format!("guestinfo.{name}"), BASE64_STANDARD.encode(text));
            all.insert(format!("guestinfo.{name}.encoding"), "base64".to_owned());
        }
        // vSphere's CSI driver needs this.
        all.insert("disk.EnableUUID".to_owned(), "TRUE".to_owned());
        all.insert(CLONED_UUID.to_owned(), fitted.text(BIOS_UUID));
        all.insert(disks::OWN_DISKS.to_owned(), disks::fingerprints(&fitted));
        self.configure(machine, &settings(all)).await
    }

    /// What the guest's tools report for its first card, or else as its main address.
    pub(super) async fn reported_address(&self, machine: &Managed) -> Result<Option<Ipv4Addr>> {
        let guest = self.soap.read(machine, &["guest.net", "guest.ipAddress"]).await?;
        let mut reported = Vec::new();
        if let Some(card) = guest.all("guest.net", "GuestNicInfo").first() {
            reported.extend(card.all("ipAddress").iter().map(|address| address.text("")));
        }
        reported.push(guest.text("guest.ipAddress"));
        let mut addresses = reported.iter().filter_map(|text| text.parse::<Ipv4Addr>().ok());
        Ok(addresses.find(|address| !address.is_link_local()))
    }
}

/// The first card's, if the spec gives it one.
fn static_address(spec: &Spec) -> Option<Ipv4Addr> {
    let given = &spec.network.devices.first()?.ip_addrs;
    Some(given.iter().find_map(|text| text.parse::<Ipv4Net>().ok())?.addr())
}
