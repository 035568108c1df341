//! `down`: deletes the clusters, and only then the store that knows of their machines.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use kube::{Resource, ResourceExt};
use serde_json::json;
use stockman_api::{
    BackupPolicy, Cluster, ClusterId, DeletedCluster, DeletionMode, Instance, Machine, MachineSet,
    NodePool, Object, Placement, Site,
};
use stockman_providers::local::Local;
use stockman_server::operator::INSTANCES;
use tokio::time::Instant;

use super::{delete, stop};
use crate::{
    cli::{Confirm, WaitLimit},
    home::{Home, StoreSettings},
    manager::launch,
    session::Session,
    sudo, target,
    terminal::{confirm, say},
    wait,
};

const WAIT_LIMIT: WaitLimit = WaitLimit { timeout: SignedDuration::from_mins(10) };

pub async fn down(home: &Home, args: Confirm) -> Result<()> {
    let is_new = home.settings()?.is_none();
    if !is_new && !sudo::is_root() {
        let args: Vec<String> =
            ["down"].into_iter().chain(args.yes.then_some("--yes")).map(String::from).collect();
        return sudo::run(home, "removing machines", &args);
    }
    // Another `down` may have finished by the time that this one has its turn.
    let _alone = (!is_new).then(|| home.lock()).transpose()?;
    let Some(settings) = home.settings()? else {
        return Ok(say!("There is nothing in {}.", home.dir().display())?);
    };
    let was_running = home.manager().holder()?.is_some();
    launch::start(home, &settings).await?;
    let session = Session::at_home(home).await?;
    if let Err(declined) =
        announce(home, &session).await.and_then(|()| if args.yes { Ok(()) } else { confirm() })
    {
        if !was_running {
            stop::halt(home).await?;
        }
        return Err(declined);
    }

    delete_fleet(&session)
        .await
        .context("the store is kept, so `stockman down` can be run again")?;
    if let StoreSettings::Kubeconfig(_) = settings.store {
        // The cluster lives on, and another home may then use it.
        stockman_store::close(&session.store).await?;
        delete_all::<Site>(&session, |_| true).await?;
    }
    stop::halt(home).await?;
    if let StoreSettings::Kubeconfig(_) = settings.store {
        forget_backups(&session).await?;
        // The manager may have stopped before it saw the last objects go.
        stockman_store::label_empty_kinds(&session.store).await?;
    }
    let (_, settings) = session.require_home()?;
    let host = home.host(settings);
    if !Local::new(host.clone()).dismantle().await? {
        say!(
            "The detached machines in {} keep running, and so does their network.",
            host.detached().dir.display()
        )?;
    }
    stockman_disk::remove(&home.backups_dir(settings))?;
    home.remove()?;
    Ok(say!("Everything is down. Downloads stay in {}.", home.cache.root().display())?)
}

async fn instances(session: &Session) -> Result<Vec<Instance>> {
    session.operator().await?.get(INSTANCES, &()).await
}

pub async fn announce(home: &Home, session: &Session) -> Result<()> {
    let (instances, clusters) = (instances(session).await?, session.list::<Cluster>().await?);
    delete::ensure_unprotected(&clusters)?;
    say!("This destroys, with all of their data, and takes no backup:")?;
    for cluster in clusters {
        let machines = instances.iter().map(|instance| &instance.owner.machine);
        let names: Vec<&str> = machines
            .filter(|machine| Some(&machine.namespace) == cluster.metadata.namespace.as_ref())
            .map(|machine| &*machine.name)
            .collect();
        let more =
            if names.len() > 8 { format!(" and {} more", names.len() - 8) } else { String::new() };
        let machines = if names.is_empty() {
            "none".to_owned()
        } else {
            names[..names.len().min(8)].join(", ")
        };
        say!("  cluster {} and its machines: {machines}{more}", cluster.name_any())?;
    }
    say!("  the home's own backups in {}", home.backups_dir(session.require_home()?.1).display())?;
    for record in
        session.list::<DeletedCluster>().await?.iter().filter(|record| record.is_restorable())
    {
        say!("    among them those of the deleted cluster {}", record.spec.name)?;
    }
    Ok(say!("  the manager's state in {}", home.dir().display())?)
}

/// Deletes every cluster and machine, and waits until no instance is left.
pub async fn delete_fleet(session: &Session) -> Result<()> {
    delete::set_mode(session, &session.list().await?, DeletionMode::NoBackup).await?;
    delete_all::<Cluster>(session, |_| true).await?;
    // What is left belongs to no cluster.
    delete_all::<NodePool>(session, |_| true).await?;
    delete_all::<MachineSet>(session, |set| {
        Placement::is_kind_of(&set.spec.template.spec.provider_spec)
    })
    .await?;
    delete_all::<Machine>(session, |machine| machine.resolved_spec().is_some()).await?;
    session.operator().await?.post::<()>(stockman_server::recovery::CLAIM, &()).await?;
    let started = Instant::now();
    while let Some(left) = instances(session).await?.first() {
        ensure!(
            started.elapsed() < Duration::from_secs(60),
            "instance {} still exists",
            left.provider_id
        );
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let started = Instant::now();
    while let Some((site, cluster)) = infrastructure_left(session).await? {
        ensure!(
            started.elapsed() < Duration::from_secs(300),
            "Site {site} may still have the firewall or the load balancer of cluster {cluster}; see `stockman why site/{site}`"
        );
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

/// Only the store knows of it, and a load balancer costs money for as long as it exists.
async fn infrastructure_left(session: &Session) -> Result<Option<(String, ClusterId)>> {
    let first =
        |site: Site| Some((site.name_any(), site.status?.infrastructure_owners.pop_first()?));
    Ok(session.list::<Site>().await?.into_iter().find_map(first))
}

/// For a store that lives on. A manager that still ran would make the home's policy again.
async fn forget_backups(session: &Session) -> Result<()> {
    let mut policies = session.list::<BackupPolicy>().await?;
    policies.retain(BackupPolicy::is_homes);
    let mut keys: Vec<_> = policies.into_iter().map(|policy| Object::from(policy).key()).collect();
    for record in session.list::<DeletedCluster>().await? {
        let key = Object::from(record).key();
        target::merge(session, &key, json!({ "metadata": { "finalizers": null } })).await?;
        keys.push(key);
    }
    delete::request(session, &keys).await
}

async fn delete_all<K>(session: &Session, chosen: impl Fn(&K) -> bool) -> Result<()>
where
    K: Resource<DynamicType = ()>
        + Clone
        + serde::de::DeserializeOwned
        + std::fmt::Debug
        + Into<Object>,
{
    let keys: Vec<_> = session
        .list::<K>()
        .await?
        .into_iter()
        .filter(chosen)
        .map(|object| object.into().key())
        .collect();
    delete::request(session, &keys).await?;
    wait::until(session, wait::Goal::Gone, &keys, WAIT_LIMIT).await
}
