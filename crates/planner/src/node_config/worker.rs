//! What a worker runs: containerd, the kubelet and kube-proxy.

use kube::ResourceExt;
use stockman_api::{
    Machine,
    agent::{InterruptionNotices, ResolvedProxyAndRegistries, Sensitive, WorkerConfig},
    validation,
};

use super::inputs::Inputs;
use crate::{Scope, Snapshot, Workload, machine::first_taints, resource_class};

pub fn config(
    snapshot: &Snapshot,
    scope: &Scope,
    inputs: &impl Inputs,
    machine: &Machine,
) -> Option<WorkerConfig> {
    let cluster = scope.cluster()?;
    let resolved_spec = machine.resolved_spec()?;
    let site = snapshot.sites.get(&resolved_spec.site)?;
    let provider = site.capabilities();
    let notices = |protocol| InterruptionNotices {
        protocol,
        endpoint: site.spec.access.endpoints.metadata.clone(),
    };
    let built_in_images = resolved_spec.revision.as_ref().and_then(|revision| revision.images);
    let has_devices = !resolved_spec.machine_type.devices.is_empty();
    Some(WorkerConfig {
        provider_id: machine.spec.provider_id.clone()?,
        machine_type: resolved_spec.machine_type.clone(),
        shares_host: provider.shares_kernel,
        tunnels_pods: provider.filters_source_addresses,
        runs_proxy: !cluster.is_external() || cluster.has_built_in_network(),
        taints: first_taints(Some(resolved_spec)),
        marks: if has_devices { marks(scope, machine) } else { Vec::new() },
        images: built_in_images.into_iter().chain(inputs.loaded_images(cluster)?).collect(),
        boot: Box::new(machine.spec.provider_spec.boot_settings()),
        proxy_and_registries: proxy_and_registries(scope, inputs, machine).map(Box::new),
        balancers: if resolved_spec.simulated {
            Vec::new()
        } else {
            super::firewall::balancers(scope, cluster)
        },
        kubelet_restart: resolved_spec.kubelet_restart.as_ref().map(|restart| restart.certificate),
        external_cloud_provider: cluster.spec.external_cloud_provider,
        interruption_notices: provider
            .interruption_notices
            .filter(|_| resolved_spec.spot)
            .map(notices),
    })
}

/// Returns `None` while the settings are invalid or lack a Secret. The machine then keeps its last.
fn proxy_and_registries(
    scope: &Scope,
    inputs: &impl Inputs,
    machine: &Machine,
) -> Option<ResolvedProxyAndRegistries> {
    let settings = &scope.pools.get(machine.pool_name()?)?.spec.node.proxy_and_registries;
    validation::proxy_and_registries("spec.node", settings).ok()?;
    let login = |name: &String| {
        let secret = inputs.secret(name)?;
        // `kubectl create secret --from-file` keeps the end of a line.
        let line = |key: &str| {
            let text = String::from_utf8_lossy(&secret.get(key)?.0);
            Some(text.trim_end_matches(['\r', '\n']).to_owned())
        };
        Some((name.clone(), (line("username")?, Sensitive(line("password")?))))
    };
    Some(ResolvedProxyAndRegistries {
        logins: settings.secrets().map(login).collect::<Option<_>>()?,
        settings: settings.clone(),
    })
}

/// There are none while the cluster is out of sight, so the devices of those classes are withdrawn.
fn marks(scope: &Scope, machine: &Machine) -> Vec<String> {
    let name = machine.name_any();
    if let Workload::Seen(nodes) = &scope.workload
        && let Some(node) = nodes.get(&name)
    {
        return resource_class::marks(scope, &name, &node.shape.labels);
    }
    Vec::new()
}
