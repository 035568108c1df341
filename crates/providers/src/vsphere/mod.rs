//! vSphere. A machine is a clone of a template, and its owner tags are in its advanced settings.

mod clone;
mod disks;
mod identity;
mod soap;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use async_trait::async_trait;
use base64::prelude::*;
use parking_lot::Mutex;
use stockman_api::{
    Fault, Instance, MachineId, OwnerTags, Power, ResolvedSpec, Site, StoreIdentity, StringMap,
    agent::{LogChunk, LogRequest},
    native::vsphere::Spec,
};

use identity::{Anonymous, PROPERTIES, settings_of};
use soap::{Managed, Object, Soap};

use crate::{
    Order, Provider, Result, RunMode, SiteStore,
    cloud::{
        Connect, boot, provider_spec,
        tags::{self, Tagger},
        wait,
        xml::{Paths, leaf},
    },
    faults::is_lasting,
};

/// Set last of all. A guest reports no address while it is off.
const ADDRESS: &str = "stockman-address";
const POWER: &str = "runtime.powerState";

pub struct VSphere {
    soap: Soap,
    account: String,
    tagger: Tagger,
    /// The last listing, by vCenter's id for each virtual machine.
    last_seen: Mutex<BTreeMap<String, Instance>>,
}

fn settings(pairs: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> String {
    let setting = |(key, value): (String, String)| {
        let value = leaf("value", value).replacen("<value", r#"<value xsi:type="xsd:string""#, 1);
        format!("<extraConfig>{}{value}</extraConfig>", leaf("key", key))
    };
    pairs.into_iter().map(|(key, value)| setting((key.to_string(), value.to_string()))).collect()
}

impl VSphere {
    async fn configure(&self, machine: &Managed, config: &str) -> Result<()> {
        self.soap.run("ReconfigVM", machine, &format!("<spec>{config}</spec>")).await
    }

    async fn boot(&self, instance: &Instance, method: &str) -> Result<()> {
        let machine =
            self.find(instance).await?.ok_or(Fault::transient("vCenter no longer has it"))?;
        self.soap.run(method, &machine, "").await?;
        self.configure(&machine, &settings([tags::now(tags::BOOTED)])).await
    }

    async fn build(&self, spec: &Spec, order: &Order) -> Result<Instance> {
        let (blueprint, id) = (self.blueprint(spec).await?, &order.owner.machine);
        let own = async || {
            let found = self
                .machines_of(id, Anonymous::Ignore)
                .await?
                .into_iter()
                .find(|(own, _)| tags::is_same(&own.owner, &order.owner));
            Ok::<_, Fault>(found)
        };
        if own().await?.is_none() {
            // Its folder refuses a second of this name, should an earlier clone still be under way.
            let marks = leaf("instanceUuid", &id.uid) + &settings(self.tagger.pairs(&order.owner));
            let (location, snapshot) = (&blueprint.location, &blueprint.snapshot);
            let how = format!(
                "<location>{location}</location><template>false</template><config>{marks}</config><powerOn>false</powerOn>{snapshot}"
            );
            let arguments = format!(
                "{}{}<spec>{how}</spec>",
                blueprint.folder.named("folder"),
                leaf("name", &id.name)
            );
            self.soap.run("CloneVM", &blueprint.template, &arguments).await?;
        }
        let (instance, machine) =
            own().await?.ok_or(Fault::transient("the clone is not listed yet"))?;
        if instance.power != Power::Unfinished {
            return Ok(instance);
        }
        let fresh = self.soap.read(&machine, &[POWER, clone::DEVICES]).await?;
        if fresh.text(POWER) == "poweredOff" {
            self.configure(&machine, &clone::hardware(spec, &blueprint, &fresh)).await?;
            let fitted = self.soap.read(&machine, &[clone::DEVICES, "config.uuid"]).await?;
            let cards: Vec<String> =
                clone::cards(&fitted).iter().map(|card| card.text("macAddress")).collect();
            let mut all = StringMap::new();
            for (name, text) in [
                ("userdata", boot::user_data(&order.user_data)),
                ("metadata", clone::metadata(spec, &id.name, &cards)?.to_string()),
            ] {
                all.insert(format!("guestinfo.{name}"), BASE64_STANDARD.encode(text));
                all.insert(format!("guestinfo.{name}.encoding"), "base64".to_owned());
            }
            // vSphere's CSI driver needs this.
            all.insert("disk.EnableUUID".to_owned(), "TRUE".to_owned());
            all.insert(identity::BIOS_UUID.to_owned(), fitted.text("config.uuid"));
            all.insert(disks::OWN_DISKS.to_owned(), disks::fingerprints(&fitted));
            self.configure(&machine, &settings(all)).await?;
            self.soap.run("PowerOnVM", &machine, "").await?;
        }
        let address = wait(|| self.address(spec, &machine)).await?;
        self.configure(&machine, &settings([(ADDRESS, address)])).await?;
        Ok(own().await?.ok_or(Fault::transient("vCenter no longer has it"))?.0)
    }

    /// The first card's static address, or else the one that the guest's tools report.
    async fn address(&self, spec: &Spec, machine: &Managed) -> Result<Option<Ipv4Addr>> {
        let mut fixed = spec.network.devices.iter().take(1).flat_map(|device| &device.ip_addrs);
        if let Some(fixed) = fixed.find_map(|own| own.parse::<ipnet::Ipv4Net>().ok()) {
            return Ok(Some(fixed.addr()));
        }
        let guest = self.soap.read(machine, &["guest.net", "guest.ipAddress"]).await?;
        let on_first = guest
            .all("guest.net", "GuestNicInfo")
            .into_iter()
            .take(1)
            .flat_map(|card| card.all("ipAddress"));
        let mut reported = on_first.map(|own| own.text("")).chain([guest.text("guest.ipAddress")]);
        Ok(reported.find_map(|own| own.parse().ok().filter(|own: &Ipv4Addr| !own.is_link_local())))
    }
}

#[async_trait]
impl Connect for VSphere {
    async fn connect(site: &Site, secret: &StringMap, _: &Arc<dyn SiteStore>) -> Result<Self> {
        let soap =
            Soap::login(site.spec.access.endpoint.as_deref().unwrap_or_default(), secret).await?;
        let account = format!("vCenter {}", soap.content.text("about/instanceUuid"));
        Ok(Self { soap, account, tagger: Tagger::new(site), last_seen: Mutex::default() })
    }

    fn has_expired(&self) -> bool {
        self.soap.has_ended()
    }
}

#[async_trait]
impl Provider for VSphere {
    fn account(&self) -> Option<&str> {
        Some(&self.account)
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        self.instances().await
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let found = self.machines_of(machine, Anonymous::Fail).await?;
        Ok(found.into_iter().map(|(instance, _)| instance).collect())
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        let order = &order;
        let spec: &Spec = &provider_spec(&order.resolved_spec)?;
        let built = self.build(spec, order).await;
        if built.as_ref().is_err_and(is_lasting) {
            for (own, _) in self.machines_of(&order.owner.machine, Anonymous::Ignore).await? {
                if own.power == Power::Unfinished && tags::is_same(&own.owner, &order.owner) {
                    self.delete(&own).await.map_err(Fault::transient)?;
                }
            }
        }
        built
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        self.boot(instance, "PowerOnVM").await
    }

    async fn reboot(&self, instance: &Instance) -> Result<()> {
        self.boot(instance, "ResetVM").await
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        let Some(machine) = self.find(instance).await? else { return Ok(()) };
        let now = self.soap.read(&machine, &[POWER]).await?;
        if now.text(POWER) != "poweredOff" {
            self.soap.run("PowerOffVM", &machine, "").await?;
        }
        self.detach_foreign_disks(&machine).await?;
        self.soap.run("Destroy", &machine, "").await
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        let Some(machine) = self.find(instance).await? else { return Ok(()) };
        let owner = self.tagger.text(&OwnerTags { store, ..instance.owner.clone() });
        self.configure(&machine, &settings([(tags::OWNER, owner)])).await
    }

    async fn console(&self, _: &Instance, _: &LogRequest) -> Result<LogChunk> {
        Err(Fault::invalid(
            "its agent does not answer, and vSphere keeps no console log; open its console there",
        ))
    }

    async fn dry_run(&self, resolved_spec: &ResolvedSpec) -> Result<()> {
        let spec: &Spec = &provider_spec(resolved_spec)?;
        self.blueprint(spec).await.map(drop)
    }

    async fn take_over(
        &self,
        provider_id: &str,
        owner: &OwnerTags,
        mode: RunMode,
    ) -> Result<String> {
        let absent = || tags::no_such_server(provider_id);
        let by = leaf("uuid", provider_id.strip_prefix("vsphere://").ok_or_else(absent)?)
            + "<vmSearch>true</vmSearch>";
        let reply = self.soap.call("FindByUuid", &self.soap.part("searchIndex")?, &by).await?;
        let id = Managed::at(&reply, "returnval").ok_or_else(absent)?;
        let machine = self.soap.read(&id, &PROPERTIES).await?;
        let address = self.address(&Spec::default(), &id).await?.ok_or_else(absent)?;
        let mut all = self.tagger.adopting(provider_id, &settings_of(&machine), owner)?;
        all.insert(ADDRESS.to_owned(), address.to_string());
        all.insert(identity::ADOPTED_UUID.to_owned(), machine.text(identity::INSTANCE_UUID));
        if mode == RunMode::Apply {
            self.configure(&id, &settings(all)).await?;
        }
        Ok(format!("virtual machine {} at {address}", machine.text("name")))
    }

    async fn headroom(&self) -> Result<Option<String>> {
        let stores = self
            .soap
            .below(&self.soap.part("rootFolder")?, "Datastore", &["name", "summary.freeSpace"])
            .await?;
        let free = |own: &Object| {
            format!(
                "{} GiB on {}",
                own.text("summary.freeSpace").parse().unwrap_or(0_u64) >> 30,
                own.text("name")
            )
        };
        let described: Vec<String> = stores.iter().take(8).map(free).collect();
        Ok((!described.is_empty()).then(|| described.join(", ")))
    }
}
