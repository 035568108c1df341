use stockman_api::Fault;
use stockman_fixtures::objects::*;
use stockman_planner::{Plan, RevisionStanding, Task};

use super::harness::*;
use crate::state::State;

fn taking_a_turn() -> Plan {
    let mut standing = RevisionStanding::default();
    standing.holds_turn = true;
    Plan { revisions: Some(standing), tasks: vec![Task::AssignPodRanges], ..Plan::default() }
}

fn holds_turn(state: &State, namespace: &str) -> bool {
    state.scope(namespace).unwrap().revisions.holds_turn
}

#[test]
fn of_two_clusters_that_planned_from_one_snapshot_only_one_takes_a_turn() {
    let state = state_with(&[cluster("a"), cluster("b")]);
    let snapshot = state.snapshot();
    assert!(state.begin(&namespace("a"), &snapshot, &taking_a_turn(), at(0)));
    assert!(!state.begin(&namespace("b"), &snapshot, &taking_a_turn(), at(0)));
    assert!(holds_turn(&state, "a") && !holds_turn(&state, "b"));
    assert!(state.scope("b").unwrap().attempts.is_empty());
    assert!(state.begin(&namespace("b"), &snapshot, &Plan::default(), at(0)));

    // How many may hold one at once is for the planner to say, once it knows of the other.
    assert!(state.begin(&namespace("b"), &state.snapshot(), &taking_a_turn(), at(0)));
    assert!(state.begin(&namespace("a"), &snapshot, &taking_a_turn(), at(0)));
    assert!(!state.begin(&namespace("gone"), &snapshot, &Plan::default(), at(0)));
}

#[test]
fn a_turn_that_was_lost_during_the_pass_is_not_taken_back_from_another_cluster() {
    let state = state_with(&[cluster("a"), cluster("b")]);
    assert!(state.begin(&namespace("a"), &state.snapshot(), &taking_a_turn(), at(0)));
    let while_it_held = state.snapshot();
    let unreadable =
        stockman_planner::Unreadable { cause: "bad".into(), controller: None, says: None };
    state.saw(&object(&cluster("a")).key(), 2, || Err(unreadable));
    assert!(state.begin(&namespace("b"), &state.snapshot(), &taking_a_turn(), at(0)));
    see(&state, &cluster("a"), 3);
    assert!(!state.begin(&namespace("a"), &while_it_held, &taking_a_turn(), at(0)));
}

#[test]
fn a_deleted_cluster_leaves_no_turn_but_its_running_task_keeps_the_namespace() {
    let state = state_with(&[cluster("a")]);
    let snapshot = state.snapshot();
    see_gone(&state, &cluster("a"), 2);
    assert!(state.begin(&namespace("a"), &snapshot, &taking_a_turn(), at(0)));
    assert!(!holds_turn(&state, "a") && !state.remove_if_empty(&namespace("a")));
    let finish =
        || assert!(state.finish(&namespace("a"), Task::AssignPodRanges.subject(), &Ok(()), at(1)));
    assert_eq!(woken_by(&state, finish), [vec!["a"], vec![]]);
    assert!(state.remove_if_empty(&namespace("a")));
}

#[test]
fn failures_are_counted_told_once_and_forgotten_after_two_minutes() {
    let state = state_with(&[cluster("a")]);
    let subject = || Task::AssignPodRanges.subject();
    let fail = |cause: &str| {
        assert!(state.begin(&namespace("a"), &state.snapshot(), &taking_a_turn(), at(0)));
        state.finish(&namespace("a"), subject(), &Err(Fault::transient(cause)), at(0))
    };
    assert_eq!([fail("one"), fail("one"), fail("two")], [true, false, true]);
    let count_at = |second| {
        assert!(state.begin(&namespace("a"), &state.snapshot(), &Plan::default(), at(second)));
        Some(state.scope("a")?.attempts.get(&subject())?.failure.as_ref()?.count)
    };
    assert_eq!([count_at(119), count_at(120)], [Some(3), None]);
}
