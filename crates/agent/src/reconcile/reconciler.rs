//! The loop, and the steps that every machine takes.

use std::{convert::Infallible, net::Ipv4Addr, time::Duration};

use stockman_api::{
    Revision,
    agent::{Admitted, Health, NodeConfig, Report, RoleConfig, VersionedNodeConfig},
};
use stockman_supervisor::Supervisor;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    control_plane,
    health::Symptoms,
    node::{NodeRuntime, Progress},
    worker,
};
use crate::{
    background::{JobInputs, Jobs},
    certificates::{self, Renewal},
    components::CA,
    error::Result,
    layout::Layout,
    network::{firewall, proxy, tunnel},
    obstacles::Obstacles,
    os,
    programs::{Installer, Mismatch, Programs, Updater},
    protocol::ManagerClient,
};

/// Every step is repeated at least this often, which is how certificates come to be renewed.
const AFTER_COMPLETE: Duration = Duration::from_secs(60 * 60);
/// Short-lived certificates are looked at this many times in their life.
const PASSES_PER_CERTIFICATE: u32 = 24;
const AFTER_POSTPONED: Duration = Duration::from_secs(30);
const AFTER_UNFINISHED: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(2);
const CHECK_HEALTH_EVERY: Duration = Duration::from_secs(2);

struct Reconciler<'a> {
    node: NodeRuntime<'a>,
    updater: Updater,
    /// What was last installed.
    programs: Programs,
}

/// Waits for the first node configuration, and then follows each for ever.
pub async fn reconcile(
    layout: &Layout,
    manager: &ManagerClient,
    updater: Updater,
    mut updates: watch::Receiver<Option<VersionedNodeConfig>>,
    reports: watch::Sender<Report>,
) -> Result<Infallible> {
    let current = loop {
        if let Some(first) = updates.borrow_and_update().clone() {
            break watch::Sender::new(first.node_config);
        }
        updates.changed().await?;
    };
    let peers = watch::Sender::new(None);
    let obstacles = Obstacles::default();
    let inputs = JobInputs {
        obstacles: obstacles.clone(),
        layout: layout.clone(),
        node_config: current.subscribe(),
        peers: peers.subscribe(),
    };
    let installer = Installer { layout, manager };
    let node = NodeRuntime {
        layout,
        config: layout.config(),
        installer,
        supervisor: Supervisor::new(layout.programs_dir(), layout.log_dir()),
        jobs: Jobs::new(inputs),
        obstacles: obstacles.clone(),
        peers,
        reports,
        kubelet_restart: None,
        api_server: None,
        etcd: None,
    };
    let mut reconciler = Reconciler { node, updater, programs: Programs::new() };
    let mut next_pass = Instant::now();
    let mut failed_step = None;
    loop {
        let node_config = current.borrow().clone();
        // The agent is updated first, since it decides how the programs are configured.
        let mismatch = reconciler.updater.update(installer, node_config.agent).await;
        if Instant::now() >= next_pass || !installer.are_present(&reconciler.programs) {
            let result = reconciler.pass(&node_config, mismatch.as_ref()).await;
            next_pass = Instant::now() + pause_after(&result, node_config.certificate_seconds);
            failed_step = result.err().map(|error| error.to_string());
            if let Some(cause) = &failed_step {
                tracing::warn!("{cause}");
            }
        }
        reconciler.report_health(&node_config, failed_step.clone(), mismatch).await;

        let pause = CHECK_HEALTH_EVERY.min(next_pass.saturating_duration_since(Instant::now()));
        let changed = tokio::select! {
            changed = timeout(pause, updates.changed()) => changed.ok(),
            () = obstacles.changed() => None,
        };
        if let Some(changed) = changed {
            changed?;
            if let Some(update) = updates.borrow_and_update().clone() {
                current.send_replace(update.node_config);
                next_pass = Instant::now();
            }
        }
    }
}

fn pause_after(pass: &Result<Progress>, certificate_seconds: u64) -> Duration {
    let longest =
        AFTER_COMPLETE.min(Duration::from_secs(certificate_seconds) / PASSES_PER_CERTIFICATE);
    match pass {
        Ok(Progress::Complete) => longest,
        Ok(Progress::Postponed) => longest.min(AFTER_POSTPONED),
        Ok(Progress::Unfinished) => AFTER_UNFINISHED,
        Err(_) => AFTER_FAILURE,
    }
}

impl Reconciler<'_> {
    async fn pass(
        &mut self,
        node_config: &NodeConfig,
        mismatch: Option<&Mismatch>,
    ) -> Result<Progress> {
        // A machine with a wrong clock would judge its first certificates wrongly.
        if !self.node.config.path(CA).exists() {
            os::check_clock(self.node.installer.manager.clock_ahead())?;
        }
        // These come before all else, since components that outlived the last agent wait for them.
        self.start_proxy_and_tunnels(node_config);
        self.install(node_config, mismatch).await?;
        // This comes before any component starts, so that none is ever open to all.
        self.apply_firewall(node_config).await?;

        let node = &mut self.node;
        node.config.write(CA, &node_config.cluster_ca)?;
        let manager = node.installer.manager;
        let renewal = certificates::renew_if_due(manager, &node.config, node_config).await?;
        let detached =
            node_config.detached && certificates::have_wanted_terms(&node.config, node_config)?;
        node.report(|report| report.detached = detached);

        stockman_netlink::enable_routing_under(&node.layout.root)?;
        let progress = match &node_config.role_config {
            RoleConfig::ControlPlane(role) => control_plane::pass(node, node_config, role).await?,
            RoleConfig::Worker(role) => worker::pass(node, node_config, role).await?,
        };
        if let RoleConfig::Worker(_) = node_config.role_config
            && node_config.cluster.endpoint.is_some()
        {
            // The firewall needs the Nodes even where the pod network is not Stockman's.
            node.follow_nodes(&node.layout.proxy_url())?;
        }
        let authority = certificates::authority(&node.config)?;
        node.report(|report| report.authority = authority);
        Ok(match renewal {
            Renewal::UpToDate => progress,
            Renewal::Pending => progress.max(Progress::Postponed),
        })
    }

    fn start_proxy_and_tunnels(&mut self, node_config: &NodeConfig) {
        let jobs = &mut self.node.jobs;
        if let RoleConfig::ControlPlane(_) = node_config.role_config {
            jobs.ensure("accept tunnels", tunnel::hub::serve);
        } else if node_config.cluster.endpoint.is_some() {
            jobs.ensure("run the API proxy", proxy::serve);
            jobs.ensure("offer tunnels", tunnel::spoke::serve);
        }
    }

    async fn install(
        &mut self,
        node_config: &NodeConfig,
        mismatch: Option<&Mismatch>,
    ) -> Result<()> {
        let installer = self.node.installer;
        let installed = installer.installed()?;
        let is_pinned = !node_config.files.is_empty();
        // New programs wait for their own agent, unless the machine has no programs at all.
        let advances = is_pinned && (mismatch.is_none() || installed.is_empty());
        let programs = if advances { node_config.files.clone() } else { installed };
        if node_config.detached {
            installer.copy_preloaded(programs.values().copied().chain(node_config.agent))?;
        }
        installer.install(&programs).await?;
        installer.prune(&programs, self.updater.agents_to_keep())?;

        let found =
            Revision { agent: self.updater.running(), files: programs.clone(), images: None };
        let has_been_tried = mismatch.is_none_or(|mismatch| mismatch.is_final);
        self.node.report(|report| {
            report.installed = (!is_pinned).then_some(found);
            // The health that was reported so far is that of the revision before.
            if has_been_tried && report.revision != node_config.revision {
                report.revision = node_config.revision;
                report.health = Health::Starting;
                report.crash_loop = false;
            }
        });
        self.programs = programs;
        Ok(())
    }

    async fn apply_firewall(&mut self, node_config: &NodeConfig) -> Result<()> {
        firewall::apply(self.node.layout, node_config).await?;
        self.node.jobs.ensure("update the firewall", firewall::follow_cluster);
        let clients = match node_config.firewall.as_ref().map(|firewall| &firewall.admits) {
            Some(Admitted::ToApiServer { clients, .. }) => Some(clients.clone()),
            Some(Admitted::ToWorker(_)) | None => None,
        };
        self.node.report(|report| report.clients = clients);
        Ok(())
    }

    async fn report_health(
        &self,
        node_config: &NodeConfig,
        failed_step: Option<String>,
        mismatch: Option<Mismatch>,
    ) {
        let node = &self.node;
        let is_serving = match (&node_config.role_config, &node.api_server) {
            (RoleConfig::Worker(_), _) => !node.obstacles.hold_start(),
            (RoleConfig::ControlPlane(_), Some(probe)) => node.is_api_server_ready(probe).await,
            (RoleConfig::ControlPlane(_), None) => false,
        };
        let etcd_alarm = match &node.etcd {
            Some(etcd) => {
                etcd.status(Ipv4Addr::LOCALHOST).await.is_ok_and(|status| status.has_alarm)
            }
            None => false,
        };
        let symptoms = Symptoms {
            mismatch,
            failed_step,
            component_exit: node.supervisor.trouble(),
            has_component_crash_loop: node.supervisor.has_crash_loop(),
            is_serving,
        };
        // A Node stays Ready without its kube-proxy, and for a while without its containerd.
        let crashing =
            symptoms.component_exit.clone().filter(|_| symptoms.has_component_crash_loop);
        let obstacle = certificates::expiry(&node.config, node_config)
            .or(crashing)
            .or_else(|| node.obstacles.lasting());
        node.report(|report| {
            report.health = symptoms.health();
            report.crash_loop = symptoms.is_crash_loop();
            report.etcd_alarm = etcd_alarm;
            report.obstacle = obstacle;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn the_next_pass_comes_soon_enough_for_the_certificates_and_for_what_is_left() {
        let passes = [
            Ok(Progress::Complete),
            Ok(Progress::Postponed),
            Ok(Progress::Unfinished),
            Err(Error::ContainerdSilent),
        ];
        let pauses = |seconds| passes.each_ref().map(|pass| pause_after(pass, seconds).as_millis());
        assert_eq!(pauses(30 * 24 * 3600), [3_600_000, 30_000, 500, 2000]);
        assert_eq!(pauses(240), [10_000, 10_000, 500, 2000]);
    }
}
