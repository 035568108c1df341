//! A cluster that is handed to its owner.

use kube::ResourceExt;
use stockman_api::{Kind, StoreIdentity, keys};
use stockman_planner::Verb;
use stockman_simulator::{Event::*, Simulation};

use crate::{after, pass};

#[test]
fn every_server_runs_on_whatever_goes_wrong_meanwhile() {
    for seed in 0..12 {
        let mut fleet = Simulation::new(seed, None, true);
        let bystanders = fleet.reality().servers.len();
        after(&mut fleet, &[Scale(3)], 2);
        let mut cluster = fleet.reality().store.cluster().unwrap().clone();
        let uid = cluster.uid().unwrap();
        cluster.annotations_mut().insert(keys::DETACH.to_owned(), uid);
        fleet.write(Verb::Update, cluster.into());
        after(&mut fleet, &[Flaky(true), StaleCache(true), LaggingListing(true)], 0);
        for _ in 0..3 {
            (0..8 + seed).for_each(|_| fleet.wait(5));
            fleet.apply(&Crash);
        }
        after(&mut fleet, &[Flaky(false), StaleCache(false), LaggingListing(false)], 0);
        pass(&mut fleet, 4);
        let reality = fleet.reality();
        let owners: Vec<_> = reality.servers[bystanders..]
            .iter()
            .map(|own| own.instance.owner.store.clone())
            .collect();
        assert_eq!(
            (owners, reality.nodes.len()),
            (vec![StoreIdentity::nobody(); 4], 3),
            "seed {seed}"
        );
        let left: Vec<Kind> = reality.store.objects.keys().map(|key| key.kind).collect();
        assert_eq!((left, reality.credentials.len()), (vec![Kind::Site], 0), "seed {seed}");
    }
}
