//! Machines, and the pools and sets that make them, against what their Site offers.

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde_json::{Value, json};

use super::{Problem, Sites, known_site, names, settings, site::known_hosts};
use crate::{
    Cluster, ImageUrl, MAX_REPLICAS, Machine, MachineSet, MachineSpec, MachineType, NodePool,
    Placement, ResolvedSpec, Role, RootVolume, Site, SiteSpec, Stamp, Subnet,
    native::{self, Choices, Summary},
};

/// Leaves room for `-xxxxx` in a host name.
const LONGEST_PREFIX: usize = 57;

/// Resolves a placement against its Site, for a worker. `at` is the placement's own path.
pub fn placement(at: &str, placement: &Placement, sites: &Sites) -> Result<ResolvedSpec, Problem> {
    let field = |name: &str| format!("{at}.{name}");
    let site = &known_site(&field("site"), &placement.site, sites)?.spec;
    let machine_type = site.machine_type(&placement.machine_type).ok_or_else(|| {
        let known = site.machine_types.iter().map(|t| &t.name);
        Problem::unknown(&field("machineType"), "machine type", &placement.machine_type, known)
    })?;
    let subnet = site.subnet(placement.subnet.as_deref()).ok_or_else(|| {
        let given = placement.subnet.as_deref().unwrap_or_default();
        Problem::unknown(&field("subnet"), "subnet", given, site.subnets().map(|s| &s.name))
    })?;
    let zone = placement.zone.as_ref().or(site.zones.first()).cloned().unwrap_or_default();
    if !site.zones.contains(&zone) {
        return Err(Problem::unknown(&field("zone"), "zone", &zone, &site.zones));
    }
    let sizes = 1..=RootVolume::LARGEST_GB;
    if placement.root_volume.as_ref().is_some_and(|volume| !sizes.contains(&volume.size_gb)) {
        let message = format!("write a number from 1 to {}", sizes.end());
        return Err(Problem::new(field("rootVolume.sizeGB"), message));
    }
    let volume_types = site.volume_types.iter().map(|volume| &volume.name);
    if let Some(name) = placement.root_volume.as_ref().and_then(|volume| volume.type_.as_ref())
        && volume_types.clone().all(|known| known != name)
    {
        return Err(Problem::unknown(&field("rootVolume.type"), "volume type", name, volume_types));
    }
    placement.image.iter().try_for_each(|name| image(&field("image"), name, site))?;
    settings::boot(&field("node"), &placement.node, site.provider.capabilities())?;
    if placement.spot && site.provider.capabilities().interruption_notices.is_none() {
        let message = format!("{} has no spot machines; remove it", site.provider.name());
        return Err(Problem::new(field("spot"), message));
    }
    let resolved_spec = ResolvedSpec {
        role: Role::Worker,
        site: placement.site.clone(),
        region: site.access.region.clone(),
        zone,
        subnet: subnet.name.clone(),
        machine_type,
        root_volume: placement.root_volume.clone(),
        version: placement.version,
        etcd_membership: None,
        simulated: site.provider.capabilities().is_simulated,
        spot: placement.spot,
        adopted_node: None,
        agent_key: None,
        revision: None,
        revision_step: None,
        rejected: None,
        node_keys: None,
        startup_taints: Vec::new(),
        kubelet_restart: None,
        native: None,
    };
    let native = native_spec_of(site, &resolved_spec, subnet, placement.image.as_deref())?;
    let spot = placement.spot || template_asks_for_spot(site);
    Ok(ResolvedSpec { native, spot, ..resolved_spec })
}

fn template_asks_for_spot(site: &SiteSpec) -> bool {
    site.provider.capabilities().interruption_notices.is_some()
        && site.template_summary().is_some_and(|template| template.is_spot)
}

fn image(field: &str, name: &str, site: &SiteSpec) -> Result<(), Problem> {
    if site.provider.0.native_spec.is_none() {
        let message =
            format!("machines on {} boot no image of a pool's; remove it", site.provider.name());
        return Err(Problem::new(field, message));
    }
    if name.contains("://") {
        ImageUrl::parse(name).map_err(|fix| Problem::new(field, fix))?;
    }
    if name.trim().is_empty() || name.contains(char::is_control) {
        return Err(Problem::new(field, "write the image's name on one line"));
    }
    Ok(())
}

/// Returns the Site's template with what a Placement chose, or `None` for a provider that needs none.
fn native_spec_of(
    site: &SiteSpec,
    resolved_spec: &ResolvedSpec,
    subnet: &Subnet,
    image: Option<&str>,
) -> Result<Option<Value>, Problem> {
    let Some(native_spec) = site.provider.0.native_spec else {
        // The planner puts the hosts that are free in here.
        return Ok(site.provider.capabilities().takes_listed_hosts.then(|| json!({})));
    };
    let volume_type = |name: Option<&String>| {
        let found =
            site.volume_types.iter().find(|listed| name.is_none_or(|name| listed.name == *name));
        found.map(|listed| listed.id.as_deref().unwrap_or(&listed.name))
    };
    let size = &resolved_spec.machine_type;
    let root_volume = resolved_spec.root_volume.as_ref();
    let choices = Choices {
        zone: &resolved_spec.zone,
        machine_type: size.id.as_ref().unwrap_or(&size.name),
        size,
        subnet: subnet.id.as_ref().unwrap_or(&subnet.name),
        addressing: subnet,
        image,
        root_volume: root_volume.map(|volume| (volume_type(volume.type_.as_ref()), volume.size_gb)),
        spot: resolved_spec.spot,
    };
    let template = site.template.clone().unwrap_or(json!({}));
    let filled_in = (native_spec.fill_in)("the Site's spec.template", &template, &choices)?;
    Ok(Some(native::without_blanks(filled_in)))
}

/// Resolves a Machine whose `providerSpec` is that Site's cloud's own.
pub fn native_machine(machine: &Machine, site: &Site) -> Result<ResolvedSpec, Problem> {
    names::dns_label("metadata.name", &machine.name_any(), 63)?;
    node_settings("spec", &machine.spec)?;
    let value = machine.spec.provider_spec.value.clone().unwrap_or_default();
    let Summary { machine_type: id, zone, is_spot, .. } = match site.spec.provider.0.native_spec {
        Some(native_spec) => (native_spec.summarise)("spec.providerSpec.value", &value)?,
        None => Summary::default(),
    };
    Ok(ResolvedSpec {
        role: Role::Worker,
        site: site.name_any(),
        region: site.spec.access.region.clone(),
        zone: names::as_label_value(&zone),
        subnet: String::new(),
        machine_type: MachineType {
            name: names::as_label_value(&id),
            id: Some(id),
            ..MachineType::default()
        },
        root_volume: None,
        version: Stamp::of(&machine.spec.provider_spec).map(|stamp| stamp.version),
        etcd_membership: None,
        simulated: false,
        spot: is_spot,
        adopted_node: None,
        agent_key: None,
        revision: None,
        revision_step: None,
        rejected: None,
        node_keys: None,
        startup_taints: Vec::new(),
        kubelet_restart: None,
        native: Some(value),
    })
}

/// Checks the `providerSpec` of the spec at `at`, if it is that Site's cloud's own.
pub fn native_provider_spec(at: &str, spec: &MachineSpec, site: &Site) -> Result<(), Problem> {
    let given = &spec.provider_spec;
    let native_spec = site.spec.provider.0.native_spec.filter(|native| native.is_kind_of(given));
    let Some((native_spec, value)) = native_spec.zip(given.value.as_ref()) else { return Ok(()) };
    (native_spec.summarise)(&format!("{at}.providerSpec.value"), value).map(drop)
}

/// The pool's placement in each of its zones.
pub fn node_pool(
    pool: &NodePool,
    cluster: &Cluster,
    sites: &Sites,
) -> Result<Vec<Placement>, Problem> {
    let spec = &pool.spec;
    names::dns_label("metadata.name", &pool.name_any(), LONGEST_PREFIX)?;
    replicas(spec.replicas)?;
    super::budget(pool)?;
    spec.autoscaling
        .as_ref()
        .map(|bounds| super::autoscaling("spec.autoscaling", bounds))
        .transpose()?;
    super::node_keys::of_pool(spec)?;
    names::distinct("spec.zones", spec.zones.iter())?;
    let site = &known_site("the Cluster's spec.site", &cluster.spec.site, sites)?.spec;
    if let Some(name) = spec.security_group.as_ref().filter(|n| site.security_group(n).is_none()) {
        let known = site.security_groups.iter().map(|group| &group.name);
        return Err(Problem::unknown("spec.securityGroup", "security group", name, known));
    }
    if spec.upgrades_in_place() && site.provider.capabilities().is_simulated {
        let message = "a simulated machine has no programs to upgrade; write Replace";
        return Err(Problem::new("spec.rollout.strategy", message));
    }
    known_hosts("spec.hosts", &spec.hosts, site)?;
    if (1..pool.largest_size() as usize).contains(&spec.hosts.len()) {
        let message = format!("it lists only {} hosts; list more, or lower this", spec.hosts.len());
        return Err(Problem::new("spec.replicas", message));
    }
    let offered = &site.zones;
    if let Some(zone) = spec.zones.iter().find(|zone| !offered.contains(zone)) {
        return Err(Problem::unknown("spec.zones", "zone", zone, offered));
    }
    let in_zone = |zone: &String| {
        let wanted = Placement {
            site: cluster.spec.site.clone(),
            machine_type: spec.machine_type.clone(),
            zone: Some(zone.clone()),
            subnet: spec.subnet.clone(),
            image: spec.image.clone(),
            root_volume: spec.root_volume.clone(),
            spot: spec.spot,
            version: cluster.foundation().map(|foundation| foundation.version),
            node: spec.node.boot.clone(),
            ..Placement::default()
        };
        let subnet = placement("spec", &wanted, sites)?.subnet;
        Ok(Placement { subnet: Some(subnet), ..wanted })
    };
    if spec.zones.is_empty() { offered } else { &spec.zones }.iter().map(in_zone).collect()
}

/// The set's selector.
pub fn machine_set(set: &MachineSet, sites: &Sites) -> Result<Selector, Problem> {
    replicas(set.spec.replicas)?;
    super::set_bounds(set, None)?;
    let selector = Selector::try_from(set.spec.selector.clone())
        .map_err(|error| Problem::new("spec.selector", error.to_string()))?;
    if selector.selects_all() {
        let message = "it is empty, so it would claim every Machine; list the template's labels";
        return Err(Problem::new("spec.selector", message));
    }
    if !selector.matches(&set.spec.template.metadata.labels) {
        let message = format!(
            "{selector} misses the set's own Machines; add these labels to spec.template.metadata.labels"
        );
        return Err(Problem::new("spec.selector", message));
    }
    if machine_spec("spec.template.spec", &set.spec.template.spec, sites)?.is_some() {
        let prefix = set.machine_name_prefix();
        names::dns_label("metadata.name", &prefix, LONGEST_PREFIX)?;
    }
    Ok(selector)
}

/// What the Machine would be admitted as, or `None` when it is another controller's.
pub fn machine(machine: &Machine, sites: &Sites) -> Result<Option<ResolvedSpec>, Problem> {
    let resolved_spec = machine_spec("spec", &machine.spec, sites)?;
    if resolved_spec.is_some() {
        names::dns_label("metadata.name", &machine.name_any(), 63)?;
    }
    Ok(resolved_spec)
}

fn machine_spec(
    at: &str,
    spec: &MachineSpec,
    sites: &Sites,
) -> Result<Option<ResolvedSpec>, Problem> {
    let Some(parsed) = Placement::parse(&spec.provider_spec) else { return Ok(None) };
    node_settings(at, spec)?;
    let at = format!("{at}.providerSpec.value");
    let parsed = parsed.map_err(|error| Problem::new(&at, error.to_string()))?;
    placement(&at, &parsed, sites).map(Some)
}

fn node_settings(at: &str, spec: &MachineSpec) -> Result<(), Problem> {
    names::taints(&format!("{at}.taints"), &spec.taints)?;
    let Some(node) = &spec.metadata else { return Ok(()) };
    let field = format!("{at}.metadata.labels");
    names::labels(&field, &node.labels)?;
    // OpenShift's sets may name the operating system, which does no harm. Nodes that share a host
    // name are one node to the scheduler.
    super::node_keys::refuse_labels(&field, &node.labels, &[crate::keys::HOSTNAME_LABEL])
}

fn replicas(replicas: u32) -> Result<(), Problem> {
    if replicas <= MAX_REPLICAS {
        return Ok(());
    }
    let message = format!("{replicas} is past the limit of {MAX_REPLICAS}; use several pools");
    Err(Problem::new("spec.replicas", message))
}
