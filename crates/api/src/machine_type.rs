//! A size of machine that a Site offers.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DeviceGroup, StringMap};

/// A size of machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MachineType {
    pub name: String,
    /// The cloud's flavor or instance type. Default: the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[schemars(range(min = *MachineType::CPUS.start(), max = *MachineType::CPUS.end()))]
    pub cpus: u32,
    #[serde(rename = "memoryMiB")]
    #[schemars(range(min = *MachineType::MEMORY_MIB.start(), max = *MachineType::MEMORY_MIB.end()))]
    pub memory_mib: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<DeviceGroup>,
    /// What else its Nodes will offer, like `nvidia.com/gpu: "1"` once a device plugin runs.
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pub resources: StringMap,
    /// In any unit, such as cents a day. Costs are shown in it, and the autoscaler prefers the
    /// cheaper. Without one, the autoscaler goes by size and devices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<u32>,
}

impl MachineType {
    pub const CPUS: RangeInclusive<u32> = 1..=4096;
    pub const MEMORY_MIB: RangeInclusive<u32> = 256..=67_108_864;

    pub(crate) fn custom(cpus: u32, memory_mib: u32) -> Option<Self> {
        let fits = Self::CPUS.contains(&cpus) && Self::MEMORY_MIB.contains(&memory_mib);
        fits.then(|| Self {
            name: format!("custom-{cpus}-{memory_mib}"),
            cpus,
            memory_mib,
            ..Self::default()
        })
    }

    /// Those that the agent is the driver of.
    pub fn own_devices(&self) -> impl Iterator<Item = &DeviceGroup> {
        self.devices.iter().filter(|group| !group.vendor)
    }
}

/// What a server keeps from its pods.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reservation {
    pub millicpus: u32,
    pub memory_mib: u32,
}

impl Reservation {
    /// For the agent, containerd, the kubelet and kube-proxy, which have more pods to look after on
    /// a larger machine. The smallest machines keep no more than a quarter of their memory.
    pub fn for_daemons(cpus: u32, memory_mib: u32) -> Self {
        Self {
            millicpus: 60 + 10 * cpus.min(44),
            memory_mib: (256 + memory_mib / 16).min(4096).min(memory_mib / 4),
        }
    }
}

/// What a kubelet keeps free, by default and here.
pub const EVICTION_MIB: u64 = 100;
/// The same for a disk that machines share, of which a share says nothing.
pub const SHARED_DISK_EVICTION_MIB: u64 = 200;
/// The kubelet's own default.
pub const MOST_PODS: u32 = 110;
/// The disk of a machine whose pool names no size, where nothing else tells.
pub const ASSUMED_DISK_GB: u32 = 10;

/// The host of machines that share its kernel and its disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SharedHost {
    pub cpus: u32,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// What its machines run without, in words for a condition.
    pub problem: Option<String>,
}
