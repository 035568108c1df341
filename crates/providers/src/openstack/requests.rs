//! The bodies of requests. Neutron refuses an empty text, and some fields from all but an
//! administrator, so what a providerSpec does not set is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use serde::Serialize;
use stockman_api::StringMap;

#[derive(Serialize)]
pub struct ServerRequest {
    pub server: NewServer,
    #[serde(rename = "os:scheduler_hints", skip_serializing_if = "Option::is_none")]
    pub hints: Option<SchedulerHints>,
}

#[derive(Serialize)]
pub struct SchedulerHints {
    pub group: String,
}

#[derive(Serialize)]
pub struct NewServer {
    pub name: String,
    #[serde(rename = "flavorRef")]
    pub flavor: String,
    /// Nova wants an empty text for a server that boots from a volume.
    #[serde(rename = "imageRef")]
    pub image: String,
    pub networks: Vec<Interface>,
    #[serde(rename = "block_device_mapping_v2")]
    pub disks: Vec<Disk>,
    pub metadata: StringMap,
    pub tags: BTreeSet<String>,
    pub config_drive: bool,
    /// In base 64.
    pub user_data: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub availability_zone: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key_name: String,
}

#[derive(Serialize)]
pub struct Interface {
    pub port: String,
}

#[derive(Serialize)]
pub struct Disk {
    #[serde(flatten)]
    source: DiskSource,
    destination_type: &'static str,
    /// Negative for a disk that is never booted from.
    boot_index: i8,
    delete_on_termination: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "source_type", rename_all = "lowercase")]
pub enum DiskSource {
    Volume { uuid: String },
    Image { uuid: String },
    Blank { volume_size: u32 },
}

impl Disk {
    pub fn root(source: DiskSource) -> Self {
        let is_volume = matches!(source, DiskSource::Volume { .. });
        let destination_type = if is_volume { "volume" } else { "local" };
        Self { source, destination_type, boot_index: 0, delete_on_termination: true, tag: None }
    }

    pub fn additional(name: &str, source: DiskSource) -> Self {
        Self { boot_index: -1, tag: Some(name.to_owned()), ..Self::root(source) }
    }
}

#[derive(Serialize)]
pub enum ServerAction {
    #[serde(rename = "os-start")]
    Start(()),
    #[serde(rename = "os-stop")]
    Stop(()),
    #[serde(rename = "restore")]
    Restore(()),
    #[serde(rename = "forceDelete")]
    ForceDelete(()),
    #[serde(rename = "reboot")]
    Reboot { r#type: &'static str },
    #[serde(rename = "os-getConsoleOutput")]
    ConsoleOutput {},
}

#[derive(Serialize)]
pub struct NewServerGroup<'a> {
    pub name: &'a str,
    pub policy: &'a str,
}

#[derive(Clone, Default, Serialize)]
pub struct NewPort {
    pub name: String,
    pub description: String,
    pub network_id: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fixed_ips: Vec<WantedIp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admin_state_up: Option<bool>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub mac_address: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub project_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_security_enabled: Option<bool>,
    /// Without it the port gets the project's default group, and with an empty list it gets none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_groups: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_address_pairs: Vec<AllowedAddress>,
    #[serde(rename = "binding:host_id", skip_serializing_if = "String::is_empty")]
    pub host_id: String,
    #[serde(rename = "binding:vnic_type", skip_serializing_if = "String::is_empty")]
    pub vnic_type: String,
    #[serde(rename = "binding:profile", skip_serializing_if = "BTreeMap::is_empty")]
    pub profile: BTreeMap<String, ProfileValue>,
}

#[derive(Clone, Serialize)]
pub struct WantedIp {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subnet_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ip_address: String,
}

#[derive(Clone, Default, Serialize)]
pub struct AllowedAddress {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ip_address: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub mac_address: String,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum ProfileValue {
    Flag(bool),
    Words(Vec<String>),
    Text(String),
}

#[derive(Serialize)]
pub struct PortDescription<'a> {
    pub description: &'a str,
}

#[derive(Serialize)]
pub struct NewTrunk<'a> {
    pub name: &'a str,
    pub port_id: &'a str,
}

/// Where a floating IP leads.
#[derive(Serialize)]
pub struct Association<'a> {
    pub port_id: &'a str,
    pub fixed_ip_address: Ipv4Addr,
}

#[derive(Serialize)]
pub struct NewFloatingIp<'a> {
    #[serde(flatten)]
    pub association: Association<'a>,
    pub floating_network_id: &'a str,
    pub floating_ip_address: &'a str,
    pub description: &'a str,
}

#[derive(Serialize)]
pub struct NewVolume<'a> {
    pub name: String,
    /// In GiB.
    pub size: u32,
    pub metadata: StringMap,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub volume_type: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub availability_zone: &'a str,
    #[serde(rename = "imageRef", skip_serializing_if = "Option::is_none")]
    pub image: Option<&'a str>,
}
