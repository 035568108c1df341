//! What a new node of a pool or a MachineSet would be like.

use std::{borrow::Cow, sync::Arc};

use kube::ResourceExt;
use stockman_api::{
    Digest, ExpectedNode, Machine, MachineSet, MachineSpec, MachineType, ResolvedSpec, StringMap,
    Taint, keys,
    quantity::{self, Resources},
    slices, validation,
};
use stockman_devices::Device;

use super::allocatable;
use crate::{ManagedNodeFields, facts, machine, pass::Pass, resource_class, scheduling::Slot};

/// For a machine type with no price, one device is taken to cost as much as this many CPUs.
const DEVICE_PRICE: f64 = 30.0;

const CAPACITY: &str = "capacity.cluster-autoscaler.kubernetes.io";

pub struct NodeTemplate {
    pub zone: String,
    /// A digest that changes whenever the group's machines would.
    pub origin: String,
    pub size: Resources,
    pub price: f64,
    /// What a Node has to offer before its machine counts as having arrived.
    pub promised: Vec<String>,
    pub devices: Vec<Arc<Device>>,
    labels: StringMap,
    taints: Vec<Taint>,
}

/// Returns a node's capacity by the cluster autoscaler's annotations. They are for a set whose
/// `providerSpec` names no machine type of the Site's.
fn annotated(set: &MachineSet) -> StringMap {
    let given = |new: &str, old: &str, unit: &str| {
        let old = set
            .annotations()
            .get(&format!("machine.openshift.io/{old}"))
            .map(|amount| format!("{amount}{unit}"));
        set.annotations().get(&format!("{CAPACITY}/{new}")).cloned().or(old)
    };
    let gpu = given("gpu-type", "gpu-type", "").unwrap_or("nvidia.com/gpu".to_owned());
    let all = [
        ("cpu", given("cpu", "vCPU", "")),
        ("memory", given("memory", "memoryMb", "Mi")),
        ("pods", given("maxPods", "maxPods", "")),
        ("ephemeral-storage", given("ephemeral-disk", "ephemeral-disk", "")),
        (&gpu, given("gpu-count", "GPU", "")),
    ];
    all.into_iter().filter_map(|(name, amount)| Some((name.to_owned(), amount?))).collect()
}

fn resolved_spec(pass: &Pass<'_>, spec: &MachineSpec) -> Option<ResolvedSpec> {
    let mut machine = Machine::new("new", spec.clone());
    machine.spec.taints.clear();
    let Some(site) = facts::native_site(pass, spec) else {
        return validation::machine(&machine, &pass.snapshot.sites).ok()?;
    };
    let mut resolved = validation::native_machine(&machine, site).ok()?;
    let is_it = |known: &&MachineType| {
        known.id.as_ref().or(Some(&known.name)) == resolved.machine_type.id.as_ref()
    };
    if let Some(known) = site
        .spec
        .machine_types
        .iter()
        .find(is_it)
        .cloned()
        .or_else(|| site.spec.machine_type(&resolved.machine_type.name))
    {
        resolved.machine_type = MachineType { name: resolved.machine_type.name, ..known };
    }
    Some(resolved)
}

impl NodeTemplate {
    pub fn new(pass: &Pass<'_>, spec: MachineSpec, set: Option<&MachineSet>) -> Self {
        let resolved_spec = resolved_spec(pass, &spec);
        let kind = resolved_spec
            .as_ref()
            .map(|resolved| resolved.machine_type.clone())
            .unwrap_or_default();
        let kubelet = spec.provider_spec.boot_settings().kubelet.unwrap_or_default();
        let mut size = allocatable::expected(pass, resolved_spec.as_ref(), &kubelet);
        size.extend(quantity::resources(&kind.resources));
        size.extend(quantity::resources(&set.map(annotated).unwrap_or_default()));

        let ManagedNodeFields { mut labels, taints, .. } = machine::wanted_node_fields(
            &Machine::new("new", spec),
            resolved_spec.as_ref(),
            &ManagedNodeFields::default(),
        );
        let listed = set
            .and_then(|set| set.annotations().get(&format!("{CAPACITY}/labels")))
            .map_or("", String::as_str);
        let usual = [
            ("kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", "amd64"),
            ("beta.kubernetes.io/os", "linux"),
            ("beta.kubernetes.io/arch", "amd64"),
        ];
        let simulated = resolved_spec
            .as_ref()
            .is_some_and(|resolved| resolved.simulated)
            .then_some((keys::SIMULATED_LABEL, "true"));
        for (key, value) in listed
            .split(',')
            .filter_map(|pair| pair.trim().split_once('='))
            .chain(usual)
            .chain(simulated)
        {
            labels.entry(key.to_owned()).or_insert(value.to_owned());
        }
        let marks = resource_class::marks(pass.scope, "", &labels);
        let has_devices = pass.cluster.is_some_and(resource_class::serves_devices);
        let published = slices(kind.devices.iter().filter(|_| has_devices), "", "", &marks);
        let devices: Vec<_> = published.iter().flat_map(Device::all_of).map(Arc::new).collect();
        let promised: Vec<String> = size
            .iter()
            .filter(|(name, amount)| name.contains('/') && **amount > 0)
            .map(|(name, _)| name.clone())
            .collect();
        let extras = devices.len() as f64
            + promised.iter().map(|name| size[name] as f64 / 1000.0).sum::<f64>();
        Self {
            zone: resolved_spec.map(|resolved| resolved.zone).unwrap_or_default(),
            origin: Digest::of_json(&(&kind.name, &size)).suffix(),
            price: kind.price.map_or(worth(&size) + DEVICE_PRICE * extras, f64::from),
            size,
            promised,
            devices,
            labels,
            taints,
        }
    }

    pub fn describe(&self) -> ExpectedNode {
        let allocatable = allocatable::spelled(&self.size);
        ExpectedNode { labels: self.labels.clone(), taints: self.taints.clone(), allocatable }
    }

    /// It changes with anything that a pod is scheduled by, but not with a measurement.
    pub fn digest(&self) -> String {
        Digest::of_json(&(&self.origin, &self.labels, &self.taints, self.devices.len())).suffix()
    }

    pub fn slot<'a>(&self, name: String) -> Slot<'a> {
        let mut labels = self.labels.clone();
        labels.insert(keys::HOSTNAME_LABEL.to_owned(), name.clone());
        Slot {
            name,
            labels: Cow::Owned(labels),
            taints: Cow::Owned(self.taints.clone()),
            size: Cow::Owned(self.size.clone()),
            devices: self.devices.clone(),
            ..Slot::default()
        }
    }
}

/// Returns what those resources are worth, in CPUs. Clouds charge about as much for one as for 8
/// GiB.
pub fn worth(amounts: &Resources) -> f64 {
    let amount = |name: &str| amounts.get(name).map_or(0.0, |millis| *millis as f64 / 1000.0);
    amount("cpu") + amount("memory") / (8_u64 << 30) as f64
}
