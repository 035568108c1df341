//! Volumes that live on one machine's disk.

use kube::ResourceExt;
use serde_json::json;
use stockman_api::{Kind, keys};
use stockman_planner::Volume;
use stockman_simulator::{Ailment, Event, Event::*, Simulation};

use crate::{after, fleet, pass};

/// Two workers, of which this one holds a volume.
fn laden(index: usize) -> (Simulation, String) {
    let fleet = fleet(2);
    let name = fleet.worker(index).unwrap().name_any();
    let rule = json!({ "key": "topology.example.com/node", "operator": "In", "values": [name] });
    let nodes =
        serde_json::from_value(json!({ "nodeSelectorTerms": [{ "matchExpressions": [rule] }] }))
            .unwrap();
    let volume = Volume { claim: Some("shop/orders".to_owned()), nodes, ..Volume::default() };
    fleet.reality().contents.volumes.insert("disk".to_owned(), volume);
    (fleet, name)
}

fn runs(fleet: &Simulation, name: &str) -> bool {
    fleet.reality().servers.iter().any(|own| own.instance.owner.machine.name == name)
}

#[test]
fn nothing_destroys_its_machine_until_that_is_waived() {
    let causes: [Event; 4] = [SetType("large"), Scale(0), Sicken(0, Ailment::Broken), Delete(0)];
    for cause in causes {
        let (mut fleet, name) = laden(0);
        after(&mut fleet, &[Demand(0), cause], 20);
        let why = format!("{:?}", fleet.why(Kind::NodePool, "w"));
        assert!(runs(&fleet, &name) && why.contains("volume disk of claim shop/orders"), "{why}");
        fleet.edit_pool(|pool| pool.discard_volumes = true);
        pass(&mut fleet, 10);
        assert!(!runs(&fleet, &name));
    }
}

#[test]
fn a_pool_that_shrinks_gives_up_another_machine() {
    for index in 0..2 {
        let (mut fleet, name) = laden(index);
        after(&mut fleet, &[Scale(1)], 5);
        assert_eq!(fleet.reality().workers().len(), 1);
        assert!(runs(&fleet, &name));
    }
}

#[test]
fn a_rollout_that_waits_for_it_can_be_undone_or_waived_on_the_machine() {
    let (mut fleet, name) = laden(0);
    after(&mut fleet, &[SetType("large")], 10);
    after(&mut fleet, &[SetType("small")], 10);
    assert!(fleet.why(Kind::NodePool, "w").chain.is_empty() && runs(&fleet, &name));
    fleet.edit_worker(0, |own| {
        drop(own.annotations_mut().insert(keys::DISCARD_VOLUMES.to_owned(), "true".to_owned()))
    });
    after(&mut fleet, &[SetType("large")], 10);
    assert!(!runs(&fleet, &name));
}
