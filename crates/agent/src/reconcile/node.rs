//! What the steps of both roles work with.

use std::time::Duration;

use stockman_api::agent::{Identity, Report};
use stockman_etcd::Etcd;
use stockman_supervisor::Supervisor;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    background::Jobs,
    components::{ConfigDir, Probe},
    error::Result,
    layout::Layout,
    nodes::{self, Peers},
    obstacles::{Obstacles, PATIENCE},
    programs::Installer,
};

/// How long a step waits for what the step before it started.
pub const START_TIMEOUT: Duration = Duration::from_secs(10);

/// How far a pass over the steps got, which decides how soon the next one starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Complete,
    /// Everything runs, and something is left that can wait.
    Postponed,
    /// A step is waiting for a component or for etcd's members.
    Unfinished,
}

pub struct NodeRuntime<'a> {
    pub layout: &'a Layout,
    pub config: ConfigDir,
    pub installer: Installer<'a>,
    pub supervisor: Supervisor,
    pub jobs: Jobs,
    pub obstacles: Obstacles,
    pub peers: watch::Sender<Peers>,
    pub reports: watch::Sender<Report>,
    /// It ends the announcement of the kubelet's latest restart.
    pub kubelet_restart: Option<AbortOnDropHandle<()>>,
    /// Set on a control-plane machine while its API server should be up.
    pub api_server: Option<Probe>,
    /// Set on a control-plane machine.
    pub etcd: Option<Etcd>,
}

impl NodeRuntime<'_> {
    /// The manager is called only if the report really changes.
    pub fn report(&self, change: impl FnOnce(&mut Report)) {
        self.reports.send_if_modified(|report| {
            let before = report.clone();
            change(report);
            *report != before
        });
    }

    pub async fn is_api_server_ready(&self, probe: &Probe) -> bool {
        const NAME: &str = "API server";
        let checked = probe.check().await;
        match &checked {
            Ok(()) => self.obstacles.clear(NAME),
            Err(cause) => self.obstacles.note(NAME, format!("its API server {cause}"), PATIENCE),
        }
        checked.is_ok()
    }

    /// A watch that fails starts again with the credentials that are then on disk.
    pub fn follow_nodes(&mut self, server: &str) -> Result<()> {
        let kubeconfig = self.config.kubeconfig(Identity::KubeProxy, server)?;
        let peers = self.peers.clone();
        self.jobs.ensure("watch the Nodes", move |inputs| {
            nodes::follow(kubeconfig.clone(), inputs.node_config, peers.clone())
        });
        Ok(())
    }
}
