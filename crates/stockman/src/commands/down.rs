//! `down`: deletes the clusters, and only then the store that knows of their machines.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use kube::{Resource, ResourceExt};
use stockman_api::{Cluster, Instance, Machine, MachineSet, NodePool, Object, Placement, Site};
use stockman_providers::local::Local;
use stockman_server::operator::INSTANCES;
use tokio::time::Instant;

use super::{delete, stop};
use crate::{
    cli::{Confirm, WaitLimit},
    home::{Home, StoreSettings},
    manager::launch,
    session::Session,
    sudo,
    terminal::{confirm, say},
    wait,
};

const WAIT_LIMIT: WaitLimit = WaitLimit { timeout: SignedDuration::from_mins(10) };

pub async fn down(home: &Home, args: Confirm) -> Result<()> {
    let Some(settings) = home.settings()? else {
        return Ok(say!("There is nothing in {}.", home.dir().display())?);
    };
    if !sudo::is_root() {
        let args: Vec<String> =
            ["down"].into_iter().chain(args.yes.then_some("--yes")).map(String::from).collect();
        return sudo::run(home, "removing machines", &args);
    }
    let was_running = home.manager().holder()?.is_some();
    launch::start(home, &settings).await?;
    let session = Session::open(home).await?;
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
        // The manager may have stopped before it saw the last objects go.
        stockman_store::label_empty_kinds(&session.store).await?;
    }
    let host = home.host(&session.settings);
    if !Local::new(host.clone()).dismantle().await? {
        say!(
            "The detached machines in {} keep running, and so does their network.",
            host.detached().dir.display()
        )?;
    }
    home.remove()?;
    Ok(say!("Everything is down. Downloads stay in {}.", home.cache.root().display())?)
}

async fn instances(session: &Session) -> Result<Vec<Instance>> {
    session.operator().await?.get(INSTANCES, &()).await
}

pub async fn announce(home: &Home, session: &Session) -> Result<()> {
    let instances = instances(session).await?;
    say!("This destroys, with all of their data:")?;
    for cluster in session.list::<Cluster>().await? {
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
    Ok(say!("  the manager's state in {}", home.dir().display())?)
}

/// Deletes every cluster and machine, and waits until no instance is left.
pub async fn delete_fleet(session: &Session) -> Result<()> {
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
    Ok(())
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
