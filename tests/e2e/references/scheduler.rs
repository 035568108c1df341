//! The autoscaler's "fits" against the real kube-scheduler.

use std::collections::BTreeMap;

use serde_json::Value;
use stockman_devices::text;
use stockman_planner::scheduling::{Demand, SchedulingSimulation, Source};

use super::cases::{Case, classes};
use crate::harness::*;

const CASES: u64 = 1000;

/// By namespace: the Node that its pod was given, or `None` if it was found unschedulable.
fn verdicts(server: &Cluster<'_>) -> BTreeMap<String, Option<String>> {
    let mut all = BTreeMap::new();
    for pod in server.all("pods --field-selector metadata.name=subject") {
        let node = pod["spec"]["nodeName"].as_str().map(str::to_owned);
        if node.is_some() || pod["status"]["conditions"][0]["type"] == "PodScheduled" {
            all.insert(text(&pod["metadata"]["namespace"]).to_owned(), node);
        }
    }
    // Such a pod has its Node, and waits for a volume that nothing here will make.
    for claim in server.all("persistentvolumeclaims") {
        if let Some(node) =
            claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].as_str()
        {
            all.insert(text(&claim["metadata"]["namespace"]).to_owned(), Some(node.to_owned()));
        }
    }
    all
}

#[test]
#[ignore = "takes minutes"]
fn a_pod_fits_exactly_where_the_scheduler_would_let_it_run() {
    let host = Host::new();
    let server = host.bare("kube-apiserver");
    let cases: Vec<Case> = (0..CASES).map(Case::new).collect();
    let objects: Vec<Value> =
        classes().into_iter().chain(cases.iter().flat_map(|own| own.objects.clone())).collect();
    server.send("create --validate=false", &objects);
    let allocated: Vec<Value> =
        objects.into_iter().filter(|own| own["status"]["allocation"].is_object()).collect();
    server.send("apply --validate=false --server-side --subresource status", &allocated);

    let mut demand = Demand::default();
    for source in Source::ALL {
        server.all(source.resource().1).iter().for_each(|object| demand.see(*source, object, true));
    }
    let node = |own: Value| {
        (
            text(&own["metadata"]["name"]).to_owned(),
            stockman_controllers::summarise(serde_json::from_value(own).unwrap()),
        )
    };
    let nodes = server.all("nodes").into_iter().map(node).collect();
    let board = SchedulingSimulation::new(&demand, &nodes, BTreeMap::new());

    server.start_scheduler();
    eventually("the scheduler has tried every pod", || {
        std::thread::sleep(std::time::Duration::from_secs(5));
        verdicts(&server).len() == cases.len()
    });
    let (verdicts, mut tally, mut wrong) = (verdicts(&server), BTreeMap::<String, u32>::new(), 0);
    for case in &cases {
        let pod = &demand.pods[&format!("{}/subject", case.name)];
        let own =
            board.slots.iter().enumerate().filter(|(_, slot)| slot.labels["case"] == case.name);
        let ours: BTreeMap<_, _> =
            own.map(|(at, slot)| (&slot.name, board.fits(pod, at))).collect();
        let theirs = &verdicts[&case.name];
        if !theirs.as_ref().map_or(ours.values().all(Result::is_err), |node| ours[node].is_ok()) {
            println!(
                "{}: the scheduler says {theirs:?}, and the autoscaler {ours:?}\n{}",
                case.name,
                Value::from(case.objects.clone())
            );
            wrong += 1;
        }
        let first = format!("{:?}", ours.values().next().unwrap());
        *tally
            .entry(
                first.trim_start_matches("Err(").split(['(', ')', ' ']).next().unwrap().to_owned(),
            )
            .or_default() += 1;
    }
    println!("{} of {CASES} agree; on their first Nodes: {tally:?}", CASES - wrong);
    assert_eq!(wrong, 0);
    for verdict in [
        "Ok",
        "Resource",
        "Taint",
        "Selector",
        "Port",
        "Affinity",
        "AntiAffinity",
        "Spread",
        "Volume",
        "Devices",
    ] {
        assert!(tally.get(verdict) >= Some(&5), "too few cases end in {verdict}");
    }
}
