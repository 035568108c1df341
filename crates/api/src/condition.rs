//! Status conditions, in the one shape that every kind uses.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The reasons that mean something is broken, and not just under way.
const DEGRADED: [&str; 12] = [
    "Impaired",
    "ClusterUnreachable",
    "SiteUnreachable",
    "Degraded",
    "NoQuorum",
    "MemberDown",
    "OutOfSight",
    "AgentSilent",
    "NotEnrolled",
    "InstanceMissing",
    "EtcdAlarm",
    "RolloutStopped",
];

/// One observed fact about an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub type_: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// The cause, as one word for programs.
    #[serde(default)]
    pub reason: String,
    /// The cause, for people.
    #[serde(default)]
    pub message: String,
    /// `Error`, `Warning` or `Info`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub severity: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub last_transition_time: Time,
}

impl Condition {
    pub const READY: &str = "Ready";

    pub fn new(type_: &str, holds: bool, reason: &str, message: String, now: Timestamp) -> Self {
        Self {
            type_: type_.to_owned(),
            status: if holds { "True" } else { "False" }.to_owned(),
            reason: reason.to_owned(),
            message: crate::text::bounded(message),
            severity: None,
            observed_generation: None,
            last_transition_time: Time(now),
        }
    }

    /// Waiting will not help: a person has to change something.
    pub fn needs_attention(&self) -> bool {
        self.severity.as_deref() == Some("Error")
    }

    pub fn is_a_fault(&self) -> bool {
        self.needs_attention() || DEGRADED.contains(&self.reason.as_str())
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    pub fn holds(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(Condition::holds)
    }

    /// Keeps the transition time while the status stays, so that a steady state causes no write.
    pub fn set(&mut self, mut condition: Condition) {
        match self.0.iter_mut().find(|old| old.type_ == condition.type_) {
            Some(old) => {
                if old.status == condition.status {
                    condition.last_transition_time = old.last_transition_time.clone();
                }
                *old = condition;
            }
            None => self.0.push(condition),
        }
    }

    pub fn remove(&mut self, type_: &str) {
        self.0.retain(|condition| condition.type_ != type_);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
