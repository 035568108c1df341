//! What would make an upgrade break the cluster's workloads, or stop halfway.

use jiff::SignedDuration;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use stockman_api::{
    Cluster, Host, NodePool, Site, Version,
    agent::{DEPRECATED_APIS_SINCE_MINOR, DeprecatedApiUse},
    keys, validation,
};

use crate::{
    Outcome, Task, UpgradeFindings, UpgradeQuery, Waiting,
    facts::{self, quorum},
    pass::Pass,
};

/// A survey reads the audit logs and renders the add-ons, so it is not repeated more often.
const SURVEY_EVERY: SignedDuration = SignedDuration::from_secs(30);
/// An upgrade does not begin on a survey that is older.
const FRESH: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    RemovedApis,
    Addons,
    DisruptionBudgets,
    Etcd,
    Surge,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Obstacle {
    pub check: Check,
    pub message: String,
}

pub fn is_waived(cluster: &Cluster, target: Version) -> bool {
    cluster.annotations().get(keys::SKIP_UPGRADE_CHECKS).is_some_and(|named| target.is_named(named))
}

pub fn query(pass: &Pass<'_>, cluster: &Cluster, to: Version) -> UpgradeQuery {
    let servers = quorum::current_machines(pass).filter(|machine| facts::is_serving(pass, machine));
    let agents = servers.map(|machine| machine.id()).collect();
    UpgradeQuery { to, addons: cluster.spec.addons.clone(), agents }
}

/// Returns `Ok` once a recent look has found nothing in the way.
pub fn pass_all(pass: &mut Pass<'_>, cluster: &Cluster, to: Version) -> Outcome {
    for machine in facts::control_plane_machines(pass) {
        let heard = pass.scope.agents.get(machine.machine_uid());
        if heard.is_some_and(|heard| heard.report.protocol_minor < DEPRECATED_APIS_SINCE_MINOR) {
            return Err(Waiting::AgentFirst.on_machine(&machine.name_any()));
        }
    }
    pass.nodes()?;
    quorum::refreshed_member_list(pass, SURVEY_EVERY)?;
    let query = query(pass, cluster, to);
    let survey = pass.scope.upgrade_survey.as_ref().filter(|survey| survey.query == query);
    let age = survey.map_or(SignedDuration::MAX, |survey| pass.now.duration_since(survey.at).abs());
    let mut waiting = Waiting::CheckingUpgrade;
    if age >= SURVEY_EVERY {
        waiting = pass.wait_for(Task::SurveyUpgrade(query), "check the upgrade", waiting);
    }
    let Some(survey) = survey else { return Err(waiting) };
    let found = obstacles(pass, cluster, to, &survey.findings);
    if found.is_empty() {
        return if age < FRESH { Ok(()) } else { Err(waiting) };
    }
    // This mends by itself, and the control plane's own report says how.
    if found.iter().all(|obstacle| obstacle.check == Check::Etcd) {
        return Err(Waiting::CheckingUpgrade);
    }
    let causes: Vec<String> = found.into_iter().map(|obstacle| obstacle.message).collect();
    Err(Waiting::UpgradeBlocked { to, causes: causes.join("; ") })
}

pub fn obstacles(
    pass: &Pass<'_>,
    cluster: &Cluster,
    to: Version,
    findings: &UpgradeFindings,
) -> Vec<Obstacle> {
    let mut all = Vec::new();
    let mut add = |check, message| all.push(Obstacle { check, message });
    for DeprecatedApiUse { api, removed_in, user, program } in &findings.deprecated_apis {
        if format!("{removed_in}.0").parse::<Version>().is_ok_and(|removed| removed <= to) {
            add(
                Check::RemovedApis,
                format!("{user} ({program}) uses {api}, which {removed_in} removes"),
            );
        }
    }
    for (name, cause) in &findings.unsupported_addons {
        add(Check::Addons, format!("add-on {name} does not support {to}: {cause}"));
    }
    let pools = || pass.scope.pools.values().filter(|pool| pool.size() != Some(0));
    if pools().any(|pool| pool.spec.drain_timeout.is_none()) {
        for budget in &findings.rigid_budgets {
            add(
                Check::DisruptionBudgets,
                format!("PodDisruptionBudget {budget} allows no eviction"),
            );
        }
    }
    if let Some(cause) = etcd_trouble(pass) {
        add(Check::Etcd, cause);
    }
    let host = cluster.endpoint().and_then(|endpoint| pass.snapshot.sites.get(&endpoint.site));
    if host.is_some_and(|site| lacks_host(site, |_| true)) {
        add(Check::Surge, "no host is free for a new control-plane machine".to_owned());
    }
    for pool in pools() {
        if let Some(lack) = lack_of_room(pass, cluster, pool) {
            let fix = "set its rollout.strategy to InPlace, or its maxUnavailable to 1";
            add(
                Check::Surge,
                format!("pool {} has no {lack} for one more machine, so {fix}", pool.name_any()),
            );
        }
    }
    all
}

fn etcd_trouble(pass: &Pass<'_>) -> Option<String> {
    let Some(list) = quorum::member_list(pass) else {
        return Some("etcd has not answered with a quorum".to_owned());
    };
    if !list.alarms.is_empty() {
        return Some("etcd has an alarm, and takes no write".to_owned());
    }
    let down = list.members.iter().find(|member| !member.healthy && !member.learner)?;
    Some(format!("etcd's member {} is down", down.name))
}

/// A cloud says that a quota is exhausted only when it is asked for a machine, so this is for bare metal.
fn lacks_host(site: &Site, suits: impl Fn(&Host) -> bool) -> bool {
    let is_claimed =
        |host: &Host| site.status.iter().any(|own| own.claims.contains_key(&host.name));
    site.capabilities().takes_listed_hosts
        && !site.spec.hosts.iter().any(|host| suits(host) && !is_claimed(host))
}

/// A pool that may give a machine up first needs no room.
fn lack_of_room(pass: &Pass<'_>, cluster: &Cluster, pool: &NodePool) -> Option<&'static str> {
    if pool.spec.upgrades_in_place() || validation::budget(pool).ok()?.unavailable > 0 {
        return None;
    }
    let site = pass.snapshot.sites.get(&cluster.spec.site)?;
    let suits = |host: &Host| match &pool.spec.hosts[..] {
        [] => site.spec.type_of(host) == Some(&pool.spec.machine_type),
        listed => listed.contains(&host.address),
    };
    if lacks_host(site, suits) {
        return Some("free host");
    }
    let ranges = cluster.foundation()?.pod_ranges();
    let room: u64 =
        ranges.iter().filter(|own| !own.is_ipv6()).map(|own| own.room_for_nodes()).sum();
    let is_full = pass.nodes().ok()?.len() as u64 >= room && cluster.has_built_in_network();
    is_full.then_some("range of pod addresses")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::*;

    /// The fleet has no etcd, which is one obstacle throughout.
    fn found(fleet: &Fleet, to: &str, findings: &UpgradeFindings) -> Vec<Check> {
        let pass = fleet.pass();
        let all = obstacles(&pass, pass.cluster.unwrap(), to.parse().unwrap(), findings);
        all.into_iter().map(|obstacle| obstacle.check).collect()
    }

    #[test]
    fn an_api_counts_from_the_version_that_removes_it() {
        let used = parse(
            json!({ "removedIn": "1.36", "api": "a.v1beta1.b", "user": "ci", "program": "kubectl" }),
        );
        let findings = UpgradeFindings { deprecated_apis: vec![used], ..Default::default() };
        assert_eq!(found(&Fleet::new(), "1.35.9", &findings), [Check::Etcd]);
        assert_eq!(found(&Fleet::new(), "1.36.0", &findings), [Check::RemovedApis, Check::Etcd]);
    }

    #[test]
    fn a_rigid_budget_counts_only_where_a_drain_would_wait_for_ever() {
        let findings =
            UpgradeFindings { rigid_budgets: vec!["shop/db".to_owned()], ..Default::default() };
        let mut fleet = Fleet::new();
        fleet.add(pool(json!({ "spec": { "replicas": 1 } })));
        assert_eq!(found(&fleet, "1.35.0", &findings), [Check::DisruptionBudgets, Check::Etcd]);
        fleet.add(pool(json!({ "spec": { "replicas": 1, "drainTimeout": "10m" } })));
        assert_eq!(found(&fleet, "1.35.0", &findings), [Check::Etcd]);
    }

    #[test]
    fn a_waiver_is_for_one_version() {
        let waived = cluster(
            json!({ "metadata": { "annotations": { keys::SKIP_UPGRADE_CHECKS: "1.35" } } }),
        );
        assert!(is_waived(&waived, "1.35.2".parse().unwrap()));
        assert!(!is_waived(&waived, "1.36.0".parse().unwrap()));
    }
}
