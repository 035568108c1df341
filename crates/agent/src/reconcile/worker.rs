//! The steps that make a machine a Kubernetes node.

use std::time::Duration;

use stockman_api::agent::{Identity, NodeConfig, VOLUMES_DIR, WorkerConfig};
use stockman_netlink::{enable_ipv6_routing_under, masquerade};
use tokio::time::timeout;

use super::{
    boot, kubelet_restart,
    node::{NodeRuntime, Progress},
};
use crate::{
    components::{
        Probe, proxy_and_registries,
        worker::{CONTAINERD_SETTINGS, KUBELET, STANDARD_CNI_DIR, Worker},
    },
    error::Result,
    kubelet_certificate,
    network::{balancers, host_ports, pods, policy},
    os::{self, OsFacts},
    plugins::{devices, volumes},
    programs::images,
};

/// A kubelet that finds no API server backs off for seconds at a time, so it is started only once one
/// is ready, or after this long.
const API_SERVER_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn pass(
    node: &mut NodeRuntime<'_>,
    node_config: &NodeConfig,
    role_config: &WorkerConfig,
) -> Result<Progress> {
    let layout = node.layout;
    let config = layout.config();
    let resolved = boot::latest_proxy_and_registries(layout, role_config)?;
    // The keys come first, so that the machine's owner can log in whatever else fails.
    boot::authorize_ssh_keys(layout, &resolved.settings.ssh_keys)?;
    // A cluster that someone else runs has no endpoint of Stockman's, and is reached directly.
    let has_proxy = node_config.cluster.endpoint.is_some();
    let server = &if has_proxy { layout.proxy_url() } else { node_config.server.clone() };
    // Pods may have outlived the last agent, so their policies wait for no step that could fail.
    if node_config.built_in_network {
        node.follow_nodes(server)?;
        policy::start(&mut node.jobs, layout, config.kubeconfig(Identity::KubeProxy, server)?)?;
    }
    proxy_and_registries::authorities(&config, &resolved)?;
    let variables = proxy_and_registries::variables(&config, node_config, &resolved);
    boot::first_boot(layout, &role_config.boot, &variables).await?;
    let os = OsFacts::read(layout);
    if os.is_server {
        // This follows the first boot's commands, which may have mended the machine.
        if !config.path(CONTAINERD_SETTINGS).exists() {
            let given = role_config.boot.kubelet.as_ref();
            let accepts_swap = given.is_some_and(|given| given["failSwapOn"] == false);
            os::check_kernel_and_swap(layout, role_config.runs_proxy, accepts_swap)?;
        }
        os::load_modules(layout, node_config.built_in_network).await;
    }
    prepare_network(node, node_config, role_config)?;

    let components = Worker { config: &config, node_config, role_config, server, os };
    node.supervisor.run(components.containerd(&resolved)?)?;
    let image_errors = images::import(node.installer, &role_config.images).await?;
    let has_all_images = image_errors.values().all(Option::is_none);
    node.report(|report| report.images = image_errors);

    if !node.supervisor.is_running(KUBELET)? {
        let probe = Probe::new(server, &node_config.cluster_ca)?;
        timeout(API_SERVER_TIMEOUT, probe.ready()).await.ok();
    }
    let kubelet = components.kubelet()?;
    if node.supervisor.is_outdated(&kubelet)? {
        let kubeconfig = config.kubeconfig(Identity::KubeletClient, server)?;
        node.kubelet_restart =
            Some(kubelet_restart::announce(&kubeconfig, &node_config.name).await);
    }
    node.supervisor.run(kubelet)?;
    start_device_driver(node, node_config, role_config, server)?;
    if role_config.runs_proxy {
        boot::ensure_protocols_file(layout)?;
        node.supervisor.run(components.kube_proxy()?)?;
    }
    // Machines that share a host have no cloud behind them, so their agents provide its volumes.
    if role_config.shares_host && has_proxy && layout.path(VOLUMES_DIR).exists() {
        node.jobs.ensure("offer volumes", volumes::serve);
    }
    if !role_config.balancers.is_empty() || layout.path(balancers::HELD_FILE).exists() {
        start_balancers(node, server)?;
    }
    let reports = node.reports.clone();
    node.jobs.ensure_aside("check the kubelet's certificate", move |inputs| {
        kubelet_certificate::watch(inputs, reports.clone())
    });
    if node_config.built_in_network {
        let always_tunnels = role_config.tunnels_pods;
        node.jobs
            .ensure("update the routes to pods", move |inputs| pods::route(inputs, always_tunnels));
        node.jobs.ensure("keep the pods' hostPorts", host_ports::keep);
    }
    Ok(if has_all_images { Progress::Complete } else { Progress::Postponed })
}

fn prepare_network(
    node: &NodeRuntime<'_>,
    node_config: &NodeConfig,
    role_config: &WorkerConfig,
) -> Result<()> {
    let layout = node.layout;
    if node_config.cluster.is_dual_stack() {
        enable_ipv6_routing_under(&layout.root)?;
    }
    boot::set_sysctls(layout, &role_config.boot)?;
    fs_err::create_dir_all(layout.path(pods::CNI_CONFIG_DIR))?;
    if node_config.built_in_network {
        let ranges = node_config.cluster.pod_ranges();
        layout.nft(&(masquerade("stockman", &ranges) + &pods::keep_addresses(&ranges)))?;
    } else {
        node.installer.copy_cni_plugins(&layout.path(STANDARD_CNI_DIR))?;
    }
    Ok(())
}

fn start_device_driver(
    node: &mut NodeRuntime<'_>,
    node_config: &NodeConfig,
    role_config: &WorkerConfig,
    server: &str,
) -> Result<()> {
    let groups: Vec<_> = role_config.machine_type.own_devices().cloned().collect();
    if groups.is_empty() || !node_config.cluster.version.has_resource_slices() {
        return Ok(());
    }
    let kubeconfig = node.config.kubeconfig(Identity::KubeletClient, server)?;
    let job = move |inputs| devices::serve(inputs, kubeconfig.clone(), groups.clone());
    node.jobs.ensure("offer the devices", job);
    Ok(())
}

fn start_balancers(node: &mut NodeRuntime<'_>, server: &str) -> Result<()> {
    node.follow_nodes(server)?;
    let kubeconfig = node.config.kubeconfig(Identity::KubeProxy, server)?;
    let job = move |inputs| balancers::hold_addresses(inputs, kubeconfig.clone());
    node.jobs.ensure("answer for load balancers", job);
    Ok(())
}
