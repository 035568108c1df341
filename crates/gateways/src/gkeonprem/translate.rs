//! Between the API's messages and the model. A message is the model's fields over those that were
//! kept, and writing one changes the model only where it differs from what was shown.

use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{
    Autoscaling, Cluster, MachineType, NodePool, Range, RootVolume, Site, Taint, Version,
    validation,
};

use super::{
    effects::Edit,
    flavour::{Flavour, release, spell},
    hosts, load_balancers,
    messages::{NodeEntry, NodePoolAutoscaling, NodeTaint, Switch, TaintEffect, UpgradePolicy},
    node_configs, node_settings,
    schema::{get, part, set, take, take_number, take_part},
    security,
};
use crate::{
    failure::{Cause, Failure, Result},
    model::Offer,
    model::Stored,
};

const KEPT: &str = "stockman.dev/gkeonprem";
const CONTROL_PLANE_SIZE: [&str; 2] = ["controlPlaneNode.cpus", "controlPlaneNode.memory"];
const WORKER_SIZE: [&str; 2] = ["config.cpus", "config.memoryMb"];
pub const AUTO_REPAIR: &str = "autoRepairConfig";
const AUTOSCALING: &str = "nodePoolAutoscaling";
const DISK: &str = "config.bootDiskSizeGb";
const IMAGE: &str = "config.imageType";
/// The field is required, and a pool that came through another API has none.
const USUAL_IMAGE: &str = "default";
const EFFECTS: [(TaintEffect, &str); 3] = [
    (TaintEffect::NoSchedule, "NoSchedule"),
    (TaintEffect::PreferNoSchedule, "PreferNoSchedule"),
    (TaintEffect::NoExecute, "NoExecute"),
];

/// The release that the cluster runs, or is on its way to.
pub fn target(cluster: &Cluster, offer: &Offer) -> Option<Version> {
    validation::version(cluster, &offer.releases)
        .ok()
        .or(cluster.foundation().map(|own| own.version))
}

pub fn repairs(cluster: &Cluster) -> bool {
    let setting: Option<Switch> = part(&cluster.kept(KEPT), AUTO_REPAIR);
    setting.is_none_or(|setting| setting.enabled)
}

fn is_stored(object: &impl Stored) -> bool {
    object.meta().uid.is_some()
}

fn ranges(cluster: &Cluster, offer: &Offer) -> Option<[Vec<Range>; 2]> {
    let planned =
        || Some(validation::cluster(cluster, &offer.sites, &offer.releases).ok()?.foundation);
    cluster
        .foundation()
        .cloned()
        .or_else(planned)
        .map(|own| [own.pod_ranges(), own.service_ranges()])
}

impl Flavour {
    /// Its settings, without what only a server sets.
    pub fn cluster_to_wire(self, cluster: &Cluster, offer: &Offer) -> Value {
        let mut shown = cluster.kept(KEPT);
        version_to_wire(&mut shown, self.version, target(cluster, offer));
        for (path, range) in
            [self.pods, self.services].into_iter().zip(ranges(cluster, offer).into_iter().flatten())
        {
            set(&mut shown, path, json!(range));
        }
        let asked = &cluster.spec.control_plane;
        hosts::to_wire(&mut shown, self.control_plane, &asked.hosts);
        self.count_to_wire(&mut shown, self.control_plane, asked.replicas);
        let site = offer.control_plane_site(cluster).ok().filter(|_| self.is_vmware());
        let size = site.and_then(|site| {
            validation::control_plane_type(site, asked.machine_type.as_deref()).ok()
        });
        size_to_wire(&mut shown, CONTROL_PLANE_SIZE, size);
        security::admin_users_to_wire(&mut shown, self.admin_users, &cluster.spec.admin_users);
        shown
    }

    pub fn cluster_from_wire(
        self,
        mut cluster: Cluster,
        mut wanted: Value,
        offer: &Offer,
    ) -> Result<Cluster> {
        let (is_new, running) = (!is_stored(&cluster), target(&cluster, offer));
        if !is_new {
            let (shown, path) = (self.cluster_to_wire(&cluster, offer), self.control_plane);
            // Even on bare metal, a control plane's hosts are only those that it takes first.
            node_configs::refuse_shrinking_by_address(&shown, &wanted, path)?;
            let on_hosts = self.names_hosts(offer.site(&cluster.spec.site)?);
            if !(on_hosts && cluster.spec.control_plane.dedicated) {
                node_configs::refuse_replacing_by_address(&shown, &wanted, path)?;
            }
        }
        let version = take_version(&mut wanted, self.version, offer, running)?;
        if let Some(version) = version.filter(|version| Some(*version) != running) {
            if !is_new && part::<UpgradePolicy>(&wanted, "upgradePolicy").control_plane_only {
                let message =
                    "pools always follow their control plane here; turn it off to upgrade";
                return Err(Cause::WrongState.at("upgradePolicy.controlPlaneOnly", message));
            }
            cluster.spec.version = version.to_string();
        }
        let (settled, network) = (ranges(&cluster, offer), &mut cluster.spec.network);
        for (index, (path, own)) in
            [(self.pods, &mut network.pods), (self.services, &mut network.services)]
                .into_iter()
                .enumerate()
        {
            let Some(given) = take(&mut wanted, path) else { continue };
            let given = Vec::<Range>::deserialize(given)
                .map_err(|error| Cause::Invalid.at(path, error.to_string()))?;
            if is_new {
                *own = given;
            } else if settled.as_ref().is_some_and(|settled| given != settled[index]) {
                return Err(Cause::Invalid.at(path, "it cannot change; make a new cluster instead"));
            }
        }
        if let Some(replicas) = self.take_count(&mut wanted, self.control_plane)?.filter(|n| *n > 0)
        {
            cluster.spec.control_plane.replicas = replicas;
        }
        if self.names_hosts(offer.site(&cluster.spec.site)?) {
            hosts::control_plane_from_wire(&mut cluster.spec.control_plane, &wanted, is_new)?;
        }
        let site = offer.control_plane_site(&cluster)?;
        let machine_type = &mut cluster.spec.control_plane.machine_type;
        let present = validation::control_plane_type(site, machine_type.as_deref())?;
        if let Some(other) = take_size(&mut wanted, CONTROL_PLANE_SIZE, site, &present)? {
            *machine_type = Some(other);
        }
        security::refuse_unsupported(&cluster.kept(KEPT), &wanted)?;
        cluster.spec.admin_users = security::take_admin_users(&mut wanted, self.admin_users);
        cluster.keep(KEPT, &wanted)?;
        Ok(cluster)
    }

    /// Moves `adminUsers` that were stored without effect into the spec. `None` if it has none.
    pub fn with_kept_admin_users(self, cluster: &Cluster) -> Option<Cluster> {
        let (mut kept, path) = (cluster.kept(KEPT), self.admin_users);
        if !security::holds_admin_users(&kept, path) {
            return None;
        }
        let mut moved = cluster.clone();
        security::admin_users_to_wire(&mut kept, path, &cluster.spec.admin_users);
        moved.spec.admin_users = security::take_admin_users(&mut kept, path);
        moved.keep(KEPT, &kept).ok()?;
        Some(moved)
    }

    pub fn pool_to_wire(self, cluster: &Cluster, pool: &NodePool, offer: &Offer) -> Value {
        let (mut shown, spec) = (pool.kept(KEPT), &pool.spec);
        hosts::to_wire(&mut shown, self.replicas, &spec.hosts);
        self.count_to_wire(&mut shown, self.replicas, spec.replicas);
        if !spec.labels.is_empty() {
            set(&mut shown, &format!("{}.labels", self.nodes), json!(spec.labels));
        }
        if !spec.taints.is_empty() {
            set(&mut shown, &format!("{}.taints", self.nodes), json!(taints_to_wire(&spec.taints)));
        }
        if self.is_vmware() {
            version_to_wire(&mut shown, self.version, target(cluster, offer));
            if let Some(bounds) = &spec.autoscaling {
                set(
                    &mut shown,
                    AUTOSCALING,
                    json!(NodePoolAutoscaling {
                        min_replicas: bounds.min.into(),
                        max_replicas: bounds.max.into()
                    }),
                );
            }
            let site = offer.sites.get(&cluster.spec.site);
            size_to_wire(
                &mut shown,
                WORKER_SIZE,
                site.and_then(|site| site.spec.machine_type(&spec.machine_type)),
            );
            spec.root_volume
                .iter()
                .for_each(|disk| set(&mut shown, DISK, json!(disk.size_gb.to_string())));
            if get(&shown, IMAGE).is_null() {
                set(&mut shown, IMAGE, json!(USUAL_IMAGE));
            }
        }
        shown
    }

    pub fn pool_from_wire(
        self,
        cluster: &Cluster,
        mut pool: NodePool,
        mut wanted: Value,
        offer: &Offer,
    ) -> Result<NodePool> {
        let (is_new, site) = (!is_stored(&pool), offer.site(&cluster.spec.site)?);
        if !is_new && !self.names_hosts(site) {
            let shown = self.pool_to_wire(cluster, &pool, offer);
            node_configs::refuse_shrinking_by_address(&shown, &wanted, self.replicas)?;
            node_configs::refuse_replacing_by_address(&shown, &wanted, self.replicas)?;
        }
        if is_new {
            let all = cluster.kept(KEPT);
            node_settings::inherit(
                &mut pool,
                cluster,
                &Edit { before: json!({}), given: all.clone(), after: all },
            )?;
        }
        let spec = &mut pool.spec;
        if is_new {
            let smallest =
                site.spec.machine_types.iter().min_by_key(|own| (own.memory_mib, own.cpus));
            spec.machine_type = smallest.map(|own| own.name.clone()).unwrap_or_default();
            spec.repair.enabled = repairs(cluster);
        }
        let running = target(cluster, offer);
        if take_version(&mut wanted, self.version, offer, running)?
            .is_some_and(|own| Some(own) != running)
        {
            return Err(Cause::WrongState
                .at(self.version, "a pool runs its cluster's version; upgrade the cluster"));
        }
        // Protobuf leaves out a zero.
        let replicas = self.take_count(&mut wanted, self.replicas)?.unwrap_or(is_new.into());
        if self.is_vmware() {
            let asked = bounds(take_part(&mut wanted, AUTOSCALING))?;
            let present = spec.autoscaling.take().unwrap_or(Autoscaling::between(0, 0));
            spec.autoscaling = asked.map(|(min, max)| Autoscaling { min, max, ..present });
        }
        spec.replicas = spec.autoscaling.as_ref().map_or(replicas, |bounds| bounds.limit(replicas));
        if self.names_hosts(site) {
            hosts::pool_from_wire(spec, &wanted, is_new)?;
        }
        // A type that its Site has lost has no size to compare with, and fails validation later.
        if let Some(present) = site.spec.machine_type(&spec.machine_type)
            && let Some(other) = take_size(&mut wanted, WORKER_SIZE, site, &present)?
        {
            spec.machine_type = other;
        }
        if let Some(size_gb) = take_number(&mut wanted, DISK)?.filter(|size| *size > 0) {
            let type_ = spec.root_volume.take().and_then(|disk| disk.type_);
            spec.root_volume = Some(RootVolume { type_, size_gb });
        }
        spec.labels = take_part(&mut wanted, &format!("{}.labels", self.nodes));
        let path = format!("{}.taints", self.nodes);
        let taints: Vec<NodeTaint> = take_part(&mut wanted, &path);
        if taints != taints_to_wire(&spec.taints) {
            let each = taints.into_iter().enumerate();
            spec.taints = each
                .map(|(at, taint)| taint_from_wire(&format!("{path}[{at}]"), taint))
                .collect::<Result<_>>()?;
        }
        if *get(&wanted, IMAGE) == USUAL_IMAGE {
            take(&mut wanted, IMAGE);
        }
        pool.keep(KEPT, &wanted)?;
        Ok(pool)
    }

    /// On any other Site, the addresses only count the machines.
    fn names_hosts(self, site: &Site) -> bool {
        !self.is_vmware() && site.capabilities().takes_listed_hosts
    }

    /// Bare metal counts by listing hosts. One that another API added has no address.
    fn count_to_wire(self, shown: &mut Value, path: &str, count: u32) {
        let mut hosts = node_configs::entries(shown, path);
        let value = if self.is_vmware() {
            json!(count.to_string())
        } else {
            hosts.resize(count as usize, NodeEntry::default());
            json!(hosts)
        };
        set(shown, path, value);
    }

    fn take_count(self, wanted: &mut Value, path: &str) -> Result<Option<u32>> {
        if self.is_vmware() {
            return take_number(wanted, path);
        }
        let hosts: Option<Vec<NodeEntry>> = part(wanted, path);
        let mut seen = std::collections::BTreeSet::new();
        for (index, host) in hosts.iter().flatten().enumerate() {
            let Some(address) = &host.node_ip else { continue };
            if !address.parse::<std::net::IpAddr>().is_ok_and(|address| seen.insert(address)) {
                let field = format!("{path}[{index}].nodeIp");
                return Err(Cause::Invalid.at(field, "write an IP address that no other node has"));
            }
        }
        Ok(hosts.and_then(|hosts| hosts.len().try_into().ok()))
    }

    /// Gives a refusal from the model this API's field names.
    pub fn rename(self, failure: Failure) -> Failure {
        let [labels, taints] = ["labels", "taints"].map(|name| format!("{}.{name}", self.nodes));
        failure.renamed(&[
            ("spec.version", self.version),
            ("spec.network.pods", self.pods),
            ("spec.network.services", self.services),
            ("spec.controlPlane.replicas", self.control_plane),
            ("spec.controlPlane.hosts", self.control_plane),
            ("spec.controlPlane.virtualAddress", hosts::VIP),
            ("spec.controlPlane.endpoint", hosts::VIP),
            ("spec.addressPools", load_balancers::POOLS),
            ("spec.ingressAddress", load_balancers::INGRESS),
            ("spec.adminUsers", self.admin_users),
            ("spec.autoscaling", AUTOSCALING),
            ("spec.hosts", self.replicas),
            ("spec.replicas", self.replicas),
            ("spec.rootVolume.sizeGB", DISK),
            ("spec.labels", &labels),
            ("spec.taints", &taints),
        ])
    }
}

/// In the client's own spelling, while that still names it.
fn version_to_wire(shown: &mut Value, path: &str, version: Option<Version>) {
    let kept = shown[path].as_str().unwrap_or_default();
    if let Some(version) = version.filter(|version| !kept.starts_with(&format!("{version}-gke."))) {
        shown[path] = json!(spell(version));
    }
}

fn take_version(
    wanted: &mut Value,
    path: &str,
    offer: &Offer,
    running: Option<Version>,
) -> Result<Option<Version>> {
    let Some(Value::String(given)) = take(wanted, path).filter(|given| given != "") else {
        return Ok(None);
    };
    let version = release(path, &given, &offer.releases, running)?;
    if given != spell(version) && given.starts_with(&format!("{version}-gke.")) {
        wanted[path] = json!(given);
    }
    Ok(Some(version))
}

fn size_to_wire(shown: &mut Value, [cpus, memory]: [&str; 2], size: Option<MachineType>) {
    if let Some(size) = size {
        set(shown, cpus, json!(size.cpus.to_string()));
        set(shown, memory, json!(size.memory_mib.to_string()));
    }
}

/// The machine type of the size that is wanted, unless that is the present one's.
fn take_size(
    wanted: &mut Value,
    [cpus, memory]: [&str; 2],
    site: &Site,
    present: &MachineType,
) -> Result<Option<String>> {
    let mut figure = |path, present, range: std::ops::RangeInclusive<u32>| {
        let given = take_number(wanted, path)?.filter(|given| *given > 0).unwrap_or(present);
        let fix = format!("write a number from {} to {}", range.start(), range.end());
        range.contains(&given).then_some(given).ok_or_else(|| Cause::Invalid.at(path, fix))
    };
    let size = (
        figure(cpus, present.cpus, MachineType::CPUS)?,
        figure(memory, present.memory_mib, MachineType::MEMORY_MIB)?,
    );
    if size == (present.cpus, present.memory_mib) {
        return Ok(None);
    }
    let too_large =
        || Cause::Invalid.at(cpus, "no machine type here has so many CPUs and so much memory");
    Ok(Some(site.spec.machine_type_sized(size.0, size.1).ok_or_else(too_large)?.name))
}

fn bounds(given: NodePoolAutoscaling) -> Result<Option<(u32, u32)>> {
    match (u32::try_from(given.min_replicas), u32::try_from(given.max_replicas)) {
        (Ok(0), Ok(0)) => Ok(None),
        (Ok(least), Ok(most)) if least <= most => Ok(Some((least, most))),
        _ => Err(Cause::Invalid
            .at("nodePoolAutoscaling.minReplicas", "write a number from 0 to maxReplicas")),
    }
}

fn taints_to_wire(taints: &[Taint]) -> Vec<NodeTaint> {
    let to_wire = |taint: &Taint| {
        let known = EFFECTS.iter().find(|(_, name)| *name == taint.effect);
        NodeTaint {
            key: Some(taint.key.clone()),
            value: taint.value.clone(),
            effect: Some(known.map_or(TaintEffect::EffectUnspecified, |(effect, _)| *effect)),
        }
    };
    taints.iter().map(to_wire).collect()
}

fn taint_from_wire(path: &str, given: NodeTaint) -> Result<Taint> {
    let Some((_, effect)) = EFFECTS.iter().find(|(effect, _)| given.effect == Some(*effect)) else {
        let fix = "use NO_SCHEDULE, PREFER_NO_SCHEDULE or NO_EXECUTE";
        return Err(Cause::Invalid.at(format!("{path}.effect"), fix));
    };
    Ok(Taint {
        key: given.key.unwrap_or_default(),
        value: given.value,
        effect: (*effect).to_owned(),
        time_added: None,
    })
}
