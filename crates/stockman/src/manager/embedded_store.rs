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
    agent::{ControlPlaneConfig, Identity, Sensitive},
    etcd, user,
};
use stockman_backups::{CurrentCredentials, Key, Origin};
use stockman_disk as disk;
use stockman_pki::{ClusterCredentials, DECADE, Files, Host, Keys, Profile, kubeconfig};
use stockman_store as store;
use stockman_supervisor::Supervisor;

use crate::home::{Home, HomeSettings, StoreSettings, ensure_free};

const NAME: &str = "store";
const CREDENTIALS: &str = "credentials.json";
/// Present from a restore until the store has begun its new epoch.
const RESTORED: &str = "restored";
/// Present from a restore until the store has taken it in.
const SINCE_BACKUP: &str = "since-backup.json";
/// Present from a rotation until the store's Secrets have been encrypted anew.
const TO_REWRITE: &str = "to-rewrite";
const START_LIMIT: Duration = Duration::from_secs(300);

/// What has been revoked and rotated since the backup that a store is restored from.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct SinceBackup {
    pub credentials: CurrentCredentials,
    /// The backup key that opened them.
    pub key: Sensitive,
}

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
        let role_config = credentials.role_config(NAME.to_owned())?;
        let components = self.components(ports, &role_config);
        let etcd = components.etcd(&[])?;
        let api_server = components.api_server()?;
        // One that runs with other settings would answer the probe below, and then go away.
        if self.supervisor.is_outdated(&etcd)? || self.supervisor.is_outdated(&api_server)? {
            self.stop().await?;
        }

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
        since: Option<&SinceBackup>,
        snapshot: &Path,
        programs: &Path,
    ) -> Result<()> {
        let StoreSettings::Embedded(ports) = settings.store else {
            bail!("that store is not embedded")
        };
        disk::create_dir(dir, disk::PRIVATE)?;
        disk::write_json(&dir.join(CREDENTIALS), credentials)?;
        disk::write(&dir.join(RESTORED), "")?;
        since.map(|since| disk::write_json(&dir.join(SINCE_BACKUP), since)).transpose()?;
        let peer_url = ports.peer_url(Ipv4Addr::LOCALHOST);
        let first = etcd::first_revision_after_restore(jiff::Timestamp::now(), 0);
        Ok(stockman_etcd::restore(programs, snapshot, &dir.join("etcd"), NAME, &peer_url, first)
            .await?)
    }

    pub async fn begin_epoch_if_restored(&self, client: &kube::Client) -> Result<()> {
        if self.dir.join(RESTORED).exists() {
            store::begin_epoch(client).await?;
        }
        disk::remove(&self.dir.join(RESTORED))?;
        if let Some(since) = disk::read_json::<SinceBackup>(&self.dir.join(SINCE_BACKUP))? {
            store::rotation::catch_up(client, &since.credentials, &Key::parse(&since.key.0)?)
                .await?;
        }
        Ok(disk::remove(&self.dir.join(SINCE_BACKUP))?)
    }

    /// Gives the store new authorities and keys, unless it has that generation. They take effect at
    /// its next start. Returns true if it did.
    pub fn rotate_to(&self, generation: u32) -> Result<bool> {
        let old = self.credentials()?;
        if old.generation >= generation {
            return Ok(false);
        }
        let mut new = old.rotate(NAME, generation, jiff::Timestamp::now().as_second())?;
        new.keys.push(Keys::generate()?);
        disk::write(&self.dir.join(TO_REWRITE), "")?;
        disk::write_json(&self.dir.join(CREDENTIALS), &new.to_files())?;
        Ok(true)
    }

    pub async fn rewrite_secrets_if_rotated(&self, client: &kube::Client) -> Result<()> {
        if self.dir.join(TO_REWRITE).exists() {
            let keys = self.credentials()?.role_config(NAME.to_owned())?.keys;
            store::rewrite_secrets(client, &keys.service_account_key).await?;
        }
        Ok(disk::remove(&self.dir.join(TO_REWRITE))?)
    }

    pub fn for_backups(
        &self,
        ports: Ports,
        home: serde_json::Value,
    ) -> Result<stockman_controllers::EmbeddedStore> {
        let credentials = self.credentials()?;
        Ok(stockman_controllers::EmbeddedStore {
            config: self.config.clone(),
            ports,
            ca: credentials.ca.certificate().to_owned(),
            origin: Origin::Store { credentials: credentials.to_files(), home },
        })
    }

    /// Started after the CRDs exist, since it looks for new kinds only every 30 seconds.
    pub fn collect_garbage(&mut self, ports: Ports) -> Result<()> {
        let component = self
            .components(ports, &self.credentials()?.role_config(NAME.to_owned())?)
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
            audit_log: self.logs.join("store-audit/audit.log"),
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

    pub fn credentials(&self) -> Result<ClusterCredentials> {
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
        // The authority's file is written last, so it says which one has signed the certificates.
        let has_rotated = !fs_err::read_to_string(self.config.path(CA)).is_ok_and(|old| old == ca);
        let host =
            Host { name: NAME.to_owned(), address: Ipv4Addr::LOCALHOST, api_hosts: Vec::new() };
        for identity in
            [Identity::Etcd, Identity::EtcdClient, Identity::ApiServer, Identity::ControllerManager]
        {
            if has_rotated || !self.config.certificate(identity).exists() {
                let issued =
                    credentials.signer(identity).issue(&host.profile(identity).lasting(DECADE))?;
                disk::write(&self.config.key(identity), issued.key.0)?;
                disk::write(&self.config.certificate(identity), issued.certificate)?;
            }
        }
        if has_rotated || !self.config.issuers_file().exists() {
            self.config.write_issuers(ca, &[])?;
        }
        self.config.write(CA, ca)?;
        for (file, user) in [("admin.conf", user::COMMAND_LINE), ("manager.conf", user::MANAGER)] {
            let profile = Profile::client(user).in_group("system:masters").lasting(DECADE);
            let own = kubeconfig::new(
                "stockman",
                &ports.local_api(),
                ca,
                &credentials.ca.issue(&profile)?,
            );
            disk::write(&self.dir.join(file), serde_saphyr::to_string(&own)?)?;
        }
        Ok(())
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

    #[test]
    fn a_rotation_replaces_every_certificate_once_and_keeps_the_key_that_reads_the_secrets() {
        let folder = tempfile::tempdir().unwrap();
        let store = store_in(folder.path());
        let old = store.credentials().unwrap();
        store.issue_certificates(&old, PORTS).unwrap();
        let etcd_key = || store.config.credential(Identity::Etcd).unwrap().key;
        let before = etcd_key();
        assert_eq!(
            [1, 2, 2].map(|generation| store.rotate_to(generation).unwrap()),
            [false, true, false]
        );

        let new = store.credentials().unwrap();
        store.issue_certificates(&new, PORTS).unwrap();
        assert_ne!(etcd_key(), before);
        assert_eq!(
            fs_err::read_to_string(store.config.issuers_file()).unwrap(),
            new.ca.certificate()
        );
        let keys = new.role_config(NAME.to_owned()).unwrap().keys;
        assert_eq!(keys.decrypting_keys, [(1, old.keys[0].encryption.clone())]);
        assert!(keys.verifying_keys.is_empty());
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
