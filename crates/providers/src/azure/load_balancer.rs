//! A control plane's load balancer, of the Standard SKU.
//!
//! Its backend pool holds addresses. So one request changes the members, and no interface is
//! written, which the cloud controller does too.

use serde_json::{Value, json};
use stockman_api::{Endpoint, Exposure, Fault, LoadBalancer, LoadBalancerMember};

use super::{
    api::Condition,
    ids::{Id, VIRTUAL_MACHINE, is_name, last_segment},
    infrastructure::{Reconciliation, includes, is_sound},
    inventory::ADDRESS,
    replies::{Resource, VirtualMachine, items, text},
    requests,
};
use crate::{Result, cloud::json::without_nulls};

/// Of its frontend, its pool, its probe and its rule.
const NAME: &str = "stockman-api";
/// A watch can be quiet for far longer than the 4 minutes after which Azure would drop it.
const IDLE_MINUTES: u32 = 30;
const FRONTENDS: &str = "frontendIPConfigurations";
const POOLS: &str = "backendAddressPools";

fn own_entry<'a>(properties: &'a Value, list: &str) -> Option<&'a Value> {
    items(&properties[list]).iter().find(|entry| entry["name"] == NAME)
}

/// Fails unless the load balancer has the address that is in the cluster's certificates.
fn ensure_same_host(address: &str, wanted: &LoadBalancer) -> Result<String> {
    match &wanted.host {
        _ if address.is_empty() => Err(Fault::transient("its load balancer shows no address yet")),
        Some(host) if host != address => Err(Fault::invalid(format!(
            "its load balancer has the address {address}, and its certificates name {host}; restore that"
        ))),
        _ => Ok(address.to_owned()),
    }
}

impl Reconciliation<'_> {
    pub async fn load_balancer(&self, wanted: &LoadBalancer) -> Result<String> {
        let public_address = match wanted.exposure {
            Exposure::Public => Some(self.public_address(wanted).await?),
            Exposure::Internal => None,
        };
        let balancer = self.balancer(wanted).await?;
        self.members(&balancer, wanted).await?;
        let frontend = own_entry(&balancer.properties, FRONTENDS).unwrap_or(&Value::Null);
        let private_address = text(&frontend["properties"]["privateIPAddress"]);
        ensure_same_host(public_address.as_deref().unwrap_or(private_address), wanted)
    }

    async fn public_address(&self, wanted: &LoadBalancer) -> Result<String> {
        let id = &self.parts.public_address;
        let mut present = self.own(id).await?;
        if let (None, Some(host)) = (&present, &wanted.host) {
            return Err(Fault::invalid(format!(
                "its public IP address {} is gone, and Azure cannot give {host} again",
                id.name()
            )));
        }
        if !is_sound(present.as_ref()) {
            let zones = self.cloud.zones().await?;
            let body = requests::public_address(&self.cloud.region, &zones, &self.tags);
            self.put(id, body, present.as_ref()).await?;
            present = self.own(id).await?;
        }
        let address = present.as_ref().map_or("", |found| text(&found.properties["ipAddress"]));
        ensure_same_host(address, wanted)
    }

    async fn new_frontend(&self, wanted: &LoadBalancer) -> Result<Value> {
        if wanted.exposure == Exposure::Public {
            let properties = json!({ "publicIPAddress": self.parts.public_address.reference() });
            return Ok(json!({ "name": NAME, "properties": properties }));
        }
        let zones = self.cloud.zones().await?;
        // A dynamic address stays for as long as the load balancer does.
        let allocation = if wanted.host.is_some() { "Static" } else { "Dynamic" };
        Ok(without_nulls(json!({
            "name": NAME,
            "zones": (!zones.is_empty()).then_some(zones),
            "properties": {
                "subnet": self.network.subnet.reference(),
                "privateIPAllocationMethod": allocation,
                "privateIPAddress": wanted.host,
            },
        })))
    }

    /// Makes or mends all but the members, and returns it as it then is.
    async fn balancer(&self, wanted: &LoadBalancer) -> Result<Resource> {
        let id = &self.parts.load_balancer;
        let present = self.own(id).await?;
        let mut properties = present.as_ref().map_or(json!({}), |found| found.properties.clone());
        let own = |list: &str| id.child(list).child(NAME).reference();
        let probe = json!({
            "protocol": "Https",
            "port": Endpoint::PORT,
            "requestPath": "/readyz",
            "intervalInSeconds": 5,
            "probeThreshold": 2,
        });
        let rule = json!({
            "protocol": "Tcp",
            "frontendPort": Endpoint::PORT,
            "backendPort": Endpoint::PORT,
            "frontendIPConfiguration": own(FRONTENDS),
            "backendAddressPool": own(POOLS),
            "probe": own("probes"),
            "enableFloatingIP": false,
            "enableTcpReset": true,
            "idleTimeoutInMinutes": IDLE_MINUTES,
        });
        let mut entries = vec![
            (POOLS, json!({ "name": NAME })),
            ("probes", json!({ "name": NAME, "properties": probe })),
            ("loadBalancingRules", json!({ "name": NAME, "properties": rule })),
        ];
        // One that exists is not touched, since it could lose its address.
        if own_entry(&properties, FRONTENDS).is_none() {
            entries.push((FRONTENDS, self.new_frontend(wanted).await?));
        }
        entries.retain(|(list, entry)| {
            !own_entry(&properties, list).is_some_and(|present| includes(present, entry))
        });
        let present = match present {
            Some(present) if entries.is_empty() && is_sound(Some(&present)) => return Ok(present),
            other => other,
        };
        for (list, entry) in entries {
            let others = items(&properties[list]).iter().filter(|other| other["name"] != NAME);
            properties[list] = others.cloned().chain([entry]).collect();
        }
        let body = json!({ "sku": { "name": "Standard" }, "properties": properties });
        self.put(id, body, present.as_ref()).await?;
        self.own(id).await?.ok_or_else(|| Fault::transient("its load balancer does not show yet"))
    }

    /// One that is not found by its name may be out of sight, or in another resource group.
    async fn exists(&self, name: &str, member: &LoadBalancerMember) -> Result<bool> {
        let cloud = self.cloud;
        if cloud.api.get::<VirtualMachine>(&cloud.id(VIRTUAL_MACHINE, name), &[]).await?.is_some() {
            return Ok(true);
        }
        let everywhere = Id::collection(&cloud.subscription, VIRTUAL_MACHINE);
        let listed: Vec<VirtualMachine> = cloud.api.list(&everywhere, &[]).await?;
        let address = member.address.to_string();
        Ok(listed.iter().any(|server| {
            server.name.eq_ignore_ascii_case(name) && server.tags.get(ADDRESS) == Some(&address)
        }))
    }

    async fn members(&self, balancer: &Resource, wanted: &LoadBalancer) -> Result<()> {
        let mut addresses = Vec::new();
        for member in &wanted.members {
            // The address of a machine that is gone may be a stranger's by now.
            let name = last_segment(member.provider_id.as_str());
            if is_name(name) && self.exists(name, member).await? {
                let network = self.network.id.reference();
                let properties = json!({ "ipAddress": member.address, "virtualNetwork": network });
                addresses.push(json!({ "name": name, "properties": properties }));
            }
        }
        let pool = json!({ "properties": { "loadBalancerBackendAddresses": addresses } });
        if own_entry(&balancer.properties, POOLS).is_some_and(|present| includes(present, &pool)) {
            return Ok(());
        }
        let id = self.parts.load_balancer.child(POOLS).child(NAME);
        Ok(self.cloud.api.put(&id, &pool, Condition::Always).await?)
    }
}
