//! Keeps a cluster's firewall rules and its load balancer, in the order in which they need each other.

use stockman_api::{Fault, Infrastructure};

use super::{checks, firewall, parts::Parts, spec::Spec};
use crate::{Result, cloud::first_zones_spec};

impl Parts<'_> {
    pub async fn keep(&self, wanted: &Infrastructure) -> Result<Option<String>> {
        // A subnetwork spans its region, so every zone's spec names the same.
        let spec: Spec = first_zones_spec(wanted)?;
        checks::spec("providerSpec", &spec)
            .map_err(|problem| Fault::invalid(problem.to_string()))?;
        let place = self.gcp.attachment(spec.network_interfaces.first()).await?;

        let mut rules = wanted
            .firewall
            .as_deref()
            .map(|rules| firewall::for_machines(self, rules))
            .unwrap_or_default();
        let Some(balancer) = &wanted.load_balancer else {
            return self.keep_rules(&place.network, rules).await.map(|()| None);
        };
        let address = self.keep_address(balancer, &place).await?;
        rules.push(firewall::for_balancer(self, balancer, address));
        self.keep_rules(&place.network, rules).await?;
        self.keep_balancer(balancer, &place, address).await?;
        Ok(Some(address.to_string()))
    }
}
