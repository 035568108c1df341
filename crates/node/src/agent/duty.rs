//! Brings the machine in line with its assignment, step by step, and reports how that goes.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use stockman_api::{
    Digest,
    agent::{
        Assignment, ControlPlaneDuty, Duty, Health, INSTALL_DIR, Identity, Report, Revision,
        WorkerDuty,
    },
};
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{LOG_DIR, Manager, certificates, images, install, state_file};
use crate::{
    components::{
        CA, ConfigDir, Probe,
        control_plane::{ControlPlane, Ports},
        worker::{STANDARD_CNI_DIR, Worker},
    },
    network,
    supervisor::Supervisor,
};

/// Every step is repeated this often, which is how certificates come to be renewed.
const REVISIT: Duration = Duration::from_secs(60 * 60);
const RETRY: Duration = Duration::from_secs(2);
/// How long a step waits for what the step before it started.
const START_UP: Duration = Duration::from_secs(10);

struct Machine<'a> {
    manager: &'a Manager,
    config: ConfigDir,
    supervisor: Supervisor,
    reports: watch::Sender<Report>,
    /// The task that keeps the routes to pods, and the credentials that it was started with.
    pod_network: Option<(Digest, AbortOnDropHandle<()>)>,
    /// Set on a control-plane machine once its API server has come up.
    api_server: Option<Probe>,
}

/// Whether a round of steps has to be repeated soon.
enum Round {
    Complete,
    Unfinished,
}

pub async fn perform(
    manager: &Manager,
    mut assigned: watch::Receiver<Option<Revision>>,
    reports: watch::Sender<Report>,
) -> Infallible {
    let mut machine = Machine {
        manager,
        config: ConfigDir(state_file("config")),
        supervisor: Supervisor::new(install::programs_dir(), LOG_DIR.into()),
        reports,
        pod_network: None,
        api_server: None,
    };
    let (mut due, mut failure) = (Instant::now(), None);
    loop {
        let revision = assigned.borrow_and_update().clone();
        if let Some(revision) = revision {
            if Instant::now() >= due {
                let round = machine.converge(&revision.assignment).await;
                due = Instant::now()
                    + if matches!(round, Ok(Round::Complete)) { REVISIT } else { RETRY };
                failure = round.err().map(|error| format!("{error:#}"));
                failure.iter().for_each(|error| tracing::warn!("{error}"));
            }
            let health = machine.health(&revision.assignment, failure.as_ref()).await;
            machine.report(|report| report.health = health);
        }
        if timeout(RETRY, assigned.changed()).await.is_ok() {
            due = Instant::now();
        }
    }
}

impl Machine<'_> {
    fn report(&self, change: impl FnOnce(&mut Report)) {
        self.reports.send_if_modified(|report| {
            let before = report.clone();
            change(report);
            *report != before
        });
    }

    async fn health(&self, assignment: &Assignment, failure: Option<&String>) -> Health {
        let serving = match (&assignment.duty, &self.api_server) {
            (Duty::Worker(_), _) => true,
            (Duty::ControlPlane(_), Some(probe)) => probe.is_ready().await,
            (Duty::ControlPlane(_), None) => false,
        };
        match failure.cloned().or_else(|| self.supervisor.trouble()) {
            Some(cause) => Health::Failing(cause),
            None if serving => Health::Healthy,
            None => Health::Starting,
        }
    }

    async fn converge(&mut self, assignment: &Assignment) -> Result<Round> {
        install::install(self.manager, &assignment.files).await?;
        self.config.write(CA, &assignment.cluster_ca)?;
        certificates::refresh(self.manager, &self.config, assignment).await?;
        network::enable_routing()?;
        match &assignment.duty {
            Duty::ControlPlane(duty) => self.run_control_plane(assignment, duty).await,
            Duty::Worker(duty) => self.run_worker(assignment, duty).await,
        }
    }

    async fn run_control_plane(
        &mut self,
        assignment: &Assignment,
        duty: &ControlPlaneDuty,
    ) -> Result<Round> {
        if let Some(endpoint) = &assignment.cluster.endpoint {
            network::endpoint::hold(endpoint.address, assignment.address).await?;
        }
        let ports = Ports::STANDARD;
        let components = ControlPlane {
            config: &self.config,
            data: PathBuf::from("/var/lib/etcd"),
            name: &assignment.name,
            address: assignment.address,
            ports,
            duty,
            cluster: Some(&assignment.cluster),
        };
        self.supervisor.run(components.etcd()?)?;
        timeout(START_UP, ports.etcd_listens()).await.ok();
        self.supervisor.run(components.api_server()?)?;
        let probe = Probe::new(&ports.local_api(), &assignment.cluster_ca)?;
        if timeout(START_UP, probe.ready()).await.is_err() {
            return Ok(Round::Unfinished);
        }
        self.supervisor.run(components.controller_manager()?)?;
        self.supervisor.run(components.scheduler()?)?;
        self.api_server = Some(probe);
        self.run_pod_network(assignment)?;
        Ok(Round::Complete)
    }

    async fn run_worker(&mut self, assignment: &Assignment, duty: &WorkerDuty) -> Result<Round> {
        fs_err::create_dir_all("/etc/cni/net.d")?;
        if assignment.built_in_network {
            network::nft(
                &install::programs_dir(),
                &network::masquerade("stockman", assignment.cluster.pods),
            )?;
        } else {
            offer_cni_plugins()?;
        }
        let components = Worker { config: &self.config, assignment, duty };
        self.supervisor.run(components.containerd()?)?;
        let images = images::import(self.manager, &duty.images).await?;
        let mut failed = images.values().flatten();
        let round = if failed.next().is_some() { Round::Unfinished } else { Round::Complete };
        self.report(|report| report.images = images);

        // A kubelet that finds no API server backs off for seconds at a time.
        let probe = Probe::new(&assignment.server, &assignment.cluster_ca)?;
        timeout(3 * START_UP, probe.ready()).await.ok();
        self.supervisor.run(components.kubelet()?)?;
        if duty.runs_proxy {
            self.supervisor.run(components.kube_proxy()?)?;
            self.run_pod_network(assignment)?;
        }
        Ok(round)
    }

    fn run_pod_network(&mut self, assignment: &Assignment) -> Result<()> {
        let kubeconfig = self.config.kubeconfig(Identity::KubeProxy, &assignment.server)?;
        let credentials = Digest::of(fs_err::read(&kubeconfig)?);
        let running = self.pod_network.as_ref().is_some_and(|(used, _)| *used == credentials);
        if running || !assignment.built_in_network {
            return Ok(());
        }
        let (name, address) = (assignment.name.clone(), assignment.address);
        let follow = async move {
            loop {
                let Err(error) = network::pods::follow(&kubeconfig, &name, address).await;
                tracing::warn!("cannot update the routes to pods: {error:#}");
                tokio::time::sleep(RETRY).await;
            }
        };
        self.pod_network = Some((credentials, AbortOnDropHandle::new(tokio::spawn(follow))));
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
