//! The pods on a Node that is being drained.

use std::collections::BTreeMap;

use jiff::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct PodListing {
    pub at: Timestamp,
    pub pods: Vec<Pod>,
    /// By family: how many of its pods in a row have left the Node since it was cordoned.
    departures: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// What it shares with a pod that takes its place, such as its controller.
    pub family: String,
    /// A DaemonSet's pod or a static one, which would only come back if evicted.
    pub belongs_to_node: bool,
    /// How many persistent volumes it claims.
    pub claims: usize,
    /// Set once the pod is terminating: when its grace period ends.
    pub deadline: Option<Timestamp>,
    /// It has succeeded or failed.
    pub has_ended: bool,
    pub finalizer: Option<String>,
    /// The annotation by which it asks to be left running, if it has not ended.
    pub do_not_disrupt: Option<&'static str>,
    /// The PodDisruptionBudget that counts on it, with how many disruptions that allows now.
    pub budget: Option<(String, usize)>,
    /// How many pods of its family came and went before it, though the Node was cordoned.
    pub returns: u32,
    pub first_seen: Timestamp,
}

impl Pod {
    pub fn title(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl PodListing {
    /// `earlier` is the Node's last listing since its cordon. It shows which pods are replacements.
    pub fn new(at: Timestamp, mut pods: Vec<Pod>, earlier: Option<&PodListing>) -> Self {
        let known = earlier.map_or(&[][..], |earlier| &earlier.pods);
        let mut departures = earlier.map(|earlier| earlier.departures.clone()).unwrap_or_default();
        for old in known {
            if !pods.iter().any(|pod| pod.uid == old.uid && pod.deadline.is_none()) {
                let count = departures.entry(old.family.clone()).or_default();
                *count = (*count).max(old.returns.saturating_add(1));
            }
        }
        for pod in &mut pods {
            (pod.returns, pod.first_seen) = match known.iter().find(|old| old.uid == pod.uid) {
                Some(old) => (old.returns, old.first_seen),
                None => (departures.get(&pod.family).copied().unwrap_or(0), at),
            };
        }
        Self { at, pods, departures }
    }
}
