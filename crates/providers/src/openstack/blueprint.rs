//! Turns a spec's names and filters into ids. It changes nothing, so a mistake leaves nothing behind.

use serde_json::{Value, json};
use stockman_api::{
    Fault, StringMap,
    native::openstack::{Filter, Network, Port, Spec, is_uuid},
    validation::suggest,
};

use super::{
    OpenStack,
    api::{Query, Service::*, items, query, text},
};
use crate::{Result, cloud::only};

pub struct Blueprint {
    pub flavor: String,
    pub image: String,
    pub ports: Vec<PlannedPort>,
    /// `None` also when one of that name is yet to be made.
    pub server_group: Option<String>,
}

pub struct PlannedPort {
    /// Ends its name.
    pub suffix: String,
    pub body: Value,
    pub description: String,
    pub tags: Vec<String>,
    pub trunk: bool,
    /// The cluster's virtual address may be used on it.
    pub allows_endpoint: bool,
}

/// A filter's fields, in any case, as Neutron's parameters. Those that only page or sort are left out.
fn parameters(filter: &Filter, id: &str, name: &str) -> Query {
    const SPELLINGS: [&str; 19] = [
        "id",
        "name",
        "description",
        "status",
        "shared",
        "cidr",
        "tags",
        "tags-any",
        "not-tags",
        "not-tags-any",
        "admin_state_up",
        "tenant_id",
        "project_id",
        "network_id",
        "subnetpool_id",
        "enable_dhcp",
        "gateway_ip",
        "ip_version",
        "ipv6_address_mode",
    ];
    let bare = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let parameter = |(given, value): (&String, &Value)| {
        let name =
            SPELLINGS.into_iter().chain(["ipv6_ra_mode"]).find(|own| bare(own) == bare(given))?;
        let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Some((name.to_owned(), value))
            .filter(|(_, value)| !["", "null", "0"].contains(&value.as_str()))
    };
    let given =
        query([("id", id), ("name", name)]).into_iter().filter(|(_, value)| !value.is_empty());
    given.chain(filter.iter().filter_map(parameter)).collect()
}

fn describe(what: &str, query: &Query) -> String {
    let terms: Vec<String> =
        query.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
    format!("{what} with {}", terms.join(", "))
}

/// The first of `known` that has that name or id.
fn named<'v>(
    what: &str,
    given: &str,
    known: impl Iterator<Item = &'v Value> + Clone,
    key: &str,
) -> Result<&'v Value> {
    known.clone().find(|own| own[key] == given || own["id"] == given).ok_or_else(|| {
        Fault::invalid(format!(
            "the cloud has no {what} {given:?}; {}",
            suggest(given, known.map(|own| text(own, key)))
        ))
    })
}

impl OpenStack {
    pub(super) async fn blueprint(&self, spec: &Spec) -> Result<Blueprint> {
        let flavors = self.find(Nova, "flavors/detail", "flavors", Query::new()).await?;
        let flavor = text(named("flavor", &spec.flavor, flavors.iter(), "name")?, "id").to_owned();
        if !spec.availability_zone.is_empty() {
            let zones = self
                .get(Nova, "os-availability-zone")
                .await?
                .ok_or(Fault::transient("Nova lists no zones"))?;
            named(
                "zone",
                &spec.availability_zone,
                items(&zones["availabilityZoneInfo"]),
                "zoneName",
            )?;
        }
        if !spec.key_name.is_empty() {
            let pairs = self.get(Nova, "os-keypairs").await?.unwrap_or_default();
            named(
                "key pair",
                &spec.key_name,
                items(&pairs["keypairs"]).map(|own| &own["keypair"]),
                "name",
            )?;
        }
        self.check_disks(spec).await?;
        let source =
            spec.root_volume.as_ref().map(|root| &root.source_uuid).filter(|name| !name.is_empty());
        let image = source.unwrap_or(&spec.image);
        if image.is_empty() {
            return Err(Fault::invalid(
                "no image is named; set `image`, in the Site's template or the providerSpec",
            ));
        }
        let by = query([(if is_uuid(image) { "id" } else { "name" }, image), ("status", "active")]);
        let image =
            only(self.find(Glance, "images", "images", by).await?, &format!("image {image:?}"))?;
        Ok(Blueprint {
            flavor,
            image: text(&image, "id").to_owned(),
            ports: self.plan_ports(spec).await?,
            server_group: self.server_group(spec).await?,
        })
    }

    async fn check_disks(&self, spec: &Spec) -> Result<()> {
        if spec.root_volume.as_ref().is_some_and(|root| root.disk_size == 0) {
            return Err(Fault::invalid("rootVolume.diskSize must be at least 1"));
        }
        let mut names = std::collections::BTreeSet::from(["root"]);
        for disk in &spec.additional_block_devices {
            if !names.insert(&disk.name)
                || disk.size_gib == 0
                || !["Local", "Volume"].contains(&&*disk.storage.r#type)
            {
                let rule = "a name of its own, a sizeGiB, and a storage.type of Local or Volume";
                return Err(Fault::invalid(format!(
                    "additionalBlockDevices: {:?} needs {rule}",
                    disk.name
                )));
            }
        }
        let others = spec.additional_block_devices.iter().map(|disk| &disk.storage.volume.r#type);
        for wanted in others
            .chain(spec.root_volume.as_ref().map(|root| &root.volume_type))
            .filter(|own| !own.is_empty())
        {
            named(
                "volume type",
                wanted,
                self.find(Cinder, "types", "volume_types", Query::new()).await?.iter(),
                "name",
            )?;
        }
        Ok(())
    }

    pub(super) async fn server_group(&self, spec: &Spec) -> Result<Option<String>> {
        let (id, name) = (&spec.server_group_id, &spec.server_group_name);
        if id.is_empty() && name.is_empty() {
            return Ok(None);
        }
        let mut groups = self.find(Nova, "os-server-groups", "server_groups", Query::new()).await?;
        groups.retain(|own| {
            (id.is_empty() || own["id"] == **id) && (name.is_empty() || own["name"] == **name)
        });
        if groups.is_empty() && id.is_empty() {
            return Ok(None);
        }
        let wanted = describe("server group", &parameters(&Filter::new(), id, name));
        Ok(Some(text(&only(groups, &wanted)?, "id").to_owned()))
    }

    /// At least one. An empty filter would match all that the project can see.
    async fn matching(&self, collection: &str, what: &str, query: Query) -> Result<Vec<Value>> {
        if query.is_empty() {
            return Err(Fault::invalid(format!(
                "a {what} has no uuid, name or filter; give it one"
            )));
        }
        let wanted = describe(what, &query);
        let found = self.find(Neutron, collection, &collection.replace('-', "_"), query).await?;
        if found.is_empty() {
            Err(Fault::invalid(format!("the cloud has no {wanted}")))
        } else {
            Ok(found)
        }
    }

    async fn plan_ports(&self, spec: &Spec) -> Result<Vec<PlannedPort>> {
        let mut groups = Vec::new();
        for group in &spec.security_groups {
            let query = parameters(&group.filter, &group.uuid, &group.name);
            let found = self.matching("security-groups", "security group", query).await?;
            groups.extend(found.iter().map(|own| text(own, "id").to_owned()));
        }
        groups.sort();
        groups.dedup();
        let mut ports = Vec::new();
        for network in &spec.networks {
            ports.extend(
                self.ports_of(network)
                    .await?
                    .into_iter()
                    .map(|port| (port, !network.no_allowed_address_pairs)),
            );
        }
        for port in &spec.ports {
            self.matching("networks", "network", parameters(&Filter::new(), &port.network_id, ""))
                .await?;
            ports.push((port.clone(), false));
        }
        if ports.is_empty() {
            return Err(Fault::invalid("it has no network; list one under `networks` or `ports`"));
        }
        let plan = |(index, (port, allows_endpoint)): (usize, (Port, bool))| PlannedPort {
            suffix: if port.name_suffix.is_empty() {
                index.to_string()
            } else {
                port.name_suffix.clone()
            },
            body: body(&port, &groups),
            tags: spec.tags.iter().chain(&port.tags).cloned().collect(),
            trunk: port.trunk.unwrap_or(spec.trunk),
            allows_endpoint: allows_endpoint && port.port_security != Some(false),
            description: port.description,
        };
        let planned: Vec<PlannedPort> = ports.into_iter().enumerate().map(plan).collect();
        match planned
            .iter()
            .enumerate()
            .find(|(at, port)| planned[..*at].iter().any(|other| other.suffix == port.suffix))
        {
            Some((_, port)) => Err(Fault::invalid(format!(
                "two ports have the nameSuffix {:?}; change one",
                port.suffix
            ))),
            None => Ok(planned),
        }
    }

    /// One on each network that the entry names, or else one on each of its subnets.
    async fn ports_of(&self, entry: &Network) -> Result<Vec<Port>> {
        let blank = |network: &str| Port {
            network_id: network.to_owned(),
            tags: entry.port_tags.clone(),
            vnic_type: entry.vnic_type.clone(),
            profile: entry.profile.clone(),
            port_security: entry.port_security,
            ..Port::default()
        };
        let by = parameters(&entry.filter, &entry.uuid, "");
        let names_networks = !by.is_empty() || entry.subnets.is_empty();
        let mut ports = Vec::new();
        if names_networks {
            ports.extend(
                self.matching("networks", "network", by)
                    .await?
                    .iter()
                    .map(|own| blank(text(own, "id"))),
            );
        }
        for wanted in &entry.subnets {
            let mut by = parameters(&wanted.filter, &wanted.uuid, "");
            by.extend(
                ports
                    .iter()
                    .filter(|_| names_networks)
                    .map(|port| ("network_id".to_owned(), port.network_id.clone())),
            );
            for subnet in self.matching("subnets", "subnet", by).await? {
                ports.extend((!names_networks).then(|| blank(text(&subnet, "network_id"))));
                let Some(port) =
                    ports.iter_mut().rfind(|port| subnet["network_id"] == port.network_id)
                else {
                    continue;
                };
                port.fixed_ips.push(Default::default());
                port.fixed_ips
                    .last_mut()
                    .into_iter()
                    .for_each(|own| text(&subnet, "id").clone_into(&mut own.subnet_id));
                port.tags.extend(wanted.port_tags.clone());
                port.port_security = wanted.port_security.or(port.port_security);
            }
        }
        if let Some(first) = ports.first_mut().filter(|_| !entry.fixed_ip.is_empty()) {
            first.fixed_ips.resize(first.fixed_ips.len().max(1), Default::default());
            first.fixed_ips[0].ip_address.clone_from(&entry.fixed_ip);
        }
        Ok(ports)
    }
}

/// Neutron refuses an empty text, and some fields from all but an administrator.
fn given<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let blanks = [json!(null), json!(""), json!([]), json!({})];
    fields.into_iter().filter(|(_, value)| !blanks.contains(value)).collect()
}

fn body(port: &Port, usual_groups: &[String]) -> Value {
    let is_secured = port.port_security != Some(false);
    let addresses = port.fixed_ips.iter().map(|own| {
        given([("subnet_id", json!(own.subnet_id)), ("ip_address", json!(own.ip_address))])
    });
    let pairs = port.allowed_address_pairs.iter().filter(|_| is_secured);
    let pairs = pairs.map(|own| {
        given([("ip_address", json!(own.ip_address)), ("mac_address", json!(own.mac_address))])
    });
    let mut body = given([
        ("network_id", json!(port.network_id)),
        ("fixed_ips", addresses.collect()),
        ("admin_state_up", json!(port.admin_state_up)),
        ("mac_address", json!(port.mac_address)),
        (
            "project_id",
            json!(if port.project_id.is_empty() { &port.tenant_id } else { &port.project_id }),
        ),
        ("port_security_enabled", json!(port.port_security)),
        ("security_groups", json!(usual_groups)),
        ("allowed_address_pairs", pairs.collect()),
        ("binding:host_id", json!(port.host_id)),
        ("binding:vnic_type", json!(port.vnic_type)),
        ("binding:profile", profile(&port.profile)),
    ]);
    if let Some(own) = if is_secured { port.security_groups.clone() } else { Some(Vec::new()) } {
        body["security_groups"] = json!(own);
    }
    body
}

/// The spec can only hold text, and these two are no texts to Neutron.
fn profile(given: &StringMap) -> Value {
    let entry = |(key, value): (&String, &String)| match key.as_str() {
        "trusted" => (key.clone(), json!(value == "true")),
        "capabilities" => (
            key.clone(),
            value.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect(),
        ),
        _ => (key.clone(), json!(value)),
    };
    given.iter().map(entry).collect()
}
