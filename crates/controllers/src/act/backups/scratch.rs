//! An etcd, and if need be an API server, that start from a backup on the manager's own loopback.
//!
//! They have keys of their own, run no controller, and end with the manager. The API server can dial
//! nothing but etcd, since the webhooks in a backup are a tenant's.

use std::{
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    time::Duration,
};

use kube::{Client, config::Kubeconfig};
use serde_json::json;
use stockman_agent::components::{
    CA, ConfigDir, Probe,
    control_plane::{ControlPlane, Ports},
};
use stockman_api::{
    Cluster, ControlPlaneSettings, Fault, FaultKind, Version,
    agent::{ControlPlaneConfig, Identity},
};
use stockman_artifacts::{Catalogue, Programs};
use stockman_disk as disk;
use stockman_etcd::Etcd;
use stockman_pki::{ClusterCredentials, DAY, Host, Keys, Profile, kubeconfig};
use stockman_supervisor::Component;
use tempfile::TempDir;
use tokio::{process::Child, sync::OwnedSemaphorePermit};

use super::source::Source;
use crate::{act::programs, context::Context};

const NAME: &str = "scratch";
const START_TIMEOUT: Duration = Duration::from_mins(3);
/// etcd's write-ahead log takes this much beside its data.
const LOG_BYTES: u64 = 256 << 20;
/// These would call webhooks, or add to an object what it has already.
const DISABLED_ADMISSION: &str = "MutatingAdmissionWebhook,ValidatingAdmissionWebhook,\
    ValidatingAdmissionPolicy,MutatingAdmissionPolicy,ResourceQuota,LimitRanger,PodSecurity,\
    ServiceAccount,Priority,RuntimeClass,DefaultStorageClass,DenyServiceExternalIPs";

/// The processes are declared first, so that they are killed before their folder is removed.
pub struct Scratch {
    processes: Vec<Child>,
    dir: TempDir,
    config: ConfigDir,
    ports: Ports,
    credentials: ClusterCredentials,
    _turn: Option<OwnedSemaphorePermit>,
}

fn free_ports() -> std::io::Result<Ports> {
    // The listeners are held so that no port is picked twice.
    let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let held = [listen()?, listen()?, listen()?];
    let port = |index: usize| held[index].local_addr().map(|address| address.port());
    Ok(Ports { api: port(0)?, etcd: port(1)?, etcd_peer: port(2)? })
}

impl Scratch {
    /// Fails with `Invalid` only if the snapshot is no database that etcd can start from.
    pub async fn etcd(context: &Context, source: &Source) -> Result<Self, Fault> {
        Self::start_etcd(context, source, Catalogue::STORE_RELEASE).await
    }

    async fn start_etcd(
        context: &Context,
        source: &Source,
        release: Version,
    ) -> Result<Self, Fault> {
        let snapshot = source.opened.snapshot.path();
        let needed = fs_err::metadata(snapshot).map_err(Fault::transient)?.len() * 2 + LOG_BYTES;
        if disk::free_bytes(&context.settings.scratch).map_err(Fault::transient)? < needed {
            let cause = "the home's disk has no room to open the backup; free some space there";
            return Err(Fault::new(FaultKind::NoCapacity, cause));
        }
        let dir = tempfile::tempdir_in(&context.settings.scratch).map_err(Fault::transient)?;
        let mut catalogue = programs::catalogue(context).map_err(Fault::transient)?;
        if let Some(contents) = &source.opened.contents {
            catalogue.add_missing_releases(&contents.catalogue).map_err(Fault::transient)?;
        }
        let cache = &context.settings.cache;
        let fetched = Programs::fetch(cache, &catalogue, release, &|_, _, _| {}).await;
        fetched.map_err(Fault::transient)?.link(cache, dir.path()).map_err(Fault::transient)?;
        let mut scratch = Self {
            processes: Vec::new(),
            config: ConfigDir(dir.path().join("config")),
            dir,
            ports: free_ports().map_err(Fault::transient)?,
            credentials: ClusterCredentials::generate(NAME).map_err(Fault::transient)?,
            _turn: None,
        };
        scratch.issue_certificates()?;

        let (data, peer_url) = (scratch.path("etcd"), scratch.ports.peer_url(Ipv4Addr::LOCALHOST));
        match stockman_etcd::restore(&scratch.path("bin"), snapshot, &data, NAME, &peer_url, 0)
            .await
        {
            Err(stockman_etcd::Error::EtcdutlFailed(cause))
                if !cause.is_empty() && !cause.contains("no space left") =>
            {
                return Err(Fault::invalid(format!("etcd cannot start from it: {cause}")));
            }
            other => other.map_err(Fault::transient)?,
        }
        let role_config =
            scratch.credentials.role_config(NAME.to_owned()).map_err(Fault::transient)?;
        let mut etcd =
            scratch.components(&role_config, None).etcd(&[]).map_err(Fault::transient)?;
        // Nothing here has to survive a crash, and the backup's own quota is not known.
        etcd.args.extend([
            "--unsafe-no-fsync".to_owned(),
            format!("--quota-backend-bytes={}", needed * 2),
        ]);
        etcd.args.extend(["--heartbeat-interval=10", "--election-timeout=100"].map(String::from));
        let config = scratch.config.clone();
        let port = scratch.ports.etcd;
        let answers = async {
            let has_data =
                async || Etcd::open(&config.etcd_client(), port).ok()?.member_list().await.ok();
            while has_data().await.is_none() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        scratch.run(&etcd, answers).await?;
        Ok(scratch)
    }

    /// `cluster` and its `keys` are the backup's own, or those of the cluster that it was taken of.
    pub async fn api_server(
        context: &Context,
        source: &Source,
        cluster: &Cluster,
        keys: Vec<Keys>,
    ) -> Result<(Self, Client), Fault> {
        let turn = context.backup_turns.scratch_servers.clone().acquire_owned().await.ok();
        let mut scratch = Self::start_etcd(context, source, source.version()?).await?;
        (scratch._turn, scratch.credentials.keys) = (turn, keys);
        let mut role_config =
            scratch.credentials.role_config(NAME.to_owned()).map_err(Fault::transient)?;
        // It has to know the same fields and kinds, and needs none of the other settings.
        let given = &cluster.spec.control_plane.settings;
        let mut settings = ControlPlaneSettings {
            feature_gates: given.feature_gates.clone(),
            ..Default::default()
        };
        let arguments = &mut settings.extra_args.api_server;
        arguments.extend(given.extra_args.api_server.clone().remove_entry("runtime-config"));
        let nowhere = json!({ "proxyProtocol": "HTTPConnect", "transport": { "uds": { "udsName": "/dev/null" } } });
        let egress = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": (["cluster", "controlplane"].map(|name| json!({ "name": name, "connection": nowhere }))),
        });
        let egress =
            scratch.config.write("nowhere.json", egress.to_string()).map_err(Fault::transient)?;
        for (name, value) in [
            ("bind-address", "127.0.0.1"),
            ("endpoint-reconciler-type", "none"),
            ("disable-admission-plugins", DISABLED_ADMISSION),
            ("watch-cache", "false"),
            ("egress-selector-config-file", &egress.to_string_lossy()),
        ] {
            arguments.insert(name.to_owned(), value.to_owned());
        }
        *role_config.settings = settings;
        let api_server = scratch.components(&role_config, Some(cluster)).api_server();

        let (url, ca) =
            (scratch.ports.local_api(), scratch.credentials.ca.certificate().to_owned());
        let probe = Probe::new(&url, &ca).map_err(Fault::transient)?;
        scratch.run(&api_server.map_err(Fault::transient)?, probe.ready()).await?;
        let profile =
            Profile::client(stockman_api::user::MANAGER).in_group("system:masters").lasting(DAY);
        let user = scratch.credentials.ca.issue(&profile).map_err(Fault::transient)?;
        let document: Kubeconfig = serde_json::from_value(kubeconfig::new(NAME, &url, &ca, &user))
            .map_err(Fault::transient)?;
        let config = kube::Config::from_custom_kubeconfig(document, &Default::default()).await;
        let mut config = config.map_err(Fault::transient)?;
        config.proxy_url = None;
        Ok((scratch, config.try_into().map_err(Fault::transient)?))
    }

    /// The same, with the backup's own Cluster and keys, or else those in that namespace.
    pub async fn reading(
        context: &Context,
        source: &Source,
        namespace: Option<&str>,
    ) -> Result<(Self, Client), Fault> {
        match namespace.filter(|_| source.opened.contents.is_none()) {
            Some(namespace) => {
                let keys = context.cluster_credentials(namespace)?.keys.clone();
                Self::api_server(context, source, &context.cluster(namespace)?, keys).await
            }
            None => {
                let contents = source.whole()?;
                let credentials = ClusterCredentials::from_files(&contents.credentials)
                    .map_err(Fault::transient)?;
                Self::api_server(context, source, &contents.cluster, credentials.keys).await
            }
        }
    }

    pub async fn snapshot(&self, file: &Path) -> Result<(), Fault> {
        let etcd =
            Etcd::open(&self.config.etcd_client(), self.ports.etcd).map_err(Fault::transient)?;
        let mut file = fs_err::File::create(file).map_err(Fault::transient)?;
        etcd.snapshot(&mut file).await.map_err(Fault::transient)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn components<'a>(
        &'a self,
        role_config: &'a ControlPlaneConfig,
        cluster: Option<&'a Cluster>,
    ) -> ControlPlane<'a> {
        ControlPlane {
            config: &self.config,
            data: self.path("etcd"),
            audit_log: self.path("audit.log"),
            address: Ipv4Addr::LOCALHOST,
            ports: self.ports,
            role_config,
            cluster: cluster.and_then(Cluster::foundation),
        }
    }

    fn issue_certificates(&self) -> Result<(), Fault> {
        use Identity::*;
        let host =
            Host { name: NAME.to_owned(), address: Ipv4Addr::LOCALHOST, api_hosts: Vec::new() };
        for identity in [Etcd, EtcdClient, ApiServer, ApiServerClient, FrontProxyClient] {
            let issued =
                self.credentials.signer(identity).issue(&host.profile(identity).lasting(DAY));
            let issued = issued.map_err(Fault::transient)?;
            disk::write(&self.config.key(identity), issued.key.0).map_err(Fault::transient)?;
            disk::write(&self.config.certificate(identity), issued.certificate)
                .map_err(Fault::transient)?;
        }
        let ca = self.credentials.ca.certificate();
        self.config
            .write(CA, ca)
            .and(self.config.write_issuers(ca, &[]))
            .map(drop)
            .map_err(Fault::transient)
    }

    async fn run(
        &mut self,
        component: &Component,
        started: impl Future<Output = ()>,
    ) -> Result<(), Fault> {
        let (name, log) = (component.name, self.path(&format!("{}.log", component.name)));
        let spawn = || {
            stockman_supervisor::spawn_attached(
                &self.path("bin"),
                component,
                std::fs::File::create(&log)?,
            )
        };
        let mut process = spawn().map_err(Fault::transient)?;
        tokio::select! {
            in_time = tokio::time::timeout(START_TIMEOUT, started) => {
                in_time.map_err(|_| Fault::transient(format!("a scratch {name} takes too long to start")))?;
            }
            _ = process.wait() => {
                let said = fs_err::read_to_string(&log).unwrap_or_default();
                return Err(Fault::transient(format!("a scratch {name} exits: {}", said.lines().last().unwrap_or_default())));
            }
        }
        self.processes.push(process);
        Ok(())
    }
}
