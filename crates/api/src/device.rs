//! A machine type's devices, and the ResourceSlices that offer them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Digest, NodeSelector, StringMap, schema};

pub const DEVICE_API: &str = "resource.k8s.io/v1";
pub const OWN_DRIVER: &str = "devices.stockman.dev";
/// The domain of the attributes that say which `suitableNodes` a device's Node meets.
pub const SUITS: &str = "suits.stockman.dev";
/// Kubernetes allows a device 32 attributes and capacities in all.
pub const MOST_SUITS: usize = 12;
pub const MOST_ATTRIBUTES: usize = 32 - MOST_SUITS;

/// Like devices. Those with no `paths` and no `vendor` are simulated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceGroup {
    /// Each is named this and its index, like `gpu-0`.
    pub name: String,
    #[serde(default = "schema::one")]
    #[schemars(range(min = 1, max = 128))]
    pub count: u32,
    /// Default: devices.stockman.dev.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// The vendor's own driver publishes them, and this only says what it will publish.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub vendor: bool,
    /// The files under /dev that a container gets with one. `{index}` stands for its index.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, Attribute>,
    /// Quantities, like `memory: 80Gi`.
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pub capacity: StringMap,
}

/// Exactly one of these, as in a ResourceSlice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Attribute {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub int: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bool: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

impl NodeSelector {
    /// Its attribute's name, in the domain [`SUITS`].
    pub fn mark(&self) -> String {
        format!("s{:.16}", Digest::of_json(self).to_string())
    }
}

impl DeviceGroup {
    pub fn driver(&self) -> &str {
        self.driver.as_deref().unwrap_or(OWN_DRIVER)
    }

    /// Each one's name and files.
    pub fn members(&self) -> impl Iterator<Item = (String, Vec<String>)> {
        (0..self.count).map(|index| {
            let paths = self.paths.iter().map(|path| path.replace("{index}", &index.to_string()));
            (format!("{}-{index}", self.name), paths.collect())
        })
    }

    /// As a ResourceSlice lists them, on a Node that has those marks.
    pub fn listed(&self, marks: &[String]) -> impl Iterator<Item = Value> {
        let mut attributes = json!(self.attributes);
        for mark in marks.iter().take(MOST_SUITS).filter(|_| !self.vendor) {
            attributes[format!("{SUITS}/{mark}")] = json!({ "bool": true });
        }
        let capacity: Value = self
            .capacity
            .iter()
            .map(|(name, value)| (name.clone(), json!({ "value": value })))
            .collect();
        self.members().map(move |(name, _)| json!({ "name": name, "attributes": attributes, "capacity": capacity }))
    }
}

/// One for each driver of these groups. They go with their Node.
pub fn slices<'a>(
    groups: impl Iterator<Item = &'a DeviceGroup>,
    node: &str,
    node_uid: &str,
    marks: &[String],
) -> Vec<Value> {
    let mut by_driver: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    groups
        .for_each(|group| by_driver.entry(group.driver()).or_default().extend(group.listed(marks)));
    let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid, "controller": true });
    let slice = |(driver, devices): (&str, Vec<Value>)| {
        let pool = json!({ "name": node, "generation": 1, "resourceSliceCount": 1 });
        json!({
            "apiVersion": DEVICE_API,
            "kind": "ResourceSlice",
            "metadata": { "name": format!("{node}-{driver}"), "ownerReferences": [owner] },
            "spec": { "driver": driver, "nodeName": node, "pool": pool, "devices": devices },
        })
    };
    by_driver.into_iter().map(slice).collect()
}
