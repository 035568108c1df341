//! Brings the machine in line with its node configuration, step by step, and reports how that goes.

use std::{
    convert::Infallible,
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use anyhow::Result;
use stockman_api::{
    Revision,
    agent::{Admitted, Health, Identity, NodeConfig, Report, RoleConfig, VersionedNodeConfig},
};
use tokio::{sync::watch, time::timeout};

use super::{
    LOG_DIR, Manager,
    background::Background,
    certificates, install,
    update::{Mismatch, Updater},
};
use crate::{
    components::{CA, ConfigDir, Probe},
    etcd::Etcd,
    network::{self, nodes::Peers},
    supervisor::Supervisor,
};

/// Every step is repeated at least this often, which is how certificates come to be renewed.
const REVISIT: Duration = Duration::from_secs(60 * 60);
const RETRY: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// How long a step waits for what the step before it started.
pub const START_UP: Duration = Duration::from_secs(10);

pub struct Machine<'a> {
    pub manager: &'a Manager,
    pub config: ConfigDir,
    pub supervisor: Supervisor,
    pub background: Background,
    /// The latest, for the jobs in the background.
    pub node_config: watch::Sender<NodeConfig>,
    pub peers: watch::Sender<Peers>,
    /// Set on a control-plane machine while its API server should be up.
    pub api_server: Option<Probe>,
    /// Set on a control-plane machine: its own member.
    pub etcd: Option<Etcd>,
    updater: Updater,
    /// What was last installed.
    programs: install::Files,
    reports: watch::Sender<Report>,
}

/// Whether a round of steps has to be repeated soon.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Round {
    Complete,
    /// All runs, and something is left that can wait.
    Postponed,
    Unfinished,
}

pub async fn perform(
    manager: &Manager,
    mut assigned: watch::Receiver<Option<VersionedNodeConfig>>,
    reports: watch::Sender<Report>,
    last_words: &str,
) -> Result<Infallible> {
    let updater = Updater::new(last_words).await?;
    let first = loop {
        if let Some(stored) = assigned.borrow_and_update().clone() {
            break stored.node_config;
        }
        assigned.changed().await.ok();
    };
    let mut machine = Machine {
        manager,
        config: super::config(),
        supervisor: Supervisor::new(install::programs_dir(), LOG_DIR.into()),
        background: Background::default(),
        node_config: watch::Sender::new(first),
        peers: watch::Sender::new(None),
        api_server: None,
        etcd: None,
        updater,
        programs: install::Files::new(),
        reports,
    };
    let (mut due, mut failure) = (Instant::now(), None);
    loop {
        let node_config = machine.node_config.borrow().clone();
        // First, since the agent decides how the programs are configured.
        let mismatch = machine.updater.follow(manager, node_config.agent).await.err();
        if Instant::now() >= due || !install::are_present(&machine.programs) {
            let round = machine.converge(&node_config, mismatch.as_ref()).await;
            let revisit = REVISIT.min(Duration::from_secs(node_config.certificate_seconds) / 24);
            due = Instant::now()
                + match round {
                    Ok(Round::Complete) => revisit,
                    Ok(Round::Postponed) => revisit.min(3 * START_UP),
                    Ok(Round::Unfinished) => LOOK_AGAIN,
                    Err(_) => RETRY,
                };
            failure = round.err().map(|error| format!("{error:#}"));
            failure.iter().for_each(|error| tracing::warn!("{error}"));
        }
        machine.report_health(&node_config, failure.as_ref(), mismatch).await;

        let pause = RETRY.min(due.saturating_duration_since(Instant::now()));
        if timeout(pause, assigned.changed()).await.is_ok()
            && let Some(stored) = assigned.borrow_and_update().clone()
        {
            machine.node_config.send_replace(stored.node_config);
            due = Instant::now();
        }
    }
}

impl Machine<'_> {
    pub fn report(&self, change: impl FnOnce(&mut Report)) {
        self.reports.send_if_modified(|report| {
            let before = report.clone();
            change(report);
            *report != before
        });
    }

    async fn report_health(
        &self,
        node_config: &NodeConfig,
        failure: Option<&String>,
        mismatch: Option<Mismatch>,
    ) {
        let serving = match (&node_config.role_config, &self.api_server) {
            (RoleConfig::Worker(_), _) => true,
            (RoleConfig::ControlPlane(_), Some(probe)) => probe.is_ready().await,
            (RoleConfig::ControlPlane(_), None) => false,
        };
        let etcd_alarm = match &self.etcd {
            Some(etcd) => {
                etcd.status(Ipv4Addr::LOCALHOST).await.is_ok_and(|status| status.has_alarm)
            }
            None => false,
        };
        // An agent that only cannot be fetched is no fault of a machine that works without it.
        let failed_agent =
            mismatch.filter(|mismatch| mismatch.is_final).map(|mismatch| mismatch.cause);
        let crash_loop =
            failed_agent.is_some() || failure.is_none() && self.supervisor.has_crash_loop();
        let health = match failed_agent.or(failure.cloned()).or_else(|| self.supervisor.trouble()) {
            Some(cause) => Health::Failing(cause),
            None if serving => Health::Healthy,
            None => Health::Starting,
        };
        self.report(|report| {
            (report.health, report.crash_loop, report.etcd_alarm) =
                (health, crash_loop, etcd_alarm);
        });
    }

    /// New programs wait for their own agent, unless the machine has none at all.
    async fn install(
        &mut self,
        node_config: &NodeConfig,
        mismatch: Option<&Mismatch>,
    ) -> Result<()> {
        let installed = install::installed()?;
        let is_known = !node_config.files.is_empty();
        let advances = is_known && (mismatch.is_none() || installed.is_empty());
        let programs = if advances { node_config.files.clone() } else { installed };
        if node_config.detached {
            install::make_own(programs.values().copied().chain(node_config.agent))?;
        }
        install::install(self.manager, &programs).await?;
        install::prune(&programs, self.updater.in_use())?;

        let found = Revision { agent: self.updater.own(), files: programs.clone(), images: None };
        let has_been_tried = mismatch.is_none_or(|mismatch| mismatch.is_final);
        self.report(|report| {
            report.installed = (!is_known).then_some(found);
            if has_been_tried && report.revision != node_config.revision {
                (report.revision, report.health) = (node_config.revision, Health::Starting);
                report.crash_loop = false;
            }
        });
        self.programs = programs;
        Ok(())
    }

    async fn converge(
        &mut self,
        node_config: &NodeConfig,
        mismatch: Option<&Mismatch>,
    ) -> Result<Round> {
        self.open_paths(node_config);
        self.install(node_config, mismatch).await?;
        self.filter(node_config)?;
        self.config.write(CA, &node_config.cluster_ca)?;
        let renewal = certificates::refresh(self.manager, &self.config, node_config).await?;
        let detached =
            node_config.detached && certificates::are_as_asked(&self.config, node_config)?;
        self.report(|report| report.detached = detached);
        network::enable_routing()?;
        let round = match &node_config.role_config {
            RoleConfig::ControlPlane(role_config) => {
                self.run_control_plane(node_config, role_config).await?
            }
            RoleConfig::Worker(role_config) => self.run_worker(node_config, role_config).await?,
        };
        let authority = certificates::authority(&self.config)?;
        self.report(|report| report.authority = authority);
        Ok(round.max(renewal))
    }

    /// Before any component starts, so that none is ever open to all.
    fn filter(&self, node_config: &NodeConfig) -> Result<()> {
        // A machine that has never had a firewall asks nothing of its kernel for one.
        let marker = super::state_file("firewall");
        if node_config.firewall.is_some() {
            stockman_disk::write(&marker, "")?;
        }
        if marker.exists() {
            network::nft(&install::programs_dir(), &network::firewall::script(node_config))?;
        }
        let clients = match node_config.firewall.as_ref().map(|firewall| &firewall.admits) {
            Some(Admitted::ToApiServer { clients, .. }) => Some(clients.clone()),
            _ => None,
        };
        self.report(|report| report.clients = clients);
        Ok(())
    }

    /// Before all else, since components that outlived the last agent are waiting for them.
    fn open_paths(&mut self, node_config: &NodeConfig) {
        let (config, assigned) = (self.config.clone(), self.node_config.subscribe());
        let (address, peers) = (node_config.address, self.peers.subscribe());
        if let RoleConfig::ControlPlane(_) = node_config.role_config {
            self.background.keep("accept tunnels", move || {
                network::tunnel::hub::serve(config.clone(), address, peers.clone())
            });
        } else if node_config.cluster.endpoint.is_some() {
            let (files, for_proxy) = (config.clone(), assigned.clone());
            self.background.keep("run the API proxy", move || {
                network::proxy::serve(files.clone(), for_proxy.clone())
            });
            self.background.keep("offer tunnels", move || {
                network::tunnel::spoke::serve(config.clone(), assigned.clone())
            });
        }
    }

    /// A watch that fails starts again with the credentials that are then on disk.
    pub fn follow_nodes(&mut self, server: &str) -> Result<()> {
        let (kubeconfig, peers) =
            (self.config.kubeconfig(Identity::KubeProxy, server)?, self.peers.clone());
        self.background.keep("watch the Nodes", move || {
            let (kubeconfig, peers) = (kubeconfig.clone(), peers.clone());
            async move { network::nodes::follow(&kubeconfig, &peers).await }
        });
        Ok(())
    }
}
