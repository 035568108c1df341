//! The autoscaler. Two of the application's pods fit on a Node.

use stockman_simulator::{Event::*, Simulation};

use crate::{after, fleet};

fn autoscaled(pods: usize) -> Simulation {
    let mut fleet = fleet(0);
    after(&mut fleet, &[KeepPods(0), Demand(pods), Autoscale { min: 0, max: 3 }], 3);
    fleet
}

fn targets(story: &str) -> Vec<&str> {
    story.lines().filter_map(|line| Some(line.split_once("Target ")?.1)).collect()
}

#[test]
fn a_pool_follows_its_pods_up_to_its_maximum_and_back_to_zero_with_its_spec_untouched() {
    let mut fleet = autoscaled(0);
    let generation = fleet.reality().store.pool().unwrap().metadata.generation;
    assert_eq!(targets(&after(&mut fleet, &[Demand(3)], 5)), ["0 to 2"]);
    assert_eq!(targets(&after(&mut fleet, &[Demand(9)], 5)), ["2 to 3"]);
    assert_eq!(targets(&after(&mut fleet, &[Demand(0)], 5)), ["3 to 0"]);
    assert!(fleet.reality().workers().is_empty());
    assert_eq!(fleet.reality().store.pool().unwrap().metadata.generation, generation);
}

#[test]
fn a_rollout_and_a_repair_do_not_move_the_target() {
    let mut fleet = autoscaled(4);
    for event in [SetType("large"), Vanish(0)] {
        let story = after(&mut fleet, &[event], 20);
        assert!(story.contains("Create instance") && targets(&story).is_empty(), "{story}");
        assert_eq!(fleet.reality().healthy_pods(), 4);
    }
}

#[test]
fn an_underused_node_stays_while_a_budget_forbids_moving_its_pod() {
    let mut fleet = fleet(2);
    let story = after(&mut fleet, &[KeepPods(2), Autoscale { min: 0, max: 3 }], 10);
    assert!(!story.contains("Cordon") && targets(&story).is_empty(), "{story}");
    assert_eq!(targets(&after(&mut fleet, &[KeepPods(1)], 10)), ["2 to 1"]);
    assert_eq!(fleet.reality().healthy_pods(), 2);
}

#[test]
fn a_cluster_out_of_sight_is_not_taken_for_an_idle_one() {
    let mut fleet = autoscaled(4);
    assert_eq!(targets(&after(&mut fleet, &[CutCluster(true), Demand(0)], 30)), [""; 0]);
    assert_eq!(targets(&after(&mut fleet, &[CutCluster(false)], 5)), ["2 to 0"]);
}

#[test]
fn pods_get_their_machines_in_another_zone_when_one_is_full() {
    let mut fleet = autoscaled(0);
    after(&mut fleet, &[FullZone(Some("a")), Demand(4)], 4);
    let reality = fleet.reality();
    assert_eq!((reality.healthy_pods(), reality.workers().len()), (4, 2));
}

#[test]
fn a_late_machine_is_counted_on_once_its_node_has_joined() {
    let mut fleet = autoscaled(0);
    assert_eq!(targets(&after(&mut fleet, &[CutProvider(true), Demand(2)], 10)), ["0 to 1"]);
    fleet.apply(&CutProvider(false));
    fleet.wait(60);
    assert!(fleet.transcript().contains("Create instance"));
    fleet.wait(300);
    assert_eq!(targets(&crate::pass(&mut fleet, 5)), [""; 0]);
    assert_eq!(fleet.reality().healthy_pods(), 2);
}
