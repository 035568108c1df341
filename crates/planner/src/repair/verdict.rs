//! Whether a Machine has been unhealthy for long enough to be repaired.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{Cluster, Phase, keys, validation::HealthRules};

use super::partitions::SuspectedPartitions;
use crate::{
    facts::{self, RemediationTarget, unready_since},
    objects::Managed,
    pass::Pass,
};

/// How long a kubelet gets to register again after its Node was deleted.
const LOST_NODE_GRACE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HealthVerdict {
    Healthy,
    /// It is joining, leaving or changing its revision.
    InTransit,
    /// It is unhealthy, but has not been for long enough.
    Suspect,
    Unhealthy,
}

pub fn judge(
    pass: &Pass<'_>,
    cluster: &Cluster,
    rules: &HealthRules<'_>,
    target: &RemediationTarget<'_>,
    partitions: &SuspectedPartitions<'_>,
) -> HealthVerdict {
    let machine = target.machine;
    if machine.is_deleting() {
        return HealthVerdict::InTransit;
    }
    if machine.phase() == Some(Phase::Failed) {
        return HealthVerdict::Unhealthy;
    }
    // The step has limits of its own, and a rollback is the repair that fits.
    if facts::revision_step(machine).is_some_and(|step| step.stage.restarts()) {
        return HealthVerdict::InTransit;
    }
    // Only time in which the machine could have recovered, and been seen to, counts against it.
    let outlasted = |since: Timestamp, limit: SignedDuration| {
        let booted = target.server.booted();
        let restarts = [booted, target.in_touch_since].into_iter().flatten();
        let is_long_ago = |from: Timestamp| pass.now.duration_since(from) > limit;
        is_long_ago(restarts.fold(since.max(pass.scope.seen_since), Timestamp::max))
            && partitions.last_recovery(target, since).is_none_or(is_long_ago)
    };
    let changed = machine.status.as_ref().and_then(|status| status.last_updated.clone());
    let changed = changed.or(machine.creation_timestamp()).map_or(pass.now, |time| time.0);

    let Some(node) = target.node else {
        // A Node that was deleted gets the chance to register again, which a reboot gives it.
        let lost_node = machine.node_name().is_some();
        let limit = if lost_node { Some(LOST_NODE_GRACE) } else { rules.startup };
        let since = if lost_node { unready_since(pass, machine).max(changed) } else { changed };
        return match (limit.is_some_and(|limit| outlasted(since, limit)), lost_node) {
            (true, _) => HealthVerdict::Unhealthy,
            (false, true) => HealthVerdict::Suspect,
            (false, false) => HealthVerdict::InTransit,
        };
    };
    // No new machine would do better while the cluster has no CNI.
    if node.health.lacks_pod_network() && !cluster.has_built_in_network() {
        return HealthVerdict::InTransit;
    }
    let mut shown = rules.conditions.iter().filter_map(|(type_, status, limit)| {
        let condition = node
            .conditions
            .iter()
            .find(|condition| condition.type_ == *type_ && condition.status == *status)?;
        Some(outlasted(condition.since, *limit))
    });
    match shown.clone().next() {
        Some(_) if shown.any(|outlasted| outlasted) => HealthVerdict::Unhealthy,
        Some(_) => HealthVerdict::Suspect,
        None if machine.annotations().contains_key(keys::BARE_METAL_REMEDIATION) => {
            HealthVerdict::Suspect
        }
        None => HealthVerdict::Healthy,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use stockman_api::{MachineHealthCheck, validation};

    use super::*;
    use crate::{NodeHealth, fixtures::*};

    fn verdict(fleet: &Fleet) -> HealthVerdict {
        let rule = json!({ "type": "Ready", "status": "False", "timeout": "5m" });
        let check =
            MachineHealthCheck::new("check", parse(json!({ "unhealthyConditions": [rule] })));
        let rules = validation::health_check(&check).unwrap();
        let pass = fleet.pass();
        let targets = [RemediationTarget::new(&pass, &pass.scope.machines["w"])];
        judge(
            &pass,
            pass.cluster.unwrap(),
            &rules,
            &targets[0],
            &SuspectedPartitions::new(&targets),
        )
    }

    fn break_node(fleet: &mut Fleet, minutes: i64) {
        let node = fleet.add_node("w");
        node.health = NodeHealth::not_ready("the runtime is down".to_owned());
        node.conditions[0].status = "False".to_owned();
        node.conditions[0].since = minutes_ago(minutes);
    }

    #[test]
    fn only_time_in_which_the_cluster_was_in_sight_counts() {
        let mut fleet = Fleet::new();
        fleet.add_running(worker("w", 3, json!({})));
        break_node(&mut fleet, 5);
        assert_eq!(verdict(&fleet), HealthVerdict::Suspect);
        break_node(&mut fleet, 6);
        assert_eq!(verdict(&fleet), HealthVerdict::Unhealthy);
        fleet.scope().seen_since = minutes_ago(4);
        assert_eq!(verdict(&fleet), HealthVerdict::Suspect);
    }

    #[test]
    fn a_machine_whose_node_is_about_to_be_linked_is_not_repaired() {
        let mut fleet = Fleet::new();
        fleet.add_running(worker(
            "w",
            3,
            json!({ "status": { "phase": "Provisioned", "nodeRef": null } }),
        ));
        assert_eq!(verdict(&fleet), HealthVerdict::Healthy);
        fleet.add_node("w").provider_id = Some("another server's".into());
        assert_eq!(verdict(&fleet), HealthVerdict::Unhealthy);
    }

    #[test]
    fn a_machine_is_not_repaired_during_its_rollback() {
        for (stage, expected) in
            [("RollingBack", HealthVerdict::InTransit), ("Draining", HealthVerdict::Unhealthy)]
        {
            let mut fleet = Fleet::new();
            let step = json!({ "stage": stage, "since": minutes_ago(1) });
            fleet.add_running(worker(
                "w",
                3,
                json!({ "status": { "providerStatus": { "revisionStep": step } } }),
            ));
            break_node(&mut fleet, 6);
            assert_eq!(verdict(&fleet), expected, "{stage}");
        }
    }
}
