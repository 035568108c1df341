//! Stockman's own `providerSpec`.

use serde::{Deserialize, Serialize, de::value::MapDeserializer};
use serde_json::{Value, json};

use crate::{
    BootSettings, ControlPlaneSettings, KeyStage, ProviderSpec, RootVolume, Version, schema,
};

/// Where a Machine is asked to run: the content of a `providerSpec` of kind `Placement`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Placement {
    pub site: String,
    pub machine_type: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subnet: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_volume: Option<RootVolume>,
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub spot: bool,
    /// Default: the cluster's, when the Machine is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// On a control-plane machine: the generation of the authorities that it trusts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<u32>,
    /// On a control-plane machine: the service-account and encryption keys that it has.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub key_stage: KeyStage,
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub node: BootSettings,
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub control_plane: ControlPlaneSettings,
}

impl Placement {
    const API_VERSION: &str = "stockman.dev/v1alpha1";
    const KIND: &str = "Placement";

    pub fn is_kind_of(spec: &ProviderSpec) -> bool {
        let value = spec.value.as_ref().unwrap_or(&Value::Null);
        value["apiVersion"] == Self::API_VERSION && value["kind"] == Self::KIND
    }

    /// `None` when the spec is of a kind that belongs to some other controller.
    pub fn parse(spec: &ProviderSpec) -> Option<Result<Self, serde_json::Error>> {
        let fields = spec.value.as_ref().filter(|_| Self::is_kind_of(spec))?.as_object()?;
        let own =
            fields.iter().filter(|(name, _)| !["apiVersion", "kind"].contains(&name.as_str()));
        Some(Self::deserialize(MapDeserializer::new(
            own.map(|(name, value)| (name.as_str(), value)),
        )))
    }

    pub fn to_provider_spec(&self) -> ProviderSpec {
        let mut value = json!(self);
        value["apiVersion"] = json!(Self::API_VERSION);
        value["kind"] = json!(Self::KIND);
        ProviderSpec { value: Some(value) }
    }
}

/// What a Cluster adds to a cloud's own `providerSpec` for its control plane, so that an upgrade or
/// a rotation outdates the machines, as it does through a Placement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub version: Version,
    pub authority: u32,
    #[serde(default, rename = "keyStage", skip_serializing_if = "schema::is_default")]
    pub key_stage: KeyStage,
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub settings: ControlPlaneSettings,
}

impl Stamp {
    const FIELD: &str = "stockman";

    pub fn of(spec: &ProviderSpec) -> Option<Self> {
        Self::deserialize(spec.value.as_ref()?.get(Self::FIELD)?).ok()
    }

    pub fn put_on(self, spec: &mut ProviderSpec) {
        if let Some(Value::Object(fields)) = &mut spec.value {
            fields.insert(Self::FIELD.to_owned(), json!(self));
        }
    }
}

impl ProviderSpec {
    /// Of a Placement. It parses nothing else, so it is cheap enough to ask of every Machine.
    pub fn version(&self) -> Option<Version> {
        self.value.as_ref()?["version"].as_str()?.parse().ok()
    }

    pub fn set_version(&mut self, version: Version) {
        if let Some(Value::Object(fields)) = &mut self.value {
            fields.insert("version".to_owned(), json!(version));
        }
    }

    pub fn boot_settings(&self) -> BootSettings {
        Placement::parse(self).and_then(Result::ok).unwrap_or_default().node
    }

    pub fn control_plane_settings(&self) -> ControlPlaneSettings {
        let placed =
            || Placement::parse(self).and_then(Result::ok).unwrap_or_default().control_plane;
        Stamp::of(self).map_or_else(placed, |stamp| stamp.settings)
    }
}
