//! A region that is as strict as AWS about what moto lets pass: new parts that do not show at
//! once, groups that are still in use, and rules that exist already.

use std::collections::{BTreeMap, BTreeSet};

use stockman_api::StringMap;

use crate::{
    aws::tests::{leaf, set, wrap},
    testing::Call,
};

/// For this many calls, a new part does not show, and a deleted load balancer holds on to others.
const LAG: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub vpc: String,
    pub tags: StringMap,
    /// The description of each, by its protocol, ports and source.
    pub rules: BTreeMap<[String; 4], String>,
    pub lets_nothing_out: bool,
    pub is_full: bool,
}

/// A load balancer, or a target group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Part {
    /// Of the request that made it.
    pub form: StringMap,
    pub tags: StringMap,
    pub attributes: StringMap,
    pub subnets: Vec<String>,
}

#[derive(Default)]
pub struct Region {
    /// A group's id is its name.
    pub groups: BTreeMap<String, Group>,
    /// By their ARNs, which are `LoadBalancer` and `TargetGroup`.
    pub parts: BTreeMap<String, Part>,
    pub has_listener: bool,
    /// The state of each, by its instance.
    pub targets: StringMap,
    /// For this many looks, the targets that are `initial` are still being registered.
    pub registration_takes: usize,
    /// The state and the groups of each, by its id. The id's last letter is its zone.
    pub instances: BTreeMap<String, (&'static str, Vec<String>)>,
    /// The zones that have a public subnet with Kubernetes' tag.
    pub public_zones: &'static str,
    /// The load balancer's states, one for each look at it, before it is active.
    pub states: Vec<&'static str>,
    /// Calls whose name has the first in it are refused with the second, as their code or their page.
    pub refusal: Option<(&'static str, &'static str)>,
    /// Each kind of change is carried out, and the first reply to it is lost.
    pub loses_replies: bool,
    /// Every request that is no `Describe`.
    pub changes: Vec<StringMap>,
    pub calls: usize,
    pub made_at: BTreeMap<String, usize>,
    pub balancer_deleted_at: Option<usize>,
}

type Outcome = Result<String, String>;

fn list(form: &StringMap, name: &str) -> Vec<String> {
    (1..).map_while(|n| form.get(&format!("{name}.{n}")).cloned()).collect()
}

fn pairs(form: &StringMap, name: &str) -> StringMap {
    let part = |n: usize, part: &str| form.get(&format!("{name}.{n}.{part}")).cloned();
    (1..).map_while(|n| part(n, "Key").zip(part(n, "Value"))).collect()
}

fn members(name: &str, items: impl IntoIterator<Item = String>) -> String {
    wrap(name, items.into_iter().map(|item| wrap("member", item)).collect())
}

fn member_pairs(name: &str, pairs: &StringMap) -> String {
    members(name, pairs.iter().map(|(key, value)| leaf("Key", key) + &leaf("Value", value)))
}

fn ensure(holds: bool, code: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(code.to_owned()) }
}

fn zone_of(id: &str) -> &str {
    &id[id.len() - 1..]
}

fn subnet(id: &str, tag: &str) -> String {
    let vpc = if id.starts_with("far") { "vpc-2" } else { "vpc-1" };
    let place = leaf("vpcId", vpc) + &leaf("availabilityZone", zone_of(id));
    leaf("subnetId", id) + &place + &set("tagSet", [leaf("key", tag)])
}

impl Group {
    fn describe(&self, name: &str) -> String {
        let tag = |(key, value): (&String, &String)| leaf("key", key) + &leaf("value", value);
        let rule = |([protocol, first, last, source], description): (&[String; 4], &String)| {
            let (list, field) =
                if source.contains('/') { ("ipRanges", "cidrIp") } else { ("groups", "groupId") };
            let source = set(list, [leaf(field, source) + &leaf("description", description)]);
            leaf("ipProtocol", protocol)
                + &leaf("fromPort", first)
                + &leaf("toPort", last)
                + &source
        };
        [
            leaf("groupId", name),
            leaf("groupName", name),
            leaf("vpcId", &self.vpc),
            set("tagSet", self.tags.iter().map(tag)),
            set("ipPermissions", self.rules.iter().map(rule)),
            set("ipPermissionsEgress", (!self.lets_nothing_out).then(|| leaf("ipProtocol", -1))),
        ]
        .concat()
    }
}

impl Region {
    pub fn answer(&mut self, call: Call) -> (u16, String) {
        let form: StringMap =
            url::form_urlencoded::parse(call.body.as_bytes()).into_owned().collect();
        let action = form["Action"].as_str();
        self.calls += 1;
        let outcome = match self.refusal.filter(|(part, _)| action.contains(part)) {
            Some((_, page)) if page.starts_with('<') => return (200, page.to_owned()),
            Some((_, code)) => Err(code.to_owned()),
            None if form["Version"] == "2016-11-15" => self.ec2(action, &form),
            None => {
                let outcome = self.balancing(action, &form);
                outcome.map(|content| wrap(&format!("{action}Result"), content))
            }
        };
        if outcome.is_ok() && !action.starts_with("Describe") && !action.starts_with("Get") {
            let is_first = self.changes.iter().all(|earlier| earlier["Action"] != action);
            self.changes.push(form.clone());
            if self.loses_replies && is_first {
                return (500, String::new());
            }
        }
        match outcome {
            Ok(content) => (200, wrap(&format!("{action}Response"), content)),
            Err(code) => (400, wrap("ErrorResponse", wrap("Error", leaf("Code", code)))),
        }
    }

    fn shows(&self, id: &str) -> bool {
        self.made_at.get(id).is_none_or(|made| self.calls > made + LAG)
    }

    fn has_let_go(&self, lag: usize) -> bool {
        !self.parts.contains_key("LoadBalancer")
            && self.balancer_deleted_at.is_none_or(|deleted| self.calls > deleted + lag)
    }

    fn ec2(&mut self, action: &str, form: &StringMap) -> Outcome {
        let sought = list(form, "Filter.1.Value");
        let rule = || {
            let part = |name: &str| form.get(&format!("IpPermissions.1.{name}")).cloned();
            let source = part("IpRanges.1.CidrIp").or(part("Groups.1.GroupId"));
            let description = part("IpRanges.1.Description").or(part("Groups.1.Description"));
            let rule = [part("IpProtocol"), part("FromPort"), part("ToPort"), source];
            (rule.map(Option::unwrap_or_default), description.unwrap_or_default())
        };
        match action {
            "DescribeSubnets" if form["Filter.1.Name"] == "vpc-id" => {
                let public = |zone| subnet(&format!("public-{zone}"), "kubernetes.io/role/elb");
                return Ok(set("subnetSet", self.public_zones.chars().map(public)));
            }
            "DescribeSubnets" => {
                let zone = Some(&form["Filter.2.Value.1"]).filter(|zone| *zone != "none");
                let found = zone.map(|zone| subnet(&format!("{}-{zone}", sought[0]), "Name"));
                return Ok(set("subnetSet", found));
            }
            "DescribeRouteTables" => {
                assert_eq!(form["MaxResults"], "100");
                let table = |associations: Vec<String>, gateway| {
                    set("associationSet", associations)
                        + &set("routeSet", [leaf("gatewayId", gateway)])
                };
                let public = ["public-a", "public-b"].map(|id| leaf("subnetId", id));
                let tables =
                    [table(public.into(), "igw-1"), table(vec![leaf("main", true)], "local")];
                return Ok(set("routeTableSet", tables));
            }
            "DescribeSecurityGroups" => {
                let found =
                    self.groups.iter().filter(|(id, _)| sought.contains(id) && self.shows(id));
                return Ok(set("securityGroupInfo", found.map(|(id, group)| group.describe(id))));
            }
            "DescribeInstances" => {
                let describe = |(id, (state, groups)): (&String, &(&str, Vec<String>))| {
                    let fields = [
                        leaf("instanceId", id),
                        leaf("subnetId", format!("own-{}", zone_of(id))),
                        wrap("placement", leaf("availabilityZone", zone_of(id))),
                        wrap("instanceState", leaf("name", state)),
                        set("groupSet", groups.iter().map(|group| leaf("groupId", group))),
                    ];
                    set("instancesSet", [fields.concat()])
                };
                let found = self.instances.iter().filter(|(id, _)| sought.contains(id));
                return Ok(set("reservationSet", found.map(describe)));
            }
            "DescribeImages" => return Ok(set("imagesSet", [leaf("imageId", "ami")])),
            "DescribeInstanceTypeOfferings" => {
                return Ok(set("instanceTypeOfferingSet", [leaf("location", "a")]));
            }
            // Its request is all that the tests look at.
            "RunInstances" => {}
            "ModifyInstanceAttribute" => {
                self.instances.get_mut(&form["InstanceId"]).unwrap().1 = list(form, "GroupId");
            }
            "CreateSecurityGroup" => {
                let name = &form["GroupName"];
                ensure(!self.groups.contains_key(name), "InvalidGroup.Duplicate")?;
                let tags = pairs(form, "TagSpecification.1.Tag");
                let group = Group { vpc: form["VpcId"].clone(), tags, ..Group::default() };
                self.groups.insert(name.clone(), group);
                self.made_at.insert(name.clone(), self.calls);
            }
            "AuthorizeSecurityGroupIngress" => {
                let (id, (rule, description)) = (&form["GroupId"], rule());
                // The call that changes a group learns of it later than the one that lists it.
                let is_known = self.made_at.remove(id).is_none();
                ensure(is_known, "InvalidGroup.NotFound")?;
                ensure(!self.groups[id].is_full, "RulesPerSecurityGroupLimitExceeded")?;
                let rules = &mut self.groups.get_mut(id).unwrap().rules;
                ensure(!rules.contains_key(&rule), "InvalidPermission.Duplicate")?;
                rules.insert(rule, description);
            }
            "RevokeSecurityGroupIngress" => {
                let rules = &mut self.groups.get_mut(&form["GroupId"]).unwrap().rules;
                ensure(rules.remove(&rule().0).is_some(), "InvalidPermission.NotFound")?;
            }
            "RevokeSecurityGroupEgress" => {
                ensure(rule().0[3] == "0.0.0.0/0", "InvalidPermission.NotFound")?;
                self.groups.get_mut(&form["GroupId"]).unwrap().lets_nothing_out = true;
            }
            "DeleteSecurityGroup" => {
                let id = &form["GroupId"];
                let others = self.groups.iter().filter(|(other, _)| *other != id);
                let named: BTreeSet<&String> =
                    others.flat_map(|(_, group)| group.rules.keys()).map(|rule| &rule[3]).collect();
                let is_free = !id.ends_with("load-balancer") || self.has_let_go(5 * LAG);
                ensure(is_free && !named.contains(id), "DependencyViolation")?;
                ensure(self.groups.remove(id).is_some(), "InvalidGroup.NotFound")?;
            }
            "CreateTags" => {
                self.groups.get_mut(&form["ResourceId.1"]).unwrap().tags.extend(pairs(form, "Tag"));
            }
            other => panic!("{other} is not expected"),
        }
        Ok(String::new())
    }

    fn balancing(&mut self, action: &str, form: &StringMap) -> Outcome {
        if action == "GetCallerIdentity" {
            return Ok(leaf("Account", 1));
        }
        let is_of_group = action.contains("Target");
        let kind = if is_of_group { "TargetGroup" } else { "LoadBalancer" };
        let arn = form.get("ResourceArns.member.1").map_or(kind, String::as_str);
        if ["CreateLoadBalancer", "CreateTargetGroup"].contains(&action) {
            let name = &form["Name"];
            ensure(name.len() <= 32 && !name.contains("--"), "ValidationError")?;
            ensure(!self.parts.contains_key(arn), &format!("Duplicate{kind}Name"))?;
            let (tags, subnets) = (pairs(form, "Tags.member"), list(form, "Subnets.member"));
            let part = Part { form: form.clone(), tags, subnets, ..Part::default() };
            self.parts.insert(arn.to_owned(), part);
            self.made_at.insert(arn.to_owned(), self.calls);
            return Ok(String::new());
        }
        ensure(self.parts.contains_key(arn) && self.shows(arn), &format!("{arn}NotFound"))?;
        let part = self.parts.get_mut(arn).unwrap();
        let target = form.get("Targets.member.1.Id").cloned().unwrap_or_default();
        match action {
            "DescribeLoadBalancers" => {
                let zone = |id: &String| leaf("ZoneName", zone_of(id)) + &leaf("SubnetId", id);
                let state = if self.states.is_empty() { "active" } else { self.states.remove(0) };
                let fields = [
                    leaf("LoadBalancerArn", arn),
                    leaf("DNSName", "API.elb.test"),
                    wrap("State", leaf("Code", state) + &leaf("Reason", "no addresses")),
                    members("AvailabilityZones", part.subnets.iter().map(zone)),
                ];
                return Ok(members("LoadBalancers", [fields.concat()]));
            }
            "DescribeTargetGroups" => {
                return Ok(members("TargetGroups", [leaf("TargetGroupArn", arn)]));
            }
            "DescribeTags" => {
                return Ok(members("TagDescriptions", [member_pairs("Tags", &part.tags)]));
            }
            "DescribeLoadBalancerAttributes" | "DescribeTargetGroupAttributes" => {
                return Ok(member_pairs("Attributes", &part.attributes));
            }
            "DescribeListeners" => {
                return Ok(members("Listeners", self.has_listener.then(|| leaf("Port", 6443))));
            }
            "DescribeTargetHealth" => {
                let has_new = self.targets.values().any(|state| state == "initial");
                let is_registering = has_new && self.registration_takes > 0;
                self.registration_takes -= usize::from(is_registering);
                let reason = if is_registering { "Elb.RegistrationInProgress" } else { "" };
                let describe = |(id, state): (&String, &String)| {
                    let health = leaf("State", state) + &leaf("Reason", reason);
                    wrap("Target", leaf("Id", id)) + &wrap("TargetHealth", health)
                };
                return Ok(members("TargetHealthDescriptions", self.targets.iter().map(describe)));
            }
            "ModifyLoadBalancerAttributes" | "ModifyTargetGroupAttributes" => {
                part.attributes.extend(pairs(form, "Attributes.member"));
            }
            "AddTags" => part.tags.extend(pairs(form, "Tags.member")),
            "SetSubnets" => part.subnets = list(form, "Subnets.member"),
            "CreateListener" => {
                ensure(!std::mem::replace(&mut self.has_listener, true), "DuplicateListener")?;
            }
            "RegisterTargets" => {
                let runs =
                    self.instances.get(&target).is_some_and(|(state, _)| *state == "running");
                ensure(runs, "InvalidTarget")?;
                self.targets.insert(target, "initial".to_owned());
            }
            "DeregisterTargets" => drop(self.targets.insert(target, "draining".to_owned())),
            "DeleteLoadBalancer" => {
                self.parts.remove(arn);
                (self.has_listener, self.balancer_deleted_at) = (false, Some(self.calls));
            }
            "DeleteTargetGroup" => {
                ensure(self.has_let_go(LAG), "ResourceInUse")?;
                self.parts.remove(arn);
            }
            other => panic!("{other} is not expected"),
        }
        Ok(String::new())
    }
}
