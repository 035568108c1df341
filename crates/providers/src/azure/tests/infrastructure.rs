//! A cluster's firewall and load balancer.

use stockman_api::{
    Exposure, FaultKind::*, FirewallRule, Infrastructure, LoadBalancer, LoadBalancerMember, Ports,
    Role, TrafficSource,
};

use super::{mock::id, *};
use crate::{
    azure::replies::{items, text},
    testing::infrastructure_owner,
};

fn wanted(exposure: Exposure, host: Option<&str>, members: &[&str]) -> Infrastructure {
    let range = TrafficSource::Range("10.0.0.0/8".parse().unwrap());
    let member = |name: &&str| LoadBalancerMember {
        provider_id: format!("azure://{}", id("virtualMachines", name)).into(),
        address: "10.9.0.4".parse().unwrap(),
    };
    Infrastructure {
        provider_specs: vec![spec()],
        firewall: Some(vec![
            FirewallRule { to: Role::Worker, from: TrafficSource::Cluster, ports: None },
            FirewallRule {
                to: Role::ControlPlane,
                from: range,
                ports: Some(Ports::tcp(6443, 6444)),
            },
        ]),
        load_balancer: Some(LoadBalancer {
            exposure,
            host: host.map(str::to_owned),
            clients: Vec::new(),
            members: members.iter().map(member).collect(),
        }),
    }
}

fn internal() -> Infrastructure {
    wanted(Exposure::Internal, None, &[])
}

impl Fixture {
    async fn keep(&self, wanted: &Infrastructure) -> Result<Option<String>> {
        self.cloud.keep_infrastructure(&infrastructure_owner(), wanted).await
    }

    async fn create_behind_firewall(&self, changes: Value) -> Result<Instance> {
        self.cloud.create(Order { firewall: Some(infrastructure_owner()), ..order(changes) }).await
    }

    /// In the order in which Azure tries them.
    fn rules(&self) -> Vec<String> {
        let describe = |rule: &Value| {
            let field = |name: &str| text(&rule["properties"][name]).to_owned();
            let group = |side: &str| {
                let id =
                    text(&rule["properties"][format!("{side}ApplicationSecurityGroups")][0]["id"]);
                id.rsplit('-').next().unwrap().to_owned()
            };
            let source = field("sourceAddressPrefix") + &group("source");
            let words = [
                field("access"),
                field("protocol"),
                field("destinationPortRange"),
                source,
                group("destination"),
            ];
            format!("{:>4} {}", rule["properties"]["priority"].to_string(), words.join(" ").trim())
        };
        let mut all: Vec<_> =
            items(&self.get("-nsg")["properties"]["securityRules"]).iter().map(describe).collect();
        all.sort();
        all
    }

    fn balancer_name(&self) -> String {
        format!("{}-api", self.cloud.tagger.infrastructure_name(&infrastructure_owner()))
    }
}

#[tokio::test(start_paused = true)]
async fn the_firewall_denies_the_rest_and_keeps_the_rules_of_others() {
    let fixture = fixture().await;
    let mut wanted = internal();
    fixture.keep(&wanted).await.unwrap();
    let rules = [
        " 200 Allow * * AzureLoadBalancer machines",
        " 201 Allow * * machines workers",
        " 202 Allow Tcp 6443-6444 10.0.0.0/8 plane",
        "4096 Deny * * * machines",
    ];
    assert_eq!(fixture.rules(), rules);
    fixture.writes();
    fixture.keep(&wanted).await.unwrap();
    assert_eq!(fixture.writes(), [""; 0]);

    let theirs = |name: &str, priority: u32| json!({ "name": name, "properties": { "priority": priority, "direction": "Inbound", "access": name } });
    fixture.edit("-nsg", |group| {
        group["properties"]["securityRules"][0] = theirs("service", 500);
        group["properties"]["securityRules"][1] = theirs("operator", 200);
    });
    wanted.firewall.as_mut().unwrap().pop();
    fixture.keep(&wanted).await.unwrap();
    let rules = [
        " 200 operator",
        " 201 Allow * * AzureLoadBalancer machines",
        " 202 Allow * * machines workers",
        " 500 service",
        "4096 Deny * * * machines",
    ];
    assert_eq!(fixture.rules(), rules);
}

#[tokio::test(start_paused = true)]
async fn a_machine_is_behind_the_firewall_from_the_start_or_is_not_made() {
    let fixture = fixture().await;
    assert_fails(fixture.create_behind_firewall(json!({})).await, Transient, "not been made yet");
    fixture.keep(&internal()).await.unwrap();
    let outcome = fixture.create_behind_firewall(json!({ "vnet": "far" })).await;
    assert_fails(outcome, Invalid, "its cluster's firewall is in shop/net");
    for (changes, security_group, application_groups) in [
        (json!({}), "-nsg", 2),
        (json!({ "securityGroup": "web" }), "/web", 2),
        (json!({ "securityGroup": "web", "vnet": "far" }), "/web", 0),
    ] {
        let instance = fixture.create_behind_firewall(changes).await.unwrap();
        let interface = fixture.get("-nic")["properties"].take();
        assert!(text(&interface["networkSecurityGroup"]["id"]).ends_with(security_group));
        let groups =
            items(&interface["ipConfigurations"][0]["properties"]["applicationSecurityGroups"]);
        assert_eq!(groups.len(), application_groups);
        assert!(groups.last().is_none_or(|last| text(&last["id"]).ends_with("-workers")));
        fixture.cloud.delete(&instance).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_load_balancer_follows_its_members_and_keeps_its_address() {
    let fixture = fixture().await;
    let path = id("loadBalancers", &fixture.balancer_name());
    let members = || {
        fixture.get(&path)["properties"]["backendAddressPools"][0]["properties"]["loadBalancerBackendAddresses"].take()
    };
    fixture.create(json!({})).await;
    let both =
        Infrastructure { firewall: None, ..wanted(Exposure::Internal, None, &["a", "gone"]) };
    assert_eq!(fixture.keep(&both).await.unwrap().unwrap(), "10.9.0.9");
    assert_eq!(
        (items(&members()).len(), &members()[0]["properties"]["ipAddress"]),
        (1, &json!("10.9.0.4"))
    );
    fixture.writes();
    // One wrong answer takes no member out.
    let not_found = super::mock::error(404, "ResourceNotFound");
    fixture.mock.lock().refuse(["GET", "virtualMachines/a?"], 1, not_found);
    fixture.keep(&both).await.unwrap();
    assert_eq!((fixture.writes(), fixture.get("-nsg")), (vec![], Value::Null));

    fixture
        .edit(&path, |balancer| balancer["properties"]["probes"] = json!([{ "name": "theirs" }]));
    fixture.keep(&internal()).await.unwrap();
    assert_eq!(
        (items(&fixture.get(&path)["properties"]["probes"]).len(), members()),
        (2, json!([]))
    );

    let moved = wanted(Exposure::Internal, Some("10.9.0.77"), &[]);
    assert_fails(fixture.keep(&moved).await, Invalid, "its certificates name 10.9.0.77");
    fixture.mock.lock().delete(&path);
    assert_eq!(fixture.keep(&moved).await.unwrap().unwrap(), "10.9.0.77");
}

#[tokio::test(start_paused = true)]
async fn a_public_address_that_is_gone_is_not_replaced_by_another() {
    let fixture = fixture().await;
    let host = fixture.keep(&wanted(Exposure::Public, None, &[])).await.unwrap();
    assert_eq!(host.as_deref(), Some("192.0.2.7"));
    let address = id("publicIPAddresses", &fixture.balancer_name());
    assert_eq!(fixture.get(&address)["zones"], json!(["1", "2", "3"]));
    assert_eq!(fixture.cloud.list().await.unwrap(), []);
    fixture.mock.lock().delete(&address);
    let again = wanted(Exposure::Public, host.as_deref(), &[]);
    assert_fails(fixture.keep(&again).await, Invalid, "cannot give 192.0.2.7 again");
    fixture.cloud.delete_infrastructure(&infrastructure_owner()).await.unwrap();
    assert_eq!(fixture.made(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn parts_with_another_owner_are_neither_changed_nor_deleted() {
    let fixture = fixture().await;
    let owner = infrastructure_owner();
    fixture.keep(&wanted(Exposure::Public, None, &[])).await.unwrap();
    fixture.cloud.release_infrastructure(&owner).await.unwrap();
    fixture.writes();
    assert_fails(fixture.keep(&internal()).await, Invalid, "is not this cluster's");
    assert_fails(
        fixture.create_behind_firewall(json!({})).await,
        Transient,
        "is not this cluster's",
    );
    fixture.cloud.delete_infrastructure(&owner).await.unwrap();
    assert_eq!((fixture.writes(), fixture.made().len()), (vec![], 6));
}
