//! The embedded store: etcd, an API server and a garbage collector, on loopback with TLS.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use stockman_agent::components::{
    CA, ConfigDir, Probe,
    control_plane::{API_SERVER, CONTROLLER_MANAGER, ControlPlane, ETCD, Ports},
};
use stockman_api::{
    agent::{ControlPlaneConfig, Identity},
    etcd,
};
use stockman_backups::Origin;
use stockman_disk as disk;
use stockman_pki::{ClusterCredentials, DECADE, Files, Host, Profile, kubeconfig};
use stockman_store as store;
use stockman_supervisor::Supervisor;

use crate::home::{Home, HomeSettings, StoreSettings, ensure_free};

const NAME: &str = "store";
const CREDENTIALS: &str = "credentials.json";
/// Present from a restore until the store has begun its new epoch.
const RESTORED: &str = "restored";
const START_LIMIT: Duration = Duration::from_secs(300);

pub struct EmbeddedStore {
    dir: PathBuf,
    logs: PathBuf,
    config: ConfigDir,
    supervisor: Supervisor,
}

impl EmbeddedStore {
    pub fn new(home: &Home) -> Self {
        let dir = home.path("store");
        let logs = home.path("logs");
        let supervisor = Supervisor::new(home.programs(), logs.clone());
        Self { config: ConfigDir(dir.join("config")), dir, logs, supervisor }
    }

    /// Takes over the processes that a killed manager left, and returns once the store answers.
    pub async fn start(&mut self, ports: Ports) -> Result<()> {
        for (name, port) in [(ETCD, ports.etcd), (ETCD, ports.etcd_peer), (API_SERVER, ports.api)] {
            if !self.supervisor.is_running(name)? {
                ensure_free(port, "give the store another port in the home's home.json")?;
            }
        }
        let credentials = self.credentials()?;
        self.issue_certificates(&credentials, ports)?;
        let role_config = credentials.role_config(NAME.to_owned(), 1);
        let components = self.components(ports, &role_config);
        let etcd = components.etcd(&[])?;
        let api_server = components.api_server()?;

        self.supervisor.run(etcd)?;
        self.until(ports.etcd_listens()).await?;
        self.supervisor.run(api_server)?;
        self.until(Probe::new(&ports.local_api(), credentials.ca.certificate())?.ready()).await
    }

    /// Makes `dir` the folder of a store that starts from the snapshot.
    pub async fn restore(
        dir: &Path,
        settings: &HomeSettings,
        credentials: &Files,
        snapshot: &Path,
        programs: &Path,
    ) -> Result<()> {
        let StoreSettings::Embedded(ports) = settings.store else {
            bail!("that store is not embedded")
        };
        disk::create_dir(dir, disk::PRIVATE)?;
        disk::write_json(&dir.join(CREDENTIALS), credentials)?;
        disk::write(&dir.join(RESTORED), "")?;
        let peer_url = ports.peer_url(Ipv4Addr::LOCALHOST);
        let first = etcd::first_revision_after_restore(jiff::Timestamp::now(), 0);
        Ok(stockman_etcd::restore(programs, snapshot, &dir.join("etcd"), NAME, &peer_url, first)
            .await?)
    }

    pub async fn begin_epoch_if_restored(&self, client: &kube::Client) -> Result<()> {
        if self.dir.join(RESTORED).exists() {
            store::begin_epoch(client).await?;
        }
        Ok(disk::remove(&self.dir.join(RESTORED))?)
    }

    pub fn for_backups(
        &self,
        ports: Ports,
        home: serde_json::Value,
    ) -> Result<stockman_controllers::EmbeddedStore> {
        let origin = Origin::Store { credentials: self.credentials()?.to_files(), home };
        Ok(stockman_controllers::EmbeddedStore {
            client_files: self.config.etcd_client(),
            etcd_port: ports.etcd,
            origin,
        })
    }

    /// Started after the CRDs exist, since it looks for new kinds only every 30 seconds.
    pub fn collect_garbage(&mut self, ports: Ports) -> Result<()> {
        let component = self
            .components(ports, &self.credentials()?.role_config(NAME.to_owned(), 1))
            .controller_manager()?;
        Ok(self.supervisor.run(component)?)
    }

    pub async fn stop(&mut self) -> Result<()> {
        // The first two hold no data, and an API server would wait a minute for open watches.
        self.supervisor.stop(CONTROLLER_MANAGER, Duration::ZERO).await?;
        self.supervisor.stop(API_SERVER, Duration::ZERO).await?;
        Ok(self.supervisor.stop(ETCD, Duration::from_secs(10)).await?)
    }

    fn components<'a>(
        &'a self,
        ports: Ports,
        role_config: &'a ControlPlaneConfig,
    ) -> ControlPlane<'a> {
        let config = &self.config;
        let data = self.dir.join("etcd");
        ControlPlane {
            config,
            data,
            address: Ipv4Addr::LOCALHOST,
            ports,
            role_config,
            cluster: None,
        }
    }

    async fn until(&self, done: impl Future<Output = ()>) -> Result<()> {
        let trouble = async {
            loop {
                if let Some(trouble) = self.supervisor.trouble() {
                    break trouble;
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let cause = tokio::select! {
            () = done => return Ok(()),
            trouble = trouble => trouble,
            () = tokio::time::sleep(START_LIMIT) => "it took too long".to_owned(),
        };
        bail!("the store did not start (its logs are in {}): {cause}", self.logs.display())
    }

    fn credentials(&self) -> Result<ClusterCredentials> {
        let path = self.dir.join(CREDENTIALS);
        if let Some(files) = disk::read_json(&path)? {
            return ClusterCredentials::from_files(&files)
                .with_context(|| path.display().to_string());
        }
        // New keys could not decrypt the Secrets that are there.
        ensure!(
            !self.dir.join("etcd").exists(),
            "{} is missing; restore it from a backup",
            path.display()
        );
        let credentials = ClusterCredentials::generate(NAME)?;
        disk::create_dir(&self.dir, disk::PRIVATE)?;
        disk::write_json(&path, &credentials.to_files())?;
        Ok(credentials)
    }

    /// They last as long as the authority whose key lies beside them.
    fn issue_certificates(&self, credentials: &ClusterCredentials, ports: Ports) -> Result<()> {
        let ca = credentials.ca.certificate();
        self.config.write(CA, ca)?;
        let host =
            Host { name: NAME.to_owned(), address: Ipv4Addr::LOCALHOST, api_hosts: Vec::new() };
        for identity in
            [Identity::Etcd, Identity::EtcdClient, Identity::ApiServer, Identity::ControllerManager]
        {
            if !self.config.certificate(identity).exists() {
                let issued =
                    credentials.signer(identity).issue(&host.profile(identity).lasting(DECADE))?;
                disk::write(&self.config.key(identity), issued.key.0)?;
                disk::write(&self.config.certificate(identity), issued.certificate)?;
            }
        }
        let admin = credentials
            .ca
            .issue(&Profile::client("stockman:admin").in_group("system:masters").lasting(DECADE))?;
        let admin =
            serde_saphyr::to_string(&kubeconfig::new("stockman", &ports.local_api(), ca, &admin))?;
        Ok(disk::write(&self.dir.join("admin.conf"), admin)?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stockman_apiserver::ApiServer;

    use super::*;

    const PORTS: Ports = Ports { api: 1, etcd: 2, etcd_peer: 3 };

    fn store_in(folder: &Path) -> EmbeddedStore {
        EmbeddedStore::new(&Home::locate(Some(folder.into()), Some(folder.join("cache"))).unwrap())
    }

    #[test]
    fn keys_are_made_once_and_never_beside_existing_data() {
        let folder = tempfile::tempdir().unwrap();
        let store = store_in(folder.path());
        let first = store.credentials().unwrap().to_files();
        let backed_up = store.for_backups(PORTS, json!({})).unwrap().origin;
        assert!(matches!(backed_up, Origin::Store { credentials, .. } if credentials == first));

        disk::create_dir(&store.dir.join("etcd"), disk::PRIVATE).unwrap();
        disk::remove(&store.dir.join(CREDENTIALS)).unwrap();
        let refusal = store.credentials().unwrap_err().to_string();
        assert!(refusal.ends_with("is missing; restore it from a backup"), "{refusal}");
    }

    #[test]
    fn certificates_stay_and_the_kubeconfig_follows_the_port() {
        let folder = tempfile::tempdir().unwrap();
        let store = store_in(folder.path());
        let credentials = store.credentials().unwrap();
        let certificate = || fs_err::read(store.config.certificate(Identity::Etcd)).unwrap();
        store.issue_certificates(&credentials, PORTS).unwrap();
        let first = certificate();
        store.issue_certificates(&credentials, Ports { api: 9, ..PORTS }).unwrap();
        assert_eq!(certificate(), first);
        let admin = fs_err::read_to_string(store.dir.join("admin.conf")).unwrap();
        assert!(admin.contains("https://127.0.0.1:9"));
    }

    #[tokio::test]
    async fn a_port_that_is_taken_stops_the_start() {
        let folder = tempfile::tempdir().unwrap();
        let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let etcd = taken.local_addr().unwrap().port();
        let refusal = store_in(folder.path()).start(Ports { etcd, ..PORTS }).await.unwrap_err();
        assert!(refusal.to_string().starts_with(&format!("port {etcd} is taken")), "{refusal}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_store_that_never_answers_is_given_up() {
        let folder = tempfile::tempdir().unwrap();
        let refusal = store_in(folder.path()).until(std::future::pending()).await.unwrap_err();
        assert!(refusal.to_string().ends_with("it took too long"), "{refusal}");
    }

    #[tokio::test]
    async fn a_restored_store_begins_its_epoch_exactly_once() {
        let folder = tempfile::tempdir().unwrap();
        let store = store_in(folder.path());
        let server = ApiServer::new();
        server.put(&json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": { "namespace": "stockman-system", "name": "store" },
            "data": { "format": "1", "id": "1", "epoch": "1" },
        }));
        disk::write(&store.dir.join(RESTORED), "").unwrap();
        server.fail_next("patch configmaps", 1, 403);
        assert!(store.begin_epoch_if_restored(&server.client()).await.is_err());
        server.take_writes();
        for _ in 0..2 {
            store.begin_epoch_if_restored(&server.client()).await.unwrap();
        }
        assert_eq!(server.take_writes(), ["patch configmaps stockman-system/store"]);
    }
}
