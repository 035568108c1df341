//! How a pool's machines are set up, beyond their size.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{StringMap, schema};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeSettings {
    #[serde(flatten)]
    pub boot: BootSettings,
    #[serde(flatten)]
    pub proxy_and_registries: ProxyAndRegistries,
}

/// What a machine keeps for life. A change replaces machines, so a mistake stops at the first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BootSettings {
    /// Fields of a KubeletConfiguration. Changing it replaces the machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub kubelet: Option<Value>,
    /// Changing them replaces the machines.
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    pub sysctls: StringMap,
    /// Written at first boot. Changing them replaces the machines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<BootFile>,
    /// Shell scripts, run as root at first boot, after the files and before the kubelet. Changing
    /// them replaces the machines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BootFile {
    pub path: String,
    pub content: String,
    /// In octal. Default: `"0644"`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
}

impl BootFile {
    pub fn permissions(&self) -> Option<u32> {
        let bits = u32::from_str_radix(self.mode.as_deref().unwrap_or("644"), 8).ok();
        bits.filter(|bits| *bits <= 0o7777)
    }
}

/// What a machine can reach, and who can reach it. It changes in place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProxyAndRegistries {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub registries: Vec<Registry>,
    /// PEM certificates that image pulls trust, besides the machine's own.
    #[serde(rename = "trustedCAs", skip_serializing_if = "Vec::is_empty")]
    pub trusted_cas: Vec<String>,
    /// For image pulls and the commands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    /// Public keys that may log in as root.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ssh_keys: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Registry {
    /// As images name it, like `docker.io` or `registry.example.com:5000`.
    pub host: String,
    /// URLs to try first. A mirror that needs a password gets an entry of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mirrors: Vec<String>,
    /// A Secret in this namespace, with `username` and `password`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Proxy {
    pub url: String,
    /// Hosts, domains and ranges to reach directly, besides the cluster's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub no_proxy: Vec<String>,
    /// A Secret in this namespace, with `username` and `password`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

impl ProxyAndRegistries {
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        let of_proxy = self.proxy.iter().map(|proxy| &proxy.secret);
        self.registries.iter().map(|registry| &registry.secret).chain(of_proxy).flatten()
    }
}
