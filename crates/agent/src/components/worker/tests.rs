use super::*;
use crate::testing::{SimulatedMachine, worker_role};

/// The settings of containerd, the kubelet and kube-proxy.
fn settings(os: OsFacts, change: impl FnOnce(&mut NodeConfig)) -> (String, Value, Value) {
    let machine = SimulatedMachine::new();
    let mut node_config = machine.worker();
    change(&mut node_config);
    let role_config = &worker_role(&mut node_config).clone();
    let config = &machine.layout.config();
    let worker =
        Worker { config, node_config: &node_config, role_config, server: "https://api", os };
    let read = |component: io::Result<Component>| {
        fs_err::read_to_string(&component.unwrap().reads[0]).unwrap()
    };
    let containerd = read(worker.containerd(&Default::default()));
    (
        containerd,
        read(worker.kubelet()).parse().unwrap(),
        read(worker.kube_proxy()).parse().unwrap(),
    )
}

#[test]
fn a_machine_of_its_own_with_another_cni_keeps_kubernetes_defaults() {
    let (containerd, kubelet, kube_proxy) = settings(OsFacts::default(), |_| {});
    assert!(containerd.contains("bin_dir = \"/opt/cni/bin\""));
    assert!(containerd.contains("disable_apparmor = false"));
    for name in ["maxPods", "resolvConf", "systemReserved", "evictionHard"] {
        assert_eq!(kubelet.get(name), None);
    }
    assert_eq!(kubelet["clusterDNS"], json!(["10.96.0.10"]));
    assert_eq!((&kube_proxy["oomScoreAdj"], &kube_proxy["conntrack"]), (&json!(-999), &json!({})));
}

#[test]
fn a_server_gives_its_pods_to_systemd_keeps_room_for_its_daemons_and_shuts_down_gracefully() {
    let os = OsFacts { systemd_runs_pods: true, ..OsFacts::default() };
    let (containerd, kubelet, _) = settings(os, |_| {});
    assert!(containerd.contains("SystemdCgroup = true"));
    assert_eq!(
        (&kubelet["cgroupDriver"], &kubelet["shutdownGracePeriod"]),
        (&json!("systemd"), &json!("30s"))
    );
    assert_eq!(kubelet["kubeReserved"]["pid"], "2000");

    let given = json!({ "shutdownGracePeriod": "5s", "kubeReserved": { "memory": "1Gi" } });
    let (_, kubelet, _) = settings(os, |config| worker_role(config).boot.kubelet = Some(given));
    assert_eq!(kubelet.get("shutdownGracePeriodCriticalPods"), None);
    assert_eq!(kubelet["kubeReserved"], json!({ "memory": "1Gi" }));
}

#[test]
fn a_machine_in_a_container_leaves_the_hosts_kernel_alone() {
    let os = OsFacts {
        is_confined: true,
        upstream_resolv_conf: Some("/upstream"),
        ..OsFacts::default()
    };
    let (containerd, kubelet, kube_proxy) = settings(os, |_| {});
    assert!(containerd.contains("restrict_oom_score_adj = true"));
    assert_eq!(kubelet["imageGCHighThresholdPercent"], 100);
    assert_eq!(kubelet["resolvConf"], "/upstream");
    assert_eq!(kube_proxy["conntrack"], json!({ "maxPerCore": 0 }));
}

#[test]
fn a_node_takes_no_more_pods_than_it_has_addresses_unless_the_user_says_so() {
    let max_pods = |pods: &str, given: Option<Value>| {
        let (_, kubelet, _) = settings(OsFacts::default(), |node_config| {
            node_config.built_in_network = true;
            node_config.cluster.pods = serde_json::from_value(json!(pods)).unwrap();
            worker_role(node_config).boot.kubelet = given;
        });
        kubelet["maxPods"].clone()
    };
    assert_eq!(max_pods("10.1.0.0/16", None), 110);
    assert_eq!(max_pods("10.1.0.0/24", None), 13);
    assert_eq!(max_pods("10.1.0.0/24", Some(json!({ "maxPods": 20 }))), 20);
}

#[test]
fn what_a_shared_host_has_beyond_the_machine_type_is_reserved() {
    let small = MachineType { cpus: 2, memory_mib: 924, ..MachineType::default() };
    assert_eq!(surplus(8, 3 << 30, &small), json!({ "cpu": "6", "memory": "2147483648" }));
    assert_eq!(surplus(1, 1 << 20, &small), json!({ "cpu": "0", "memory": "0" }));
}
