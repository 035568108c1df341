//! The provider against a mock EC2, which answers only what these tests ask.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use stockman_api::{FaultKind, Power, StoreIdentity, StringMap};

use super::session::Aws;
use crate::{
    Order, Provider, RunMode,
    cloud::{
        Connect,
        tags::{self, Tagger},
    },
    testing::{Call, log_request, machine_id, order_with, owner, serve, site, store, strings},
};

/// It holds at most one instance, which is always on the second page.
#[derive(Default)]
struct Ec2 {
    /// `None` before the launch.
    state: Option<&'static str>,
    token: String,
    tags: StringMap,
    /// Each one's device, when it was attached, and whether it is deleted on termination.
    volumes: Vec<(&'static str, &'static str, bool)>,
    is_lagging: bool,
    /// The reason with which the next instance ends as it starts.
    early_end: Option<&'static str>,
    /// Takes the place of every listing of instances.
    listing: Option<&'static str>,
    /// The tokens of instances that have ended and are no longer listed, and how EC2 refuses them.
    used_tokens: Vec<(&'static str, &'static str)>,
    /// Every request that is no `Describe`.
    changes: Vec<StringMap>,
}

impl Ec2 {
    fn running() -> Self {
        let tags = Tagger::new(&site("aws")).pairs(&owner("a"));
        Self { state: Some("running"), token: "uid-a-0".to_owned(), tags, ..Self::default() }
    }

    fn sent(&self, action: &str) -> Vec<&StringMap> {
        self.changes.iter().filter(|form| form["Action"] == action).collect()
    }

    fn add_tags(&mut self, form: &StringMap, prefix: &str) {
        for n in 1.. {
            let Some(key) = form.get(&format!("{prefix}Tag.{n}.Key")) else { break };
            self.tags.insert(key.clone(), form[&format!("{prefix}Tag.{n}.Value")].clone());
        }
    }

    fn describe(&self, state: &str) -> String {
        let tag = |(key, value): (&String, &String)| leaf("key", key) + &leaf("value", value);
        let volume = |(device, time, goes): &(&str, &str, bool)| {
            let ebs = leaf("attachTime", time) + &leaf("deleteOnTermination", goes);
            leaf("deviceName", device) + &wrap("ebs", ebs)
        };
        let reason = self.early_end.unwrap_or_default();
        let fields = [
            leaf("instanceId", "i-1"),
            leaf("clientToken", &self.token),
            leaf("privateIpAddress", "10.9.0.2"),
            leaf("rootDeviceName", "root"),
            "\n  <unknown><item/></unknown>\n".to_owned(),
            wrap("placement", leaf("availabilityZone", "a")),
            wrap("instanceState", leaf("name", state)),
            wrap("stateReason", leaf("code", reason) + &leaf("message", reason)),
            set("tagSet", self.tags.iter().map(tag)),
            set("blockDeviceMapping", self.volumes.iter().map(volume)),
        ];
        set("instancesSet", [fields.concat()])
    }

    fn list(&mut self, form: &StringMap) -> String {
        let value = &form["Filter.1.Value.1"];
        let matches = match form["Filter.1.Name"].as_str() {
            "instance-id" => true,
            "instance-state-name" => self.state == Some("running"),
            "tag-key" => self.tags.contains_key(value),
            by_tag => self.tags.get(by_tag.trim_start_matches("tag:")) == Some(value),
        };
        let shown = self.state.filter(|_| matches && !self.is_lagging);
        let reply = set("reservationSet", shown.map(|state| self.describe(state)));
        if self.state == Some("pending") {
            self.state = Some(if self.early_end.is_some() { "terminated" } else { "running" });
        }
        reply + "<nextToken/>"
    }
}

pub fn leaf(name: &str, text: impl ToString) -> String {
    wrap(name, quick_xml::escape::escape(text.to_string()).into_owned())
}

pub fn wrap(name: &str, content: String) -> String {
    format!("<{name}>{content}</{name}>")
}

pub fn set(name: &str, items: impl IntoIterator<Item = String>) -> String {
    wrap(name, items.into_iter().map(|item| wrap("item", item)).collect())
}

fn answer(ec2: &mut Ec2, call: Call) -> (u16, String) {
    assert!(call.header("authorization").starts_with("AWS4-HMAC-SHA256 Credential=id/"));
    let form: StringMap = url::form_urlencoded::parse(call.body.as_bytes()).into_owned().collect();
    let action = form["Action"].as_str();
    if !action.starts_with("Describe") {
        ec2.changes.push(form.clone());
    }
    let result = |content: String| wrap(&format!("{action}Result"), content);
    let image = |id: &str, date: &str| {
        leaf("imageId", id) + &leaf("creationDate", date) + &leaf("rootDeviceName", "root")
    };
    let reply = match action {
        _ if form.values().any(|value| value == "missing") => String::new(),
        "GetCallerIdentity" => result(leaf("Account", 1)),
        "DescribeInstances" if let Some(listing) = ec2.listing => return (200, listing.to_owned()),
        "DescribeInstances" if form.contains_key("NextToken") => ec2.list(&form),
        "DescribeInstances" => "<reservationSet/><nextToken>more</nextToken>".to_owned(),
        "DescribeInstanceTypeOfferings" => set("instanceTypeOfferingSet", [leaf("location", "a")]),
        "DescribeImages"
            if form["Filter.1.Value.1"] == "deprecated"
                && !form.contains_key("IncludeDeprecated") =>
        {
            set("imagesSet", [])
        }
        "DescribeImages" => set("imagesSet", [image("ami-new", "2026"), image("ami-old", "2025")]),
        "DescribeSubnets" => {
            assert_eq!(form["Filter.2.Value.1"], "a");
            set("subnetSet", [leaf("subnetId", "subnet-1") + &leaf("vpcId", "vpc-1")])
        }
        "DescribeSecurityGroups" => {
            assert_eq!(form["Filter.2.Value.1"], "vpc-1");
            set("securityGroupInfo", [leaf("groupId", &form["Filter.1.Value.1"])])
        }
        "DescribeLoadBalancers" => {
            let arn =
                leaf("LoadBalancerArn", form.get("Names.member.1").map_or("", String::as_str));
            result(wrap("LoadBalancers", wrap("member", arn)))
        }
        "DescribeTargetGroups" => {
            // A balancer's name here is the type of its one target group.
            let group =
                leaf("TargetGroupArn", "group") + &leaf("TargetType", &form["LoadBalancerArn"]);
            result(wrap("TargetGroups", wrap("member", group)))
        }
        "RunInstances" if form.contains_key("DryRun") => {
            let error = wrap("Error", leaf("Code", "DryRunOperation"));
            return (412, wrap("Response", wrap("Errors", error)));
        }
        "RunInstances"
            if let Some((_, code)) =
                ec2.used_tokens.iter().find(|(token, _)| *token == form["ClientToken"]) =>
        {
            return (400, wrap("Response", wrap("Errors", wrap("Error", leaf("Code", code)))));
        }
        "RunInstances" => {
            ec2.state = Some("pending");
            ec2.token = form["ClientToken"].clone();
            ec2.add_tags(&form, "TagSpecification.1.");
            ec2.describe("pending")
        }
        "CreateTags" => {
            ec2.add_tags(&form, "");
            String::new()
        }
        "ModifyInstanceAttribute" => {
            let device = &form["BlockDeviceMapping.1.DeviceName"];
            let volume = ec2.volumes.iter_mut().find(|volume| volume.0 == device).unwrap();
            volume.2 = form["BlockDeviceMapping.1.Ebs.DeleteOnTermination"].parse().unwrap();
            String::new()
        }
        "StopInstances" => {
            ec2.state = Some("stopped");
            String::new()
        }
        "StartInstances" => {
            ec2.state = Some("running");
            String::new()
        }
        "TerminateInstances" => {
            ec2.state = Some("terminated");
            ec2.volumes.retain(|(.., goes)| !goes);
            String::new()
        }
        "GetConsoleOutput" => leaf("output", "b25lCnR3bwo=\n"),
        _ => String::new(),
    };
    (
        200,
        format!(
            "<?xml version=\"1.0\"?>\n<{action}Response xmlns=\"urn:ec2\">{reply}</{action}Response>"
        ),
    )
}

async fn connect(ec2: &Arc<Mutex<Ec2>>) -> Aws {
    let mut site = site("aws");
    site.spec.access.endpoint = Some(serve(ec2, answer).await);
    site.spec.access.region = Some("test".to_owned());
    site.spec.access.secret = Some("cloud".to_owned());
    let secret = strings([("aws_access_key_id", "id"), ("aws_secret_access_key", "key")]);
    Aws::connect(&site, &secret, &store()).await.unwrap()
}

async fn start(ec2: Ec2) -> (Arc<Mutex<Ec2>>, Aws) {
    let ec2 = Arc::new(Mutex::new(ec2));
    let cloud = connect(&ec2).await;
    (ec2, cloud)
}

fn order(changes: Value) -> Order {
    let spec = json!({
        "ami": { "id": "ami" }, "instanceType": "t3.small", "subnet": { "id": "subnet-1" },
        "placement": { "availabilityZone": "a" },
    });
    order_with(spec, changes)
}

#[tokio::test(start_paused = true)]
async fn a_launch_carries_the_whole_spec_and_happens_once() {
    let (ec2, cloud) = start(Ec2::default()).await;
    let spec = json!({
        "securityGroups": [{ "arn": "arn:aws:ec2:group/sg-2" }, { "id": "sg-1" }, { "id": "sg-1" }],
        "tags": [{ "name": "team", "value": "R&D" }, { "name": tags::OWNER, "value": "forged" }],
        "publicIp": false, "networkInterfaceType": "EFA", "spotMarketOptions": { "maxPrice": "0.1" },
        "blockDevices": [
            { "ebs": { "volumeSize": 20, "kmsKey": { "arn": "kms" } } },
            { "deviceName": "/dev/sdb", "noDevice": "yes" },
        ],
        "loadBalancers": [{ "name": "instance", "type": "network" }, { "name": "old", "type": "classic" }],
    });
    let instance = cloud.create(order(spec.clone())).await.unwrap();
    assert_eq!(instance.provider_id.as_str(), "aws:///a/i-1");
    assert_eq!(instance.owner, owner("a"));
    assert!(matches!(instance.power, Power::Running { .. }));
    assert_eq!(cloud.create(order(spec)).await.unwrap(), instance);

    let ec2 = ec2.lock();
    let [launch] = ec2.sent("RunInstances")[..] else { panic!("not one launch") };
    let expected = [
        ("ImageId", Some("ami-new")),
        ("ClientToken", Some("uid-a-0")),
        ("KeyName", None),
        ("CpuOptions.AmdSevSnp", None),
        ("MetadataOptions.HttpTokens", Some("required")),
        ("MetadataOptions.HttpPutResponseHopLimit", Some("1")),
        ("MetadataOptions.InstanceMetadataTags", Some("disabled")),
        ("NetworkInterface.1.DeviceIndex", Some("0")),
        ("NetworkInterface.1.AssociatePublicIpAddress", Some("false")),
        ("NetworkInterface.1.InterfaceType", Some("efa")),
        ("NetworkInterface.1.SecurityGroupId.2", Some("sg-2")),
        ("NetworkInterface.1.SecurityGroupId.3", None),
        ("BlockDeviceMapping.1.DeviceName", Some("root")),
        ("BlockDeviceMapping.1.Ebs.VolumeSize", Some("20")),
        ("BlockDeviceMapping.1.Ebs.Iops", None),
        ("BlockDeviceMapping.1.Ebs.KmsKeyId", Some("kms")),
        ("BlockDeviceMapping.2.NoDevice", Some("")),
        ("InstanceMarketOptions.SpotOptions.SpotInstanceType", Some("one-time")),
        ("InstanceMarketOptions.SpotOptions.MaxPrice", Some("0.1")),
        ("TagSpecification.2.ResourceType", Some("volume")),
    ];
    for (name, value) in expected {
        assert_eq!(launch.get(name).map(String::as_str), value, "{name}");
    }
    assert_eq!(ec2.tags["team"], "R&D");
    assert_eq!(ec2.sent("RegisterTargets")[0]["TargetGroupArn"], "group");
    assert_eq!(ec2.sent("RegisterInstancesWithLoadBalancer")[0]["Version"], "2012-06-01");
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_instance_is_taken_up() {
    let (ec2, cloud) = start(Ec2::running()).await;
    assert_eq!(cloud.list().await.unwrap()[0].power, Power::Unfinished);
    assert_ne!(cloud.create(order(json!({}))).await.unwrap().power, Power::Unfinished);
    assert!(ec2.lock().sent("RunInstances").is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_ends_as_it_starts_says_why_and_the_next_has_a_new_token() {
    let cases = [
        ("Server.InsufficientInstanceCapacity", FaultKind::ZoneFull),
        ("Client.Limit", FaultKind::Quota),
    ];
    for (reason, kind) in cases {
        let (ec2, cloud) = start(Ec2 { early_end: Some(reason), ..Ec2::default() }).await;
        let fault = cloud.create(order(json!({}))).await.unwrap_err();
        assert_eq!(fault.kind, kind);
        assert!(fault.message.ends_with(reason));
        ec2.lock().early_end = None;
        cloud.create(order(json!({}))).await.unwrap();
        assert_eq!(ec2.lock().token, "uid-a-1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mistake_in_the_spec_is_named_and_launches_nothing() {
    let (ec2, cloud) = start(Ec2::default()).await;
    let image_by = |name: &str, values: &[&str]| {
        let named = json!({ "name": "name", "values": ["debian-*"] });
        json!({ "ami": { "filters": [named, { "name": name, "values": values }] } })
    };
    let cases = [
        (image_by("is-public", &["false"]), "anyone's image; add the filter owner-id"),
        (image_by("owner-id", &[]), "anyone's image"),
        (image_by("owner-id", &["123456789012", "*"]), "anyone's image"),
        (image_by("owner-alias", &["aws-marketplace"]), "anyone's image"),
        (json!({ "metadataServiceOptions": { "authentication": "Optional" } }), "IMDSv2"),
        (json!({ "placement": { "region": "far" } }), "placement.region is far"),
        (json!({ "instanceType": "missing" }), "test has no instance type"),
        (json!({ "ami": { "id": "missing" } }), "no ami with image-id=missing, state=available"),
        (json!({ "subnet": {} }), "no subnet is named"),
        (json!({ "marketType": "OnDemand", "spotMarketOptions": {} }), "marketType"),
        (json!({ "loadBalancers": [{ "name": "ip" }] }), "target groups of type instance"),
        (json!({ "loadBalancers": [{ "name": "missing" }] }), "no load balancer"),
    ];
    for (changes, cause) in cases {
        let fault = cloud.create(order(changes.clone())).await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Invalid);
        assert!(fault.message.contains(cause), "{fault}");
        assert_eq!(cloud.dry_run(&order(changes).resolved_spec).await, Err(fault));
    }
    for changes in [json!({}), image_by("owner-id", &["123456789012"])] {
        cloud.dry_run(&order(changes).resolved_spec).await.unwrap();
    }
    assert_eq!(ec2.lock().state, None);
}

#[tokio::test(start_paused = true)]
async fn each_boot_is_noted_and_a_released_instance_is_not_deleted() {
    let (ec2, cloud) = start(Ec2::default()).await;
    let instance = cloud.create(order(json!({}))).await.unwrap();
    let current = async || cloud.list().await.unwrap().remove(0);
    cloud.stop(&instance).await.unwrap();
    assert_eq!(current().await.power, Power::Stopped);
    cloud.start(&instance).await.unwrap();
    let started = current().await.power;
    assert!(![Power::Stopped, instance.power].contains(&started));
    cloud.reboot(&instance).await.unwrap();
    assert_ne!(current().await.power, started);
    assert_eq!(ec2.lock().sent("RebootInstances").len(), 1);
    assert_eq!(cloud.console(&instance, &log_request(None, 1)).await.unwrap().text, "two\n");

    cloud.release(&instance).await.unwrap();
    cloud.delete(&instance).await.unwrap();
    assert_eq!(current().await.owner.store, StoreIdentity::nobody());
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_not_listed_until_it_is_adopted() {
    let (ec2, cloud) = start(Ec2 { token: "theirs".to_owned(), ..Ec2::running() }).await;
    assert_eq!(cloud.list().await.unwrap(), []);
    let adopt = async |id: &str, name, mode| cloud.take_over(&id.into(), &owner(name), mode).await;
    assert!(
        adopt("aws:///a/i-1", "b", RunMode::Apply).await.unwrap_err().message.contains("another")
    );

    ec2.lock().tags.clear();
    adopt("aws:///other-zone/i-1", "b", RunMode::Apply).await.unwrap_err();
    assert_eq!(
        adopt("aws:///a/i-1", "b", RunMode::DryRun).await.unwrap(),
        "instance i-1 at 10.9.0.2"
    );
    assert!(ec2.lock().tags.is_empty());
    adopt("aws:///a/i-1", "b", RunMode::Apply).await.unwrap();
    assert_eq!(cloud.list().await.unwrap()[0].owner, owner("b"));
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_no_whole_listing_is_no_empty_site() {
    let cut_off = "<DescribeInstancesResponse><reservationSet>";
    for listing in ["", "busy", "<html><body>Sign in</body></html>", cut_off] {
        let (_, cloud) = start(Ec2 { listing: Some(listing), ..Ec2::running() }).await;
        assert_eq!(cloud.list().await.unwrap_err().kind, FaultKind::Transient, "{listing}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_ec2_stops_showing_is_absent_only_once_it_has_ended() {
    let (ec2, cloud) = start(Ec2::running()).await;
    assert_eq!(cloud.list().await.unwrap().len(), 1);
    ec2.lock().is_lagging = true;
    cloud.look_up(&machine_id("a")).await.unwrap_err();
    assert!(cloud.look_up(&machine_id("b")).await.unwrap().is_empty());

    ec2.lock().is_lagging = false;
    ec2.lock().state = Some("terminated");
    assert!(cloud.look_up(&machine_id("a")).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_sighting_outlasts_its_session_but_not_five_minutes() {
    let (ec2, first) = start(Ec2::running()).await;
    assert_eq!(first.account(), Some("account 1 in region test"));
    assert!(!first.has_expired());
    tokio::time::advance(Duration::from_secs(901)).await;
    assert!(first.has_expired());
    first.list().await.unwrap();

    ec2.lock().is_lagging = true;
    let mut second = connect(&ec2).await;
    second.inherit(&first);
    second.look_up(&machine_id("a")).await.unwrap_err();
    tokio::time::advance(Duration::from_secs(300)).await;
    assert_eq!(second.look_up(&machine_id("a")).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_lost_its_tags_is_not_absent() {
    let (ec2, cloud) = start(Ec2::running()).await;
    ec2.lock().tags.clear();
    assert!(cloud.look_up(&machine_id("a")).await.unwrap_err().message.contains("lacks the tag"));

    let owner = cloud.tagger.text(&owner("a"));
    ec2.lock().tags = strings([(tags::OWNER, owner.as_str())]);
    assert_eq!(cloud.look_up(&machine_id("a")).await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_was_attached_later_outlives_the_instance() {
    let (ec2, cloud) = start(Ec2::running()).await;
    ec2.lock().volumes = vec![
        ("root", "2026-01-01T00:00:00.000Z", true),
        ("etcd", "2026-01-01T00:00:01.000Z", true),
        ("theirs", "2026-01-01T00:01:00.000Z", true),
    ];
    cloud.delete(&cloud.list().await.unwrap()[0]).await.unwrap();
    let ec2 = ec2.lock();
    let kept: Vec<_> = ec2.volumes.iter().map(|(device, ..)| *device).collect();
    assert_eq!((ec2.state, kept), (Some("terminated"), vec!["theirs"]));
}

#[tokio::test(start_paused = true)]
async fn a_pinned_image_is_found_once_it_is_deprecated_and_a_search_finds_none_such() {
    let (_, cloud) = start(Ec2::default()).await;
    let by_owner =
        json!({ "ami": { "filters": [{ "name": "owner-id", "values": ["deprecated"] }] } });
    assert_eq!(cloud.create(order(by_owner)).await.unwrap_err().kind, FaultKind::Invalid);
    cloud.create(order(json!({ "ami": { "id": "deprecated" } }))).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_token_that_an_instance_used_long_ago_is_given_up() {
    for (code, wait) in [("IdempotentInstanceTerminated", 0), ("IdempotentParameterMismatch", 301)]
    {
        let (ec2, cloud) =
            start(Ec2 { used_tokens: vec![("uid-a-0", code)], ..Ec2::default() }).await;
        assert_eq!(cloud.create(order(json!({}))).await.unwrap_err().kind, FaultKind::Transient);
        if wait > 0 {
            // Until then, it may be the token of a living instance that EC2 does not show yet.
            cloud.create(order(json!({}))).await.unwrap_err();
            cloud.create(order(json!({}))).await.unwrap_err();
            tokio::time::advance(Duration::from_secs(wait)).await;
            cloud.create(order(json!({}))).await.unwrap_err();
        }
        cloud.create(order(json!({}))).await.unwrap();
        assert!(ec2.lock().token.starts_with("uid-a-"));
    }
    let ended = Ec2 { state: Some("terminated"), token: "uid-a-4".to_owned(), ..Ec2::running() };
    let (ec2, cloud) = start(ended).await;
    cloud.create(order(json!({}))).await.unwrap();
    assert_eq!(ec2.lock().token, "uid-a-5");
}

#[tokio::test(start_paused = true)]
async fn throughput_and_a_dedicated_host_are_read_as_openshift_spells_them() {
    let (ec2, cloud) = start(Ec2::default()).await;
    let disk = |name: &str, kind: &str| json!({ "deviceName": name, "ebs": { "volumeType": kind, "throughputMib": 500 } });
    let placed = |host: Value| json!({ "availabilityZone": "a", "tenancy": "host", "host": host });
    let dynamic = placed(
        json!({ "affinity": "DedicatedHost", "dedicatedHost": { "allocationStrategy": "Dynamic" } }),
    );
    let refusal = cloud.dry_run(&order(json!({ "placement": dynamic })).resolved_spec).await;
    let host =
        placed(json!({ "affinity": "DedicatedHost", "dedicatedHost": { "id": "h-0123abcd" } }));
    cloud
        .create(order(
            json!({ "blockDevices": [disk("b", "gp3"), disk("c", "gp2")], "placement": host }),
        ))
        .await
        .unwrap();
    let ec2 = ec2.lock();
    let launch = *ec2.sent("RunInstances").last().unwrap();
    let names = [
        "BlockDeviceMapping.1.Ebs.Throughput",
        "BlockDeviceMapping.2.Ebs.Throughput",
        "Placement.Affinity",
        "Placement.HostId",
    ];
    assert_eq!(
        names.map(|name| launch.get(name).map(String::as_str)),
        [Some("500"), None, Some("host"), Some("h-0123abcd")]
    );
    assert!(refusal.unwrap_err().message.contains("placement.host.dedicatedHost"));
}

#[tokio::test(start_paused = true)]
async fn each_service_may_have_an_endpoint_of_its_own() {
    let [ec2, sts, balancers] = [(); 3].map(|()| Arc::new(Mutex::new(Ec2::default())));
    let mut site = site("aws");
    let access = json!({
        "region": "test", "secret": "cloud", "endpoint": serve(&ec2, answer).await,
        "endpoints": { "sts": serve(&sts, answer).await, "elasticloadbalancing": serve(&balancers, answer).await },
    });
    site.spec.access = serde_json::from_value(access).unwrap();
    let secret = strings([("aws_access_key_id", "id"), ("aws_secret_access_key", "key")]);
    let cloud = Aws::connect(&site, &secret, &store()).await.unwrap();
    cloud
        .create(order(json!({ "loadBalancers": [{ "name": "instance", "type": "network" }] })))
        .await
        .unwrap();
    let asked = |service: &Mutex<Ec2>| {
        Vec::from_iter(service.lock().changes.iter().map(|form| form["Action"].clone())).join(" ")
    };
    assert_eq!(
        [&ec2, &sts, &balancers].map(|one| asked(one)),
        ["RunInstances CreateTags", "GetCallerIdentity", "RegisterTargets"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_instance_has_exactly_one_cluster_tag_for_the_cloud_controller() {
    let own = json!([{ "name": "kubernetes.io/cluster/theirs", "value": "shared" }]);
    for (tags, expected) in
        [(json!([]), "kubernetes.io/cluster/demo.demo"), (own, "kubernetes.io/cluster/theirs")]
    {
        let (ec2, cloud) = start(Ec2::default()).await;
        cloud.create(order(json!({ "tags": tags }))).await.unwrap();
        let ec2 = ec2.lock();
        assert_eq!(
            Vec::from_iter(ec2.tags.keys().filter(|key| key.starts_with("kubernetes.io/"))),
            [expected]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_spot_pools_instance_ends_with_its_disks_and_keeps_the_templates_price() {
    let mut site = site("aws");
    let size = json!([{ "name": "small", "cpus": 2, "memoryMiB": 4096 }]);
    site.spec.machine_types = serde_json::from_value(size).unwrap();
    let templates = [
        (json!({ "marketType": "OnDemand", "capacityReservationId": "cr-1" }), None),
        (json!({ "spotMarketOptions": { "maxPrice": "0.1" } }), Some("0.1")),
    ];
    for (mut template, price) in templates {
        template["ami"] = json!({ "id": "ami" });
        template["blockDevices"] = json!([{ "ebs": { "volumeSize": 20 } }]);
        site.spec.template = Some(template);
        let placement = json!({ "site": "site", "machineType": "small", "spot": true });
        let placement = serde_json::from_value(placement).unwrap();
        let sites = [("site".to_owned(), site.clone())].into();
        let resolved_spec =
            stockman_api::validation::placement("spec", &placement, &sites).unwrap();
        let (ec2, cloud) = start(Ec2::default()).await;
        cloud.create(Order { resolved_spec, ..order(json!({})) }).await.unwrap();
        let ec2 = ec2.lock();
        let launch = ec2.sent("RunInstances")[0];
        let sent = |name: &str| launch.get(&format!("InstanceMarketOptions.{name}")).cloned();
        assert_eq!(sent("MarketType").unwrap(), "spot");
        assert_eq!(sent("SpotOptions.InstanceInterruptionBehavior").unwrap(), "terminate");
        assert_eq!(sent("SpotOptions.MaxPrice").as_deref(), price);
        assert_eq!(launch["BlockDeviceMapping.1.Ebs.DeleteOnTermination"], "true");
        assert!(launch.keys().all(|name| !name.contains("CapacityReservation")));
    }
}
