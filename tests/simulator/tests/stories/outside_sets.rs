//! A ControlPlaneMachineSet whose Machines an outside controller runs.

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{ControlPlaneMachineSet, Kind, Machine, Object, keys};
use stockman_planner::Verb;
use stockman_simulator::{Event::DeleteCluster, Simulation};

use crate::{after, fleet, pass, verbs};

/// Three running Machines, all made from `present`, in a namespace with no Cluster.
fn outside(state: &str, strategy: &str, present: &Value, domains: &Value) -> Simulation {
    let mut fleet = fleet(0);
    after(&mut fleet, &[DeleteCluster], 2);
    let labels = json!({ keys::ROLE_LABEL: "master", keys::TYPE_LABEL: "master", keys::CLUSTER_LABEL: "theirs" });
    let spec = json!({ "providerSpec": { "value": present } });
    for index in 0..3 {
        fleet.create(
            Kind::Machine,
            json!({ "name": format!("old-{index}"), "labels": labels }),
            spec.clone(),
        );
    }
    run_all(&mut fleet);
    let machine =
        json!({ "metadata": { "labels": labels }, "spec": spec, "failureDomains": domains });
    let kind = "machines_v1beta1_machine_openshift_io";
    let template = json!({ "machineType": kind, kind: machine });
    let set = json!({ "state": state, "strategy": { "type": strategy }, "selector": { "matchLabels": labels }, "template": template });
    fleet.create(Kind::ControlPlaneMachineSet, json!({ "name": "cluster" }), set);
    fleet
}

fn machines(fleet: &Simulation) -> Vec<Machine> {
    let mut machines: Vec<Machine> = fleet.reality().store.machines().cloned().collect();
    machines.sort_by_key(|machine| machine.name_any().pop());
    machines
}

/// The outside controller's part.
fn run_all(fleet: &mut Simulation) {
    for mut machine in machines(fleet) {
        machine.status = serde_json::from_value(
            json!({ "phase": "Running", "nodeRef": { "name": machine.name_any() } }),
        )
        .unwrap();
        fleet.write(Verb::UpdateStatus, machine.into());
    }
}

fn reason(fleet: &Simulation, condition: &str) -> String {
    let set = |object: &Object| {
        if let Object::ControlPlaneMachineSet(set) = object {
            Some(ControlPlaneMachineSet::clone(set))
        } else {
            None
        }
    };
    let set = fleet.reality().store.objects.values().find_map(set).unwrap();
    set.status.unwrap().conditions.get(condition).unwrap().reason.clone()
}

fn gcp() -> (Value, Value) {
    (
        json!({ "zone": "a" }),
        json!({ "platform": "GCP", "gcp": [{ "zone": "b" }, { "zone": "a" }] }),
    )
}

#[test]
fn each_platforms_domains_are_injected_and_balanced_with_one_surplus_machine_at_a_time() {
    let aws = |zone| json!({ "placement": { "availabilityZone": zone }, "subnet": { "type": "ID", "id": zone } });
    let on_aws = |zone| json!({ "placement": { "availabilityZone": zone, "region": "r" }, "subnet": { "id": zone } });
    let volume = |zone| json!({ "availabilityZone": zone, "rootVolume": { "availabilityZone": zone, "volumeType": zone } });
    let zones = |zone| json!({ "availabilityZone": zone });
    let azure = |zone| json!({ "zone": zone, "subnet": zone });
    let nutanix = |name| json!({ "failureDomain": { "name": name } });
    let cases = [
        (gcp().0, gcp().1, json!({ "zone": "b" })),
        (on_aws("a"), json!({ "platform": "AWS", "aws": [aws("a"), aws("b")] }), on_aws("b")),
        (azure("a"), json!({ "platform": "Azure", "azure": [azure("a"), azure("b")] }), azure("b")),
        (
            volume("a"),
            json!({ "platform": "OpenStack", "openstack": [volume("a"), volume("b")] }),
            volume("b"),
        ),
        (
            zones("a"),
            json!({ "platform": "OpenStack", "openstack": [volume("a"), volume("b")] }),
            zones("b"),
        ),
        (
            nutanix("a"),
            json!({ "platform": "Nutanix", "nutanix": [{ "name": "a" }, { "name": "b" }] }),
            nutanix("b"),
        ),
    ];
    for (present, domains, moved) in cases {
        let mut fleet = outside("Active", "RollingUpdate", &present, &domains);
        assert_eq!(verbs(&pass(&mut fleet, 5)), ["Create machine"], "{domains}");
        run_all(&mut fleet);
        assert!(pass(&mut fleet, 5).ends_with("Delete machine/old-2\n"));
        let specs: Vec<Value> =
            machines(&fleet).into_iter().filter_map(|m| m.spec.provider_spec.value).collect();
        assert_eq!(specs, [present.clone(), present, moved]);
        assert_eq!(reason(&fleet, "Progressing"), "AllReplicasUpdated");
    }
}

#[test]
fn an_inactive_set_only_reports_and_on_delete_waits_for_a_deletion() {
    let mut fleet = outside("Inactive", "RollingUpdate", &gcp().0, &gcp().1);
    assert_eq!(
        (pass(&mut fleet, 5).as_str(), reason(&fleet, "Progressing").as_str()),
        ("", "NeedsUpdateReplicas")
    );
    assert!(machines(&fleet).iter().all(|machine| machine.owner_references().is_empty()));

    let mut fleet = outside("Active", "OnDelete", &gcp().0, &gcp().1);
    assert_eq!(pass(&mut fleet, 5), "");
    fleet.write(Verb::Delete, machines(&fleet).remove(2).into());
    assert_eq!(verbs(&pass(&mut fleet, 5)), ["Create machine"]);
    assert_eq!(machines(&fleet)[2].spec.provider_spec.value, Some(json!({ "zone": "b" })));
    assert_eq!(reason(&fleet, "Available"), "UnavailableReplicas");
}

#[test]
fn a_failed_replacement_degrades_the_set_and_halts_it() {
    let mut fleet = outside("Active", "RollingUpdate", &gcp().0, &gcp().1);
    pass(&mut fleet, 1);
    let mut new = machines(&fleet)
        .into_iter()
        .find(|machine| machine.name_any().starts_with("theirs-master-"))
        .unwrap();
    new.status = serde_json::from_value(json!({ "phase": "Failed" })).unwrap();
    fleet.write(Verb::UpdateStatus, new.into());
    assert_eq!(
        (pass(&mut fleet, 5).as_str(), reason(&fleet, "Degraded").as_str()),
        ("", "FailedReplacement")
    );
}
