//! A cluster's security groups in Neutron, and its control plane's load balancer in Octavia.

mod backends;
mod floating_ip;
mod listener;
mod load_balancer;
#[cfg(test)]
mod load_balancer_tests;
mod octavia;
mod parts;
mod pending;
mod security_groups;
#[cfg(test)]
mod security_groups_tests;
mod security_rules;

use stockman_api::Infrastructure;

use self::backends::Backends;
pub use self::parts::Parts;
use super::{
    replies::{FloatingIp, SecurityGroup},
    spec::Spec,
};
use crate::{Result, cloud::first_zones_spec};

impl Parts<'_> {
    /// The firewall comes first. It is then kept even if Octavia fails, and admits the load balancer
    /// before a member is checked.
    pub async fn keep(&self, wanted: &Infrastructure) -> Result<Option<String>> {
        let spec: Spec = first_zones_spec(wanted)?;
        let balancing = match &wanted.load_balancer {
            Some(balancer) => Some((balancer, Backends::find(self.api, &spec, balancer).await?)),
            None => None,
        };
        if let Some(rules) = &wanted.firewall {
            let mut rules = rules.clone();
            if let Some((_, backends)) = &balancing {
                rules.extend(backends.firewall_rules());
            }
            self.keep_firewall(&rules, &spec.tags).await?;
        }
        let Some((balancer, backends)) = balancing else { return Ok(None) };
        let host = self.keep_load_balancer(balancer, &backends, &spec.tags).await?;
        Ok(Some(host.to_string()))
    }

    /// A service that fails does not keep the other's parts from being deleted.
    pub async fn delete(&self) -> Result<()> {
        let groups = self.delete_in_neutron::<SecurityGroup>().await;
        let addresses = self.delete_in_neutron::<FloatingIp>().await;
        let balancers = self.delete_load_balancers().await;
        groups.and(addresses).and(balancers)
    }

    /// Octavia is the likeliest to refuse, and then nothing has been given up yet.
    pub async fn release(&self) -> Result<()> {
        self.release_load_balancers().await?;
        self.release_in_neutron::<FloatingIp>().await?;
        self.release_in_neutron::<SecurityGroup>().await
    }
}
