//! Tags a server that OpenShift made, and the ports that it made for it.

use std::net::Ipv4Addr;

use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{OwnerTags, StringMap, native::openstack::is_uuid};

use super::{
    OpenStack, SCHEME,
    api::{Service::*, items, query, text},
    owned_resources::{ADDRESS, machine_tag},
};
use crate::{Result, RunMode, cloud::tags};

impl OpenStack {
    pub(super) async fn adopt(
        &self,
        provider_id: &str,
        owner: &OwnerTags,
        mode: RunMode,
    ) -> Result<String> {
        let absent = || tags::no_such_server(provider_id);
        let id = provider_id.strip_prefix(SCHEME).filter(|id| is_uuid(id)).ok_or_else(absent)?;
        let path = format!("servers/{id}");
        let server = self.get(Nova, &path).await?.ok_or_else(absent)?["server"].take();
        let present = StringMap::deserialize(&server["metadata"]).unwrap_or_default();
        let mut metadata = self.tagger.adopting(provider_id, &present, owner)?;

        let mut ports = self.find(Neutron, "ports", "ports", query([("device_id", id)])).await?;
        ports.sort_by_key(|port| text(port, "created_at").to_owned());
        let address: Ipv4Addr = (ports.iter().flat_map(|port| items(&port["fixed_ips"])))
            .find_map(|own| text(own, "ip_address").parse().ok())
            .ok_or_else(absent)?;
        metadata.insert(ADDRESS.to_owned(), address.to_string());
        // Any other was attached by hand, and outlives the server.
        ports.retain(|port| text(port, "name").starts_with(&format!("{}-", owner.machine.name)));

        if mode == RunMode::Apply {
            let with = |tags: &Value, own: String| {
                let others = items(tags).filter(|other| **other != own).cloned();
                json!({ "tags": others.chain([json!(own)]).collect::<Value>() })
            };
            for port in &ports {
                let all = with(&port["tags"], self.tagger.text(owner));
                self.put(Neutron, &format!("ports/{}/tags", text(port, "id")), all).await?;
            }
            self.put(
                Nova,
                &format!("{path}/tags"),
                with(&server["tags"], machine_tag(&owner.machine)),
            )
            .await?;
            // Last, since with this it counts as taken over.
            self.post(Nova, &format!("{path}/metadata"), json!({ "metadata": metadata })).await?;
        }
        Ok(format!("server {} at {address} with {} ports", text(&server, "name"), ports.len()))
    }
}
