//! Takes backups of the store and of clusters, and readies one for a restore.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use stockman_api::{
    BackupPolicy, Cluster, Restore,
    agent::{AgentCommand, File},
    keys,
};
use stockman_backups::{BackupName, Origin, Repository};
use stockman_disk as disk;
use stockman_etcd::{ClientFiles, Etcd};
use tempfile::NamedTempFile;

use crate::{Fleet, secret_files, store};

const SNAPSHOT_LIMIT: Duration = Duration::from_secs(30 * 60);

/// What it takes to back up the embedded store.
pub struct EmbeddedStore {
    pub client_files: ClientFiles,
    pub etcd_port: u16,
    pub origin: Origin,
}

/// A checked snapshot, which the bootstrap member of the restored etcd downloads.
pub struct Staged {
    pub file: File,
    pub snapshot: NamedTempFile,
}

impl Fleet {
    pub fn policy(&self, name: &str) -> Result<BackupPolicy> {
        let policy = self.state().snapshot.policies.get(name).cloned();
        policy.with_context(|| format!("there is no BackupPolicy {name}"))
    }

    fn cluster(&self, namespace: &str) -> Result<Cluster> {
        let cluster =
            self.state().snapshot.scopes.get(namespace).and_then(|scope| scope.cluster().cloned());
        cluster.with_context(|| format!("namespace {namespace} has no Cluster"))
    }

    pub async fn repository(&self, policy: &BackupPolicy) -> Result<Repository> {
        let secrets = Api::<Secret>::namespaced(self.store.clone(), keys::SYSTEM_NAMESPACE);
        let secret = match &policy.spec.s3 {
            Some(bucket) => secrets.get_opt(&bucket.secret).await?,
            None => None,
        };
        Repository::of(policy, secret.as_ref().map(secret_files).as_ref())
    }

    /// Of the namespace's cluster, or else of the store.
    pub async fn back_up(
        &self,
        policy: &BackupPolicy,
        folder: String,
        namespace: Option<&str>,
    ) -> Result<BackupName> {
        let (repository, key) =
            (self.repository(policy).await?, store::backup_key(&self.store).await?);
        // A repository that cannot be reached should cost etcd nothing.
        repository.list(&format!("{folder}/")).await?;
        let _turn = self.backup_turns.acquire().await?;
        let name = BackupName { taken: Timestamp::now(), folder };
        let (mut snapshot, sealed) =
            (disk::draft(&self.settings.scratch)?, disk::draft(&self.settings.scratch)?);
        let origin = match (namespace, &self.settings.embedded) {
            (Some(namespace), _) => self.snapshot_cluster(namespace, &snapshot).await?,
            (None, Some(store)) => {
                Etcd::open(&store.client_files, store.etcd_port)?.snapshot(&mut snapshot).await?;
                store.origin.clone()
            }
            (None, None) => bail!("the store is in another cluster, whose own backups cover it"),
        };
        let seal = move || {
            stockman_backups::seal(&key, &origin, snapshot.path(), sealed.as_file())
                .map(|()| sealed)
        };
        let sealed = tokio::task::spawn_blocking(seal).await??;
        self.settings.leadership.check()?;
        repository.add(&name, sealed.path(), policy.spec.keep as usize).await?;
        Ok(name)
    }

    async fn snapshot_cluster(&self, namespace: &str, file: &NamedTempFile) -> Result<Origin> {
        let cluster = self.cluster(namespace)?;
        let reached = cluster.upgrade().map(|upgrade| upgrade.reached);
        let version = reached
            .or(cluster.foundation().map(|own| own.version))
            .context("it has no data yet")?;
        let contacts =
            stockman_planner::etcd_contacts(&self.state().snapshot, namespace, Timestamp::now());
        let mut cause = "no control-plane machine answers".to_owned();
        for machine in contacts {
            // An agent that has hung would hold the backup up for the whole of its limit.
            let taken = async {
                self.ask_member_list(&machine).await?;
                self.commands
                    .ask(
                        &machine,
                        AgentCommand::UploadSnapshot,
                        Some(file.path().into()),
                        SNAPSHOT_LIMIT,
                    )
                    .await
            };
            match taken.await {
                Ok(()) => {
                    return Ok(Origin::Cluster {
                        name: cluster.name_any(),
                        uid: cluster.uid().unwrap_or_default(),
                        version,
                    });
                }
                Err(fault) => cause = fault.message,
            }
        }
        bail!("cluster {}: {cause}", cluster.name_any())
    }

    /// Reads the whole backup, and refuses one that is damaged or is not this cluster's.
    pub async fn stage(self: &Arc<Self>, namespace: &str, restore: &Restore) -> Result<()> {
        let (cluster, name) = (self.cluster(namespace)?, restore.backup.parse::<BackupName>()?);
        let (repository, key) = (
            self.repository(&self.policy(&restore.policy)?).await?,
            store::backup_key(&self.store).await?,
        );
        let opened = repository.open(&name, &key, &self.settings.scratch).await;
        let snapshot =
            opened.and_then(|(origin, snapshot)| suits(&origin, &cluster).map(|()| snapshot));
        let snapshot = snapshot.with_context(|| name.to_string())?;
        let measure = move || disk::measure(snapshot.path()).map(|file| Staged { file, snapshot });
        let staged = tokio::task::spawn_blocking(measure).await??;
        let mut state = self.state();
        state.staged.insert(namespace.to_owned(), staged);
        state.scope(namespace).staged = Some(restore.request());
        self.node_configs.send_replace(());
        Ok(())
    }
}

fn suits(origin: &Origin, cluster: &Cluster) -> Result<()> {
    let Origin::Cluster { name, uid, version } = origin else {
        bail!("it is a backup of the store")
    };
    ensure!(
        cluster.uid().as_ref() == Some(uid),
        "it is a backup of another cluster, named {name}, whose keys this one lacks"
    );
    let runs =
        cluster.upgrade().map(|upgrade| upgrade.to).or(cluster.foundation().map(|own| own.version));
    let runs = runs.context("the cluster has never run")?;
    ensure!(
        (version.minor..=version.minor.saturating_add(1)).contains(&runs.minor),
        "it is from Kubernetes {version}, whose data {runs} may not read"
    );
    Ok(())
}
