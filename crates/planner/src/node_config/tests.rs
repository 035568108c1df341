use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use stockman_api::{
    Cluster, Digest, Kind, ObjectKey, ScopeKey, SourceData,
    agent::{
        Admitted, ControlPlaneConfig, File, Identity, NodeConfig, Origin, RoleConfig, WorkerConfig,
    },
    keys,
};

use super::{ApiServer, ControlPlaneKeys, Inputs, certificate_lifetime, desired};
use crate::{StagedBackup, Unreadable, fixtures::*};

#[derive(Default)]
struct SimulatedInputs {
    lacks_keys: bool,
    lacks_images: bool,
    secrets: BTreeMap<String, SourceData>,
}

impl Inputs for SimulatedInputs {
    fn api_server(&self, _: &Cluster, trusted: u32) -> Option<ApiServer> {
        Some(ApiServer { url: "https://10.0.1.249:6443".to_owned(), ca: format!("ca-{trusted}") })
    }

    fn control_plane_keys(
        &self,
        _: &Cluster,
        member: stockman_api::EtcdMembership,
    ) -> Option<ControlPlaneKeys> {
        let trusted = member.authority;
        (!self.lacks_keys).then(|| ControlPlaneKeys {
            etcd_ca: format!("etcd-{trusted}"),
            front_proxy_ca: "front-proxy".to_owned(),
            keys: parse(json!({ "serviceAccountKey": "accounts", "encryptionKey": "secrets" })),
        })
    }

    fn secret(&self, name: &str) -> Option<&SourceData> {
        self.secrets.get(name)
    }

    fn loaded_images(&self, _: &Cluster) -> Option<Vec<File>> {
        (!self.lacks_images).then(Vec::new)
    }
}

fn fleet() -> Fleet {
    let mut fleet = Fleet::new();
    fleet.add(pool(json!({})));
    fleet.add(control_plane("cp", 2, json!({})));
    fleet.add(worker("w", 3, json!({})));
    fleet
}

fn config_with(fleet: &Fleet, inputs: &SimulatedInputs, name: &str) -> Option<NodeConfig> {
    Some(desired(&fleet.snapshot, inputs, &machine_id(name))?.node_config)
}

fn config(fleet: &Fleet, name: &str) -> Option<NodeConfig> {
    config_with(fleet, &SimulatedInputs::default(), name)
}

fn control_plane_config(fleet: &Fleet) -> ControlPlaneConfig {
    let RoleConfig::ControlPlane(role) = config(fleet, "cp").unwrap().role_config else {
        panic!("it is a worker")
    };
    role
}

fn worker_config(fleet: &Fleet, inputs: &SimulatedInputs) -> WorkerConfig {
    let RoleConfig::Worker(role) = config_with(fleet, inputs, "w").unwrap().role_config else {
        panic!("it is no worker")
    };
    role
}

fn restoring(done: bool) -> Cluster {
    let restore =
        json!({ "number": 1, "policy": "p", "backup": "b", "done": done, "etcdRevision": 77 });
    cluster(json!({ "status": { "restore": restore } }))
}

fn in_restore_generation(generation: u32) -> Value {
    json!({ "status": { "providerStatus": { "seat": { "lineage": generation } } } })
}

#[test]
fn a_part_that_is_not_known_withholds_the_whole() {
    let mut fleet = fleet();
    assert!(config(&fleet, "w").is_some() && config(&fleet, "cp").is_some());
    assert!(
        config_with(&fleet, &SimulatedInputs { lacks_keys: true, ..Default::default() }, "cp")
            .is_none()
    );
    assert!(
        config_with(&fleet, &SimulatedInputs { lacks_images: true, ..Default::default() }, "w")
            .is_none()
    );
    for patch in [
        json!({ "status": { "addresses": null } }),
        json!({ "spec": { "providerID": null } }),
        json!({ "metadata": { "uid": "a-later-machine" } }),
    ] {
        fleet.add(worker("w", 3, patch.clone()));
        assert!(config(&fleet, "w").is_none(), "{patch}");
    }
}

#[test]
fn a_restored_store_says_nothing_until_it_is_confirmed() {
    let mut fleet = fleet();
    fleet.snapshot.paused = true;
    assert!(config(&fleet, "w").is_none());
}

#[test]
fn unreadable_settings_withhold_only_the_configurations_that_follow_from_them() {
    for (kind, scope, name, withheld) in [
        (Kind::NodePool, ScopeKey::namespaced(NAMESPACE), "workers", [true, false]),
        (Kind::NodePool, ScopeKey::namespaced(NAMESPACE), "others", [false, false]),
        (Kind::Site, ScopeKey::Global, SITE, [true, true]),
    ] {
        let mut fleet = fleet();
        let key = ObjectKey { kind, scope, name: name.to_owned() };
        fleet.snapshot.scope_at_mut(&key.scope).unreadable.insert(key, Unreadable::default());
        assert_eq!(
            ["w", "cp"].map(|machine| config(&fleet, machine).is_none()),
            withheld,
            "{name}"
        );
    }
}

#[test]
fn only_the_bootstrap_member_of_a_cluster_that_never_served_starts_an_empty_etcd() {
    let mut fleet = fleet();
    assert_eq!(control_plane_config(&fleet).origin, Origin::Peers);
    fleet.add(cluster(json!({ "status": { "initialized": false } })));
    assert_eq!(control_plane_config(&fleet).origin, Origin::Empty);
    fleet.add(control_plane(
        "cp",
        2,
        json!({ "status": { "providerStatus": { "seat": { "founder": false } } } }),
    ));
    assert_eq!(control_plane_config(&fleet).origin, Origin::Peers);
}

#[test]
fn a_restore_starts_from_the_very_backup_that_was_asked_for() {
    let mut fleet = fleet();
    fleet.add(restoring(false));
    assert_eq!(control_plane_config(&fleet).origin, Origin::Peers, "it is from before the restore");

    fleet.add(control_plane("cp", 2, in_restore_generation(1)));
    let snapshot = File { sha256: Digest::of("snapshot"), size: 9 };
    let version = "1.34.0".parse().unwrap();
    let staged = |request: &str| Some(StagedBackup { request: request.into(), snapshot, version });
    fleet.scope().staged = staged("1:p/other");
    assert!(config(&fleet, "cp").is_none());

    fleet.scope().staged = staged("1:p/b");
    let role = control_plane_config(&fleet);
    assert_eq!((role.origin, role.first_etcd_revision), (Origin::Snapshot(snapshot), 77));
}

#[test]
fn workers_follow_the_restored_control_plane_and_learn_when_it_is_done() {
    let mut fleet = fleet();
    fleet.add(control_plane("restored", 4, in_restore_generation(1)));
    for (done, restores) in [(false, 0), (true, 1)] {
        fleet.add(restoring(done));
        let config = config(&fleet, "w").unwrap();
        assert_eq!(config.restores, restores);
        assert_eq!(json!(config.control_plane), json!(["10.0.1.4"]));
    }
}

#[test]
fn a_member_keeps_the_authorities_that_it_was_made_with() {
    let mut fleet = fleet();
    fleet.add(cluster(json!({ "status": { "authority": 2 } })));
    assert_eq!(config(&fleet, "w").unwrap().cluster_ca, "ca-2");
    assert_eq!(config(&fleet, "cp").unwrap().cluster_ca, "ca-1");
    assert_eq!(control_plane_config(&fleet).etcd_ca, "etcd-1");
}

#[test]
fn a_member_that_is_leaving_stops_its_api_server() {
    let mut fleet = fleet();
    assert!(control_plane_config(&fleet).serves);
    fleet.add(control_plane(
        "cp",
        2,
        json!({ "metadata": { "annotations": { keys::STANDING_DOWN: "" } } }),
    ));
    assert!(!control_plane_config(&fleet).serves);
}

#[test]
fn allow_from_never_locks_out_the_manager_or_the_nodes() {
    let mut fleet = fleet();
    assert_eq!(config(&fleet, "cp").unwrap().firewall, None);
    fleet.snapshot.managers = vec!["https://10.0.0.1:8443".to_owned()];
    fleet.add(cluster(json!({ "spec": { "controlPlane": { "allowFrom": ["192.0.2.0/24"] } } })));
    fleet.add(worker(
        "simulated",
        4,
        json!({ "status": { "providerStatus": { "simulated": true } } }),
    ));

    let firewall = config(&fleet, "cp").unwrap().firewall.unwrap();
    assert_eq!(firewall.peers, [2, 3].map(|host| Ipv4Addr::new(10, 0, 1, host)));
    let clients = vec!["192.0.2.0/24".parse().unwrap()];
    assert_eq!(
        firewall.admits,
        Admitted::ToApiServer { clients, managers: vec![Ipv4Addr::new(10, 0, 0, 1)] }
    );
    assert_eq!(config(&fleet, "w").unwrap().firewall, None);
}

#[test]
fn a_security_group_that_its_site_has_lost_allows_nothing() {
    let mut fleet = fleet();
    fleet.add(pool(json!({ "spec": { "securityGroup": "web" } })));
    let admits = |fleet: &Fleet| config(fleet, "w").unwrap().firewall.unwrap().admits;
    assert_eq!(admits(&fleet), Admitted::ToWorker(Vec::new()));

    let ingress = json!([{ "protocol": "tcp", "port": 443 }]);
    fleet.add(site(
        json!({ "spec": { "securityGroups": [{ "name": "web", "ingress": ingress }] } }),
    ));
    assert_eq!(admits(&fleet), Admitted::ToWorker(parse(ingress)));
}

#[test]
fn a_proxy_is_set_only_with_its_whole_login() {
    let mut fleet = fleet();
    let proxy = json!({ "url": "http://proxy.example.com:3128", "secret": "login" });
    fleet.add(pool(json!({ "spec": { "node": { "proxy": proxy } } })));
    let mut inputs = SimulatedInputs::default();
    for (key, value) in [("username", "ada\n"), ("password", " open \r\n")] {
        assert!(worker_config(&fleet, &inputs).proxy_and_registries.is_none());
        let secret = inputs.secrets.entry("login".to_owned()).or_default();
        secret.insert(key.to_owned(), ByteString(value.into()));
    }
    let settings = worker_config(&fleet, &inputs).proxy_and_registries.unwrap();
    let (username, password) = &settings.logins["login"];
    assert_eq!([username, &password.0], ["ada", " open "]);
}

#[test]
fn a_machine_gets_only_its_roles_certificates_and_long_ones_once_it_is_detached() {
    let mut fleet = fleet();
    let lifetime = |fleet: &Fleet, name, identity| {
        certificate_lifetime(&config(fleet, name).unwrap(), identity)
    };
    fleet.add(cluster(json!({ "spec": { "certificates": { "lifetime": "48h" } } })));
    assert_eq!(lifetime(&fleet, "w", Identity::Etcd), None);
    assert_eq!(lifetime(&fleet, "cp", Identity::KubeletClient), None);
    assert_eq!(lifetime(&fleet, "cp", Identity::Etcd), Some(Duration::from_secs(48 * 3600)));

    fleet.add(cluster(json!({ "metadata": { "annotations": { keys::DETACH: "demo-uid" } } })));
    assert_eq!(
        lifetime(&fleet, "w", Identity::KubeletClient),
        Some(Duration::from_secs(365 * 24 * 3600))
    );
}

#[test]
fn every_agent_is_told_the_providers_address_of_each_machine_that_has_one() {
    let mut fleet = fleet();
    let resolved = |fields: Value| json!({ "status": { "providerStatus": fields } });
    fleet.add(worker("simulated", 4, resolved(json!({ "simulated": true }))));
    fleet.add(worker("adopted", 5, resolved(json!({ "adoptedNode": "theirs" }))));
    fleet.add_node("w").address = Some("10.0.1.2".to_owned());
    for name in ["cp", "w"] {
        let machines = config(&fleet, name).unwrap().machines;
        assert_eq!(json!(machines), json!({ "cp": "10.0.1.2", "w": "10.0.1.3" }));
    }
    assert!(config(&fleet, "simulated").unwrap().machines.is_empty());
}

#[test]
fn only_a_tenants_hosted_control_plane_dials_through_its_nodes() {
    let mut fleet = fleet();
    let acme = json!({ keys::TENANT_LABEL: "acme" });
    for (labels, site, expected) in
        [(&acme, "far", true), (&acme, SITE, false), (&json!({}), "far", false)]
    {
        fleet.add(cluster(json!({ "metadata": { "labels": labels }, "spec": { "site": site } })));
        assert_eq!(control_plane_config(&fleet).dials_through_nodes, expected, "{labels} {site}");
    }
}

#[test]
fn a_load_balancer_stays_with_its_pods_where_pools_differ_in_their_security_group() {
    let mut fleet = fleet();
    let balancer = json!({ "namespace": "shop", "name": "web", "address": "10.0.1.250" });
    fleet.add(cluster(json!({ "status": { "loadBalancers": [balancer] } })));
    fleet.add(pool(json!({ "spec": { "securityGroup": "web" } })));
    let stays = |fleet: &Fleet| {
        worker_config(fleet, &SimulatedInputs::default()).balancers[0].keeps_to_its_nodes
    };
    assert!(!stays(&fleet));
    fleet.add(pool(json!({ "metadata": { "name": "open" } })));
    fleet.add(worker("o", 4, json!({ "metadata": { "labels": { keys::POOL_LABEL: "open" } } })));
    assert!(stays(&fleet));
}

#[test]
fn a_tenants_endpoint_must_lie_among_its_nodes() {
    let site = site(json!({ "spec": {
        "managerUrl": "https://10.0.1.5:8443",
        "hosts": [{ "name": "r1", "address": "10.0.1.11", "hostKey": "", "bmc": { "url": "https://10.0.9.11/s" } }],
    }}));
    let sites = [(SITE.to_owned(), site)].into();
    let check = |labels: Value, endpoint: &str| {
        let spec = json!({ "controlPlane": { "endpoint": endpoint } });
        let cluster = cluster(json!({ "metadata": { "labels": labels }, "spec": spec }));
        stockman_api::validation::cluster(&cluster, &sites, &[version()]).map(drop)
    };
    let acme = || json!({ keys::TENANT_LABEL: "acme" });
    assert_eq!(check(acme(), "10.0.1.200:443"), Ok(()));
    for endpoint in ["127.0.0.1:2379", "0.0.0.0", "192.0.2.1", "10.0.1.5:22", "10.0.9.11", "a.test"]
    {
        let refusal = check(acme(), endpoint).unwrap_err().to_string();
        assert!(refusal.contains("is not open to tenants; give a load balancer's"), "{refusal}");
        assert_eq!(check(json!({}), endpoint), Ok(()));
    }
}
