//! A virtual machine's disks and network cards.

use super::soap::{Object, SCHEMA_TYPE};
use crate::cloud::xml::{Element, Paths};

pub const DEVICES: &str = "config.hardware.device";

pub fn kind(device: &Element) -> &str {
    device.attributes.get(SCHEMA_TYPE).map_or("", String::as_str)
}

pub fn disks(machine: &Object) -> Vec<&Element> {
    let mut devices = machine.all(DEVICES, "VirtualDevice");
    devices.retain(|device| kind(device) == "VirtualDisk");
    devices
}

pub fn first_disk(machine: &Object) -> Option<&Element> {
    disks(machine).into_iter().min_by_key(|disk| disk.text("key").parse::<i32>().ok())
}

pub fn cards(machine: &Object) -> Vec<&Element> {
    machine
        .all(DEVICES, "VirtualDevice")
        .into_iter()
        .filter(|device| !device.all("addressType").is_empty())
        .collect()
}
