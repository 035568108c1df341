//! A cluster's security groups, and the network load balancer of its control plane.

mod groups;
mod load_balancer;
mod members;
mod messages;
#[cfg(test)]
mod mock;
mod parts;
mod purpose;
mod rules;
mod settling;
mod subnets;
#[cfg(test)]
mod tests;

use stockman_api::{Fault, FaultKind, Infrastructure};

use super::{messages::SecurityGroup, spec::Spec};
use crate::{Result, cloud::every_zones_spec};
pub use parts::Parts;
use purpose::Purpose;

impl Parts<'_> {
    pub async fn keep(&self, wanted: &Infrastructure) -> Result<Option<String>> {
        let specs: Vec<Spec> = every_zones_spec(wanted)?;
        let subnets = subnets::of_machines(self.api, &specs).await?;
        let Some((spec, first)) = specs.first().zip(subnets.first()) else {
            return Err(Fault::invalid("its Site has no zone"));
        };

        let mut purposes = Vec::new();
        if wanted.firewall.is_some() {
            purposes.extend([Purpose::ControlPlane, Purpose::Workers]);
        }
        let mut found = Ok(None);
        if wanted.load_balancer.is_some() {
            // Its group is made only for an account that may see load balancers. `delete` counts on that.
            found = self.find_balancer().await;
            if let Err(fault) = found.as_ref()
                && fault.kind == FaultKind::Denied
            {
                return Err(fault.clone());
            }
            purposes.extend([Purpose::ControlPlane, Purpose::LoadBalancer]);
        }
        let groups = self.keep_groups(&purposes, spec, &first.vpc_id).await?;
        rules::keep(self.api, &groups, wanted).await?;
        if wanted.firewall.is_none()
            && let Some(group) = groups.get(&Purpose::ControlPlane)
        {
            rules::close_egress(self.api, group).await?;
        }

        let Some(balancer) = &wanted.load_balancer else { return Ok(None) };
        let setting = load_balancer::Setting {
            wanted: balancer,
            subnets: &subnets,
            vpc_id: &first.vpc_id,
            groups: &groups,
            has_firewall: wanted.firewall.is_some(),
            tags: self.tags(spec, &self.name),
        };
        self.keep_balancer(found?, &setting).await.map(Some)
    }

    pub async fn delete(&self) -> Result<()> {
        let groups = self.own_groups().await?;
        if self.may_have_balancer(&groups).await {
            self.delete_balancer().await?;
        }
        self.delete_groups(&groups).await
    }

    pub async fn release(&self, released_tag: &str) -> Result<()> {
        let groups = self.own_groups().await?;
        if self.may_have_balancer(&groups).await {
            self.retag_balancer(released_tag).await?;
        }
        self.retag_groups(&groups, released_tag).await
    }

    /// An account that only has firewalls made needs no right to see load balancers.
    async fn may_have_balancer(&self, groups: &[SecurityGroup]) -> bool {
        let name = self.group_name(Purpose::LoadBalancer);
        groups.iter().any(|group| group.group_name == name)
            || !self.find_balancer().await.is_err_and(|fault| fault.kind == FaultKind::Denied)
    }
}
