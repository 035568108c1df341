//! The network load balancer, its one listener and its target group.

use serde::de::DeserializeOwned;
use stockman_api::{Endpoint, Exposure, Fault, FaultKind, LoadBalancer, StringMap};

use super::{
    messages::{Balancer, Described, Listener, Pair, TagDescription},
    parts::Parts,
    purpose::{Groups, Purpose},
    settling::{done_if, not_shown, once_settled, once_shown},
    subnets,
};
use crate::{
    Result,
    aws::{
        api::{Service, is_coded},
        messages::{Subnet, TargetGroup},
        parameters::Parameters,
    },
    cloud::{http::quote, tags, wait},
};

const NOT_FOUND: [&str; 2] = ["LoadBalancerNotFound", "TargetGroupNotFound"];
/// How a call is refused that names a part which is too new to show everywhere.
const TOO_NEW: [&str; 3] = [NOT_FOUND[0], NOT_FOUND[1], "InvalidSecurityGroup"];

/// Otherwise its address in a zone answers only while that zone has a healthy member.
const BALANCER_ATTRIBUTES: &[(&str, &str)] = &[("load_balancing.cross_zone.enabled", "true")];
const TARGET_GROUP_ATTRIBUTES: &[(&str, &str)] = &[
    // With its own address as the source, a member that is sent back to itself never gets an answer.
    ("preserve_client_ip.enabled", "false"),
    // A watch never ends by itself, so it is cut, and its client connects to another member.
    ("deregistration_delay.timeout_seconds", "30"),
    ("deregistration_delay.connection_termination.enabled", "true"),
];

/// What a load balancer is made from.
pub struct Setting<'a> {
    pub wanted: &'a LoadBalancer,
    /// The machines', one in each zone.
    pub subnets: &'a [Subnet],
    pub vpc_id: &'a str,
    pub groups: &'a Groups,
    pub has_firewall: bool,
    pub tags: StringMap,
}

/// A part that has the cluster's name.
pub struct Found<T> {
    part: T,
    is_own: bool,
}

impl Parts<'_> {
    async fn ask<T: DeserializeOwned>(&self, action: &str, asked: Parameters) -> Result<Vec<T>> {
        let reply: Described<T> = self.api.call(Service::Balancers, action, asked).await?;
        Ok(reply.result.found.items)
    }

    /// Asks about a part that is known to exist.
    pub(super) async fn read<T: DeserializeOwned>(
        &self,
        action: &str,
        asked: Parameters,
    ) -> Result<Vec<T>> {
        once_settled(&TOO_NEW, || self.ask(action, asked.clone())).await
    }

    pub(super) async fn change(&self, action: &str, parameters: Parameters) -> Result<()> {
        once_settled(&TOO_NEW, || self.api.act(Service::Balancers, action, parameters.clone()))
            .await
    }

    /// `None` only if AWS itself says that nothing has the name.
    async fn find<T: DeserializeOwned>(
        &self,
        action: &str,
        arn_of: fn(&T) -> &String,
    ) -> Result<Option<Found<T>>> {
        let with_owner = async {
            let named: Vec<T> =
                self.ask(action, Parameters::of("Names.member.1", &self.name)).await?;
            let empty = || Fault::transient(format!("the reply to {action} is empty"));
            let part = named.into_iter().next().ok_or_else(empty)?;
            let by_arn = Parameters::of("ResourceArns.member.1", arn_of(&part));
            let described: Vec<TagDescription> = self.ask("DescribeTags", by_arn).await?;
            let mut pairs = described.iter().flat_map(|description| &description.tags.items);
            let is_own = pairs.any(|tag| tag.key == tags::OWNER && tag.value == self.owner_tag);
            Ok(Found { part, is_own })
        };
        match with_owner.await {
            Err(fault) if is_coded(&fault, &NOT_FOUND) => Ok(None),
            found => found.map(Some),
        }
    }

    pub(super) async fn find_balancer(&self) -> Result<Option<Found<Balancer>>> {
        self.find("DescribeLoadBalancers", |balancer: &Balancer| &balancer.load_balancer_arn).await
    }

    async fn find_target_group(&self) -> Result<Option<Found<TargetGroup>>> {
        self.find("DescribeTargetGroups", |group: &TargetGroup| &group.target_group_arn).await
    }

    fn own<T>(&self, found: Option<Found<T>>, kind: &str) -> Result<T> {
        let title = format!("{kind} {}", self.name);
        let found = found.ok_or_else(|| not_shown(&title))?;
        if found.is_own { Ok(found.part) } else { Err(tags::has_another_owner(&title)) }
    }

    /// Returns its DNS name.
    pub(super) async fn keep_balancer(
        &self,
        mut found: Option<Found<Balancer>>,
        setting: &Setting<'_>,
    ) -> Result<String> {
        let host = setting.wanted.host.as_ref();
        if found.is_none() {
            if host.is_none() {
                self.create_balancer(setting).await?;
            }
            found = once_shown(|| self.find_balancer()).await?;
        }
        let has_name = |host: &&String| {
            found.as_ref().is_some_and(|found| found.part.dns_name.eq_ignore_ascii_case(host))
        };
        if let Some(host) = host.filter(|host| !has_name(host)) {
            return Err(Fault::invalid(format!(
                "its load balancer {host} is gone, and AWS gives that name to no other; restore the cluster's backup under a new name"
            )));
        }
        let balancer = self.own(found, "load balancer")?;
        let by_arn = Parameters::of("LoadBalancerArn", &balancer.load_balancer_arn);
        self.keep_attributes("LoadBalancer", &by_arn, BALANCER_ATTRIBUTES).await?;
        let target_group = self.keep_target_group(setting).await?;
        self.keep_listener(by_arn, &target_group).await?;
        if host.is_none() {
            self.await_active().await?;
        }
        let in_use = self.keep_members(&target_group, setting).await?;
        self.keep_zones(&balancer, setting, &in_use).await?;
        self.await_registration(&target_group).await?;
        Ok(balancer.dns_name.to_ascii_lowercase())
    }

    async fn create_balancer(&self, setting: &Setting<'_>) -> Result<()> {
        let exposure = setting.wanted.exposure;
        let machines: Vec<&Subnet> = setting.subnets.iter().collect();
        let group = setting.groups.get(&Purpose::LoadBalancer).map(|group| &group.group_id);
        let parameters = Parameters::of("Name", &self.name)
            .with("Type", "network")
            .with(
                "Scheme",
                if exposure == Exposure::Public { "internet-facing" } else { "internal" },
            )
            .listing("Subnets.member", subnets::for_balancer(self.api, &machines, exposure).await?)
            // One that is made with no group can never be given one.
            .listing("SecurityGroups.member", group)
            .pairs("Tags.member", &setting.tags);
        done_if(&["DuplicateLoadBalancerName"], self.change("CreateLoadBalancer", parameters).await)
    }

    /// Its name goes into the cluster's certificates, so it is given out only once it works. Until
    /// then, one that has failed can be made afresh.
    async fn await_active(&self) -> Result<()> {
        let balancer = wait(|| async {
            let Some(found) = self.find_balancer().await? else { return Ok(None) };
            let balancer = self.own(Some(found), "load balancer")?;
            Ok((balancer.state.code != "provisioning").then_some(balancer))
        })
        .await?;
        if balancer.state.code != "failed" {
            return Ok(());
        }
        self.delete_balancer().await?;
        let reason = quote(&balancer.state.reason);
        let message = format!("AWS could not set up the load balancer: {reason}");
        Err(Fault::new(FaultKind::NoCapacity, message))
    }

    async fn keep_target_group(&self, setting: &Setting<'_>) -> Result<String> {
        let mut found = self.find_target_group().await?;
        if found.is_none() {
            // A member is dropped 20 seconds after it stops being ready, and taken 20 after it is.
            let parameters = Parameters::of("Name", &self.name)
                .with("Protocol", "TCP")
                .with("Port", Endpoint::PORT)
                .with("VpcId", setting.vpc_id)
                .with("TargetType", "instance")
                .with("HealthCheckProtocol", "HTTPS")
                .with("HealthCheckPath", "/readyz")
                .with("HealthCheckIntervalSeconds", 10)
                .with("HealthCheckTimeoutSeconds", 5)
                .with("HealthyThresholdCount", 2)
                .with("UnhealthyThresholdCount", 2)
                .pairs("Tags.member", &setting.tags);
            let created = self.change("CreateTargetGroup", parameters).await;
            done_if(&["DuplicateTargetGroupName"], created)?;
            found = once_shown(|| self.find_target_group()).await?;
        }
        let arn = self.own(found, "target group")?.target_group_arn;
        let by_arn = Parameters::of("TargetGroupArn", &arn);
        self.keep_attributes("TargetGroup", &by_arn, TARGET_GROUP_ATTRIBUTES).await?;
        Ok(arn)
    }

    /// `kind` is as the calls' names spell it.
    async fn keep_attributes(
        &self,
        kind: &str,
        by_arn: &Parameters,
        wanted: &[(&str, &str)],
    ) -> Result<()> {
        let present: Vec<Pair> =
            self.read(&format!("Describe{kind}Attributes"), by_arn.clone()).await?;
        let is_set = |(key, value): &(&str, &str)| {
            present.iter().any(|attribute| attribute.key == *key && attribute.value == *value)
        };
        if wanted.iter().all(is_set) {
            return Ok(());
        }
        let parameters = by_arn.clone().pairs("Attributes.member", wanted.iter().copied());
        self.change(&format!("Modify{kind}Attributes"), parameters).await
    }

    async fn keep_listener(&self, by_arn: Parameters, target_group: &str) -> Result<()> {
        let listeners: Vec<Listener> = self.read("DescribeListeners", by_arn.clone()).await?;
        if listeners.iter().any(|listener| listener.port.parse() == Ok(Endpoint::PORT)) {
            return Ok(());
        }
        let parameters = by_arn
            .with("Protocol", "TCP")
            .with("Port", Endpoint::PORT)
            .with("DefaultActions.member.1.Type", "forward")
            .with("DefaultActions.member.1.TargetGroupArn", target_group);
        done_if(&["DuplicateListener"], self.change("CreateListener", parameters).await)
    }

    /// A member gets no traffic unless the load balancer has a subnet in its zone. None is ever
    /// taken away, since that would cut its clients' connections.
    async fn keep_zones(
        &self,
        balancer: &Balancer,
        setting: &Setting<'_>,
        of_members: &[Subnet],
    ) -> Result<()> {
        let served = &balancer.availability_zones.items;
        let mut zones: Vec<&String> = served.iter().map(|zone| &zone.zone_name).collect();
        let mut unserved = Vec::new();
        for subnet in setting.subnets.iter().chain(of_members) {
            if !zones.contains(&&subnet.availability_zone) {
                zones.push(&subnet.availability_zone);
                unserved.push(subnet);
            }
        }
        if unserved.is_empty() {
            return Ok(());
        }
        let added = subnets::for_balancer(self.api, &unserved, setting.wanted.exposure).await?;
        let all = served.iter().map(|zone| &zone.subnet_id).chain(&added);
        let parameters = Parameters::of("LoadBalancerArn", &balancer.load_balancer_arn);
        self.change("SetSubnets", parameters.listing("Subnets.member", all)).await
    }

    /// Its listener goes with it, and holds on to the target group for a while.
    pub(super) async fn delete_balancer(&self) -> Result<()> {
        for (kind, arn) in self.own_arns().await? {
            let (action, by_arn) =
                (format!("Delete{kind}"), Parameters::of(&format!("{kind}Arn"), arn));
            let delete = || self.api.act(Service::Balancers, &action, by_arn.clone());
            done_if(&NOT_FOUND, once_settled(&["ResourceInUse"], delete).await)?;
        }
        Ok(())
    }

    pub(super) async fn retag_balancer(&self, text: &str) -> Result<()> {
        for (_, arn) in self.own_arns().await? {
            let by_arn = Parameters::of("ResourceArns.member.1", arn);
            self.change("AddTags", by_arn.pairs("Tags.member", [(tags::OWNER, text)])).await?;
        }
        Ok(())
    }

    /// Those of the load balancer and then the target group, each with its kind.
    async fn own_arns(&self) -> Result<Vec<(&'static str, String)>> {
        let balancer = self.find_balancer().await?.filter(|found| found.is_own);
        let group = self.find_target_group().await?.filter(|found| found.is_own);
        let balancer = balancer.map(|found| ("LoadBalancer", found.part.load_balancer_arn));
        let group = group.map(|found| ("TargetGroup", found.part.target_group_arn));
        Ok(balancer.into_iter().chain(group).collect())
    }
}
