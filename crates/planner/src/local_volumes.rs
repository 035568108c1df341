//! Which persistent volumes live on which machine's disk.

use std::collections::BTreeMap;

use kube::ResourceExt;
use stockman_api::{Machine, NodeTerm, keys};

use crate::{Scope, Volume, Waiting, Workload};

const HOSTNAME: &str = "kubernetes.io/hostname";

type Named<'a> = (&'a String, &'a Volume);

/// The volumes that hold data, arranged so that no machine has to look at them all.
pub struct LocalVolumes<'a> {
    scope: &'a Scope,
    /// By each value that its selector names. One whose Node was deleted still names its host.
    by_value: BTreeMap<&'a str, Named<'a>>,
    /// Folders and disks of whichever Node has certain labels.
    roaming: Vec<Named<'a>>,
}

impl<'a> LocalVolumes<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        let mut disks = Self { scope, by_value: BTreeMap::new(), roaming: Vec::new() };
        let named = |term: &'a NodeTerm| {
            let rules = term.match_expressions.iter().chain(&term.match_fields);
            rules.filter(|rule| rule.operator == "In")
        };
        let volumes = scope.contents.iter().flat_map(|contents| &contents.volumes);
        for (name, volume) in volumes.filter(|(_, volume)| volume.holds().is_some()) {
            let mut terms = volume.nodes.node_selector_terms.iter();
            for value in terms.clone().flat_map(named).flat_map(|rule| &rule.values) {
                disks.by_value.entry(value).or_insert((name, volume));
            }
            let is_pinned = terms.all(|term| named(term).any(|rule| rule.key == HOSTNAME));
            if volume.is_local && !is_pinned {
                disks.roaming.push((name, volume));
            }
        }
        disks
    }

    /// Names a volume that would be lost with the Machine, unless the user has waived that.
    pub fn loses(&self, machine: &Machine) -> Option<Waiting> {
        let (volume, found) = self.on_node(machine.node_name()?)?;
        let volume = volume.clone();
        let claim = found.holds()?.clone();
        (!is_waived(self.scope, machine)).then_some(Waiting::HoldsVolume { volume, claim })
    }

    pub fn on_node(&self, name: &str) -> Option<Named<'a>> {
        let Workload::Seen(nodes) = &self.scope.workload else { return None };
        if self.by_value.is_empty() && self.roaming.is_empty() {
            return None;
        }
        let labels = nodes.get(name).map(|node| &node.shape.labels);
        let by_hostname = || self.by_value.get(labels?.get(HOSTNAME)?.as_str());
        let matches = |(_, volume): &&Named<'_>| {
            labels.is_some_and(|labels| volume.nodes.matches(name, labels))
        };
        let named = self.by_value.get(name).or_else(by_hostname);
        named.or_else(|| self.roaming.iter().find(matches)).copied()
    }
}

pub fn is_waived(scope: &Scope, machine: &Machine) -> bool {
    let pool = machine.labels().get(keys::POOL_LABEL).and_then(|name| scope.pools.get(name));
    machine.annotations().get(keys::DISCARD_VOLUMES).is_some_and(|value| value != "false")
        || pool.is_some_and(|pool| pool.spec.discard_volumes)
}
