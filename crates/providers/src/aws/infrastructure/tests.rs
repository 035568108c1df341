//! A cluster's security groups and load balancer, against a mock region.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, from_value, json};
use stockman_api::{InfrastructureOwner, Role};

use super::{
    mock::{Group, Region},
    *,
};
use crate::{
    Order, Provider,
    aws::session::Aws,
    cloud::Connect,
    testing::{infrastructure_owner, order_with, serve, site, store, strings},
};

const HOST: &str = "api.elb.test";

struct Fixture {
    region: Arc<Mutex<Region>>,
    cloud: Aws,
    owner: InfrastructureOwner,
}

fn spec(zone: &str) -> Value {
    json!({
        "ami": { "id": "ami" }, "instanceType": "t3.small", "subnet": { "id": "nodes" },
        "placement": { "availabilityZone": zone }, "tags": [{ "name": "team", "value": "R&D" }],
    })
}

/// A firewall and an internal load balancer in two zones, with `changes` merged in.
fn wanted(changes: Value) -> Infrastructure {
    let port =
        |protocol, first, last| json!({ "protocol": protocol, "first": first, "last": last });
    let (tcp, udp) = (stockman_api::Protocol::Tcp, stockman_api::Protocol::Udp);
    let mut wanted = json!({
        "providerSpecs": [spec("a"), spec("none"), spec("b")],
        "firewall": [
            { "to": "ControlPlane", "from": "cluster", "ports": port(tcp, 6443, 6444) },
            { "to": "Worker", "from": "cluster" },
            { "to": "Worker", "from": { "range": "10.1.2.3/8" }, "ports": port(udp, 53, 53) },
        ],
        "loadBalancer": { "exposure": "Internal", "clients": ["10.0.0.0/16"], "members": [] },
    });
    json_patch::merge(&mut wanted, &changes);
    from_value(wanted).unwrap()
}

fn with_members(ids: &[&str]) -> Value {
    let member = |id| json!({ "providerId": format!("aws:///a/{id}"), "address": "10.0.0.1" });
    json!({ "loadBalancer": { "members": Vec::from_iter(ids.iter().map(member)) } })
}

impl Fixture {
    async fn new(region: Region) -> Self {
        let region = Arc::new(Mutex::new(region));
        let mut site = site("aws");
        let endpoint = serve(&region, Region::answer).await;
        let access = json!({ "region": "test", "secret": "cloud", "endpoint": endpoint });
        site.spec.access = from_value(access).unwrap();
        let secret = strings([("aws_access_key_id", "id"), ("aws_secret_access_key", "key")]);
        let cloud = Aws::connect(&site, &secret, &store()).await.unwrap();
        let mut owner = infrastructure_owner();
        // Cut short, this name ends in a dash.
        owner.cluster.name = "eleven-long-demo".to_owned();
        Self { region, cloud, owner }
    }

    async fn keep(&self, changes: Value) -> Result<Option<String>> {
        self.cloud.keep_infrastructure(&self.owner, &wanted(changes)).await
    }

    async fn delete(&self) -> Result<()> {
        self.cloud.delete_infrastructure(&self.owner).await
    }

    fn name(&self, ending: &str) -> String {
        format!("{}-{ending}", self.cloud.parts(&self.owner).name)
    }

    fn group(&self, ending: &str) -> Group {
        self.region.lock().groups[&self.name(ending)].clone()
    }

    fn rules(&self, ending: &str) -> Vec<String> {
        let rules = self.group(ending).rules.into_keys();
        rules.map(|rule| rule.join(" ").replace(&self.name(""), "")).collect()
    }

    /// The names of the calls that changed something since this was last asked.
    fn changes(&self) -> Vec<String> {
        self.region.lock().changes.drain(..).map(|form| form["Action"].clone()).collect()
    }

    fn is_empty(&self) -> bool {
        let region = self.region.lock();
        region.groups.is_empty() && region.parts.is_empty()
    }
}

#[tokio::test(start_paused = true)]
async fn all_is_made_once_and_then_deleted_though_aws_lags_and_replies_are_lost() {
    for loses_replies in [false, true] {
        let states = vec!["provisioning"; 4];
        let fixture = Fixture::new(Region { loses_replies, states, ..Region::default() }).await;
        if loses_replies {
            // Making a load balancer is not repeated within one call.
            assert_eq!(fixture.keep(json!({})).await.unwrap_err().kind, FaultKind::Transient);
        }
        assert_eq!(fixture.keep(json!({})).await.unwrap().unwrap(), HOST);
        assert_eq!(
            fixture.rules("control-plane"),
            ["tcp 6443 6443 load-balancer", "tcp 6443 6444 control-plane", "tcp 6443 6444 workers"]
        );
        assert_eq!(
            fixture.rules("workers"),
            ["-1   control-plane", "-1   workers", "udp 53 53 10.0.0.0/8"]
        );
        assert_eq!(
            fixture.rules("load-balancer"),
            ["tcp 6443 6443 10.0.0.0/16", "tcp 6443 6443 control-plane", "tcp 6443 6443 workers"]
        );
        let parts = fixture.region.lock().parts.clone();
        let (balancer, target_group) = (&parts["LoadBalancer"], &parts["TargetGroup"]);
        assert_eq!(balancer.form["Scheme"], "internal");
        assert_eq!(balancer.form["SecurityGroups.member.1"], fixture.name("load-balancer"));
        assert_eq!(balancer.subnets, ["nodes-a", "nodes-b"]);
        assert_eq!(balancer.attributes["load_balancing.cross_zone.enabled"], "true");
        assert_eq!(balancer.tags["team"], "R&D");
        assert_eq!(target_group.attributes["preserve_client_ip.enabled"], "false");
        assert_eq!(target_group.form["HealthCheckPath"], "/readyz");
        assert!(fixture.region.lock().has_listener && fixture.region.lock().states.is_empty());

        fixture.changes();
        fixture.keep(json!({ "loadBalancer": { "host": HOST } })).await.unwrap();
        assert_eq!(fixture.changes(), [""; 0]);
        fixture.delete().await.unwrap();
        assert!(fixture.is_empty());
        fixture.delete().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_rules_that_stockman_made_are_removed_even_from_a_group_that_is_full() {
    let fixture = Fixture::new(Region::default()).await;
    fixture.keep(json!({ "loadBalancer": null })).await.unwrap();
    let service = ["tcp", "31000", "31000", "0.0.0.0/0"].map(String::from);
    let description = "kubernetes.io/rule/nlb/client=a".to_owned();
    let workers = fixture.name("workers");
    fixture.region.lock().groups.get_mut(&workers).unwrap().rules.insert(service, description);
    let rule = json!({ "to": "Worker", "from": { "range": "192.0.2.0/24" } });
    let changes = json!({ "loadBalancer": null, "firewall": [rule] });

    fixture.region.lock().refusal = Some(("Authorize", "RulesPerSecurityGroupLimitExceeded"));
    assert_eq!(fixture.keep(changes.clone()).await.unwrap_err().kind, FaultKind::Quota);
    assert_eq!(fixture.rules("workers"), ["tcp 31000 31000 0.0.0.0/0"]);
    fixture.region.lock().refusal = None;
    assert_eq!(fixture.keep(changes).await, Ok(None));
    assert_eq!(fixture.rules("workers"), ["-1   192.0.2.0/24", "tcp 31000 31000 0.0.0.0/0"]);
}

#[tokio::test(start_paused = true)]
async fn exactly_one_of_a_workers_groups_has_the_cluster_tag() {
    let key = "kubernetes.io/cluster/demo.eleven-long-demo";
    for (users_tags, expected) in [(strings([]), 1), (strings([(key, "shared")]), 0)] {
        let groups = [("web".to_owned(), Group { tags: users_tags, ..Group::default() })].into();
        let fixture = Fixture::new(Region { groups, ..Region::default() }).await;
        let mut own = spec("a");
        own["securityGroups"] = json!([{ "id": "web" }]);
        fixture.keep(json!({ "providerSpecs": [own] })).await.unwrap();
        let count = |ending| fixture.group(ending).tags.keys().filter(|own| *own == key).count();
        assert_eq!(["workers", "control-plane", "load-balancer"].map(count), [expected, 0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_starts_in_its_roles_group_and_its_own_or_not_at_all() {
    let groups = [("web".to_owned(), Group::default())].into();
    let fixture = Fixture::new(Region { groups, ..Region::default() }).await;
    let launch = async |role, changes| {
        let mut order =
            Order { firewall: Some(fixture.owner.clone()), ..order_with(spec("a"), changes) };
        order.resolved_spec.role = role;
        fixture.changes();
        let fault = fixture.cloud.create(order).await.unwrap_err();
        let form = fixture.region.lock().changes.pop().ok_or(fault)?;
        let groups = form.into_iter().filter(|(name, _)| name.contains("SecurityGroupId"));
        Ok::<_, Fault>(Vec::from_iter(groups.map(|(_, id)| id.replace(&fixture.name(""), ""))))
    };
    assert_eq!(launch(Role::Worker, json!({})).await.unwrap_err().kind, FaultKind::Transient);
    fixture.keep(json!({ "loadBalancer": null })).await.unwrap();
    let own = json!([{ "id": "web" }]);
    assert_eq!(launch(Role::ControlPlane, json!({})).await.unwrap(), ["control-plane"]);
    assert_eq!(
        launch(Role::Worker, json!({ "securityGroups": own })).await.unwrap(),
        ["workers", "web"]
    );

    let far = json!({ "id": "far" });
    let refusal = launch(Role::Worker, json!({ "subnet": far })).await.unwrap_err();
    assert!(refusal.message.starts_with("its subnet is in vpc-2"), "{refusal}");
    let with_own = json!({ "subnet": far, "securityGroups": own });
    assert_eq!(launch(Role::Worker, with_own).await.unwrap(), ["web"]);
}

#[tokio::test(start_paused = true)]
async fn members_come_and_go_and_get_the_balancers_traffic_with_no_managed_firewall() {
    let instance = |(id, state): (&str, _)| (id.to_owned(), (state, vec!["web".to_owned()]));
    let instances =
        [("i-a", "running"), ("i-b", "stopped"), ("i-c", "running")].map(instance).into();
    let fixture = Fixture::new(Region { instances, ..Region::default() }).await;
    let keep = async |ids: &[&str]| {
        let mut changes = with_members(ids);
        changes["firewall"] = Value::Null;
        fixture.keep(changes).await.unwrap();
        json!(fixture.region.lock().targets)
    };
    assert_eq!(keep(&["i-a", "i-b", "i-gone"]).await, json!({ "i-a": "initial" }));
    assert_eq!(fixture.rules("control-plane"), ["tcp 6443 6443 load-balancer"]);
    let groups = fixture.region.lock().instances["i-a"].1.clone();
    assert_eq!(groups, ["web".to_owned(), fixture.name("control-plane")]);

    assert_eq!(keep(&["i-c"]).await, json!({ "i-a": "draining", "i-c": "initial" }));
    assert_eq!(
        fixture.region.lock().parts["LoadBalancer"].subnets,
        ["nodes-a", "nodes-b", "own-c"]
    );
    fixture.changes();
    keep(&["i-c"]).await;
    fixture.region.lock().instances.remove("i-c");
    assert_eq!(keep(&["i-c"]).await["i-c"], "initial");
    assert_eq!(fixture.changes(), [""; 0]);
    assert_eq!(keep(&["i-a"]).await["i-a"], "initial");
}

#[tokio::test(start_paused = true)]
async fn a_public_balancer_goes_only_in_subnets_that_reach_the_internet() {
    let fixture = Fixture::new(Region { public_zones: "a", ..Region::default() }).await;
    let public = json!({ "loadBalancer": { "exposure": "Public" } });
    let fault = fixture.keep(public.clone()).await.unwrap_err();
    assert!(fault.message.contains("needs a subnet in b that routes to an internet"), "{fault}");
    fixture.region.lock().public_zones = "abc";
    fixture.keep(public).await.unwrap();
    let balancer = fixture.region.lock().parts["LoadBalancer"].clone();
    assert_eq!(balancer.form["Scheme"], "internet-facing");
    assert_eq!(balancer.subnets, ["public-a", "public-b"]);
}

#[tokio::test(start_paused = true)]
async fn a_balancer_that_fails_is_made_afresh_and_one_that_vanishes_is_not() {
    let states = vec!["provisioning", "failed"];
    let fixture = Fixture::new(Region { states, ..Region::default() }).await;
    assert!(fixture.keep(json!({})).await.unwrap_err().message.ends_with("no addresses"));
    assert!(fixture.region.lock().parts.is_empty());
    fixture.keep(json!({})).await.unwrap();

    fixture.region.lock().parts.remove("LoadBalancer");
    fixture.changes();
    let fault = fixture.keep(json!({ "loadBalancer": { "host": HOST } })).await.unwrap_err();
    assert!(fault.message.contains("api.elb.test is gone"), "{fault}");
    assert_eq!(fixture.changes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn what_is_released_or_another_stores_is_neither_changed_nor_deleted() {
    let mut fixture = Fixture::new(Region::default()).await;
    fixture.keep(json!({})).await.unwrap();
    let owner = fixture.owner.clone();
    for is_released in [false, true] {
        fixture.owner = owner.clone();
        if is_released {
            fixture.cloud.release_infrastructure(&owner).await.unwrap();
            assert_eq!(fixture.changes().len(), 5);
        } else {
            fixture.owner.store = "other".into();
            fixture.changes();
        }
        let fault = fixture.keep(json!({ "firewall": [] })).await.unwrap_err();
        assert!(fault.message.contains("is not this cluster's"), "{fault}");
        fixture.delete().await.unwrap();
        assert_eq!(fixture.changes(), [""; 0]);
    }
    fixture.region.lock().groups.clear();
    let fault = fixture.keep(json!({})).await.unwrap_err();
    assert!(fault.message.starts_with("load balancer sm-"), "{fault}");
}

#[tokio::test(start_paused = true)]
async fn a_deletion_is_not_done_while_a_part_is_out_of_sight_or_in_use() {
    let fixture = Fixture::new(Region::default()).await;
    fixture.keep(json!({})).await.unwrap();
    for refusal in [
        ("DescribeLoadBalancers", "<html>Sign in</html>"),
        ("DescribeLoadBalancers", "AccessDenied"),
        ("DescribeTags", "<html>Sign in</html>"),
        ("DescribeSecurityGroups", "<html>Sign in</html>"),
    ] {
        fixture.region.lock().refusal = Some(refusal);
        fixture.delete().await.unwrap_err();
        assert_eq!(fixture.region.lock().groups.len(), 3);
    }
    fixture.region.lock().refusal = None;
    let rule = ["tcp".to_owned(), "1".to_owned(), "1".to_owned(), fixture.name("workers")];
    let database = Group { rules: [(rule, String::new())].into(), ..Group::default() };
    fixture.region.lock().groups.insert("database".to_owned(), database.clone());
    let fault = fixture.delete().await.unwrap_err();
    assert!(fault.message.contains("-workers) is still on a network interface"), "{fault}");
    assert_eq!(fixture.region.lock().groups.remove("database"), Some(database));
    fixture.delete().await.unwrap();
    assert!(fixture.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_firewall_needs_no_right_to_load_balancers() {
    let refusal = Some(("LoadBalancer", "AccessDenied"));
    let fixture = Fixture::new(Region { refusal, ..Region::default() }).await;
    assert_eq!(fixture.keep(json!({})).await.unwrap_err().kind, FaultKind::Denied);
    fixture.keep(json!({ "loadBalancer": null })).await.unwrap();
    fixture.delete().await.unwrap();
    assert!(fixture.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_member_is_kept_only_once_aws_has_registered_it() {
    let instances = [("i-a".to_owned(), ("running", vec!["web".to_owned()]))].into();
    let region = Region { instances, registration_takes: 9, ..Region::default() };
    let fixture = Fixture::new(region).await;
    fixture.keep(with_members(&["i-a"])).await.unwrap();
    assert_eq!(fixture.region.lock().registration_takes, 0);
}

#[tokio::test(start_paused = true)]
async fn one_full_group_shuts_no_client_out_of_another() {
    let fixture = Fixture::new(Region::default()).await;
    fixture.keep(json!({})).await.unwrap();
    let workers = fixture.name("workers");
    fixture.region.lock().groups.get_mut(&workers).unwrap().is_full = true;
    let rule = json!({ "to": "Worker", "from": { "range": "192.0.2.0/24" } });
    let changes = json!({ "firewall": [rule], "loadBalancer": { "clients": ["10.7.0.0/16"] } });
    assert_eq!(fixture.keep(changes).await.unwrap_err().kind, FaultKind::Quota);
    assert_eq!(fixture.rules("load-balancer")[0], "tcp 6443 6443 10.7.0.0/16");
}

#[tokio::test(start_paused = true)]
async fn the_group_that_joins_the_users_own_lets_nothing_out() {
    for (changes, is_closed) in [(json!({}), false), (json!({ "firewall": null }), true)] {
        let fixture = Fixture::new(Region::default()).await;
        fixture.keep(changes).await.unwrap();
        assert_eq!(fixture.group("control-plane").lets_nothing_out, is_closed);
        assert!(!fixture.group("load-balancer").lets_nothing_out);
    }
}
