use serde_json::{Value, json};
use stockman_api::{KeyStage, agent::Report, keys};

use super::*;
use crate::{Heard, Signing, TaskKind, cluster::leak, fixtures::*};

/// The cluster has that status and asks for keys of generation 2. Its machines are at those stages.
fn fleet(status: Value, stages: &[u32]) -> Fleet {
    let mut fleet = Fleet::new();
    let certificates = json!({ "keys": 2, "overlap": "10m" });
    fleet.add(cluster(json!({ "spec": { "certificates": certificates }, "status": status })));
    let signing = Signing { generation: 1, since: minutes_ago(600), keys: 2 };
    fleet.scope().authorities.insert("demo-uid".into(), signing);
    for (index, stage) in stages.iter().enumerate() {
        let name = format!("m{index}");
        let membership = json!({ "providerStatus": { "seat": { "keyStage": stage } } });
        fleet.add(control_plane(&name, 2, json!({ "status": membership })));
        let report = Report { protocol_minor: 1, ..Report::default() };
        let heard = Heard { at: now(), since: now(), health_since: now(), report };
        fleet.scope().agents.insert(machine_id(&name).uid, heard);
    }
    fleet
}

fn at(stage: u32, in_use_for_minutes: i64) -> Value {
    let since = minutes_ago(in_use_for_minutes);
    json!({ "keys": { "requested": 2, "stage": stage, "inUseSince": since } })
}

/// Returns the stage after one pass, and the tasks of that pass.
fn step(fleet: &Fleet) -> (u32, Vec<TaskKind>) {
    let mut pass = fleet.pass();
    let cluster = pass.cluster.unwrap();
    let mut status = cluster.status.clone().unwrap();
    plan(&mut pass, cluster, &mut status).ok();
    (status.keys.unwrap_or_default().stage.0, steps(&pass.plan))
}

#[test]
fn a_rotation_begins_once_its_keys_are_stored_and_every_agent_can_use_them() {
    let mut fleet = fleet(json!({}), &[0]);
    assert_eq!(step(&fleet), (1, vec![]));
    fleet.scope().authorities.values_mut().for_each(|signing| signing.keys = 1);
    assert_eq!(step(&fleet), (0, vec![TaskKind::Safeguard]));
    let backup = parse(json!({ "policy": "p", "backup": "b" }));
    let taken = crate::Safeguard { cluster: "demo-uid".into(), backup, at: now(), bytes: 0 };
    fleet.scope().safeguards.insert(Occasion::Keys(1), taken);
    assert_eq!(step(&fleet), (0, vec![TaskKind::AddKeys]));
    fleet.scope().agents.values_mut().for_each(|heard| heard.report.protocol_minor = 0);
    assert_eq!(step(&fleet), (0, vec![]));
}

#[test]
fn a_stage_waits_for_the_last_machine_of_the_one_before() {
    assert_eq!(step(&fleet(at(1, 0), &[1, 0, 1])), (1, vec![]));
    assert_eq!(step(&fleet(at(1, 0), &[1, 1, 1])), (2, vec![]));
    assert_eq!(step(&fleet(at(2, 600), &[2, 1])), (2, vec![]));
}

#[test]
fn the_old_key_goes_after_the_overlap_the_pods_tokens_and_the_rewrite() {
    assert_eq!(step(&fleet(at(2, 9), &[2])), (2, vec![]));
    for (minutes, has_old_worker, ends) in [(10, false, true), (59, true, false), (60, true, true)]
    {
        let mut fleet = fleet(at(2, minutes), &[2]);
        if has_old_worker {
            fleet.add(worker("w", 3, json!({})));
        }
        assert_eq!(step(&fleet), (2, Vec::from_iter(ends.then_some(TaskKind::RewriteSecrets))));
        fleet.scope().rewritten_secrets = Some(Rewrite { keys: 2, restore_generation: 0 });
        assert_eq!(step(&fleet), (if ends { 3 } else { 2 }, vec![]));
    }
}

#[test]
fn a_restored_backup_has_its_secrets_rewritten() {
    let mut status = at(3, 600);
    status["keys"]["rewrittenAfterRestore"] = json!(0);
    assert_eq!(step(&fleet(status.clone(), &[3])), (3, vec![]));
    status["restore"] = json!({ "number": 1, "policy": "p", "backup": "b", "done": true });
    assert_eq!(step(&fleet(status, &[3])), (3, vec![TaskKind::RewriteSecrets]));
}

#[test]
fn a_leak_during_a_rotation_distrusts_that_rotations_keys_too() {
    let mut fleet = fleet(json!({}), &[1]);
    let metadata = json!({ "annotations": { keys::LEAK: "today" } });
    fleet.add(cluster(json!({ "metadata": metadata, "status": at(1, 0) })));
    let mut pass = fleet.pass();
    let (cluster, mut status) = (pass.cluster.unwrap(), ClusterStatus::default());
    assert_eq!(leak::plan(&mut pass, cluster, Ok(()), &mut status), Err(Waiting::ClosingLeak));
    let goal = status.leak.unwrap();
    assert_eq!((goal.authority, goal.key_stage), (2, KeyStage::settled_on(3)));
}

#[test]
fn a_leak_replaces_the_workers_once_the_new_key_signs_and_stays_open_until_they_are_gone() {
    for (stages, is_marked) in [([2, 1], false), ([2, 2], true)] {
        let mut status = at(2, 0);
        status["leak"] =
            json!({ "id": "today", "authority": 1, "keyStage": 3, "safeguarded": true });
        let mut fleet = fleet(status, &stages);
        fleet.add(worker("w", 3, json!({})));
        let mut pass = fleet.pass();
        let cluster = pass.cluster.unwrap();
        let outcome = leak::plan(&mut pass, cluster, Ok(()), &mut cluster.status.clone().unwrap());
        assert_eq!(written(&pass.plan, "w").is_some(), is_marked);
        assert_eq!(*outcome.unwrap_err().root() == Waiting::LeakedKeys, is_marked);
    }
}

#[test]
fn no_key_is_introduced_or_used_while_an_agent_is_old_or_on_trial() {
    let step_of = |machine: &mut Machine| {
        let trial = parse(json!({ "stage": "Trying", "since": now() }));
        machine.resolved_spec_mut().unwrap().revision_step = Some(trial);
    };
    for (status, stage) in [(json!({}), 0), (at(1, 0), 1)] {
        let mut old = fleet(status.clone(), &[stage]);
        old.scope().agents.values_mut().for_each(|heard| heard.report.protocol_minor = 0);
        let mut on_trial = fleet(status, &[stage]);
        on_trial.scope().machines.values_mut().for_each(step_of);
        assert_eq!([step(&old).0, step(&on_trial).0], [stage; 2]);
    }
}

#[test]
fn a_leak_rotates_the_authorities_again_once_its_last_old_machine_has_gone() {
    let mut status = at(2, 0);
    status["leak"] = json!({ "id": "today", "authority": 1, "keyStage": 3, "safeguarded": true });
    let fleet = fleet(status, &[2]);
    let mut pass = fleet.pass();
    let cluster = pass.cluster.unwrap();
    let mut status = cluster.status.clone().unwrap();
    assert_eq!(leak::plan(&mut pass, cluster, Ok(()), &mut status), Err(Waiting::ClosingLeak));
    assert_eq!(status.leak.unwrap().authority, 2);
}

#[test]
fn a_silent_worker_holds_up_a_routine_rotation_and_a_leaks_only_briefly() {
    let leak = json!({ "leak": { "id": "today", "authority": 2, "keyStage": 3 } });
    for (status, minutes, trusted) in
        [(json!({}), 20, None), (leak.clone(), 1, None), (leak, 3, Some(2))]
    {
        let mut fleet = fleet(status, &[0]);
        fleet.scope().agents.values_mut().for_each(|heard| heard.report.authority = 2);
        let signing = Signing { generation: 2, since: minutes_ago(minutes), keys: 1 };
        fleet.scope().authorities.insert("demo-uid".into(), signing);
        fleet.add(worker("w", 3, json!({})));
        let mut pass = fleet.pass();
        let (cluster, mut status) = (pass.cluster.unwrap(), ClusterStatus::default());
        rotation::plan(&mut pass, cluster, &mut status).ok();
        assert_eq!(status.authority, trusted, "after {minutes} minutes");
    }
}
