//! A template's change reaches its clusters in the order of their waves, and only so many at once.
//!
//! Which revision a cluster has taken is read from its status, since that is what is in effect. Whether
//! it runs that revision, and since when, is worked out from its servers and add-ons.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use stockman_api::{Cluster, ClusterTemplate, FollowedTemplate, Role, Wave};

use crate::{
    trace::{Facts, is_leaving},
    violation::{Verdict, Violation, require},
};

#[derive(Default)]
pub struct Waves {
    /// By namespace.
    members: BTreeMap<String, Member>,
    /// The clusters that have taken a revision since the last judgement, other than their first.
    takers: Vec<String>,
}

#[derive(Default)]
struct Member {
    wave: usize,
    revision: String,
    /// It has taken that revision in place of another, and has yet to run it.
    is_changing: bool,
    /// By revision: when it first ran that in full.
    first_ran: BTreeMap<String, Timestamp>,
}

fn wave_of(template: &ClusterTemplate, cluster: &Cluster) -> usize {
    let selects = |wave: &Wave| {
        Selector::try_from(wave.selector.clone()).is_ok_and(|own| own.matches(cluster.labels()))
    };
    template.spec.waves.iter().position(selects).unwrap_or(template.spec.waves.len())
}

/// An upgrade is never undone, so a later version will do.
fn runs(facts: &Facts<'_>, followed: &FollowedTemplate) -> bool {
    let minor =
        followed.cluster["version"].as_str().and_then(|text| text.split('.').nth(1)?.parse().ok());
    let in_use = facts.servers.iter().filter(|server| {
        facts.machine_of(server).is_some_and(|own| {
            !is_leaving(own) && facts.server_of(own).is_some_and(|it| std::ptr::eq(it, *server))
        })
    });
    let is_as_asked = |server: &crate::Server<'_>| {
        let size =
            facts.machine_of(server).and_then(|own| Some(&own.resolved_spec()?.machine_type.name));
        let has_size = server.role == Role::ControlPlane
            || followed.pools.iter().any(|pool| Some(&pool.spec.machine_type) == size);
        Some(server.minor_version) >= minor && has_size
    };
    facts.missing_addon_objects == 0
        && in_use.clone().any(|server| server.role == Role::Worker)
        && in_use.into_iter().all(is_as_asked)
}

impl Waves {
    /// Shows it one cluster as it is now.
    pub fn look(&mut self, template: &ClusterTemplate, facts: &Facts<'_>) {
        let Some(cluster) = facts.living_cluster() else { return };
        let Some(followed) = cluster.followed_template() else { return };
        let namespace = cluster.namespace().unwrap_or_default();
        let member = self.members.entry(namespace.clone()).or_default();
        member.wave = wave_of(template, cluster);
        let before = std::mem::replace(&mut member.revision, followed.revision.clone());
        if before != followed.revision && !before.is_empty() {
            member.is_changing = true;
            // It may go back at any time to what it has run before.
            if !member.first_ran.contains_key(&followed.revision) {
                self.takers.push(namespace);
            }
        }
        if runs(facts, followed) {
            member.is_changing = false;
            member.first_ran.entry(followed.revision.clone()).or_insert(facts.now);
        }
    }

    /// Call it once every cluster has been shown.
    pub fn judge(&mut self, template: &ClusterTemplate, now: Timestamp) -> Result<(), Violation> {
        let rules = |wave: usize| template.spec.waves.get(wave).cloned().unwrap_or_default();
        for namespace in std::mem::take(&mut self.takers) {
            self.is_in_order(&namespace, &rules, now)?;
        }
        let mut changing: BTreeMap<(usize, &String), u32> = BTreeMap::new();
        for member in self.members.values().filter(|member| member.is_changing) {
            *changing.entry((member.wave, &member.revision)).or_default() += 1;
        }
        changing.into_iter().try_for_each(|((wave, revision), count)| {
            require(count <= rules(wave).max_concurrent, 14, || {
                format!("{count} clusters of wave {} are changing to {revision} at once", wave + 1)
            })
        })
    }

    fn is_in_order(
        &self,
        namespace: &str,
        rules: &impl Fn(usize) -> Wave,
        now: Timestamp,
    ) -> Verdict {
        let taker = &self.members[namespace];
        let mut earlier = self.members.iter().filter(|(_, other)| other.wave < taker.wave);
        earlier.try_for_each(|(name, other)| {
            let soak = rules(other.wave).soak.length("soak").unwrap_or(SignedDuration::MAX);
            let ran = other.first_ran.get(&taker.revision);
            require(ran.is_some_and(|since| now.duration_since(*since) >= soak), 14, || {
                format!(
                    "{namespace} took {} before {name} had run it for its soak time",
                    taker.revision
                )
            })
        })
    }

    /// How many clusters have yet to run that revision.
    pub fn behind(&self, revision: &str) -> usize {
        self.members.values().filter(|own| own.revision != revision || own.is_changing).count()
    }
}
