//! New agents and programs.

use kube::ResourceExt;
use stockman_api::{Kind, Machine, keys};
use stockman_planner::{Action, Verb};
use stockman_simulator::{Event::*, Novelty, Simulation};

use crate::{after, pass, three, verbs};

fn stepping(fleet: &Simulation) -> Vec<String> {
    let has_step = |machine: &&Machine| machine.resolved_spec().unwrap().revision_step.is_some();
    fleet.reality().store.machines().filter(has_step).map(|machine| machine.id().name).collect()
}

/// The Machines that take a step in the next five minutes, in order. No two may overlap.
fn turns(fleet: &mut Simulation) -> Vec<String> {
    let mut order = Vec::new();
    for _ in 0..150 {
        fleet.wait(2);
        assert!(stepping(fleet).len() <= 1, "{:?}", stepping(fleet));
        order.extend(stepping(fleet));
    }
    order.dedup();
    order
}

#[test]
fn a_release_reaches_the_control_plane_and_then_each_worker_as_plan_says() {
    let mut fleet = three(2);
    after(&mut fleet, &[NewRelease(Novelty::Agent), Wait { seconds: 1 }], 0);
    let changes = fleet.forecast();
    assert_eq!(changes.iter().filter(|change| change.action == Action::Update).count(), 5);
    let roles: Vec<bool> = turns(&mut fleet).iter().map(|name| name.contains("master")).collect();
    assert_eq!(roles, [true, true, true, false, false]);
    assert!(
        verbs(&pass(&mut fleet, 0)).iter().all(|verb| verb == "MoveLeader" || verb == "Trying")
    );
    assert_eq!(fleet.forecast().len(), 0);
}

#[test]
fn machines_without_a_pin_are_taken_over_in_one_step_each() {
    let mut fleet = three(1);
    let machines: Vec<Machine> = fleet.reality().store.machines().cloned().collect();
    for mut machine in machines {
        let mut resolved_spec = machine.resolved_spec().unwrap().clone();
        resolved_spec.revision = None;
        machine.status.as_mut().unwrap().provider_status = Some(resolved_spec.into());
        fleet.write(Verb::UpdateStatus, machine.into());
    }
    fleet.apply(&NewRelease(Novelty::Agent));
    let mut order = Vec::new();
    for _ in 0..60 {
        fleet.wait(2);
        order.extend(stepping(&fleet));
        // A pin that is completed after its step has to settle a second time.
        for resolved_spec in fleet.reality().store.machines().filter_map(Machine::resolved_spec) {
            let is_partial =
                resolved_spec.revision.as_ref().is_some_and(|pin| pin.files.is_empty());
            assert!(!is_partial || resolved_spec.revision_step.is_some());
        }
    }
    order.dedup();
    assert_eq!((order.len(), fleet.forecast().len()), (4, 0), "{order:?}");
    assert!(fleet.violation().is_none(), "{:?}", fleet.violation());
}

#[test]
fn a_worker_is_drained_only_if_its_pods_would_stop() {
    let pods =
        |fleet: &Simulation| fleet.reality().pods.iter().map(|pod| pod.id).collect::<Vec<_>>();
    for (novelty, pods_stay) in [(Novelty::Agent, true), (Novelty::Shim, false)] {
        let mut fleet = three(2);
        let before = pods(&fleet);
        after(&mut fleet, &[NewRelease(novelty)], 10);
        assert_eq!((pods(&fleet) == before, fleet.forecast().len()), (pods_stay, 0));
        assert!(fleet.reality().nodes.values().all(|node| !node.shape.cordoned));
    }
}

#[test]
fn a_broken_program_stops_at_the_first_machine_that_runs_it_and_why_has_its_error() {
    for (novelty, steps) in [(Novelty::BrokenEtcd, 1), (Novelty::BrokenKubelet, 4)] {
        let mut fleet = three(2);
        fleet.apply(&NewRelease(novelty));
        assert_eq!(turns(&mut fleet).len(), steps);
        // A restarted manager does not try again.
        fleet.apply(&Crash);
        assert_eq!(turns(&mut fleet).len(), 0);
        let why = format!("{:?}", fleet.why(Kind::Cluster, "demo"));
        assert!(why.contains("taken back: a program exited: it is broken"), "{why}");
        after(&mut fleet, &[NewRelease(Novelty::Agent)], 5);
        assert_eq!(fleet.forecast().len(), 0);
    }
}

#[test]
fn a_broken_program_stays_rejected_when_its_machine_goes_until_a_person_retries_it() {
    let mut fleet = three(2);
    after(&mut fleet, &[NewRelease(Novelty::BrokenKubelet)], 5);
    let has_failed = |machine: &&Machine| machine.resolved_spec().unwrap().rejected.is_some();
    let failed = fleet.reality().store.machines().find(has_failed).unwrap().clone();
    fleet.write(Verb::Delete, failed.into());
    assert_eq!(turns(&mut fleet).len(), 0);
    assert!(format!("{:?}", fleet.why(Kind::Cluster, "demo")).contains("it is broken"));

    for worker in 0..2 {
        fleet.edit_worker(worker, |machine| {
            machine.annotations_mut().insert(keys::RETRY_REVISION.to_owned(), "true".to_owned());
        });
        assert_eq!(pass(&mut fleet, 10).matches("Trying").count(), 1);
    }
}

#[test]
fn a_restore_does_not_start_from_programs_that_were_taken_back() {
    let mut fleet = three(1);
    after(&mut fleet, &[NewRelease(Novelty::BrokenEtcd)], 3);
    after(&mut fleet, &[Restore], 5);
    assert_eq!(fleet.reality().voters().count(), 3);
    assert!(fleet.reality().cluster_runs());
}

#[test]
fn a_paused_pool_keeps_its_revision() {
    let mut fleet = three(2);
    after(&mut fleet, &[Pause(true), NewRelease(Novelty::Agent)], 0);
    assert_eq!(turns(&mut fleet).len(), 3);
    fleet.apply(&Pause(false));
    assert_eq!(turns(&mut fleet).len(), 2);
}
