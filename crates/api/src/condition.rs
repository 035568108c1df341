//! Status conditions, in the one shape that every kind uses.

use jiff::{SignedDuration, Timestamp};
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

/// The reasons for which an object stays as it is until the user does what was always theirs to do.
const UP_TO_THE_USER: [&str; 9] = [
    "NoPodNetwork",
    "NoCloudController",
    "Paused",
    "OutsideWindow",
    "OnDelete",
    "Inactive",
    "Hibernated",
    "Frozen",
    "TemplatePaused",
];

/// The reasons for which a step is held until somebody or something outside Stockman gives way.
const HELD_UP: [&str; 11] = [
    "StepFailed",
    "Hook",
    "EvictionRefused",
    "DoNotDisrupt",
    "PodFinalizer",
    "PodStuck",
    "PodReturns",
    "NoFreeHost",
    "UnknownMember",
    "SuspectedPartition",
    "TooManyUnhealthy",
];

/// Objects that are applied together arrive one by one, so a Cluster may lack its Site for a moment.
/// Helm gives up at its first sight of Stalled, so an error has to last this long first.
const SETTLING: SignedDuration = SignedDuration::from_secs(3);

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
    /// These two are kstatus's, which Helm and Flux read. Each is present only while it matters.
    pub const RECONCILING: &str = "Reconciling";
    pub const STALLED: &str = "Stalled";
    /// A Cluster's. Ready does not depend on it, since it speaks of the template's pools too.
    pub const TEMPLATE_APPLIED: &str = "TemplateApplied";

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

    pub fn is_up_to_the_user(&self) -> bool {
        UP_TO_THE_USER.contains(&self.reason.as_str())
    }

    pub fn is_held_up(&self) -> bool {
        HELD_UP.contains(&self.reason.as_str())
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }

    /// Another condition for the same cause.
    pub fn restated(&self, type_: &str, holds: bool, now: Timestamp) -> Self {
        Self::new(type_, holds, &self.reason, self.message.clone(), now)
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

    /// Sets Reconciling and Stalled from the others. Returns Stalled if it has just come to hold.
    pub fn sum_up(&mut self, now: Timestamp) -> Option<&Condition> {
        let deciding = [Condition::READY, Condition::TEMPLATE_APPLIED].map(|own| self.get(own));
        let unmet = deciding.into_iter().flatten().find(|own| !own.holds()).cloned();
        let error = unmet.as_ref().filter(|own| own.needs_attention());
        let was_stalled = self.holds(Condition::STALLED);
        let has_lasted = |own: &Condition| {
            own.holds() || now.duration_since(own.last_transition_time.0).abs() >= SETTLING
        };
        let is_stalled = error.is_some() && self.get(Condition::STALLED).is_some_and(has_lasted);
        match unmet.as_ref().filter(|own| !is_stalled && !own.is_up_to_the_user()) {
            Some(cause) => self.set(cause.restated(Condition::RECONCILING, true, now)),
            None => self.remove(Condition::RECONCILING),
        }
        match error {
            Some(cause) => self.set(cause.restated(Condition::STALLED, is_stalled, now)),
            None => self.remove(Condition::STALLED),
        }
        self.get(Condition::STALLED).filter(|_| is_stalled && !was_stalled)
    }

    pub fn remove(&mut self, type_: &str) {
        self.0.retain(|condition| condition.type_ != type_);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn unmet(type_: &str, reason: &str) -> Condition {
        let severity = (reason == "Invalid").then(|| "Error".to_owned());
        Condition { severity, ..Condition::new(type_, false, reason, String::new(), at(0)) }
    }

    /// Whether it is reconciling, whether it is stalled, and whether that is news.
    fn sum_up(conditions: &mut Conditions, second: i64) -> [bool; 3] {
        let is_news = conditions.sum_up(at(second)).is_some();
        [conditions.holds(Condition::RECONCILING), conditions.holds(Condition::STALLED), is_news]
    }

    #[test]
    fn an_error_stalls_an_object_once_it_has_lasted_and_no_longer_than_it_lasts() {
        let mut conditions = Conditions::default();
        conditions.set(unmet(Condition::READY, "Invalid"));
        assert_eq!(sum_up(&mut conditions, 100), [true, false, false]);
        assert_eq!(sum_up(&mut conditions, 102), [true, false, false]);
        assert_eq!(sum_up(&mut conditions, 103), [false, true, true]);
        let stalled = conditions.clone();
        assert_eq!(sum_up(&mut conditions, 104), [false, true, false]);
        assert_eq!(conditions, stalled);

        conditions.set(unmet(Condition::READY, "Creating"));
        assert_eq!(sum_up(&mut conditions, 105), [true, false, false]);
        conditions.set(unmet(Condition::READY, "Invalid"));
        assert_eq!(sum_up(&mut conditions, 200), [true, false, false]);
        conditions.set(unmet(Condition::READY, "Paused"));
        assert_eq!(sum_up(&mut conditions, 201), [false, false, false]);
    }

    #[test]
    fn a_ready_cluster_is_reconciling_until_its_templates_pools_work() {
        let mut conditions = Conditions::default();
        conditions.set(Condition::new(Condition::READY, true, "", String::new(), at(0)));
        let ready = conditions.clone();
        conditions.set(unmet(Condition::TEMPLATE_APPLIED, "Creating"));
        assert_eq!(sum_up(&mut conditions, 1), [true, false, false]);
        conditions.remove(Condition::TEMPLATE_APPLIED);
        sum_up(&mut conditions, 2);
        assert_eq!(conditions, ready);
    }
}
