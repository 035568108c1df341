//! What each security group admits.

use std::collections::BTreeSet;

use stockman_api::{Cidr, Endpoint, Infrastructure, Ports, Protocol, TrafficSource};

use super::{
    purpose::{Groups, Purpose},
    settling::{done_if, once_settled},
};
use crate::{
    Result,
    aws::{
        api::{Api, GROUP_NOT_FOUND, Service},
        messages::SecurityGroup,
        parameters::Parameters,
    },
};

/// The description of each rule that Stockman makes. It removes no rule that has another.
const MARK: &str = "Kept by Stockman";
const EVERY_PROTOCOL: &str = "-1";

/// One source of one permission, which is what EC2 counts and compares as a rule.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    protocol: String,
    ports: Option<(i32, i32)>,
    from: Peer,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Peer {
    Range(String),
    Group(String),
}

impl Peer {
    /// EC2 stores a range by its first address.
    fn range(range: Cidr) -> Self {
        Self::Range(range.trunc().to_string())
    }
}

impl Rule {
    fn new(ports: Option<Ports>, from: Peer) -> Self {
        let protocol = match ports.map(|ports| ports.protocol) {
            None => EVERY_PROTOCOL,
            Some(Protocol::Tcp) => "tcp",
            Some(Protocol::Udp) => "udp",
        };
        let ports = ports.map(|ports| (ports.first.into(), ports.last.into()));
        Self { protocol: protocol.to_owned(), ports, from }
    }

    fn parameters(&self, group: &SecurityGroup, description: Option<&str>) -> Parameters {
        let (list, field, source) = match &self.from {
            Peer::Range(range) => ("IpRanges", "CidrIp", range),
            Peer::Group(id) => ("Groups", "GroupId", id),
        };
        Parameters::of("GroupId", &group.group_id)
            .with("IpPermissions.1.IpProtocol", &self.protocol)
            .with_some("IpPermissions.1.FromPort", self.ports.map(|(first, _)| first))
            .with_some("IpPermissions.1.ToPort", self.ports.map(|(_, last)| last))
            .with(format!("IpPermissions.1.{list}.1.{field}"), source)
            .with_some(format!("IpPermissions.1.{list}.1.Description"), description)
    }

    async fn authorize(&self, api: &Api, group: &SecurityGroup) -> Result<()> {
        let action = "AuthorizeSecurityGroupIngress";
        let call = || api.act(Service::Ec2, action, self.parameters(group, Some(MARK)));
        done_if(&["InvalidPermission.Duplicate"], once_settled(&[GROUP_NOT_FOUND], call).await)
    }

    async fn revoke(&self, api: &Api, group: &SecurityGroup) -> Result<()> {
        let action = "RevokeSecurityGroupIngress";
        let revoked = api.act(Service::Ec2, action, self.parameters(group, None)).await;
        done_if(&["InvalidPermission.NotFound", GROUP_NOT_FOUND], revoked)
    }
}

/// Each of a group's rules for IPv4 and for groups, with its description.
fn present(group: &SecurityGroup) -> Vec<(Rule, &str)> {
    let mut rules = Vec::new();
    for permission in &group.ip_permissions.items {
        let protocol = &permission.ip_protocol;
        let ports = permission.from_port.zip(permission.to_port);
        let ports = ports.filter(|_| protocol != EVERY_PROTOCOL);
        for source in permission.ip_ranges.items.iter().chain(&permission.groups.items) {
            let from = match source.cidr_ip.as_str() {
                "" => Peer::Group(source.group_id.clone()),
                range => Peer::Range(range.to_owned()),
            };
            rules.push((Rule { protocol: protocol.clone(), ports, from }, &*source.description));
        }
    }
    rules
}

fn wanted_in(purpose: Purpose, groups: &Groups, wanted: &Infrastructure) -> BTreeSet<Rule> {
    let peers = |purposes: &[Purpose]| -> Vec<Peer> {
        let made = purposes.iter().filter_map(|purpose| groups.get(purpose));
        made.map(|group| Peer::Group(group.group_id.clone())).collect()
    };
    let machines = peers(&[Purpose::ControlPlane, Purpose::Workers]);
    let mut rules = BTreeSet::new();
    for rule in wanted.firewall.iter().flatten().filter(|rule| Purpose::of(rule.to) == purpose) {
        let sources = match rule.from {
            TrafficSource::Cluster => machines.clone(),
            TrafficSource::Range(range) => vec![Peer::range(range)],
        };
        rules.extend(sources.into_iter().map(|from| Rule::new(rule.ports, from)));
    }
    let Some(balancer) = &wanted.load_balancer else { return rules };
    let to_api_server = match purpose {
        // The members see only the load balancer's own addresses, so it has to filter its clients.
        Purpose::LoadBalancer => {
            balancer.clients.iter().copied().map(Peer::range).chain(machines).collect()
        }
        Purpose::ControlPlane => peers(&[Purpose::LoadBalancer]),
        Purpose::Workers => Vec::new(),
    };
    let port = Some(Ports::tcp(Endpoint::PORT, Endpoint::PORT));
    rules.extend(to_api_server.into_iter().map(|from| Rule::new(port, from)));
    rules
}

/// It adds before it removes, so that a client whose range has changed is never shut out. What has
/// to go goes even if something cannot be added, as in a group that is full.
pub async fn keep(api: &Api, groups: &Groups, infrastructure: &Infrastructure) -> Result<()> {
    let mut outcome = Ok(());
    for (purpose, group) in groups {
        let (wanted, present) = (wanted_in(*purpose, groups, infrastructure), present(group));
        let mut added = Ok(());
        for rule in &wanted {
            if added.is_ok() && present.iter().all(|(other, _)| other != rule) {
                added = rule.authorize(api, group).await;
            }
        }
        if added.as_ref().is_err_and(|fault| !crate::faults::is_lasting(fault)) {
            return added;
        }
        outcome = outcome.and(added);
        for (rule, description) in &present {
            if *description == MARK && !wanted.contains(rule) {
                rule.revoke(api, group).await?;
            }
        }
    }
    outcome
}

/// A new group lets everything out. An instance's groups add up, so that would undo the limits of
/// the user's own. Replies need no rule.
pub async fn close_egress(api: &Api, group: &SecurityGroup) -> Result<()> {
    let mut open = group.ip_permissions_egress.items.iter();
    if open.all(|permission| permission.ip_protocol != EVERY_PROTOCOL) {
        return Ok(());
    }
    for (field, range) in [("IpRanges.1.CidrIp", "0.0.0.0/0"), ("Ipv6Ranges.1.CidrIpv6", "::/0")] {
        let rule = Parameters::of("GroupId", &group.group_id)
            .with("IpPermissions.1.IpProtocol", EVERY_PROTOCOL)
            .with(format!("IpPermissions.1.{field}"), range);
        let revoke = || api.act(Service::Ec2, "RevokeSecurityGroupEgress", rule.clone());
        done_if(&["InvalidPermission.NotFound"], once_settled(&[GROUP_NOT_FOUND], revoke).await)?;
    }
    Ok(())
}

/// EC2 deletes no group while another one's rule names it.
pub async fn revoke_among(api: &Api, groups: &[SecurityGroup]) -> Result<()> {
    for group in groups {
        for (rule, _) in present(group) {
            let Peer::Group(named) = &rule.from else { continue };
            if *named != group.group_id && groups.iter().any(|other| other.group_id == *named) {
                rule.revoke(api, group).await?;
            }
        }
    }
    Ok(())
}
