//! How far a cluster is with rotating its service-account and encryption keys, and with a leak.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which keys a control-plane machine has. An API server reads them only as it starts, so a rotation
/// replaces the machines three times, and any two neighbouring stages work side by side.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct KeyStage(#[schemars(range(max = i32::MAX))] pub u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyPhase {
    /// One generation of keys is used and trusted.
    Settled,
    /// The next is trusted too.
    Introduced,
    /// The next is used, and the last is still trusted.
    Overlapping,
}

impl KeyStage {
    /// Generations count from 1.
    pub fn settled_on(generation: u32) -> Self {
        Self(generation.saturating_sub(1).saturating_mul(3))
    }

    pub fn phase(self) -> KeyPhase {
        match self.0 % 3 {
            0 => KeyPhase::Settled,
            1 => KeyPhase::Introduced,
            _ => KeyPhase::Overlapping,
        }
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The generation that signs tokens and encrypts Secrets.
    pub fn in_use(self) -> u32 {
        self.next().0 / 3 + 1
    }

    /// The generations whose tokens are accepted.
    pub fn trusted(self) -> std::ops::RangeInclusive<u32> {
        self.0 / 3 + 1..=self.0.div_ceil(3) + 1
    }
}

/// The latest rotation of the keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KeyRotation {
    /// The value of `spec.certificates.keys` when it began.
    #[schemars(range(max = i32::MAX))]
    pub requested: u32,
    /// Each rotation has three stages, and each stage replaces the control plane's machines.
    pub stage: KeyStage,
    /// Since when every API server has signed with the new key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_use_since: Option<Time>,
    /// The number of restores at the time when every Secret was last encrypted anew.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX))]
    pub rewritten_after_restore: Option<u32>,
}

/// What has to be replaced because of the latest leak.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Leak {
    /// The value of the annotation `stockman.dev/leak`.
    pub id: String,
    /// The first generation of the authorities, and the first stage of the keys, that it has not touched.
    #[schemars(range(max = i32::MAX))]
    pub authority: u32,
    pub key_stage: KeyStage,
    /// The cluster has been backed up since, or its control plane's disks are kept.
    pub safeguarded: bool,
    /// Workers that were made before this time are replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers_before: Option<Time>,
    /// No machine from before it is left, and `authority` is a generation that signed for none of them.
    pub has_no_old_machines: bool,
    /// No earlier credential works any more.
    pub closed: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_stages_trust_what_each_other_uses_and_the_third_drops_the_old_key() {
        let stages: Vec<_> =
            (0..=4).map(|n| (KeyStage(n).in_use(), KeyStage(n).trusted())).collect();
        assert_eq!(stages, [(1, 1..=1), (1, 1..=2), (2, 1..=2), (2, 2..=2), (2, 2..=3)]);
        for stage in (0..30).map(KeyStage) {
            assert!(stage.trusted().contains(&stage.next().in_use()));
            assert!(stage.next().trusted().contains(&stage.in_use()));
        }
        assert_eq!(KeyStage::settled_on(3).trusted(), 3..=3);
    }
}
