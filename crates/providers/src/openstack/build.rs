//! Makes a server, after its ports and volumes. Each step first looks for what an earlier try made.

use std::net::Ipv4Addr;

use base64::prelude::*;
use serde_json::{Value, json};
use stockman_api::{Fault, FaultKind, Instance, Power, native::openstack::Spec};

use super::{
    OpenStack,
    api::{Service::*, items, query, text},
    blueprint::{Blueprint, PlannedPort},
    owned_resources::{ADDRESS, OwnedResources, machine_tag},
};
use crate::{
    Order, Result,
    cloud::{boot, http::quote, tags, wait},
};

impl OpenStack {
    pub(super) async fn build(
        &self,
        spec: &Spec,
        order: &Order,
        held: &OwnedResources,
    ) -> Result<Instance> {
        if let Some((_, server)) = held.servers.first() {
            return self.await_server(text(server, "id")).await;
        }
        let (blueprint, name) = (self.blueprint(spec).await?, &order.owner.machine.name);
        let mut ports = Vec::new();
        for planned in &blueprint.ports {
            ports.push(self.port(planned, order, held).await?);
        }
        let (primary, address) = primary(&ports, &spec.primary_subnet)?;
        if !spec.floating_ip.is_empty() {
            self.float(&spec.floating_ip, primary, address, order).await?;
        }
        let mut metadata = spec.server_metadata.clone();
        metadata.extend(self.tagger.pairs(&order.owner));
        metadata.insert(ADDRESS.to_owned(), address.to_string());
        let mut server = json!({
            "name": name,
            "flavorRef": blueprint.flavor,
            "imageRef": if spec.root_volume.is_some() { "" } else { &blueprint.image },
            "networks": ports.iter().map(|port| json!({ "port": port["id"] })).collect::<Value>(),
            "block_device_mapping_v2": self.disks(spec, &blueprint, order, held).await?,
            "metadata": metadata,
            "tags": distinct(spec.tags.iter().cloned().chain([machine_tag(&order.owner.machine)])),
            "config_drive": spec.config_drive,
            "user_data": BASE64_STANDARD.encode(boot::user_data(&order.user_data)),
        });
        for (field, value) in
            [("availability_zone", &spec.availability_zone), ("key_name", &spec.key_name)]
        {
            if !value.is_empty() {
                server[field] = json!(value);
            }
        }
        let mut request = json!({ "server": server });
        if let Some(group) = self.ensure_server_group(spec, blueprint.server_group).await? {
            request["os:scheduler_hints"] = json!({ "group": group });
        }
        self.await_server(text(&self.post(Nova, "servers", request).await?["server"], "id")).await
    }

    async fn await_server(&self, id: &str) -> Result<Instance> {
        wait(|| async {
            let reply = self.get(Nova, &format!("servers/{id}")).await?.unwrap_or_default();
            let server = &reply["server"];
            let instance = self
                .instance(server)
                .ok_or(Fault::transient("the server vanished as it was built"))?;
            match (instance.power, text(server, "status"), text(&server["fault"], "message")) {
                (Power::Unfinished, "ERROR", said) if said.starts_with("No valid host") => {
                    Err(Fault::new(
                        FaultKind::ZoneFull,
                        "Nova: No valid host was found; the zone has no room for this flavor",
                    ))
                }
                // Another host may do better.
                (Power::Unfinished, "ERROR", said) => {
                    Err(Fault::new(FaultKind::ZoneFull, format!("Nova: {}", quote(said))))
                }
                (Power::Unfinished, ..) => Ok(None),
                _ => Ok(Some(instance)),
            }
        })
        .await
    }

    async fn ensure_server_group(
        &self,
        spec: &Spec,
        found: Option<String>,
    ) -> Result<Option<String>> {
        if found.is_some() || spec.server_group_name.is_empty() {
            return Ok(found);
        }
        // Machines are made side by side, and two groups of one name would fail them all.
        let _one_at_a_time = self.grouping.lock().await;
        if let Some(found) = self.server_group(spec).await? {
            return Ok(Some(found));
        }
        let group = json!({ "server_group": { "name": spec.server_group_name, "policy": "soft-anti-affinity" } });
        Ok(Some(
            text(&self.post(Nova, "os-server-groups", group).await?["server_group"], "id")
                .to_owned(),
        ))
    }

    async fn port(
        &self,
        planned: &PlannedPort,
        order: &Order,
        held: &OwnedResources,
    ) -> Result<Value> {
        let (name, owner) = (
            format!("{}-{}", order.owner.machine.name, planned.suffix),
            self.tagger.text(&order.owner),
        );
        let port = match held.ports.iter().find(|(_, port)| port["name"] == name) {
            Some((_, port)) => port.clone(),
            None => {
                let mut body = planned.body.clone();
                (body["name"], body["description"]) = (json!(name), json!(owner));
                if let Some(endpoint) = order.endpoint.filter(|_| planned.allows_endpoint) {
                    body["allowed_address_pairs"] = json!([{ "ip_address": endpoint }]);
                }
                self.post(Neutron, "ports", json!({ "port": body })).await?["port"].take()
            }
        };
        let (path, own_tags) =
            (format!("ports/{}", text(&port, "id")), distinct(planned.tags.iter().cloned()));
        let all_tags = distinct(own_tags.iter().cloned().chain([owner]));
        self.put(Neutron, &format!("{path}/tags"), json!({ "tags": all_tags })).await?;
        self.put(Neutron, &path, json!({ "port": { "description": planned.description } })).await?;
        if planned.trunk {
            let trunk = match port["trunk_details"]["trunk_id"].as_str() {
                Some(id) => id.to_owned(),
                None => {
                    let body = json!({ "trunk": { "name": name, "port_id": port["id"] } });
                    text(&self.post(Neutron, "trunks", body).await?["trunk"], "id").to_owned()
                }
            };
            self.put(Neutron, &format!("trunks/{trunk}/tags"), json!({ "tags": own_tags })).await?;
        }
        Ok(port)
    }

    /// One that the project has is used, and stays. One that is made here goes with its port.
    async fn float(
        &self,
        wanted: &str,
        port: &Value,
        fixed: Ipv4Addr,
        order: &Order,
    ) -> Result<()> {
        let by = query([("floating_ip_address", wanted)]);
        let mut body = json!({ "port_id": port["id"], "fixed_ip_address": fixed });
        match self.find(Neutron, "floatingips", "floatingips", by).await?.first() {
            Some(own) if own["port_id"] == port["id"] => Ok(()),
            Some(own) if own["port_id"].is_null() => {
                self.put(
                    Neutron,
                    &format!("floatingips/{}", text(own, "id")),
                    json!({ "floatingip": body }),
                )
                .await
            }
            Some(_) => Err(Fault::new(
                FaultKind::Quota,
                format!("floating IP {wanted} is in use; free it, or name another"),
            )),
            None => {
                let outside = self
                    .find(Neutron, "networks", "networks", query([("router:external", "true")]))
                    .await?;
                let network = crate::cloud::only(
                    outside,
                    "one external network to allocate the floating IP from",
                )?;
                body["floating_network_id"] = network["id"].clone();
                (body["floating_ip_address"], body["description"]) =
                    (json!(wanted), json!(self.tagger.text(&order.owner)));
                self.post(Neutron, "floatingips", json!({ "floatingip": body })).await.map(drop)
            }
        }
    }

    async fn disks(
        &self,
        spec: &Spec,
        blueprint: &Blueprint,
        order: &Order,
        held: &OwnedResources,
    ) -> Result<Value> {
        let volume = async |name: &str, size: u32, kind: &str, zone: &str, image: &str| {
            let zone = if zone.is_empty() { &spec.availability_zone } else { zone };
            let mut body =
                json!({ "name": format!("{}-{name}", order.owner.machine.name), "size": size });
            body["metadata"] = json!({ tags::OWNER: self.tagger.text(&order.owner) });
            for (field, value) in
                [("volume_type", kind), ("availability_zone", zone), ("imageRef", image)]
            {
                if !value.is_empty() {
                    body[field] = json!(value);
                }
            }
            let id = self.volume(body, held).await?;
            Ok(json!({ "source_type": "volume", "destination_type": "volume", "uuid": id }))
        };
        let mut root = match &spec.root_volume {
            Some(own) => {
                volume(
                    "root",
                    own.disk_size,
                    &own.volume_type,
                    &own.availability_zone,
                    &blueprint.image,
                )
                .await?
            }
            None => {
                json!({ "source_type": "image", "destination_type": "local", "uuid": blueprint.image })
            }
        };
        (root["boot_index"], root["delete_on_termination"]) = (json!(0), json!(true));
        let mut disks = vec![root];
        for own in &spec.additional_block_devices {
            let place = &own.storage.volume;
            let mut disk = match own.storage.r#type.as_str() {
                "Volume" => {
                    volume(&own.name, own.size_gib, &place.r#type, &place.availability_zone, "")
                        .await?
                }
                _ => {
                    json!({ "source_type": "blank", "destination_type": "local", "volume_size": own.size_gib })
                }
            };
            (disk["boot_index"], disk["delete_on_termination"], disk["tag"]) =
                (json!(-1), json!(true), json!(own.name));
            disks.push(disk);
        }
        Ok(json!(disks))
    }

    /// Its id, once it can be attached.
    async fn volume(&self, body: Value, held: &OwnedResources) -> Result<String> {
        let id = match held
            .volumes
            .iter()
            .find(|(_, own)| own["name"] == body["name"] && own["status"] != "deleting")
        {
            Some((_, own)) => text(own, "id").to_owned(),
            None => text(
                &self.post(Cinder, "volumes", json!({ "volume": body })).await?["volume"],
                "id",
            )
            .to_owned(),
        };
        wait(|| async {
            let reply = self.get(Cinder, &format!("volumes/{id}")).await?.unwrap_or_default();
            match text(&reply["volume"], "status") {
                "creating" | "downloading" => Ok(None),
                "available" => Ok(Some(id.clone())),
                "error" => Err(Fault::new(
                    FaultKind::ZoneFull,
                    "Cinder cannot make the volume in this zone",
                )),
                other => Err(Fault::transient(format!("the volume is {other:?}"))),
            }
        })
        .await
    }
}

fn distinct(tags: impl Iterator<Item = String>) -> std::collections::BTreeSet<String> {
    tags.collect()
}

/// The machine's address, and its port: in that subnet if there is one, or else the first.
fn primary<'p>(ports: &'p [Value], subnet: &str) -> Result<(&'p Value, Ipv4Addr)> {
    let all = ports.iter().flat_map(|port| items(&port["fixed_ips"]).map(move |own| (port, own)));
    let usable = all.filter_map(|(port, own)| {
        Some((own["subnet_id"] != subnet, port, text(own, "ip_address").parse().ok()?))
    });
    let best = usable.min_by_key(|(is_other, ..)| *is_other);
    best.map(|(_, port, address)| (port, address))
        .ok_or(Fault::invalid("none of its ports has an IPv4 address; give it such a subnet"))
}
