//! The steps that make a machine a node.

use std::path::Path;

use anyhow::Result;
use stockman_api::agent::{Assignment, INSTALL_DIR, Identity, WorkerDuty};
use tokio::time::timeout;

use super::{
    duty::{Machine, Round, START_UP},
    images, install,
};
use crate::{
    components::{
        Probe,
        worker::{STANDARD_CNI_DIR, Worker},
    },
    network,
};

impl Machine<'_> {
    pub async fn run_worker(
        &mut self,
        assignment: &Assignment,
        duty: &WorkerDuty,
    ) -> Result<Round> {
        fs_err::create_dir_all("/etc/cni/net.d")?;
        if assignment.built_in_network {
            network::nft(
                &install::programs_dir(),
                &network::masquerade("stockman", assignment.cluster.pods),
            )?;
        } else {
            offer_cni_plugins()?;
        }
        let has_proxy = assignment.cluster.endpoint.is_some();
        let server = if has_proxy { network::proxy::URL } else { &assignment.server };
        let components = Worker { config: &self.config, assignment, duty, server };
        self.supervisor.run(components.containerd()?)?;
        let images = images::import(self.manager, &duty.images).await?;
        let round =
            if images.values().any(Option::is_some) { Round::Postponed } else { Round::Complete };
        self.report(|report| report.images = images);

        // A kubelet that finds no API server backs off for seconds at a time.
        if !self.supervisor.is_running(crate::components::worker::KUBELET)? {
            timeout(3 * START_UP, Probe::new(server, &assignment.cluster_ca)?.ready()).await.ok();
        }
        self.supervisor.run(components.kubelet()?)?;
        let groups: Vec<_> = duty.machine_type.own_devices().cloned().collect();
        if !groups.is_empty() && assignment.cluster.version.minor >= 34 {
            let (kubeconfig, assigned) = (
                self.config.kubeconfig(Identity::KubeletClient, server)?,
                self.assignment.subscribe(),
            );
            self.background.keep("offer the devices", move || {
                let (kubeconfig, groups, assigned) =
                    (kubeconfig.clone(), groups.clone(), assigned.clone());
                async move { crate::devices::drive(&kubeconfig, &groups, assigned).await }
            });
        }
        if duty.runs_proxy {
            name_protocols()?;
            self.supervisor.run(components.kube_proxy()?)?;
        }
        if assignment.built_in_network {
            self.follow_nodes(server)?;
            let (name, address, peers) =
                (assignment.name.clone(), assignment.address, self.peers.subscribe());
            let tunnels = duty.tunnels_pods;
            self.background.keep("update the routes to pods", move || {
                let (name, peers) = (name.clone(), peers.clone());
                async move { network::pods::connect(peers, &name, address, tunnels).await }
            });
        }
        Ok(round)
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
