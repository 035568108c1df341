use serde_json::{Value, json};
use stockman_api::{DeviceGroup, slices};

use super::{Demand, FailedPredicate, Pod, SchedulingSimulation, Source};
use crate::{ByName, Node, fixtures::*};

/// Two Nodes with two CPUs each: `a1` in zone `a`, and `b1` in zone `b`.
struct TwoNodes {
    nodes: ByName<Node>,
    demand: Demand,
}

fn pod(name: &str, spec: Value) -> Value {
    json!({ "metadata": { "namespace": "shop", "name": name, "labels": { "app": "web" } }, "spec": spec })
}

fn asking(cpu: &str) -> Value {
    json!({ "resources": { "requests": { "cpu": cpu } } })
}

impl TwoNodes {
    fn new() -> Self {
        let mut nodes = ByName::new();
        for (name, zone) in [("a1", "a"), ("b1", "b")] {
            let mut node = Fleet::new().add_node(name).clone();
            node.shape.labels.insert("zone".to_owned(), zone.to_owned());
            nodes.insert(name.to_owned(), node);
        }
        Self { nodes, demand: Demand::default() }
    }

    fn see(&mut self, source: Source, object: Value) {
        self.demand.see(source, &object, true);
    }

    fn simulation(&self) -> SchedulingSimulation<'_> {
        SchedulingSimulation::new(&self.demand, &self.nodes, [].into())
    }

    /// Returns why each Node turns down a pod with that spec.
    fn refusals(&self, spec: Value) -> [Option<FailedPredicate>; 2] {
        let pod = Pod::read(&pod("new", spec));
        let simulation = self.simulation();
        [0, 1].map(|at| simulation.fits(&pod, at).err())
    }

    /// Gives `a1` two devices of the class `gpu`.
    fn with_devices() -> Self {
        let mut cluster = Self::new();
        let group: DeviceGroup = parse(json!({ "name": "gpu", "count": 2 }));
        for slice in slices([&group].into_iter(), "a1", "a1-node", &[]) {
            cluster.see(Source::ResourceSlice, slice);
        }
        cluster.see(Source::DeviceClass, json!({ "metadata": { "name": "gpu" } }));
        cluster
    }

    /// Adds a claim, and returns the spec of a pod that uses it.
    fn claim(&mut self, name: &str, request: Value) -> Value {
        let exactly: Value = patched(json!({ "deviceClassName": "gpu" }), request);
        let spec = json!({ "devices": { "requests": [{ "name": "r", "exactly": exactly }] } });
        self.see(
            Source::ResourceClaim,
            json!({ "metadata": { "namespace": "shop", "name": name }, "spec": spec }),
        );
        json!({ "resourceClaims": [{ "name": "gpu", "resourceClaimName": name }] })
    }
}

#[test]
fn a_pod_asks_for_its_busiest_moment_with_sidecars_and_overhead() {
    let sidecar: Value = patched(asking("100m"), json!({ "restartPolicy": "Always" }));
    for (init, millis) in [("200m", 610), ("1", 1110)] {
        let spec = json!({
            "initContainers": [sidecar, asking(init)],
            "containers": [asking("300m"), { "resources": { "limits": { "cpu": "200m" } } }],
            "overhead": { "cpu": "10m" },
        });
        assert_eq!(Pod::read(&pod("p", spec)).requests["cpu"], millis);
    }
}

#[test]
fn a_running_pod_takes_room_until_it_has_ended() {
    let mut cluster = TwoNodes::new();
    let running = pod("old", json!({ "nodeName": "a1", "containers": [asking("1m")] }));
    let whole_node = json!({ "containers": [asking("2")] });
    cluster.see(Source::Pod, running.clone());
    assert_eq!(
        cluster.refusals(whole_node.clone()),
        [Some(FailedPredicate::Resource("cpu".to_owned())), None]
    );
    cluster.see(Source::Pod, patched(running, json!({ "status": { "phase": "Succeeded" } })));
    assert_eq!(cluster.refusals(whole_node), [None, None]);
}

#[test]
fn selectors_and_taints_rule_out_nodes() {
    let mut cluster = TwoNodes::new();
    assert_eq!(
        cluster.refusals(json!({ "nodeSelector": { "zone": "b" } })),
        [Some(FailedPredicate::Selector), None]
    );
    for (node, effect) in [("a1", "NoSchedule"), ("b1", "PreferNoSchedule")] {
        cluster.nodes.get_mut(node).unwrap().shape.taints =
            parse(json!([{ "key": "team", "value": "db", "effect": effect }]));
    }
    for (toleration, is_tolerated) in [
        (json!({ "key": "team", "value": "db" }), true),
        (json!({ "operator": "Exists" }), true),
        (json!({ "key": "team", "value": "web" }), false),
        (json!({ "operator": "Exists", "effect": "NoExecute" }), false),
    ] {
        let refusal = (!is_tolerated).then(|| FailedPredicate::Taint("team".to_owned()));
        assert_eq!(
            cluster.refusals(json!({ "tolerations": [toleration] })),
            [refusal, None],
            "{toleration}"
        );
    }
}

#[test]
fn host_ports_clash_only_on_the_same_protocol_and_address() {
    let listening = |address: &str, protocol: &str| json!({ "containers": [{ "ports": [{ "hostPort": 80, "hostIP": address, "protocol": protocol }] }] });
    let mut cluster = TwoNodes::new();
    cluster.see(
        Source::Pod,
        pod("old", patched(listening("10.0.0.1", "TCP"), json!({ "nodeName": "a1" }))),
    );
    for (address, protocol, clashes) in [
        ("10.0.0.1", "TCP", true),
        ("0.0.0.0", "TCP", true),
        ("", "TCP", true),
        ("10.0.0.2", "TCP", false),
        ("10.0.0.1", "UDP", false),
    ] {
        assert_eq!(
            cluster.refusals(listening(address, protocol)),
            [clashes.then_some(FailedPredicate::Port(80)), None]
        );
    }
}

#[test]
fn affinity_and_spread_go_by_where_the_other_pods_are() {
    let term =
        json!({ "labelSelector": { "matchLabels": { "app": "web" } }, "topologyKey": "zone" });
    let affinity = |kind: &str| json!({ "affinity": { kind: { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } });
    let mut cluster = TwoNodes::new();
    assert_eq!(
        cluster.refusals(affinity("podAffinity")),
        [None, None],
        "the first may go anywhere"
    );

    cluster.see(Source::Pod, pod("old", json!({ "nodeName": "a1" })));
    assert_eq!(cluster.refusals(affinity("podAffinity")), [None, Some(FailedPredicate::Affinity)]);
    assert_eq!(
        cluster.refusals(affinity("podAntiAffinity")),
        [Some(FailedPredicate::AntiAffinity), None]
    );
    for (skew, refusal) in [(1, Some(FailedPredicate::Spread("zone".to_owned()))), (2, None)] {
        let spread: Value =
            patched(&term, json!({ "maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule" }));
        assert_eq!(
            cluster.refusals(json!({ "topologySpreadConstraints": [spread] })),
            [refusal, None]
        );
    }

    cluster.see(
        Source::Pod,
        pod("old", patched(affinity("podAntiAffinity"), json!({ "nodeName": "b1" }))),
    );
    assert_eq!(cluster.refusals(json!({})), [None, Some(FailedPredicate::AntiAffinity)]);
}

#[test]
fn a_volume_keeps_its_pod_to_the_zones_of_its_class() {
    let mut cluster = TwoNodes::new();
    let spec = json!({ "volumes": [{ "persistentVolumeClaim": { "claimName": "data" } }] });
    assert!(matches!(cluster.refusals(spec.clone())[0], Some(FailedPredicate::Missing(_))));

    let claim = json!({ "metadata": { "namespace": "shop", "name": "data" }, "spec": { "storageClassName": "fast" } });
    cluster.see(Source::PersistentVolumeClaim, claim);
    let class = json!({
        "metadata": { "name": "fast" },
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": [{ "matchLabelExpressions": [{ "key": "zone", "values": ["b"] }] }],
    });
    cluster.see(Source::StorageClass, class);
    assert_eq!(
        cluster.refusals(spec),
        [Some(FailedPredicate::Volume("shop/data".to_owned())), None]
    );
}

#[test]
fn a_claim_needs_enough_devices_that_its_selectors_accept() {
    let mut cluster = TwoNodes::with_devices();
    let selecting =
        |expression: &str| json!({ "selectors": [{ "cel": { "expression": expression } }] });
    let lacking = FailedPredicate::Devices { claim: "shop/c".to_owned(), class: "gpu".to_owned() };
    for (request, fits) in [
        (json!({ "count": 2 }), true),
        (json!({ "count": 3 }), false),
        (json!({ "allocationMode": "All" }), true),
        (selecting("device.driver == 'devices.stockman.dev'"), true),
        (selecting("device.driver == 'gpu.example.com'"), false),
    ] {
        let spec = cluster.claim("c", request.clone());
        assert_eq!(
            cluster.refusals(spec),
            [(!fits).then(|| lacking.clone()), Some(lacking.clone())],
            "{request}"
        );
    }
    let broken = cluster.claim("c", selecting("device.nothing"));
    assert!(matches!(cluster.refusals(broken)[0], Some(FailedPredicate::Cel { .. })));
}

#[test]
fn a_placed_pod_holds_its_devices_until_that_is_taken_back() {
    let mut cluster = TwoNodes::with_devices();
    let first = Pod::read(&pod("first", cluster.claim("both", json!({ "count": 2 }))));
    let second = Pod::read(&pod("second", cluster.claim("one", json!({}))));
    let monitor =
        Pod::read(&pod("monitor", cluster.claim("admin", json!({ "adminAccess": true }))));
    let mut simulation = cluster.simulation();
    let before = simulation.moment();

    simulation.place(&first, 0).unwrap();
    assert!(simulation.fits(&second, 0).is_err());
    assert_eq!(simulation.fits(&monitor, 0), Ok(()));
    assert_eq!(simulation.fits(&first, 0), Ok(()), "pods may share a claim");
    assert_eq!(simulation.fits(&first, 1), Err(FailedPredicate::Allocated("shop/both".to_owned())));

    simulation.rewind(before);
    assert_eq!(simulation.fits(&second, 0), Ok(()));
}
