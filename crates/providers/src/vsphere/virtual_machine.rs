//! What vCenter shows of a virtual machine's identity and power, and the settings that Stockman adds.

use stockman_api::{ProviderId, StringMap};

use super::soap::{Managed, Object};
use crate::cloud::xml::{Paths, leaf};

/// The setting that is made last of all. It is needed because a guest reports no address while it is off.
pub const ADDRESS: &str = "stockman-address";
/// The setting that holds an adopted machine's instance uuid. A clone's is its Machine's uid.
pub const ADOPTED_UUID: &str = "stockman-instance-uuid";
/// The setting that holds a clone's BIOS uuid. vCenter's own copies of the clone get another.
pub const CLONED_UUID: &str = "stockman-uuid";

pub const SETTINGS: &str = "config.extraConfig";
pub const POWER: &str = "runtime.powerState";
pub const BIOS_UUID: &str = "config.uuid";
const INSTANCE_UUID: &str = "config.instanceUuid";
const CACHED_UUID: &str = "summary.config.instanceUuid";
const CONNECTION: &str = "runtime.connectionState";
/// All that [`VirtualMachine`] is read from.
pub const PROPERTIES: [&str; 7] =
    ["name", BIOS_UUID, INSTANCE_UUID, CACHED_UUID, SETTINGS, POWER, CONNECTION];

pub struct VirtualMachine {
    pub reference: Managed,
    pub name: String,
    pub bios_uuid: Option<String>,
    /// vCenter gives each copy a new one, even a copy of the files that keeps its BIOS uuid.
    pub instance_uuid: Option<String>,
    /// The instance uuid, which vCenter may still have when it cannot read the machine's files.
    pub cached_uuid: Option<String>,
    pub settings: StringMap,
    pub is_off: bool,
    is_connected: bool,
}

impl From<Object> for VirtualMachine {
    fn from(object: Object) -> Self {
        let shown = |property| Some(object.text(property)).filter(|text| !text.is_empty());
        Self {
            name: object.text("name"),
            bios_uuid: shown(BIOS_UUID),
            instance_uuid: shown(INSTANCE_UUID),
            cached_uuid: shown(CACHED_UUID),
            settings: settings_of(&object),
            is_off: is_off(&object),
            is_connected: object.text(CONNECTION) == "connected",
            reference: object.reference,
        }
    }
}

impl VirtualMachine {
    pub fn provider_id(&self) -> ProviderId {
        format!("vsphere://{}", self.bios_uuid.as_deref().unwrap_or_default()).into()
    }

    /// Its datastore or its host is out of vCenter's reach, or it is still being cloned.
    pub fn is_unreadable(&self) -> bool {
        self.bios_uuid.is_none() || !self.is_connected
    }

    /// vCenter may rename a machine that it cannot read to the path of its files, with `/` escaped.
    pub fn is_named(&self, name: &str) -> bool {
        let shown = self.name.to_lowercase().replace("%2f", "/");
        shown.split('/').any(|part| part.trim_end_matches(".vmx") == name)
    }

    /// Whether nothing is left that says whose it is.
    pub fn is_anonymous(&self) -> bool {
        self.cached_uuid.is_none() && self.name.starts_with("Unknown")
    }
}

pub fn is_off(machine: &Object) -> bool {
    machine.text(POWER) == "poweredOff"
}

pub fn settings_of(machine: &Object) -> StringMap {
    let options = machine.all(SETTINGS, "OptionValue");
    options.iter().map(|option| (option.text("key"), option.text("value"))).collect()
}

/// The part of a configuration that adds or replaces these advanced settings.
pub fn settings(pairs: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> String {
    let mut config = String::new();
    for (key, value) in pairs {
        let value = leaf("value", value).replacen("<value", r#"<value xsi:type="xsd:string""#, 1);
        config += &format!("<extraConfig>{}{value}</extraConfig>", leaf("key", key));
    }
    config
}
