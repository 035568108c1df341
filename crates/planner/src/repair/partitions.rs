//! When many machines go silent together, the network is the likelier cause, and they may all be
//! running their pods. Replacing them would turn an outage into a loss.

use std::{cell::OnceCell, collections::BTreeMap};

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::keys;

use crate::{
    NodeHealth, Waiting,
    facts::{RemediationTarget, Server},
    objects::Managed,
};

pub struct SuspectedPartitions<'p> {
    targets: &'p [RemediationTarget<'p>],
    /// Each zone, each pool and the cluster. They are counted only once some machine is unwell.
    areas: OnceCell<BTreeMap<String, Area>>,
}

#[derive(Default)]
struct Area {
    machines: u32,
    nodes: u32,
    silent: u32,
    /// In order: when each machine here was made, and when it or an older one last came back, by
    /// its Node or its agent.
    recoveries: Vec<(Timestamp, Timestamp)>,
}

impl Area {
    fn looks_partitioned(&self) -> bool {
        self.silent * 2 > self.nodes
    }
}

fn areas(target: &RemediationTarget<'_>) -> impl Iterator<Item = String> {
    let pool = target.machine.labels().get(keys::POOL_LABEL).map(|pool| format!("pool {pool}"));
    [target.zone(), pool, Some("the cluster".to_owned())].into_iter().flatten()
}

impl<'p> SuspectedPartitions<'p> {
    pub fn new(targets: &'p [RemediationTarget<'p>]) -> Self {
        Self { targets, areas: OnceCell::new() }
    }

    fn area(&self, name: &str) -> Option<(&String, &Area)> {
        self.areas.get_or_init(|| self.survey()).get_key_value(name)
    }

    fn survey(&self) -> BTreeMap<String, Area> {
        let mut all: BTreeMap<String, Area> = BTreeMap::new();
        for target in self.targets {
            let counts = !target.machine.is_deleting() && !matches!(target.server, Server::Down);
            for name in areas(target) {
                let area = all.entry(name).or_default();
                area.machines += 1;
                let Some(node) = target.node.filter(|_| counts) else { continue };
                area.nodes += 1;
                area.silent += u32::from(target.is_silent());
                let ready = if let NodeHealth::Ready { since, .. } = node.health {
                    Some(since)
                } else {
                    None
                };
                let made = target.machine.creation_timestamp().map(|made| made.0);
                area.recoveries.extend(made.zip(ready.max(target.in_touch_since)));
            }
        }
        for area in all.values_mut() {
            area.recoveries.sort_unstable();
            let mut latest = Timestamp::MIN;
            for (_, back) in &mut area.recoveries {
                latest = latest.max(*back);
                *back = latest;
            }
        }
        all
    }

    fn partitioned(
        &self,
        target: &RemediationTarget<'_>,
    ) -> impl Iterator<Item = (&String, &Area)> {
        let excused = matches!(target.server, Server::Down);
        areas(target)
            .filter_map(|name| self.area(&name))
            .filter(move |(_, area)| area.looks_partitioned() && !excused)
    }

    /// Returns the suspected partition that forbids replacing this machine, if there is one.
    pub fn around(&self, target: &RemediationTarget<'_>) -> Option<Waiting> {
        self.partitioned(target).next().map(|(name, _)| Waiting::SuspectedPartition(name.clone()))
    }

    /// One silent machine that is all there is in its zone may just have hung, and a reboot loses
    /// no machine.
    pub fn allows_reboot(&self, target: &RemediationTarget<'_>) -> bool {
        self.partitioned(target).all(|(_, area)| area.machines == 1)
    }

    /// When a neighbour last came back from an outage that began around `since`. The network may
    /// be mending, so this machine's time starts again.
    pub fn last_recovery(
        &self,
        target: &RemediationTarget<'_>,
        since: Timestamp,
    ) -> Option<Timestamp> {
        let recoveries = &self.area(&areas(target).next()?)?.1.recoveries;
        let older = recoveries.partition_point(|(made, _)| *made < since);
        recoveries[..older].last().map(|(_, back)| *back)
    }
}
