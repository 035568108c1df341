//! A Cluster's own control plane.

use kube::ResourceExt;
use stockman_api::{Kind, Power, keys};
use stockman_planner::Action;
use stockman_simulator::{Ailment, Event::*, Mishap::*, Simulation};

use crate::{after, fleet, pass, three, verbs};

const JOIN: [&str; 4] = ["Create machine", "Create instance", "AddLearner", "Promote"];

fn why(fleet: &Simulation) -> String {
    format!("{:?}", fleet.why(Kind::Cluster, "demo"))
}

#[test]
fn a_member_is_replaced_by_learner_promotion_leadership_removal_and_only_then_deletion() {
    for mut fleet in [fleet(0), three(0)] {
        let story = verbs(&after(&mut fleet, &[ControlPlane(0, Deleted)], 3));
        assert_eq!(story, [&JOIN[..], &["MoveLeader", "Remove", "Delete instance"]].concat());
    }
}

#[test]
fn a_dead_member_goes_before_its_replacement_is_added() {
    let story = verbs(&after(&mut three(0), &[ControlPlane(0, Vanished)], 3));
    let at = |verb: &str| story.iter().position(|said| said == verb).unwrap();
    assert!(at("Remove") < at("AddLearner") && at("AddLearner") < at("Promote"), "{story:?}");
}

#[test]
fn the_control_plane_spreads_over_zones_and_changes_size() {
    let mut fleet = three(0);
    for (size, in_a) in [(5, 3), (3, 2), (1, 1)] {
        after(&mut fleet, &[SizeControlPlane(size)], 5);
        let machines = fleet.control_plane();
        assert_eq!(
            (machines.len(), fleet.reality().voters().count()),
            (size as usize, size as usize)
        );
        assert_eq!(machines.iter().filter(|m| m.labels()[keys::ZONE_LABEL] == "a").count(), in_a);
    }
}

#[test]
fn a_sick_member_is_rebooted_and_then_replaced() {
    assert_eq!(
        verbs(&after(&mut three(0), &[ControlPlane(1, Sick(Ailment::Hung))], 20)),
        ["Reboot instance"]
    );
    let story = verbs(&after(&mut three(0), &[ControlPlane(1, Sick(Ailment::Broken))], 20));
    assert!(
        story[..2] == ["Reboot instance", "Delete machine"] && story.contains(&"Promote".into()),
        "{story:?}"
    );
}

#[test]
fn a_component_that_exits_now_and_then_causes_no_repair() {
    let mut fleet = fleet(0);
    for _ in 0..3 {
        assert_eq!(after(&mut fleet, &[Wait { seconds: 600 }, ControlPlane(0, Blinks)], 1), "");
    }
}

#[test]
fn a_full_etcd_is_compacted_defragmented_member_by_member_and_disarmed() {
    let story = verbs(&after(&mut three(0), &[ControlPlane(0, Filled)], 3));
    let defragmented = story.iter().filter(|verb| *verb == "Defragment").count();
    assert_eq!((&*story[0], defragmented, &*story[story.len() - 1]), ("Compact", 3, "Disarm"));
}

#[test]
fn without_a_quorum_nothing_is_made_removed_or_rebooted() {
    let mut fleet = three(0);
    let lost: Vec<_> = fleet.control_plane()[1..].iter().map(|machine| machine.id()).collect();
    fleet.reality().servers.retain(|server| !lost.contains(&server.instance.owner.machine));
    assert_eq!(pass(&mut fleet, 30), "");
    assert!(
        why(&fleet).contains("no quorum") && why(&fleet).contains("stockman restore"),
        "{}",
        why(&fleet)
    );
}

#[test]
fn an_upgrade_replaces_the_control_plane_before_any_worker_as_its_preview_says() {
    let mut fleet = three(2);
    fleet.apply(&Upgrade("1.34"));
    let changes = fleet.forecast();
    assert!(
        changes
            .iter()
            .all(|change| change.action == Action::Replace && change.fields == ["spec.version"]),
        "{changes:?}"
    );
    let story = after(&mut fleet, &[], 15);
    let made: Vec<bool> = story
        .lines()
        .filter(|l| l.contains("Create instance"))
        .map(|l| l.contains("master"))
        .collect();
    assert_eq!((changes.len(), made), (5, vec![true, true, true, false, false]));
    assert!(story.rfind("Delete instance demo-master") < story.find("Create machine/w-"));
}

#[test]
fn an_upgrade_stops_at_a_member_that_never_serves_and_can_be_called_off() {
    let mut fleet = three(1);
    let before = fleet.control_plane();
    assert_eq!(verbs(&after(&mut fleet, &[BadImage(true), Upgrade("1.34")], 60)), JOIN);
    assert!(why(&fleet).contains(&fleet.control_plane()[3].name_any()), "{}", why(&fleet));
    assert_eq!(
        verbs(&after(&mut fleet, &[Upgrade("1.33")], 3)),
        ["Delete machine", "Remove", "Delete instance"]
    );
    assert_eq!(fleet.control_plane(), before);
}

#[test]
fn followers_are_defragmented_first_and_the_leader_once_it_leads_no_more() {
    let story =
        verbs(&after(&mut three(0), &[0, 1, 2].map(|index| ControlPlane(index, Bloated)), 3));
    assert_eq!(story, ["Defragment", "Defragment", "MoveLeader", "Defragment"]);
}

#[test]
fn a_member_that_was_asked_to_go_keeps_running_until_it_is_replaced() {
    let mut fleet = fleet(0);
    let only = fleet.control_plane()[0].id();
    assert_eq!(verbs(&after(&mut fleet, &[BadImage(true), ControlPlane(0, Deleted)], 30)), JOIN);
    fleet
        .reality()
        .servers
        .iter_mut()
        .find(|s| s.instance.owner.machine == only)
        .unwrap()
        .instance
        .power = Power::Stopped;
    assert_eq!(verbs(&pass(&mut fleet, 1)), ["Start instance"]);
}

#[test]
fn instances_of_an_earlier_epoch_are_adopted_and_one_of_a_later_epoch_stops_everything() {
    let mut fleet = fleet(2);
    let set_epoch = |fleet: &Simulation, epoch| {
        fleet
            .reality()
            .servers
            .iter_mut()
            .filter(|s| s.enrolled)
            .for_each(|s| s.instance.owner.store.epoch = epoch);
    };
    set_epoch(&fleet, 1);
    assert_eq!(verbs(&after(&mut fleet, &[Crash], 20)), ["Adopt instance"; 3]);
    set_epoch(&fleet, 3);
    assert_eq!(after(&mut fleet, &[Scale(0)], 20), "");
    assert!(why(&fleet).contains("restored copy"));
}

#[test]
fn members_are_changed_though_etcd_is_slow_to_answer() {
    let mut fleet = fleet(1);
    fleet.reality().faults.slow_etcd = true;
    after(&mut fleet, &[SizeControlPlane(3)], 5);
    assert_eq!(fleet.reality().voters().count(), 3);
}
