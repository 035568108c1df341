//! A virtual machine as Prism Central shows it, and changes to one.

use std::net::Ipv4Addr;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{Fault, ProviderId, StringMap};
use uuid::Uuid;

use super::{
    api::{Api, Change, VMS, Versioned, equals, parse},
    description,
    errors::Error,
};
use crate::Result;

/// Guests and policies change a virtual machine by themselves, and each change renews its ETag.
const CHANGE_TRIES: usize = 5;
/// A whole virtual machine takes about 10 kB, and a listing needs only these fields.
const LISTED_FIELDS: &str = "extId,name,description,powerState,source,cluster/extId";

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vm {
    #[serde(deserialize_with = "uuid")]
    pub ext_id: Uuid,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    power_state: String,
    /// Set on a clone, and on what was restored from a recovery point.
    pub source: Option<Value>,
    #[serde(default)]
    pub cluster: Cluster,
    /// These three are not in a listing.
    pub bios_uuid: Option<String>,
    #[serde(default)]
    pub disks: Vec<Disk>,
    #[serde(default)]
    nics: Vec<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Cluster {
    pub ext_id: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Disk {
    disk_address: DiskAddress,
    backing_info: Backing,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct DiskAddress {
    bus_type: String,
    index: u32,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Backing {
    volume_group_ext_id: Option<String>,
}

fn uuid<'de, D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Uuid, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

pub fn uuid_of(provider_id: &ProviderId) -> Option<Uuid> {
    provider_id.as_str().strip_prefix("nutanix://")?.parse().ok()
}

impl Disk {
    /// As Prism Central's pages show it, such as `SCSI.0`.
    pub fn place(&self) -> String {
        format!("{}.{}", self.disk_address.bus_type, self.disk_address.index)
    }

    /// `None` for a disk that is part of the virtual machine, and so is deleted with it.
    pub fn volume_group(&self) -> Option<&str> {
        self.backing_info.volume_group_ext_id.as_deref()
    }
}

impl Vm {
    pub fn provider_id(&self) -> ProviderId {
        format!("nutanix://{}", self.ext_id).into()
    }

    pub fn tags(&self) -> StringMap {
        description::tags(&self.description)
    }

    /// False for one that is paused, or whose state Prism Central cannot determine.
    pub fn is_off(&self) -> bool {
        self.power_state == "OFF"
    }

    pub fn is_on(&self) -> bool {
        self.power_state == "ON"
    }

    /// Of its first interface: what Nutanix assigned, or else what it saw the guest use. The guest
    /// may also use `virtual_address`, which is not its own.
    pub fn address(&self, virtual_address: Option<Ipv4Addr>) -> Option<Ipv4Addr> {
        let nic = self.nics.first()?;
        let network = nic.get("nicNetworkInfo").or(nic.get("networkInfo"))?;
        let learned = network["ipv4Info"]["learnedIpAddresses"].as_array().into_iter().flatten();
        let all = [&network["ipv4Config"]["ipAddress"]].into_iter().chain(learned);
        let mut addresses = all.filter_map(|one| one["value"].as_str()?.parse::<Ipv4Addr>().ok());
        addresses.find(|address| !address.is_link_local() && Some(*address) != virtual_address)
    }
}

/// What to do to a virtual machine.
pub enum Action {
    PowerOn,
    PowerOff,
    PowerCycle,
    Tag(StringMap),
    Delete,
}

impl Action {
    fn into_change(self, vm: &Vm, mut whole: Value) -> Result<Change> {
        let path = format!("{VMS}/{}", vm.ext_id);
        let action = |name: &str| Change {
            method: Method::POST,
            path: format!("{path}/$actions/{name}"),
            body: None,
        };
        Ok(match self {
            Self::PowerOn => action("power-on"),
            Self::PowerOff => action("power-off"),
            Self::PowerCycle => action("power-cycle"),
            Self::Delete => Change { method: Method::DELETE, path, body: None },
            Self::Tag(tags) => {
                // An update replaces the whole, so all else goes back exactly as it was read.
                whole["description"] = json!(description::with(&vm.description, &tags)?);
                Change { method: Method::PUT, path, body: Some(whole) }
            }
        })
    }
}

impl Api {
    /// It may lag behind changes.
    pub async fn vms(&self, name: Option<&str>) -> Result<Vec<Vm>> {
        let filter = name.map(|name| equals("name", name));
        let mut query = vec![("$select", LISTED_FIELDS), ("$orderby", "name")];
        query.extend(filter.as_deref().map(|filter| ("$filter", filter)));
        self.list(VMS, &query).await
    }

    async fn read_vm(&self, uuid: Uuid) -> Result<Option<(Vm, Versioned)>> {
        match self.get(&format!("{VMS}/{uuid}")).await {
            Ok(read) => Ok(Some((parse(&read.data)?, read))),
            Err(error) if error.is_vm_not_found() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// As it is now, or `None` if Prism Central says that it has no such virtual machine.
    pub async fn vm(&self, uuid: Uuid) -> Result<Option<Vm>> {
        Ok(self.read_vm(uuid).await?.map(|(vm, _)| vm))
    }

    /// Carries out what `decide` asks for, and only on the virtual machine as `decide` saw it.
    pub async fn change_vm(
        &self,
        uuid: Uuid,
        decide: impl Fn(&Vm) -> Result<Option<Action>>,
    ) -> Result<()> {
        let mut tries = 0;
        loop {
            let (vm, Versioned { data, etag }) = self.read_vm(uuid).await?.ok_or_else(vanished)?;
            let Some(action) = decide(&vm)? else { return Ok(()) };
            let etag = etag.ok_or(Fault::transient("Prism Central's reply has no ETag"))?;
            let is_deletion = matches!(action, Action::Delete);
            let outcome =
                self.run(action.into_change(&vm, data)?, Uuid::new_v4(), Some(etag)).await;
            tries += 1;
            match outcome {
                Err(error) if error.is_etag_mismatch() && tries < CHANGE_TRIES => {}
                Err(error) if error.is_vm_not_found() && is_deletion => return Ok(()),
                outcome => return outcome.map(drop).map_err(Error::into),
            }
        }
    }
}

pub fn vanished() -> Fault {
    Fault::transient("Prism Central no longer has its virtual machine")
}
