//! Providers that say that a living server does not exist.

use kube::ResourceExt;
use stockman_api::{Kind, Machine, keys};
use stockman_planner::Verb;
use stockman_simulator::{Event::*, Hiding::*, Simulation, Target};

use crate::{after, fleet, pass, three, verbs};

fn machines(fleet: &Simulation) -> Vec<String> {
    fleet.reality().store.machines().map(Machine::name_any).collect()
}

fn why_site(fleet: &Simulation) -> String {
    let reality = fleet.reality();
    let mut objects = reality.store.objects.iter();
    format!("{:?}", objects.find(|(key, _)| key.kind == Kind::Site).unwrap().1)
}

#[test]
fn a_machine_that_is_heard_from_is_never_given_up() {
    for target in [Target::Worker(0), Target::ControlPlane(1), Target::All] {
        let mut fleet = three(2);
        assert_eq!(after(&mut fleet, &[Hide(target, Running)], 30), "", "{target:?}");
        assert_eq!(after(&mut fleet, &[Reveal], 3), "");
    }
}

#[test]
fn machines_that_all_fall_silent_and_missing_at_once_are_the_sites_fault() {
    let mut fleet = three(2);
    let before = machines(&fleet);
    assert_eq!(after(&mut fleet, &[Hide(Target::All, Frozen)], 60), "");
    assert!(why_site(&fleet).contains("ManyMissing"), "{}", why_site(&fleet));
    assert_eq!(after(&mut fleet, &[Reveal], 3), "");
    assert_eq!(machines(&fleet), before);
}

#[test]
fn a_lone_control_plane_machine_is_waited_for_however_long() {
    let mut fleet = fleet(2);
    assert_eq!(after(&mut fleet, &[Hide(Target::ControlPlane(0), Frozen)], 120), "");
    assert_eq!(after(&mut fleet, &[Reveal], 3), "");
}

#[test]
fn a_replaced_worker_that_returns_is_swept_if_it_held_nothing() {
    let mut fleet = fleet(2);
    after(&mut fleet, &[Hide(Target::Worker(0), Frozen)], 10);
    assert_eq!(verbs(&after(&mut fleet, &[Reveal], 3)).len(), 1);
    assert!(!why_site(&fleet).contains("InstanceKept"));
}

#[test]
fn a_replaced_member_that_returns_is_kept_until_a_person_names_it() {
    let mut fleet = three(1);
    let lost = fleet.control_plane()[1].clone();
    let story = after(&mut fleet, &[Hide(Target::ControlPlane(1), Frozen)], 10);
    assert!(story.contains("Promote") && !machines(&fleet).contains(&lost.name_any()), "{story}");
    assert_eq!(after(&mut fleet, &[Reveal], 60), "");
    assert!(why_site(&fleet).contains("it may hold etcd's data"), "{}", why_site(&fleet));

    let objects = fleet.reality().store.objects.clone();
    let mut site = objects.into_iter().find(|(key, _)| key.kind == Kind::Site).unwrap().1;
    let named = [(keys::DISCARD_INSTANCES.to_owned(), lost.uid().unwrap())];
    site.meta_mut().annotations.get_or_insert_default().extend(named);
    fleet.write(Verb::Update, site);
    assert!(pass(&mut fleet, 2).contains(&lost.name_any()));
    assert!(!why_site(&fleet).contains("InstanceKept"));
}
