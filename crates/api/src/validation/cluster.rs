//! A Cluster's version, sites and address ranges, with its defaults filled in.

use kube::ResourceExt;

use super::{
    Problem, Sites, access, known_site, names, ranges, settings, site::known_hosts, upgrade,
};
use crate::{Cluster, ClusterSpec, Exposure, Foundation, MachineType, Site, Subnet, Version};

/// Leaves room for `-master-xxxxx-0` in a host name.
const LONGEST_NAME: usize = 48;

pub struct ClusterLayout<'a> {
    pub version: Version,
    /// What a new cluster would be founded on, but for its endpoint.
    pub foundation: Foundation,
    pub control_plane_site: &'a Site,
    pub control_plane_type: MachineType,
    pub control_plane_subnet: &'a Subnet,
    /// Its host and port.
    pub supplied_endpoint: Option<(String, u16)>,
    /// Set if a new cluster would get a load balancer that Stockman makes.
    pub load_balancer: Option<Exposure>,
}

pub fn cluster<'a>(
    cluster: &Cluster,
    sites: &'a Sites,
    releases: &[Version],
) -> Result<ClusterLayout<'a>, Problem> {
    let spec = &cluster.spec;
    names::dns_label("metadata.name", &cluster.name_any(), LONGEST_NAME)?;
    let version = upgrade::version(cluster, releases)?;
    if ![1, 3, 5].contains(&spec.control_plane.replicas) {
        let message = "etcd needs an odd number of members; set it to 1, 3 or 5";
        return Err(Problem::new("spec.controlPlane.replicas", message));
    }
    spec.control_plane.unhealthy_after.length("spec.controlPlane.unhealthyAfter")?;
    let supplied_endpoint =
        spec.control_plane.endpoint.as_deref().map(access::endpoint).transpose()?;
    settings::control_plane(&spec.control_plane.settings)?;
    if cluster.is_external() && spec.control_plane.settings != Default::default() {
        return Err(Problem::new("spec.controlPlane", "someone else runs it; remove its settings"));
    }
    access::allowed_clients(spec)?;
    schedules(spec)?;
    super::admin_users(&spec.admin_users)?;
    access::certificates(&spec.certificates)?;
    spec.oidc.as_ref().map(access::oidc).transpose()?;

    let site = known_site("spec.site", &spec.site, sites)?;
    super::tenant_endpoint(cluster, site)?;
    if spec.external_cloud_provider && !site.capabilities().is_remote {
        let message = format!("Site {} has no cloud controller; remove it", spec.site);
        return Err(Problem::new("spec.externalCloudProvider", message));
    }
    if let Some(secret) = &spec.kubeconfig_secret {
        names::subdomain("spec.kubeconfigSecret", secret)?;
    }
    let host_name = control_plane_site(cluster, site);
    let host = known_site("spec.site", host_name, sites)?;
    if host.capabilities().is_simulated {
        let fix = format!("give Site {} a controlPlaneSite with real machines", spec.site);
        return Err(Problem::new(
            "spec.site",
            format!("a control plane cannot be simulated; {fix}"),
        ));
    }
    if spec.hibernation != Default::default() {
        can_hibernate(cluster, [site, host])?;
    }
    known_hosts("spec.controlPlane.hosts", &spec.control_plane.hosts, &host.spec)?;
    let wanted = spec.control_plane.virtual_address;
    let offers = |subnet: &&Subnet| {
        subnet.endpoints.is_some_and(|range| wanted.is_none_or(|own| range.contains(&own)))
    };
    if let Some(wanted) = wanted.filter(|_| !host.spec.subnets().any(|subnet| offers(&subnet))) {
        let ranges = host.spec.subnets().filter_map(|subnet| subnet.endpoints);
        let message = format!(
            "Site {host_name} does not keep {wanted} for endpoints; {}",
            super::suggest("", ranges)
        );
        return Err(Problem::new("spec.controlPlane.virtualAddress", message));
    }
    let load_balancer = load_balancer(cluster, host)?;
    let needs_no_address =
        supplied_endpoint.is_some() || load_balancer.is_some() || cluster.is_external();
    let suits = |subnet: &&Subnet| needs_no_address || offers(subnet);
    let subnet = host.spec.subnets().find(suits).ok_or_else(|| {
        let message = format!("Site {host_name} has no address for an endpoint");
        let fix = "set `endpoints` on one of its subnets, or give spec.controlPlane.endpoint";
        Problem::new("spec.site", format!("{message}; {fix}"))
    })?;

    let [(pods, more_pods), (services, more_services)] =
        ranges::network(&spec.network, [site, host])?;
    Ok(ClusterLayout {
        version,
        foundation: Foundation {
            version,
            pods,
            services,
            more_pods,
            more_services,
            endpoint: None,
        },
        control_plane_site: host,
        control_plane_type: control_plane_type(host, spec.control_plane.machine_type.as_deref())?,
        control_plane_subnet: subnet,
        supplied_endpoint,
        load_balancer,
    })
}

pub(super) fn schedules(spec: &ClusterSpec) -> Result<(), Problem> {
    super::calendar::maintenance(spec)?;
    super::calendar::hibernation_schedule(spec)?;
    if spec.maintenance.auto_patch && spec.kubeconfig_secret.is_some() {
        let message = "someone else upgrades its control plane; remove it";
        return Err(Problem::new("spec.maintenance.autoPatch", message));
    }
    Ok(())
}

fn can_hibernate(cluster: &Cluster, sites: [&Site; 2]) -> Result<(), Problem> {
    let cause = if cluster.is_external() {
        "someone else runs its control plane"
    } else if sites.iter().any(|site| site.capabilities().takes_listed_hosts) {
        "other clusters could take its bare-metal hosts while it slept"
    } else {
        return Ok(());
    };
    Err(Problem::new("spec.hibernation", format!("{cause}; remove it, and scale the pools down")))
}

/// `host` is the Site of its control plane.
fn load_balancer(cluster: &Cluster, host: &Site) -> Result<Option<Exposure>, Problem> {
    let asked = &cluster.spec.control_plane;
    let refuse = |message: &str| Err(Problem::new("spec.controlPlane.loadBalancer", message));
    let has_endpoint =
        asked.endpoint.is_some() || asked.virtual_address.is_some() || cluster.is_external();
    let is_possible = host.capabilities().makes_load_balancers;
    if asked.load_balancer.is_some() && has_endpoint {
        return refuse("the cluster has an endpoint already; remove one of the two");
    }
    if asked.load_balancer.is_some() && !is_possible {
        return refuse(&format!("Stockman makes none on Site {}; remove it", host.name_any()));
    }
    let has_addresses = host.spec.subnets().any(|subnet| subnet.endpoints.is_some());
    let by_default = (is_possible && !has_endpoint && !has_addresses).then_some(Exposure::Internal);
    let exposure = asked.load_balancer.or(by_default);
    // What a founded cluster has stays, whatever its Site would give to a new one.
    let (is_balanced, is_filtered) = if cluster.foundation().is_some() {
        let all = cluster.managed_infrastructure();
        (
            all.iter().any(|own| own.load_balancer.is_some()),
            cluster.has_managed_firewall(&host.name_any()),
        )
    } else {
        (exposure.is_some(), host.spec.manages_firewalls())
    };
    let is_filtered = is_filtered || host.capabilities().load_balancers_filter_clients;
    if is_balanced && !is_filtered && !asked.allow_from.is_empty() {
        let message = "only a managed firewall enforces it here; restrict clients in your own, or create the cluster on a Site with `firewall: Managed`";
        return Err(Problem::new("spec.controlPlane.allowFrom", message));
    }
    Ok(exposure)
}

/// `site` is the Cluster's own.
pub fn control_plane_site<'a>(cluster: &'a Cluster, site: &'a Site) -> &'a str {
    let asked = &cluster.spec.control_plane;
    let on_own = (asked.dedicated || asked.supplied_set) && !site.capabilities().is_simulated;
    site.spec.control_plane_site.as_ref().filter(|_| !on_own).unwrap_or(&cluster.spec.site)
}

pub fn control_plane_type(site: &Site, name: Option<&str>) -> Result<MachineType, Problem> {
    let types = &site.spec.machine_types;
    let size = |machine_type: &&MachineType| (machine_type.memory_mib, machine_type.cpus);
    let found = match name {
        Some(name) => site.spec.machine_type(name),
        None => (types.iter().filter(|t| t.cpus >= 2 && t.memory_mib >= 2048).min_by_key(size))
            .or_else(|| types.iter().max_by_key(size))
            .cloned(),
    };
    found.ok_or_else(|| {
        let known = types.iter().map(|t| &t.name);
        let field = "spec.controlPlane.machineType";
        Problem::unknown(field, "machine type", name.unwrap_or_default(), known)
    })
}

/// What one manager and its store are measured to hold.
pub const MAX_CLUSTERS: usize = 1_000;

/// For a Cluster that is new beside that many.
pub fn room_for_cluster(others: usize) -> Result<(), Problem> {
    if others < MAX_CLUSTERS {
        return Ok(());
    }
    let fix = "delete one, or give this to another manager";
    Err(Problem::new("metadata.name", format!("the limit is {MAX_CLUSTERS} clusters; {fix}")))
}
