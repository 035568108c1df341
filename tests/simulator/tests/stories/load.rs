//! Many machines, and many clusters.

use std::collections::BTreeSet;

use stockman_api::{Kind, ObjectKey, ScopeKey};
use stockman_planner::{Verb, Waiting, Workload, plan, plan_pool};
use stockman_simulator::{Event::*, Fleet, NAMESPACE, at_rest};

use crate::sweeps::settled;

#[test]
fn a_few_clusters_share_a_manager_through_faults() {
    let mut fleet = Fleet::new(8, 4);
    assert_eq!(fleet.converge(drop), Ok(()));
    assert_eq!(fleet.machines(), 32);
}

#[test]
fn a_provider_that_throttles_is_asked_for_no_more_machines_until_it_relents() {
    let mut fleet = settled(0);
    fleet.reality().faults.throttled = Some(Vec::new());
    fleet.apply(&Scale(200));
    (0..6).for_each(|_| fleet.wait(1));
    let refused = fleet.reality().faults.throttled.take().unwrap();
    assert_eq!(refused.iter().collect::<BTreeSet<_>>().len(), 192);
    assert!(refused.len() <= 192 * 6, "{}", refused.len());

    fleet.wait(5);
    assert_eq!(fleet.reality().servers.len(), 203);
}

#[test]
fn a_change_to_every_machine_is_written_a_part_at_a_time() {
    let (mut snapshot, now) = at_rest(3000);
    snapshot.scope(NAMESPACE).workload = Workload::Unreachable("no connection".to_owned());
    let writes = plan(&snapshot, &ScopeKey::namespaced(NAMESPACE), now).writes;
    assert_eq!(writes.keys().filter(|key| key.kind == Kind::Machine).count(), 10 * 256);
}

#[test]
fn a_pool_that_is_planned_by_itself_gets_what_the_whole_plan_gives_it() {
    let (mut snapshot, now) = at_rest(50);
    for (pool, replicas) in [("p1", 3), ("p2", 20)] {
        snapshot.scope(NAMESPACE).pools.get_mut(pool).unwrap().spec.replicas = replicas;
    }
    let pool = ObjectKey {
        kind: Kind::NodePool,
        scope: ScopeKey::namespaced(NAMESPACE),
        name: "p1".into(),
    };
    let mut deleted = 0;
    for _ in 0..2 {
        let told = |plan: stockman_planner::Plan| -> Vec<_> {
            plan.writes.into_values().map(|write| (write.verb, write.object)).collect()
        };
        let (part, mut whole) = (
            told(plan_pool(&snapshot, &pool, now).unwrap()),
            told(plan(&snapshot, &ScopeKey::namespaced(NAMESPACE), now)),
        );
        whole.retain(|(_, object)| {
            object.key().name.starts_with("p1") && object.kind() != Kind::MachineHealthCheck
        });
        assert_eq!(part, whole);
        deleted += part.iter().filter(|(verb, _)| *verb == Verb::Delete).count();
        part.into_iter().for_each(|(_, object)| snapshot.insert(object));
    }
    assert_eq!(deleted, 7);
}

#[test]
fn the_cluster_past_the_limit_is_told_the_limit() {
    let (mut snapshot, now) = at_rest(10);
    let mut cluster = snapshot.scope(NAMESPACE).cluster().unwrap().clone();
    let mut new = cluster.clone();
    (new.metadata.namespace, new.metadata.uid, new.status) =
        (Some("new".into()), Some("new".into()), None);
    snapshot.insert(new.into());
    for others in 2..=1000 {
        if others == 1000 {
            assert_eq!(
                plan(&snapshot, &ScopeKey::namespaced("new"), now).waiting.values().next(),
                Some(&Waiting::Preparing)
            );
        }
        cluster.metadata.namespace = Some(format!("n{others}"));
        snapshot.insert(cluster.clone().into());
    }
    let refusal =
        plan(&snapshot, &ScopeKey::namespaced("new"), now).waiting.into_values().next().unwrap();
    assert!(
        refusal.needs_attention() && refusal.to_string().contains("the limit is 1000 clusters")
    );
}
