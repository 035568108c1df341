use serde_json::from_value;

use super::*;
use crate::testing::{SimulatedMachine, control_plane_role};

struct Setup {
    machine: SimulatedMachine,
    config: ConfigDir,
    role_config: ControlPlaneConfig,
    cluster: Option<Foundation>,
}

impl Setup {
    fn new() -> Self {
        let machine = SimulatedMachine::new();
        let mut node_config = machine.control_plane();
        machine.issue_certificates(&node_config);
        let role_config = control_plane_role(&mut node_config).clone();
        let config = machine.layout.config();
        Self { machine, config, role_config, cluster: Some(node_config.cluster) }
    }

    fn components(&self) -> ControlPlane<'_> {
        ControlPlane {
            config: &self.config,
            data: "/data".into(),
            audit_log: "/audit.log".into(),
            address: Ipv4Addr::new(192, 0, 2, 1),
            ports: Ports::STANDARD,
            role_config: &self.role_config,
            cluster: self.cluster.as_ref(),
        }
    }

    fn file_of_flag(&self, component: &Component, name: &str) -> String {
        fs_err::read_to_string(value(component, name).unwrap()).unwrap()
    }
}

/// The last of a repeated flag counts.
fn value<'a>(component: &'a Component, name: &str) -> Option<&'a str> {
    component.args.iter().rev().find_map(|arg| arg.strip_prefix(&format!("--{name}=")))
}

#[test]
fn etcd_starts_a_cluster_or_joins_one_and_always_asks_for_certificates() {
    let setup = Setup::new();
    let first = setup.components().etcd(&[]).unwrap();
    assert_eq!(value(&first, "initial-cluster-state"), Some("new"));
    let clients = "https://127.0.0.1:2379,https://192.0.2.1:2379";
    assert_eq!(value(&first, "listen-client-urls"), Some(clients));
    for flag in ["--client-cert-auth", "--peer-client-cert-auth"] {
        assert!(first.args.contains(&flag.to_owned()));
    }
    assert_eq!(setup.file_of_flag(&first, "peer-trusted-ca-file"), setup.role_config.etcd_ca);

    let later = setup.components().etcd(&["a=https://a".to_owned()]).unwrap();
    assert_eq!(value(&later, "initial-cluster-state"), Some("existing"));
    assert_eq!(value(&later, "initial-cluster"), Some("a=https://a,node=https://192.0.2.1:2380"));
}

#[test]
fn the_store_listens_on_loopback_and_runs_no_workloads() {
    let setup = Setup { cluster: None, ..Setup::new() };
    let api_server = setup.components().api_server().unwrap();
    assert_eq!(value(&api_server, "bind-address"), Some("127.0.0.1"));
    assert_eq!(value(&api_server, "authorization-mode"), Some("RBAC"));
    assert!(value(&api_server, "runtime-config").unwrap().contains("apps/v1=false"));
    let controller_manager = setup.components().controller_manager().unwrap();
    assert_eq!(value(&controller_manager, "leader-elect"), Some("false"));
    assert_eq!(value(&controller_manager, "cluster-cidr"), None);
}

#[test]
fn an_api_server_trusts_the_users_issuer() {
    let mut setup = Setup::new();
    setup.role_config.oidc =
        from_value(json!({ "issuer": "https://id.test", "clientId": "k" })).unwrap();
    let api_server = setup.components().api_server().unwrap();
    assert_eq!(value(&api_server, "authorization-mode"), Some("Node,RBAC"));
    let tokens = setup.file_of_flag(&api_server, "authentication-config");
    let mappings = &serde_json::from_str::<Value>(&tokens).unwrap()["jwt"][0]["claimMappings"];
    assert_eq!(
        *mappings,
        json!({ "username": { "claim": "sub", "prefix": "oidc:" }, "groups": null })
    );
    assert!(!api_server.args.concat().contains(&setup.role_config.keys.encryption_key.0));
}

#[test]
fn the_users_settings_come_last_and_reach_only_their_component() {
    let mut setup = Setup::new();
    let settings = json!({
        "extraArgs": { "apiServer": { "profiling": "true", "disable-admission-plugins": "DenyServiceExternalIPs" }, "etcd": { "log-level": "info" } },
        "featureGates": { "New": true },
        "auditPolicy": { "rules": [] },
        "admissionConfiguration": { "plugins": [] },
    });
    setup.role_config.settings = from_value(settings).unwrap();
    let api_server = setup.components().api_server().unwrap();
    let scheduler = setup.components().scheduler().unwrap();
    assert_eq!(value(&api_server, "profiling"), Some("true"));
    assert_eq!(value(&scheduler, "profiling"), Some("false"));
    assert_eq!(
        value(&api_server, "enable-admission-plugins"),
        Some("NodeRestriction,EventRateLimit")
    );
    assert_eq!(value(&scheduler, "feature-gates"), Some("New=true"));
    assert_eq!(value(&setup.components().etcd(&[]).unwrap(), "log-level"), Some("info"));
    let policy: Value = setup.file_of_flag(&api_server, "audit-policy-file").parse().unwrap();
    assert_eq!(policy["rules"], json!([{ "level": "Metadata", "users": ["stockman:emergency"] }]));
    assert!(setup.file_of_flag(&api_server, "admission-control-config-file").contains("plugins"));
}

#[test]
fn kubernetes_allocates_pod_ranges_only_while_each_family_has_one() {
    let mut setup = Setup::new();
    for (range, allocates) in [("fd00::/56", "true"), ("10.2.0.0/16", "false")] {
        setup.cluster.as_mut().unwrap().more_pods.push(from_value(json!(range)).unwrap());
        let manager = setup.components().controller_manager().unwrap();
        assert_eq!(value(&manager, "allocate-node-cidrs"), Some(allocates));
        assert_eq!(value(&manager, "cluster-cidr"), Some("10.1.0.0/16,fd00::/56"));
        assert_eq!(value(&manager, "node-cidr-mask-size-ipv6"), Some("64"));
        assert!(manager.reads.contains(&setup.config.certificate(Identity::ControllerManager)));
    }
}

#[test]
fn the_key_in_use_comes_first_and_each_keeps_its_name() {
    let mut setup = Setup::new();
    let mut credentials = (*setup.machine.credentials).clone();
    credentials.keys.push(stockman_pki::Keys::generate().unwrap());
    for (stage, names, verifying) in
        [(1, ["first", "key-2"], 2), (2, ["key-2", "first"], 2), (3, ["key-2", "first"], 1)]
    {
        *setup.role_config.keys =
            credentials.api_server_keys(stockman_api::KeyStage(stage)).unwrap();
        let api_server = setup.components().api_server().unwrap();
        let file: Value =
            setup.file_of_flag(&api_server, "encryption-provider-config").parse().unwrap();
        let keys = &file["resources"][0]["providers"][0]["secretbox"]["keys"];
        assert_eq!([&keys[0]["name"], &keys[1]["name"]], names);
        let public_keys = setup.file_of_flag(&api_server, "service-account-key-file");
        assert_eq!(public_keys.matches("BEGIN PUBLIC KEY").count(), verifying);
    }
}
