//! Machines and pools.

use kube::ResourceExt;
use serde_json::json;
use stockman_api::{Amount, Day, Kind, Machine, Object, Window, keys};
use stockman_planner::{Action, Verb};
use stockman_simulator::{Ailment, Event::*, Simulation};

use crate::{after, fleet, pass, verbs};

fn names(fleet: &Simulation) -> Vec<String> {
    let mut names: Vec<String> =
        fleet.reality().workers().iter().map(|machine| machine.name_any()).collect();
    names.sort();
    names
}

fn why(fleet: &Simulation) -> String {
    format!("{:?}", fleet.why(Kind::NodePool, "w"))
}

fn index_in_zone(fleet: &Simulation, zone: &str) -> usize {
    (0..8).find(|index| fleet.worker(*index).unwrap().labels()[keys::ZONE_LABEL] == zone).unwrap()
}

#[test]
fn a_rollout_adds_a_machine_before_it_drains_one() {
    let mut fleet = fleet(2);
    let one = [
        "Create machine",
        "Create instance",
        "Delete machine",
        "Cordon",
        "Evict",
        "Delete instance",
    ];
    assert_eq!(verbs(&after(&mut fleet, &[SetType("large")], 5)), [one, one].concat());
}

#[test]
fn with_no_surge_a_rollout_removes_first() {
    let mut fleet = fleet(2);
    let story =
        verbs(&after(&mut fleet, &[SetBudget { surge: 0, unavailable: 1 }, SetType("large")], 5));
    assert_eq!(
        story[..5],
        ["Delete machine", "Cordon", "Evict", "Delete instance", "Create machine"]
    );
    assert_eq!(story.iter().filter(|verb| *verb == "Create instance").count(), 2);
}

#[test]
fn outdated_nodes_are_tainted_until_the_change_is_undone() {
    let mut fleet = fleet(2);
    let before = names(&fleet);
    let tainted = |fleet: &Simulation| {
        fleet
            .reality()
            .nodes
            .values()
            .filter(|node| node.shape.taints.iter().any(|t| t.effect == "PreferNoSchedule"))
            .count()
    };
    after(&mut fleet, &[BadImage(true), SetType("large")], 2);
    assert_eq!(tainted(&fleet), 2);
    let previous =
        fleet.reality().store.pool().unwrap().status.clone().unwrap().previous_revision.unwrap();
    assert_eq!(previous.machine_type, "small");
    after(&mut fleet, &[SetType("small")], 2);
    assert_eq!((tainted(&fleet), names(&fleet)), (0, before));
}

#[test]
fn a_paused_pool_resizes_and_neither_rolls_nor_repairs() {
    let mut fleet = fleet(2);
    assert_eq!(
        after(&mut fleet, &[Pause(true), SetType("large"), Sicken(0, Ailment::Broken)], 20),
        ""
    );
    assert_eq!(verbs(&after(&mut fleet, &[Scale(3)], 2)), ["Create machine", "Create instance"]);
    assert!(after(&mut fleet, &[Pause(false)], 5).contains("Delete instance"));
}

#[test]
fn replacements_wait_for_a_window_in_its_own_time_zone() {
    let mut fleet = fleet(2);
    // Sunday evening in New York is 01:00 on Monday in UTC, an hour after the fleet began.
    let window = Window {
        days: vec![Day::Sun],
        start: "20:00".into(),
        duration: "2h".into(),
        time_zone: Some("America/New_York".into()),
    };
    fleet.edit_pool(|pool| pool.rollout.windows = vec![window]);
    assert_eq!(after(&mut fleet, &[SetType("large")], 55), "");
    assert!(why(&fleet).contains("maintenance window"));
    assert!(pass(&mut fleet, 8).starts_with("01:00:00"));
}

#[test]
fn labels_change_in_place() {
    let mut fleet = fleet(2);
    assert_eq!(after(&mut fleet, &[SetLabel("x")], 1), "");
    assert!(fleet.reality().nodes.values().all(|node| node.shape.labels["team"] == "x"));
    fleet.edit_pool(|pool| pool.labels.clear());
    assert_eq!(pass(&mut fleet, 1), "");
    assert!(fleet.reality().nodes.values().all(|node| !node.shape.labels.contains_key("team")));
}

#[test]
fn a_pool_stays_spread_over_its_zones() {
    let mut fleet = fleet(4);
    let in_a = |fleet: &Simulation| {
        fleet.reality().workers().iter().filter(|m| m.labels()[keys::ZONE_LABEL] == "a").count()
    };
    let (before, marked) = (names(&fleet), index_in_zone(&fleet, "b"));
    after(&mut fleet, &[Replace(marked)], 3);
    assert_eq!(
        (in_a(&fleet), names(&fleet).iter().filter(|name| before.contains(name)).count()),
        (2, 3)
    );
    after(&mut fleet, &[Scale(2)], 3);
    assert_eq!(in_a(&fleet), 1);
}

#[test]
fn a_blocked_drain_names_its_pod_and_budget_until_a_deadline_ends_it() {
    let mut fleet = fleet(2);
    assert!(!after(&mut fleet, &[KeepPods(2), Scale(1)], 10).contains("Delete instance"));
    assert!(
        why(&fleet).contains("pod shop/web-") && why(&fleet).contains("disruption budget web"),
        "{}",
        why(&fleet)
    );
    assert!(!after(&mut fleet, &[SetDrainTimeout(Some("15m"))], 4).contains("Delete instance"));
    assert!(pass(&mut fleet, 2).contains("Delete instance"));
}

#[test]
fn each_hook_holds_its_own_step_and_is_named() {
    for (before_drain, done) in
        [(true, &["Delete machine"][..]), (false, &["Delete machine", "Cordon", "Evict"])]
    {
        let mut fleet = fleet(2);
        let hooks = [0, 1].map(|machine| Hook { machine, before_drain });
        assert_eq!(verbs(&after(&mut fleet, &[&hooks[..], &[Scale(1)]].concat(), 5)), done);
        assert!(why(&fleet).contains("hook backup is set; storage-team must remove it"));
        assert!(after(&mut fleet, &[ClearHooks], 1).contains("Delete instance"));
    }
}

#[test]
fn volumes_detach_first_unless_the_node_is_unreachable() {
    let mut fleet = fleet(2);
    fleet.reality().nodes.values_mut().for_each(|node| node.attached_volumes = 1);
    let leaving = index_in_zone(&fleet, "a");
    assert!(!after(&mut fleet, &[Delete(leaving)], 5).contains("Delete instance"));
    assert!(why(&fleet).contains("volumes to detach"));
    assert!(after(&mut fleet, &[CutZone(Some("a"))], 2).contains("Delete instance"));
}

#[test]
fn a_reboot_is_tried_before_a_replacement_and_dead_pods_block_neither() {
    let mut fleet = fleet(2);
    assert_eq!(verbs(&after(&mut fleet, &[Sicken(0, Ailment::Hung)], 30)), ["Reboot instance"]);
    let story = verbs(&after(&mut fleet, &[Sicken(0, Ailment::Broken)], 20));
    assert_eq!(story[..2], ["Reboot instance", "Delete machine"]);
    assert!(
        story.contains(&"Evict".to_owned()) && story.contains(&"Delete instance".to_owned()),
        "{story:?}"
    );
    assert_eq!(verbs(&after(&mut fleet, &[PowerOff(0)], 20)), ["Start instance"]);
}

#[test]
fn a_dark_zone_loses_no_machine_but_one_that_the_provider_reports_gone() {
    let mut fleet = fleet(4);
    assert_eq!(after(&mut fleet, &[CutZone(Some("a"))], 60), "");
    assert!(why(&fleet).contains("most nodes of zone a went silent"));
    let lost = index_in_zone(&fleet, "a");
    assert_eq!(
        verbs(&after(&mut fleet, &[Vanish(lost)], 2)),
        ["Delete machine", "Create machine", "Create instance"]
    );
    assert!(!after(&mut fleet, &[CutZone(None)], 20).contains("Delete"));
}

#[test]
fn what_cannot_be_seen_is_not_repaired() {
    for cut in [CutCluster(true), CutProvider(true)] {
        let mut fleet = fleet(2);
        assert_eq!(after(&mut fleet, &[cut, Sicken(0, Ailment::Broken)], 30), "");
    }
}

#[test]
fn past_max_unhealthy_nothing_is_repaired() {
    let mut fleet = fleet(4);
    fleet.edit_pool(|pool| pool.repair.max_unhealthy = Amount::Text("49%".into()));
    assert_eq!(after(&mut fleet, &[Sicken(0, Ailment::Hung), Sicken(1, Ailment::Hung)], 20), "");
    assert!(why(&fleet).contains("2 machines are unhealthy and maxUnhealthy is 1"));
    fleet.edit_pool(|pool| pool.repair.max_unhealthy = Amount::Text("50%".into()));
    assert_eq!(verbs(&pass(&mut fleet, 2)), ["Reboot instance"; 2]);
}

#[test]
fn new_machines_that_keep_failing_are_tried_less_often_and_then_no_more() {
    let mut fleet = fleet(0);
    fleet.edit_pool(|pool| pool.repair.startup_timeout = "20s".into());
    let story = after(&mut fleet, &[BadImage(true), Scale(1)], 30);
    let second =
        |line: &str| line[3..5].parse::<i32>().unwrap() * 60 + line[6..8].parse::<i32>().unwrap();
    let deletions: Vec<i32> =
        story.lines().filter(|line| line.contains("Delete machine/")).map(second).collect();
    assert_eq!(deletions.len(), 5, "{story}");
    assert!(deletions[4] - deletions[3] > 3 * (deletions[1] - deletions[0]), "{deletions:?}");
    assert!(why(&fleet).contains("5 new machines in a row failed"));

    after(&mut fleet, &[BadImage(false), Delete(0)], 3);
    assert!(
        after(&mut fleet, &[BadImage(true), Scale(2)], 3).contains("Delete machine/"),
        "the count did not start again"
    );
}

#[test]
fn an_outside_controller_is_asked_once_and_released_on_recovery() {
    let mut fleet = fleet(2);
    fleet.edit_pool(|pool| pool.repair.enabled = false);
    let conditions = json!([{ "type": "Ready", "status": "Unknown", "timeout": "1m" }]);
    let template = json!({ "apiVersion": "example.test/v1", "kind": "FenceTemplate", "name": "t" });
    fleet.create(
        Kind::MachineHealthCheck,
        json!({ "name": "own" }),
        json!({ "unhealthyConditions": conditions, "remediationTemplate": template }),
    );
    let story = after(&mut fleet, &[Sicken(0, Ailment::Broken)], 20);
    assert!(verbs(&story) == ["Remediation"] && story.contains("is true"), "{story}");
    fleet.reality().servers.iter_mut().for_each(|server| server.ailment = None);
    assert!(pass(&mut fleet, 1).contains("is false"));

    let strategy = json!({ "name": "metal", "annotations": { keys::REMEDIATION_STRATEGY: "external-baremetal" } });
    fleet.create(Kind::MachineHealthCheck, strategy, json!({ "unhealthyConditions": conditions }));
    assert!(!after(&mut fleet, &[Sicken(0, Ailment::Broken)], 20).contains("instance"));
    assert!(fleet.worker(0).unwrap().annotations().contains_key(keys::BARE_METAL_REMEDIATION));
}

#[test]
fn requested_reboots_drain_first_and_take_turns() {
    let mut fleet = fleet(2);
    let story = verbs(&after(&mut fleet, &[Reboot(0), Reboot(1), Crash], 5));
    let steps: Vec<&String> = story.iter().filter(|verb| *verb != "Evict").collect();
    assert_eq!(
        steps,
        ["Cordon", "Reboot instance", "Uncordon", "Cordon", "Reboot instance", "Uncordon"]
    );
}

fn bare_set(fleet: &mut Simulation, selected: &str, more: serde_json::Value) {
    let placement = json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "Placement", "site": "site", "machineType": "small" });
    let (labels, machine) =
        (json!({ "set": "worker" }), json!({ "providerSpec": { "value": placement } }));
    fleet.create(Kind::Machine, json!({ "name": "by-hand", "labels": labels }), machine.clone());
    pass(fleet, 1);
    let mut spec = json!({ "replicas": 2, "selector": { "matchLabels": { "set": selected } }, "template": { "metadata": { "labels": labels }, "spec": machine } });
    spec.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    fleet.create(Kind::MachineSet, json!({ "name": "bare" }), spec);
}

fn stored_set(fleet: &Simulation) -> stockman_api::MachineSet {
    let set = |object: &Object| {
        if let Object::MachineSet(set) = object { Some((**set).clone()) } else { None }
    };
    fleet.reality().store.objects.values().find_map(set).unwrap()
}

#[test]
fn a_selector_that_misses_its_template_makes_no_machine() {
    let mut fleet = fleet(0);
    bare_set(&mut fleet, "other", json!({}));
    assert_eq!(pass(&mut fleet, 5), "");
    assert!(fleet.why(Kind::MachineSet, "bare").chain[0].message.starts_with("spec.selector: "));
}

#[test]
fn a_set_adopts_before_it_creates_and_shrinks_by_its_policy() {
    for (policy, marked, stays) in
        [("Oldest", false, false), ("Newest", false, true), ("Newest", true, false)]
    {
        let mut fleet = fleet(0);
        bare_set(&mut fleet, "worker", json!({ "deletePolicy": policy, "minReadySeconds": 300 }));
        assert_eq!(verbs(&pass(&mut fleet, 1)), ["Create machine", "Create instance"]);
        let counts = |fleet: &Simulation| {
            stored_set(fleet).status.map(|s| (s.ready_replicas, s.available_replicas))
        };
        assert_eq!(counts(&fleet), Some((2, 0)));
        pass(&mut fleet, 5);
        assert_eq!(counts(&fleet), Some((2, 2)));

        let mark = |machine: &mut Machine| {
            _ = machine
                .annotations_mut()
                .insert(keys::DELETE_MACHINE.into(), if marked { "yes" } else { "" }.into())
        };
        fleet.edit_worker(0, mark);
        let mut set = stored_set(&fleet);
        set.spec.replicas = 1;
        fleet.write(Verb::Update, set.into());
        pass(&mut fleet, 2);
        assert_eq!(names(&fleet) == ["by-hand"], stays, "{policy}");
    }
}

#[test]
fn another_controllers_machine_is_only_linked_to_its_node() {
    let mut fleet = fleet(1);
    let spec = json!({ "providerID": "aws:///i-1", "providerSpec": { "value": { "kind": "AWSMachineProviderConfig" } }, "metadata": { "labels": { "a": "b" } } });
    fleet.create(Kind::Machine, json!({ "name": "theirs" }), spec);
    let now = fleet.reality().now;
    fleet.reality().set_health(
        "ip-1".into(),
        Some("aws:///i-1".into()),
        stockman_planner::NodeHealth::Ready { since: now, heartbeat: now },
    );
    assert_eq!(pass(&mut fleet, 1), "");
    let reality = fleet.reality();
    let machine = reality.store.machines().find(|machine| machine.name_any() == "theirs").unwrap();
    assert_eq!(
        (machine.node_name(), machine.phase(), machine.finalizers().len()),
        (Some("ip-1"), None, 0)
    );
    assert_eq!(reality.nodes["ip-1"].shape.labels["a"], "b");
}

#[test]
fn a_preview_says_what_then_happens() {
    let edits = [
        vec![],
        vec![Scale(1)],
        vec![Scale(5)],
        vec![SetType("large")],
        vec![SetType("large"), Scale(2)],
        vec![SetLabel("x"), Scale(4)],
    ];
    for edit in edits {
        let mut fleet = fleet(3);
        let before = names(&fleet);
        edit.iter().for_each(|event| fleet.apply(event));
        let changes = fleet.forecast();
        let of = |actions: [Action; 2]| {
            changes.iter().filter(move |change| actions.contains(&change.action))
        };
        let story = after(&mut fleet, &[], 10);
        let mut going: Vec<String> = of([Action::Replace, Action::Delete])
            .map(|change| change.machine.clone().unwrap())
            .collect();
        going.sort();
        assert_eq!(
            going,
            before.into_iter().filter(|name| !names(&fleet).contains(name)).collect::<Vec<_>>(),
            "{edit:?}"
        );
        assert_eq!(
            of([Action::Replace, Action::Create]).count(),
            story.matches("Create instance").count(),
            "{edit:?}"
        );
        assert_eq!(
            of([Action::Update; 2]).count(),
            if matches!(edit[..], [SetLabel(_), ..]) { 3 } else { 0 },
            "{edit:?}"
        );
        assert!(of([Action::Replace; 2]).all(|change| change.fields == ["spec.machineType"]));
    }
}

#[test]
fn a_node_is_not_taken_for_empty_because_its_cluster_was_never_seen() {
    let mut fleet = Simulation::new(0, None, true);
    after(&mut fleet, &[CutCluster(true), Scale(2)], 2);
    assert_eq!(verbs(&after(&mut fleet, &[Scale(1)], 5)), ["Delete machine"]);
    assert!(after(&mut fleet, &[CutCluster(false)], 2).contains("Cordon"));
}

#[test]
fn a_zone_that_comes_back_one_machine_at_a_time_is_left_alone() {
    let mut fleet = fleet(4);
    after(&mut fleet, &[CutZone(Some("a"))], 20);
    // One agent is heard again, while both Nodes still look unreachable.
    let (first, second) = {
        let reality = fleet.reality();
        let mut in_zone = (0..reality.servers.len()).filter(|&at| {
            reality.servers[at].zone == "a"
                && reality.nodes.contains_key(&reality.servers[at].instance.owner.machine.name)
        });
        (in_zone.next().unwrap(), in_zone.next().unwrap())
    };
    fleet.reality().servers[first].zone = "mended".to_owned();
    fleet.reality().servers[first].ailment = Some(Ailment::Hung);
    assert_eq!(fleet.reality().servers[second].zone, "a");
    assert_eq!(pass(&mut fleet, 4), "");
}

#[test]
fn a_machine_that_is_found_stopped_in_the_middle_of_its_repair_is_started_and_kept() {
    let mut fleet = fleet(2);
    fleet.apply(&Sicken(0, Ailment::Hung));
    while !fleet.worker(0).unwrap().annotations().contains_key(keys::REPAIRED_BOOT) {
        fleet.wait(10);
    }
    assert_eq!(verbs(&after(&mut fleet, &[PowerOff(0), Crash], 20)), ["Start instance"]);
}

#[test]
fn a_machine_that_recovers_before_its_set_has_deleted_it_is_kept() {
    let wait = |seconds| Wait { seconds };
    let mut events = vec![Scale(3), wait(10), wait(10), wait(10), CutZone(Some("b")), Replace(7)];
    events.extend([Flaky(true), wait(60), SetType("large"), wait(10)]);
    // With this seed, the set's deletion fails until the zone is back.
    let violation = stockman_simulator::play(22738, &events, None, false).violation();
    assert!(violation.is_none(), "{violation:?}");
}

#[test]
fn a_machine_that_a_reboot_cured_stays_though_the_watch_of_nodes_lags() {
    for shift in 0..8 {
        let mut fleet = fleet(2);
        after(&mut fleet, &[Sicken(0, Ailment::Hung)], 2);
        after(&mut fleet, &[StaleCache(true)], 0);
        (0..shift).for_each(|_| fleet.wait(1));
        (0..4).for_each(|_| fleet.wait(400));
        assert_eq!(verbs(&fleet.transcript()), ["Reboot instance"]);
    }
}

#[test]
fn a_machine_that_its_zone_has_no_room_for_goes_to_the_next() {
    let mut fleet = fleet(2);
    fleet.reality().faults.full_zone = Some("a");
    let story = after(&mut fleet, &[Scale(4)], 3);
    assert_eq!(
        (story.matches("in zone b").count(), fleet.reality().nodes.len()),
        (2, 4),
        "{story}"
    );
    assert_eq!(pass(&mut fleet, 10), "");
}
