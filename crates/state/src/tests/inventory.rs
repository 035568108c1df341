use stockman_api::{Fault, Instance, StoreIdentity};
use stockman_fixtures::objects::*;
use stockman_planner::{Inventory, Waiting};

use super::harness::*;
use crate::state::State;

fn listed_state() -> State {
    let state = state_with(&[site("sim"), machine("a", "m"), cluster("b")]);
    state.listed("site", Ok((None, Vec::new())));
    state
}

fn inventory(state: &State) -> Inventory {
    state.unscoped().inventories.get("site").unwrap().clone()
}

fn running() -> Vec<Instance> {
    vec![instance(id("a", "m"), identity(1))]
}

#[test]
fn a_listing_wakes_the_owners_of_what_has_changed() {
    let state = listed_state();
    let list = |instances| woken_by(&state, || state.listed("site", Ok((None, instances))));
    assert_eq!(list(running()), [vec!["global", "a"], vec![]]);
    assert!(list(running()).concat().is_empty());
    assert_eq!(list(Vec::new()), [vec!["global", "a"], vec![]]);
    assert!(inventory(&state).absent.is_empty());

    state.listed("unknown", Ok((None, running())));
    assert!(!state.unscoped().inventories.contains_key("unknown"));
}

#[test]
fn a_failed_listing_keeps_the_last_one_and_wakes_no_agent() {
    let state = listed_state();
    state.listed("site", Ok((Some("account".into()), running())));
    assert_eq!(inventory(&state).account.as_deref(), Some("account"));
    let fail = || state.listed("site", Err(Fault::transient("away")));
    assert_eq!(woken_by(&state, fail), [vec!["global", "a", "b"], vec![]]);
    assert!(woken_by(&state, fail).concat().is_empty());
    let unsure = inventory(&state);
    assert_eq!((unsure.error.as_deref(), unsure.instances.len()), (Some("away"), 1));
}

#[test]
fn an_absence_lasts_from_the_first_look_up_until_an_instance_shows() {
    let state = listed_state();
    let machine = id("a", "m");
    let absence = || inventory(&state).absent.get(&machine.uid).cloned();
    state.looked_up("site", &machine, Vec::new(), at(10));
    assert!(!absence().unwrap().follows_deletion);
    state.deleted("site", &machine);
    let foreign = instance(machine.clone(), StoreIdentity { id: "other".into(), epoch: 1 });
    state.looked_up("site", &machine, vec![foreign], at(20));
    let found = absence().unwrap();
    assert_eq!((found.since, found.confirmed), (at(10), at(20)));
    assert!(found.is_unexpected && found.follows_deletion);

    state.looked_up("site", &machine, running(), at(30));
    assert!(absence().is_none());
    state.looked_up("site", &machine, Vec::new(), at(40));
    assert!(inventory(&state).instances.is_empty());
    state.listed("site", Ok((None, running())));
    assert!(absence().is_none());
}

#[test]
fn an_instance_is_absent_though_its_disks_are_left() {
    let state = listed_state();
    let machine = id("a", "m");
    let mut remains = running();
    remains[0].provider_id = format!("{}m", Instance::REMAINS).into();
    state.looked_up("site", &machine, remains.clone(), at(10));
    state.listed("site", Ok((None, remains)));
    assert_eq!(inventory(&state).absent.get(&machine.uid).unwrap().since, at(10));
}

#[test]
fn no_absence_outlives_its_machine() {
    let state = listed_state();
    state.looked_up("site", &id("a", "m"), Vec::new(), at(10));
    see_gone(&state, &machine("a", "m"), 2);
    assert!(inventory(&state).absent.is_empty());
    state.looked_up("site", &id("a", "m"), Vec::new(), at(20));
    assert!(inventory(&state).absent.is_empty());
}

#[test]
fn an_instance_of_a_later_epoch_holds_everything() {
    let state = listed_state();
    let is_held = || matches!(state.unscoped().hold(), Some(Waiting::Superseded));
    let later = vec![instance(id("a", "m"), identity(2))];
    state.looked_up("site", &id("a", "m"), later.clone(), at(1));
    state.looked_up("site", &id("a", "other"), Vec::new(), at(2));
    assert!(is_held());
    state.listed("site", Ok((None, running())));
    assert!(!is_held());
    state.listed("site", Ok((None, later)));
    assert!(is_held());
}
