//! Between the API's messages and the model. A message is the model's fields over those that were
//! kept, and writing one changes the model only where it differs from what was shown.

use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{
    Autoscaling, Cluster, MachineType, NodePool, ProviderKind, Range, RootVolume, Site, StringMap,
    Taint, Version, validation,
};

use super::{
    flavour::{Flavour, release, spell},
    hosts, node_configs,
    shape::{get, set, take, take_number},
};
use crate::{
    Offer,
    failure::{Cause, Failure, Result},
    model::Stored,
};

const KEPT: &str = "stockman.dev/gkeonprem";
const CONTROL_PLANE_SIZE: [&str; 2] = ["controlPlaneNode.cpus", "controlPlaneNode.memory"];
const WORKER_SIZE: [&str; 2] = ["config.cpus", "config.memoryMb"];
const AUTOSCALING: &str = "nodePoolAutoscaling";
const DISK: &str = "config.bootDiskSizeGb";
const IMAGE: &str = "config.imageType";
/// The field is required, and a pool that came through another door has none.
const USUAL_IMAGE: &str = "default";
const EFFECTS: [(&str, &str); 3] = [
    ("NO_SCHEDULE", "NoSchedule"),
    ("PREFER_NO_SCHEDULE", "PreferNoSchedule"),
    ("NO_EXECUTE", "NoExecute"),
];

/// The release that the cluster runs, or is on its way to.
pub fn target(cluster: &Cluster, offer: &Offer) -> Option<Version> {
    validation::version(cluster, &offer.releases)
        .ok()
        .or(cluster.foundation().map(|own| own.version))
}

pub fn repairs(cluster: &Cluster) -> bool {
    let setting = &cluster.kept(KEPT)["autoRepairConfig"];
    setting.is_null() || setting["enabled"] == true
}

fn is_stored(object: &impl Stored) -> bool {
    object.meta().uid.is_some()
}

fn control_plane_site<'o>(cluster: &Cluster, offer: &'o Offer) -> Result<&'o Site> {
    Ok(offer.site(validation::control_plane_site(cluster, offer.site(&cluster.spec.site)?))?)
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
    pub fn show_cluster(self, cluster: &Cluster, offer: &Offer) -> Value {
        let mut shown = cluster.kept(KEPT);
        show_version(&mut shown, self.version, target(cluster, offer));
        for (path, range) in
            [self.pods, self.services].into_iter().zip(ranges(cluster, offer).into_iter().flatten())
        {
            set(&mut shown, path, json!(range));
        }
        let asked = &cluster.spec.control_plane;
        hosts::show(&mut shown, self.control_plane, &asked.hosts);
        self.show_count(&mut shown, self.control_plane, asked.replicas);
        let site = control_plane_site(cluster, offer).ok().filter(|_| self.is_vmware());
        let size = site.and_then(|site| {
            validation::control_plane_type(site, asked.machine_type.as_deref()).ok()
        });
        show_size(&mut shown, CONTROL_PLANE_SIZE, size);
        shown
    }

    pub fn absorb_cluster(
        self,
        mut cluster: Cluster,
        mut wanted: Value,
        offer: &Offer,
    ) -> Result<Cluster> {
        let (is_new, running) = (!is_stored(&cluster), target(&cluster, offer));
        if !is_new {
            let (shown, path) = (self.show_cluster(&cluster, offer), self.control_plane);
            // Even on bare metal, a control plane's hosts are only those that it takes first.
            node_configs::refuse_shrinking_by_address(&shown, &wanted, path)?;
            let on_hosts = self.names_hosts(offer.site(&cluster.spec.site)?);
            if !(on_hosts && cluster.spec.control_plane.dedicated) {
                node_configs::refuse_replacing_by_address(&shown, &wanted, path)?;
            }
        }
        let version = take_version(&mut wanted, self.version, offer, running)?;
        if let Some(version) = version.filter(|version| Some(*version) != running) {
            if !is_new && *get(&wanted, "upgradePolicy.controlPlaneOnly") == true {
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
            hosts::absorb_control_plane(&mut cluster.spec.control_plane, &wanted, is_new)?;
        }
        let site = control_plane_site(&cluster, offer)?;
        let machine_type = &mut cluster.spec.control_plane.machine_type;
        let present = validation::control_plane_type(site, machine_type.as_deref())?;
        if let Some(other) = take_size(&mut wanted, CONTROL_PLANE_SIZE, site, &present)? {
            *machine_type = Some(other);
        }
        cluster.keep(KEPT, &wanted)?;
        Ok(cluster)
    }

    pub fn show_pool(self, cluster: &Cluster, pool: &NodePool, offer: &Offer) -> Value {
        let (mut shown, spec) = (pool.kept(KEPT), &pool.spec);
        hosts::show(&mut shown, self.replicas, &spec.hosts);
        self.show_count(&mut shown, self.replicas, spec.replicas);
        if !spec.labels.is_empty() {
            set(&mut shown, &format!("{}.labels", self.nodes), json!(spec.labels));
        }
        if !spec.taints.is_empty() {
            set(
                &mut shown,
                &format!("{}.taints", self.nodes),
                spec.taints.iter().map(show_taint).collect(),
            );
        }
        if self.is_vmware() {
            show_version(&mut shown, self.version, target(cluster, offer));
            if let Some(bounds) = &spec.autoscaling {
                set(
                    &mut shown,
                    AUTOSCALING,
                    json!({ "minReplicas": bounds.min, "maxReplicas": bounds.max }),
                );
            }
            let site = offer.sites.get(&cluster.spec.site);
            show_size(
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

    pub fn absorb_pool(
        self,
        cluster: &Cluster,
        mut pool: NodePool,
        mut wanted: Value,
        offer: &Offer,
    ) -> Result<NodePool> {
        let (is_new, site) = (!is_stored(&pool), offer.site(&cluster.spec.site)?);
        if !is_new && !self.names_hosts(site) {
            let shown = self.show_pool(cluster, &pool, offer);
            node_configs::refuse_shrinking_by_address(&shown, &wanted, self.replicas)?;
            node_configs::refuse_replacing_by_address(&shown, &wanted, self.replicas)?;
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
            let asked = bounds(&take(&mut wanted, AUTOSCALING).unwrap_or_default())?;
            let present = spec.autoscaling.take().unwrap_or(Autoscaling::between(0, 0));
            spec.autoscaling = asked.map(|(min, max)| Autoscaling { min, max, ..present });
        }
        spec.replicas = spec.autoscaling.as_ref().map_or(replicas, |bounds| bounds.limit(replicas));
        if self.names_hosts(site) {
            hosts::absorb_pool(spec, &wanted, is_new)?;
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
        let labels = take(&mut wanted, &format!("{}.labels", self.nodes));
        spec.labels =
            labels.and_then(|labels| StringMap::deserialize(labels).ok()).unwrap_or_default();
        let path = format!("{}.taints", self.nodes);
        let taints = take(&mut wanted, &path).unwrap_or_default();
        if taints != spec.taints.iter().map(show_taint).collect::<Value>() {
            let each = taints.as_array().into_iter().flatten().enumerate();
            spec.taints = each
                .map(|(at, taint)| read_taint(&format!("{path}[{at}]"), taint))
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
        !self.is_vmware() && site.spec.provider == ProviderKind::BareMetal
    }

    /// Bare metal counts by listing hosts. One that another door added has no address.
    fn show_count(self, shown: &mut Value, path: &str, count: u32) {
        let mut hosts = get(shown, path).as_array().cloned().unwrap_or_default();
        let value = if self.is_vmware() {
            json!(count.to_string())
        } else {
            hosts.resize(count as usize, json!({}));
            json!(hosts)
        };
        set(shown, path, value);
    }

    fn take_count(self, wanted: &mut Value, path: &str) -> Result<Option<u32>> {
        if self.is_vmware() {
            return take_number(wanted, path);
        }
        let hosts = get(wanted, path).as_array();
        let mut seen = std::collections::BTreeSet::new();
        for (index, host) in hosts.into_iter().flatten().enumerate() {
            let Some(address) = host["nodeIp"].as_str() else { continue };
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
fn show_version(shown: &mut Value, path: &str, version: Option<Version>) {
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

fn show_size(shown: &mut Value, [cpus, memory]: [&str; 2], size: Option<MachineType>) {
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

fn bounds(given: &Value) -> Result<Option<(u32, u32)>> {
    let bound = |name: &str| u32::try_from(given[name].as_i64().unwrap_or(0)).ok();
    match (bound("minReplicas"), bound("maxReplicas")) {
        (Some(0), Some(0)) => Ok(None),
        (Some(least), Some(most)) if least <= most => Ok(Some((least, most))),
        _ => Err(Cause::Invalid
            .at("nodePoolAutoscaling.minReplicas", "write a number from 0 to maxReplicas")),
    }
}

fn show_taint(taint: &Taint) -> Value {
    let effect = EFFECTS.iter().find(|(_, own)| *own == taint.effect);
    let mut shown = json!({ "key": taint.key, "effect": effect.map_or("EFFECT_UNSPECIFIED", |(theirs, _)| theirs) });
    taint.value.iter().for_each(|value| shown["value"] = json!(value));
    shown
}

fn read_taint(path: &str, given: &Value) -> Result<Taint> {
    let unknown = || {
        Cause::Invalid
            .at(format!("{path}.effect"), "use NO_SCHEDULE, PREFER_NO_SCHEDULE or NO_EXECUTE")
    };
    let (_, effect) =
        EFFECTS.iter().find(|(theirs, _)| given["effect"] == *theirs).ok_or_else(unknown)?;
    Ok(Taint {
        key: given["key"].as_str().unwrap_or_default().to_owned(),
        value: given["value"].as_str().map(str::to_owned),
        effect: (*effect).to_owned(),
        time_added: None,
    })
}
