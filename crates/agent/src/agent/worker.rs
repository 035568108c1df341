//! The steps that make a machine a node.

use std::path::Path;

use anyhow::Result;
use stockman_api::agent::{INSTALL_DIR, Identity, NodeConfig, VOLUMES_DIR, WorkerConfig};
use tokio::time::timeout;

use super::{
    images, install,
    role_config::{Machine, Round, START_UP},
    set_up,
};
use crate::{
    components::{
        Probe, proxy_and_registries,
        worker::{STANDARD_CNI_DIR, Worker},
    },
    network,
};

impl Machine<'_> {
    pub async fn run_worker(
        &mut self,
        node_config: &NodeConfig,
        role_config: &WorkerConfig,
    ) -> Result<Round> {
        let asked = set_up::proxy_and_registries(role_config)?;
        // First, so that its owner can log in whatever else fails.
        set_up::authorize(&asked.settings.ssh_keys)?;
        proxy_and_registries::authorities(&self.config, &asked)?;
        set_up::first_boot(
            &role_config.boot,
            &proxy_and_registries::variables(&self.config, node_config, &asked),
        )
        .await?;
        if node_config.cluster.is_dual_stack() {
            network::enable_ipv6_routing()?;
        }
        set_up::set_sysctls(&role_config.boot)?;
        fs_err::create_dir_all("/etc/cni/net.d")?;
        if node_config.built_in_network {
            network::nft(
                &install::programs_dir(),
                &network::masquerade("stockman", &node_config.cluster.pod_ranges()),
            )?;
        } else {
            offer_cni_plugins()?;
        }
        let has_proxy = node_config.cluster.endpoint.is_some();
        let server = if has_proxy { network::proxy::URL } else { &node_config.server };
        let components = Worker { config: &self.config, node_config, role_config, server };
        self.supervisor.run(components.containerd(&asked)?)?;
        let images = images::import(self.manager, &role_config.images).await?;
        let round =
            if images.values().any(Option::is_some) { Round::Postponed } else { Round::Complete };
        self.report(|report| report.images = images);

        // A kubelet that finds no API server backs off for seconds at a time.
        if !self.supervisor.is_running(crate::components::worker::KUBELET)? {
            timeout(3 * START_UP, Probe::new(server, &node_config.cluster_ca)?.ready()).await.ok();
        }
        self.supervisor.run(components.kubelet()?)?;
        let groups: Vec<_> = role_config.machine_type.own_devices().cloned().collect();
        if !groups.is_empty() && node_config.cluster.version.minor >= 34 {
            let (kubeconfig, assigned) = (
                self.config.kubeconfig(Identity::KubeletClient, server)?,
                self.node_config.subscribe(),
            );
            self.background.keep("offer the devices", move || {
                let (kubeconfig, groups, assigned) =
                    (kubeconfig.clone(), groups.clone(), assigned.clone());
                async move { crate::devices::drive(&kubeconfig, &groups, assigned).await }
            });
        }
        if role_config.runs_proxy {
            name_protocols()?;
            self.supervisor.run(components.kube_proxy()?)?;
        }
        if role_config.shares_host && has_proxy {
            self.stand_in_for_a_cloud(node_config, server)?;
        }
        if node_config.built_in_network {
            self.follow_nodes(server)?;
            let (machine, peers) = (node_config.clone(), self.peers.subscribe());
            let tunnels = role_config.tunnels_pods;
            self.background.keep("update the routes to pods", move || {
                let (machine, peers) = (machine.clone(), peers.clone());
                async move { network::pods::connect(peers, &machine, tunnels).await }
            });
        }
        Ok(round)
    }

    fn stand_in_for_a_cloud(&mut self, node_config: &NodeConfig, server: &str) -> Result<()> {
        if Path::new(VOLUMES_DIR).exists() {
            let node = node_config.name.clone();
            self.background.keep("offer volumes", move || crate::volumes::drive(node.clone()));
        }
        self.follow_nodes(server)?;
        let kubeconfig = self.config.kubeconfig(Identity::KubeProxy, server)?;
        let (assigned, peers) = (self.node_config.subscribe(), self.peers.subscribe());
        self.background.keep("answer for load balancers", move || {
            let (kubeconfig, assigned, peers) =
                (kubeconfig.clone(), assigned.clone(), peers.clone());
            async move {
                network::balancers::tend(&install::programs_dir(), &kubeconfig, assigned, peers)
                    .await
            }
        });
        Ok(())
    }
}

/// Copies, since a CNI's installer may write over them.
fn offer_cni_plugins() -> Result<()> {
    fs_err::create_dir_all(STANDARD_CNI_DIR)?;
    for plugin in fs_err::read_dir(Path::new(INSTALL_DIR).join("cni"))? {
        let plugin = plugin?;
        let copy = Path::new(STANDARD_CNI_DIR).join(plugin.file_name());
        if !copy.exists() {
            let draft = stockman_disk::draft(Path::new(STANDARD_CNI_DIR))?;
            fs_err::copy(plugin.path(), draft.path())?;
            stockman_disk::keep(draft, &copy)?;
        }
    }
    Ok(())
}

/// Without this file nft lists protocols by number. kube-proxy then takes its own rules for stale
/// ones whenever it reads them back, and deletes every Service's address.
fn name_protocols() -> std::io::Result<()> {
    const FILE: &str = "/etc/protocols";
    if Path::new(FILE).exists() {
        return Ok(());
    }
    stockman_disk::write(Path::new(FILE), "icmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n")
}
