//! The firewall against a simulated project.

use serde_json::{Value, json};
use stockman_api::{FaultKind, FirewallRule, Infrastructure, Ports, Role, TrafficSource};

use crate::{
    Order, Provider,
    cloud::{NativeProviderSpec, tags::Tagger},
    openstack::{mock::Project, spec::Spec},
    testing::{infrastructure_owner, order_with, site},
};

pub fn spec() -> Value {
    let networks = json!([{ "subnets": [{ "filter": { "name": "nodes" } }] }]);
    json!({ "flavor": "small", "image": "debian", "networks": networks, "tags": ["team"] })
}

/// The API is open to that range.
pub fn firewall(clients: &str) -> Infrastructure {
    let within = |to| FirewallRule { to, from: TrafficSource::Cluster, ports: None };
    let api = FirewallRule {
        to: Role::ControlPlane,
        from: TrafficSource::Range(clients.parse().unwrap()),
        ports: Some(Ports::tcp(6443, 6443)),
    };
    let rules = vec![within(Role::ControlPlane), within(Role::Worker), api];
    Infrastructure { provider_specs: vec![spec()], firewall: Some(rules), load_balancer: None }
}

pub fn name() -> String {
    Tagger::new(&site("openstack")).infrastructure_name(&infrastructure_owner())
}

pub fn owner_tag() -> String {
    Tagger::new(&site("openstack")).infrastructure_text(&infrastructure_owner())
}

fn order(role: Role, changes: Value) -> Order {
    let mut order = order_with(spec(), changes);
    order.resolved_spec.role = role;
    order.firewall = Some(infrastructure_owner());
    order
}

fn group(project: &mut Project, suffix: &str) -> Value {
    let name = format!("{}-{suffix}", name());
    project.all("security_groups").iter().find(|group| group["name"] == name).unwrap().clone()
}

/// A group's rules in words, with each group named by its role.
pub fn rules(project: &mut Project, suffix: &str) -> Vec<String> {
    let id = group(project, suffix)["id"].take();
    let groups = project.all("security_groups").clone();
    let words = |rule: &Value| {
        let remote = groups.iter().find(|group| group["id"] == rule["remote_group_id"]);
        let fields = ["direction", "ethertype", "protocol", "port_range_max", "remote_ip_prefix"];
        let values =
            fields.iter().map(|field| &rule[field]).chain(remote.map(|group| &group["name"]));
        let texts: Vec<String> =
            values.filter(|value| !value.is_null()).map(Value::to_string).collect();
        texts.join(" ").replace('"', "").replace(&format!("{}-", name()), "")
    };
    let all = project.all("security_group_rules").iter();
    let mut found: Vec<String> =
        all.filter(|rule| rule["security_group_id"] == id).map(words).collect();
    found.sort();
    found
}

const WITHIN: [&str; 6] = [
    "egress IPv4",
    "egress IPv6",
    "ingress IPv4 control-plane",
    "ingress IPv4 worker",
    "ingress IPv6 control-plane",
    "ingress IPv6 worker",
];

pub fn additions(project: &mut Project) -> Vec<String> {
    let mut all = rules(project, "control-plane");
    all.retain(|rule| !WITHIN.contains(&rule.as_str()));
    all
}

#[tokio::test(start_paused = true)]
async fn the_groups_admit_only_what_is_wanted_and_keep_what_others_add() {
    let (project, cloud) = Project::new().start().await;
    let keep = async |clients| {
        cloud.keep_infrastructure(&infrastructure_owner(), &firewall(clients)).await
    };
    assert_eq!(keep("10.0.0.0/8").await, Ok(None));
    {
        let mut project = project.lock();
        assert_eq!(rules(&mut project, "worker"), WITHIN);
        assert_eq!(additions(&mut project), ["ingress IPv4 tcp 6443 10.0.0.0/8"]);
        let made = group(&mut project, "control-plane");
        assert_eq!(
            (&made["tags"], &made["stateful"]),
            (&json!([owner_tag(), "team"]), &json!(true))
        );
        let theirs = json!({ "direction": "ingress", "protocol": "tcp", "port_range_min": 22, "port_range_max": 22 });
        project.add_rule(&made["id"], &theirs);
        // Losing its tags makes it neither a stranger's nor a new one.
        project.find("security_groups", made["id"].as_str().unwrap()).unwrap()["tags"] = json!([]);
    }
    keep("0.0.0.0/0").await.unwrap();
    assert_eq!(additions(&mut project.lock()), ["ingress IPv4 tcp 22", "ingress IPv4 tcp 6443"]);

    let changes = project.lock().changes();
    keep("0.0.0.0/0").await.unwrap();
    assert_eq!(project.lock().changes(), changes);
    cloud.delete_infrastructure(&infrastructure_owner()).await.unwrap();
    assert_eq!(*project.lock().all("security_groups"), *Project::new().all("security_groups"));
}

#[tokio::test(start_paused = true)]
async fn a_full_quota_does_not_keep_an_old_rule_open() {
    let (project, cloud) = Project::new().start().await;
    let keep = async |clients| {
        cloud.keep_infrastructure(&infrastructure_owner(), &firewall(clients)).await
    };
    keep("10.0.0.0/8").await.unwrap();
    project.lock().canned.insert("POST security-group-rules", (503, Value::Null));
    keep("10.1.0.0/16").await.unwrap_err();
    assert_eq!(additions(&mut project.lock()), ["ingress IPv4 tcp 6443 10.0.0.0/8"]);

    project.lock().canned.clear();
    project.lock().rule_quota = Some(13);
    assert_eq!(keep("10.1.0.0/16").await.unwrap_err().kind, FaultKind::Quota);
    keep("10.1.0.0/16").await.unwrap();
    assert_eq!(additions(&mut project.lock()), ["ingress IPv4 tcp 6443 10.1.0.0/16"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_quota_does_not_keep_the_other_groups_old_rule_open() {
    let (project, cloud) = Project::new().start().await;
    let keep_with_rule_for = async |to| {
        let mut wanted = firewall("10.0.0.0/8");
        let from = TrafficSource::Range("192.0.2.0/24".parse().unwrap());
        wanted.firewall.as_mut().unwrap().push(FirewallRule { to, from, ports: None });
        cloud.keep_infrastructure(&infrastructure_owner(), &wanted).await
    };
    keep_with_rule_for(Role::Worker).await.unwrap();
    project.lock().rule_quota = Some(14);
    assert_eq!(keep_with_rule_for(Role::ControlPlane).await.unwrap_err().kind, FaultKind::Quota);
    assert!(!rules(&mut project.lock(), "worker").concat().contains("192.0.2.0"));
    keep_with_rule_for(Role::ControlPlane).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_makes_nothing_twice_and_no_machine_uses_an_unfinished_group() {
    for request in ["POST security-groups", "POST security-group-rules"] {
        let (project, cloud) =
            Project { lost_reply: Some(request), ..Project::new() }.start().await;
        let keep = async || {
            cloud.keep_infrastructure(&infrastructure_owner(), &firewall("10.0.0.0/8")).await
        };
        assert_eq!(keep().await.unwrap_err().kind, FaultKind::Transient);
        let fault = cloud.create(order(Role::ControlPlane, json!({}))).await.unwrap_err();
        assert!(fault.kind == FaultKind::Transient && fault.message.contains("is not ready"));
        keep().await.unwrap();
        assert_eq!(project.lock().sent("POST security-groups").len(), 2);
        assert_eq!(additions(&mut project.lock()), ["ingress IPv4 tcp 6443 10.0.0.0/8"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_is_deleted_unless_a_port_uses_it() {
    let (project, cloud) = Project::new().start().await;
    let keep =
        async || cloud.keep_infrastructure(&infrastructure_owner(), &firewall("10.0.0.0/8")).await;
    keep().await.unwrap();
    let fields = json!({ "name": format!("{}-worker", name()), "description": owner_tag() });
    let [unused, used] = [(); 2].map(|()| project.lock().create_group(&fields)["id"].take());
    project.lock().all("ports").push(json!({ "id": "port", "security_groups": [used] }));
    keep().await.unwrap();
    assert!(project.lock().find("security_groups", unused.as_str().unwrap()).is_none());
    let admitted = rules(&mut project.lock(), "control-plane");
    assert_eq!(admitted.iter().filter(|rule| *rule == "ingress IPv4 worker").count(), 2);

    let fault = cloud.delete_infrastructure(&infrastructure_owner()).await.unwrap_err();
    assert!(fault.kind == FaultKind::Transient && fault.message.contains("InUse"), "{fault}");
    project.lock().all("ports").clear();
    cloud.delete_infrastructure(&infrastructure_owner()).await.unwrap();
    assert_eq!(project.lock().all("security_groups").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_group_with_another_owner_or_in_another_project_is_untouched() {
    let (project, cloud) = Project::new().start().await;
    let keep =
        async || cloud.keep_infrastructure(&infrastructure_owner(), &firewall("10.0.0.0/8")).await;
    let name = format!("{}-control-plane", name());
    project
        .lock()
        .create_group(&json!({ "name": name, "description": owner_tag(), "project_id": "q" }));
    project.lock().create_group(&json!({ "name": name, "description": "theirs" }));
    assert!(keep().await.unwrap_err().message.contains("is not this cluster's"));
    cloud.delete_infrastructure(&infrastructure_owner()).await.unwrap();
    cloud.release_infrastructure(&infrastructure_owner()).await.unwrap();
    assert_eq!(project.lock().changes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_renamed_group_is_not_replaced() {
    let (project, cloud) = Project::new().start().await;
    let keep =
        async || cloud.keep_infrastructure(&infrastructure_owner(), &firewall("10.0.0.0/8")).await;
    keep().await.unwrap();
    project.lock().all("security_groups")[2]["name"] = json!("mine");
    let changes = project.lock().changes();
    assert!(keep().await.unwrap_err().message.contains("was renamed"));
    assert_eq!(project.lock().changes(), changes);
}

#[tokio::test(start_paused = true)]
async fn a_404_is_not_taken_for_absence_unless_neutron_lacks_the_extension() {
    let (project, cloud) = Project::new().start().await;
    let delete = async || cloud.delete_infrastructure(&infrastructure_owner()).await;
    cloud.keep_infrastructure(&infrastructure_owner(), &firewall("10.0.0.0/8")).await.unwrap();
    let extensions = (200, json!({ "extensions": [{ "alias": "security-group" }] }));
    for request in ["DELETE security-groups/group-1", "GET security-groups"] {
        project.lock().canned =
            [(request, (404, Value::Null)), ("GET extensions", extensions.clone())].into();
        assert_eq!(delete().await.unwrap_err().kind, FaultKind::Transient);
    }
    project.lock().canned =
        [("GET floatingips", (404, Value::Null)), ("GET extensions", extensions)].into();
    delete().await.unwrap();
    assert_eq!(project.lock().all("security_groups").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_port_is_made_with_its_roles_group_beside_its_own_and_the_virtual_address() {
    let own = json!({ "securityGroups": [{ "name": "web" }], "ports": [{ "networkID": "net", "portSecurity": false }] });
    for (role, suffix, changes) in
        [(Role::ControlPlane, "control-plane", json!({})), (Role::Worker, "worker", own)]
    {
        let (project, cloud) = Project::new().start().await;
        cloud.keep_infrastructure(&infrastructure_owner(), &firewall("10.0.0.0/8")).await.unwrap();
        let mut order = order(role, changes);
        order.endpoint = "10.9.0.200".parse().ok();
        cloud.create(order).await.unwrap();
        let mut project = project.lock();
        let managed = group(&mut project, suffix)["id"].take();
        let sent = project.sent("POST ports");
        let groups: Vec<&Value> =
            sent.iter().map(|sent| &sent["port"]["security_groups"]).collect();
        let expected = if role == Role::Worker {
            json!([["web-id", managed], []])
        } else {
            json!([[managed]])
        };
        assert_eq!(json!(groups), expected);
        assert_eq!(
            sent[0]["port"]["allowed_address_pairs"],
            json!([{ "ip_address": "10.9.0.200" }])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_goes_without_the_firewall_only_if_its_spec_says_so() {
    let mut project = Project::new();
    project.all("networks")[0]["port_security_enabled"] = json!(false);
    let (project, cloud) = project.start().await;
    cloud.keep_infrastructure(&infrastructure_owner(), &firewall("10.0.0.0/8")).await.unwrap();
    let fault = cloud.create(order(Role::Worker, json!({}))).await.unwrap_err();
    assert!(fault.kind == FaultKind::Invalid && fault.message.contains("no port security"));
    assert!(project.lock().all("ports").is_empty());
    let open = json!({ "networks": [{ "uuid": "net", "portSecurity": false }] });
    cloud.create(order(Role::Worker, open)).await.unwrap();
}

#[test]
fn groups_anywhere_and_ports_without_security_are_a_firewall_of_ones_own() {
    for (value, expected) in [
        (spec(), false),
        (json!({ "ports": [{ "securityGroups": [], "portSecurity": true }] }), false),
        (json!({ "securityGroups": [{ "name": "web" }] }), true),
        (json!({ "ports": [{}, { "securityGroups": ["id"] }] }), true),
        (json!({ "ports": [{ "portSecurity": false }] }), true),
        (json!({ "networks": [{ "portSecurity": false }] }), true),
        (json!({ "networks": [{ "subnets": [{ "portSecurity": false }] }] }), true),
    ] {
        let spec: Spec = serde_json::from_value(value.clone()).unwrap();
        assert_eq!(spec.summarise().has_own_firewall, expected, "{value}");
    }
}
