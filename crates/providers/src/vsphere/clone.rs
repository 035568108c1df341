//! Finds what a spec names, and says how the clone differs from its template.

use serde_json::{Value, json};
use stockman_api::{Fault, validation::suggest};
use xml::escape::escape_str_attribute;

use super::spec::{Device, Spec};
use super::{
    data_disks,
    devices::{DEVICES, cards, first_disk, kind},
    groups::Group,
    session::VSphere,
    soap::{Managed, Object, SCHEMA_TYPE},
};
use crate::cloud::xml::{Element, Paths, leaf};
use crate::{Result, cloud::only};

pub struct ClonePlan {
    pub template: Managed,
    pub folder: Managed,
    /// The content of the clone's `location`.
    pub location: String,
    /// What a linked clone is made from.
    pub snapshot: Option<Managed>,
    /// The changes of devices that add its data disks.
    pub data_disks: String,
    pub group: Option<Group>,
    /// The content of each network card's `backing`, with its type.
    backings: Vec<(&'static str, String)>,
}

impl VSphere {
    /// By its inventory path, or else by its name below `root`. With no name, there must be only one.
    async fn locate(&self, root: &Managed, kind: &str, given: &str) -> Result<Managed> {
        if given.starts_with('/') {
            let path = leaf("inventoryPath", given.trim_end_matches('/').replace("//", "/"));
            let found = self
                .soap
                .call("FindByInventoryPath", &self.soap.part("searchIndex")?, &path)
                .await?;
            return Managed::at(&found, "returnval")
                .ok_or(Fault::invalid(format!("vCenter has no {kind} at {given:?}")));
        }
        let all = self.soap.below(root, kind, &["name"]).await?;
        let named: Vec<_> = all
            .iter()
            .filter(|object| given.is_empty() || object.text("name") == given)
            .map(|object| object.reference.clone())
            .collect();
        if named.is_empty() || given.is_empty() && named.len() > 1 {
            let fix = suggest(given, all.iter().map(|object| object.text("name")).take(30));
            return Err(Fault::invalid(format!("vCenter has no {kind} {given:?}; {fix}")));
        }
        only(named, &format!("{kind} {given:?}"))
    }

    pub(super) async fn plan_clone(&self, spec: &Spec) -> Result<ClonePlan> {
        let place = &spec.workspace;
        let own_server = self.soap.url.host_str().unwrap_or_default();
        let named_server = place.server.split(':').next().unwrap_or_default();
        if !named_server.is_empty() && !named_server.eq_ignore_ascii_case(own_server) {
            return Err(Fault::invalid(format!(
                "workspace.server is {named_server:?}, and its Site's vCenter is {own_server:?}; spell them alike, or use that vCenter's Site"
            )));
        }
        let datacenter =
            self.locate(&self.soap.part("rootFolder")?, "Datacenter", &place.datacenter).await?;
        if spec.template.is_empty() {
            return Err(Fault::invalid("no template is named; set `template`"));
        }
        let template = self.locate(&datacenter, "VirtualMachine", &spec.template).await?;
        let folder = match place.folder.as_str() {
            "" => self
                .soap
                .read(&datacenter, &["vmFolder"])
                .await?
                .managed("vmFolder")
                .ok_or(Fault::transient("the datacenter has no folder"))?,
            given => self.locate(&datacenter, "Folder", given).await?,
        };
        let mut location = String::new();
        if !place.datastore.is_empty() {
            location +=
                &self.locate(&datacenter, "Datastore", &place.datastore).await?.named("datastore");
        }
        let source = self.soap.read(&template, &["snapshot", DEVICES]).await?;
        let snapshot = snapshot(&source, spec)?;
        if snapshot.is_some() {
            location += &leaf("diskMoveType", "createNewChildDiskBacking");
        } else if first_disk(&source)
            .is_some_and(|disk| spec.disk_gib > 0 && kib(spec) < size(disk))
        {
            return Err(Fault::invalid(format!(
                "the template's disk is larger than {} GiB; ask for more",
                spec.disk_gib
            )));
        }
        let pool = self.locate(&datacenter, "ResourcePool", &place.resource_pool).await?;
        location += &pool.named("pool");
        let group = match place.vm_group.as_str() {
            "" => None,
            name => Some(self.group(&pool, name).await?),
        };
        let data_disks = data_disks::changes(&source, &spec.data_disks)?;
        self.soap.tag(&spec.tag_ids, None).await?;
        let mut backings = Vec::new();
        for device in &spec.network.devices {
            backings.push(
                self.backing(self.locate(&datacenter, "Network", &device.network_name).await?)
                    .await?,
            );
        }
        // This checks the static addresses before anything is cloned.
        metadata(spec, "", &[])?;
        Ok(ClonePlan { template, folder, location, snapshot, data_disks, group, backings })
    }

    async fn backing(&self, network: Managed) -> Result<(&'static str, String)> {
        if network.kind == "OpaqueNetwork" {
            let segment = self.soap.read(&network, &["summary"]).await?;
            let field = |name| {
                leaf(
                    name,
                    segment
                        .all("summary", name)
                        .first()
                        .map(|one| one.text(""))
                        .unwrap_or_default(),
                )
            };
            return Ok((
                "VirtualEthernetCardOpaqueNetworkBackingInfo",
                field("opaqueNetworkId") + &field("opaqueNetworkType"),
            ));
        }
        if network.kind != "DistributedVirtualPortgroup" {
            let name = self.soap.read(&network, &["name"]).await?.text("name");
            return Ok((
                "VirtualEthernetCardNetworkBackingInfo",
                leaf("deviceName", name) + &network.named("network"),
            ));
        }
        let group = self.soap.read(&network, &["key", "config.distributedVirtualSwitch"]).await?;
        let switch = group
            .managed("config.distributedVirtualSwitch")
            .ok_or(Fault::transient("the port group has no switch"))?;
        let port = leaf("switchUuid", self.soap.read(&switch, &["uuid"]).await?.text("uuid"))
            + &leaf("portgroupKey", group.text("key"));
        Ok(("VirtualEthernetCardDistributedVirtualPortBackingInfo", format!("<port>{port}</port>")))
    }
}

fn snapshot(template: &Object, spec: &Spec) -> Result<Option<Managed>> {
    if spec.clone_mode != "linkedClone" {
        return Ok(None);
    }
    let mut trees = template.all("snapshot", "rootSnapshotList");
    while let Some(tree) = trees.pop().filter(|_| !spec.snapshot.is_empty()) {
        if tree.text("name") == spec.snapshot {
            return Ok(Managed::at(tree, "snapshot"));
        }
        trees.extend(tree.all("childSnapshotList"));
    }
    if !spec.snapshot.is_empty() {
        return Err(Fault::invalid(format!("the template has no snapshot {:?}", spec.snapshot)));
    }
    Ok(template.all("snapshot", "currentSnapshot").first().and_then(|current| Managed::of(current)))
}

fn size(disk: &Element) -> u64 {
    disk.text("capacityInKB").parse().unwrap_or(0)
}

fn kib(spec: &Spec) -> u64 {
    u64::from(spec.disk_gib) << 20
}

/// The element as text, to be sent back to vCenter.
pub fn copy(element: &Element) -> String {
    let attribute = |(name, value): (&String, &String)| {
        let name = if name == SCHEMA_TYPE { "xsi:type" } else { name };
        format!(r#" {name}="{}""#, escape_str_attribute(value))
    };
    let attributes: String = element.attributes.iter().map(attribute).collect();
    let children: String = element.elements().map(copy).collect();
    format!(
        "<{0}{attributes}>{1}{children}</{0}>",
        element.name,
        escape_str_attribute(element.text("").trim())
    )
}

/// The part of a configuration that gives a new machine its size, network cards and disk.
pub fn hardware(spec: &Spec, plan: &ClonePlan, machine: &Object) -> String {
    let sizes = [
        ("numCPUs", spec.num_cpus),
        ("numCoresPerSocket", spec.num_cores_per_socket),
        ("memoryMB", spec.memory_mib),
    ];
    let mut config: String = sizes
        .iter()
        .filter(|(_, value)| *value > 0)
        .map(|(name, value)| leaf(name, value))
        .collect();
    let mut change = |operation: &str, kind: &str, device: String| {
        config += &format!(
            r#"<deviceChange>{}<device xsi:type="{kind}">{device}</device></deviceChange>"#,
            leaf("operation", operation)
        );
    };
    for card in cards(machine).into_iter().filter(|_| !plan.backings.is_empty()) {
        change("remove", kind(card), leaf("key", card.text("key")));
    }
    for ((backing, content), key) in plan.backings.iter().zip(1_i32..) {
        let connected = "<connectable><startConnected>true</startConnected><allowGuestControl>true</allowGuestControl><connected>false</connected></connectable>";
        let backing = format!(r#"<backing xsi:type="{backing}">{content}</backing>"#);
        change(
            "add",
            "VirtualVmxnet3",
            format!(
                "{}{backing}{connected}{}",
                leaf("key", -key),
                leaf("addressType", "generated")
            ),
        );
    }
    if let Some(disk) =
        first_disk(machine).filter(|disk| plan.snapshot.is_none() && size(disk) < kib(spec))
    {
        // An edit replaces the device, so all that it says of itself goes back.
        let part = |child: &Element| match child.name.as_str() {
            "capacityInKB" => {
                leaf("capacityInKB", kib(spec)) + &leaf("capacityInBytes", kib(spec) << 10)
            }
            "capacityInBytes" => String::new(),
            _ => copy(child),
        };
        change("edit", "VirtualDisk", disk.elements().map(part).collect());
    }
    config
}

/// cloud-init's, with the settings of the cards that have these hardware addresses.
pub fn metadata(spec: &Spec, name: &str, hardware_addresses: &[String]) -> Result<Value> {
    let mut cards = serde_json::Map::new();
    // With no device named, the clone keeps its template's cards. cloud-init would give the first DHCP.
    let templates_own =
        (spec.network.devices.is_empty() && !hardware_addresses.is_empty()).then(Device::default);
    for (index, device) in spec.network.devices.iter().chain(&templates_own).enumerate() {
        if !device.addresses_from_pools.is_empty() {
            return Err(Fault::invalid(
                "addressesFromPools needs an IPAM controller, which the store has none of; use DHCP or ipAddrs",
            ));
        }
        if let Some(bad) = device.ip_addrs.iter().find(|text| text.parse::<ipnet::IpNet>().is_err())
        {
            return Err(Fault::invalid(format!(
                "ipAddrs: write {bad:?} with its prefix, like 192.0.2.10/24"
            )));
        }
        let mut card = json!({
            "match": { "macaddress": hardware_addresses.get(index) },
            "dhcp4": device.ip_addrs.is_empty(),
            // The default follows from /etc/machine-id, which the clones of a used template share.
            "dhcp-identifier": "mac",
            "addresses": device.ip_addrs,
            "nameservers": { "addresses": device.nameservers },
        });
        if !device.gateway.is_empty() {
            let anywhere = if device.gateway.contains(':') { "::/0" } else { "0.0.0.0/0" };
            card["routes"] = json!([{ "to": anywhere, "via": device.gateway }]);
        }
        cards.insert(format!("card{index}"), card);
    }
    let mut metadata = json!({ "instance-id": name, "local-hostname": name });
    if !cards.is_empty() {
        metadata["network"] = json!({ "version": 2, "ethernets": cards });
    }
    Ok(metadata)
}
