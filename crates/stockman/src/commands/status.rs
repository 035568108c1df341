//! `status`.

use anyhow::Result;
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{BackupPolicy, Cluster, Condition, Conditions, Kind, NodePool, Rejection};
use stockman_artifacts::Catalogue;
use stockman_state::NotReady;

use crate::{
    cli::Status,
    home::Home,
    manager::store_revision,
    session::{Location, Operator, Session, manager_readiness},
    support,
    tables::{Query, print_tables},
    terminal::{print_data, printable, say},
};

pub async fn status(location: &Location, args: Status) -> Result<()> {
    match location {
        Location::Home(home) => at_home(home, args).await,
        Location::Kubeconfig { .. } => from_afar(&Session::open(location).await?, args).await,
    }
}

async fn from_afar(session: &Session, args: Status) -> Result<()> {
    let Operator { url, about, .. } = session.operator().await?;
    let catalogue = Catalogue::default();
    let Some(format) = args.output else {
        say!("Manager:  {} at {url}\n", about.waiting.as_deref().unwrap_or("running"))?;
        return print_fleet(session, &catalogue, None).await;
    };
    let manager = json!({ "running": true, "ready": about.waiting.is_none(), "waiting": about.waiting, "url": url });
    let (clusters, off_disk) =
        (clusters(session, &catalogue).await?, has_backups_off_disk(session).await?);
    print_data(
        &json!({ "manager": manager, "clusters": clusters, "backupsOffDisk": off_disk }),
        format,
    )
}

async fn has_backups_off_disk(session: &Session) -> Result<bool> {
    Ok(session.list::<BackupPolicy>().await?.iter().any(BackupPolicy::is_off_disk))
}

async fn at_home(home: &Home, args: Status) -> Result<()> {
    let settings = home.settings()?;
    let pid = home.manager().holder()?;
    let readiness = match &settings {
        Some(settings) if pid.is_some() => manager_readiness(home, settings).await,
        _ => Err(NotReady::Starting),
    };
    let ready = readiness.is_ok();
    let cause = readiness.err().filter(|_| pid.is_some()).map(|cause| cause.to_string());
    let rejected: Option<Rejection> =
        stockman_disk::read_json(&store_revision::rejection_file(home))?;
    let session = if ready { Some(Session::at_home(home).await?) } else { None };
    // A mistake in the catalogue must not hide the fleet's state. `doctor` names it.
    let catalogue = home.catalogue().unwrap_or_default();
    let url = settings.as_ref().map(|settings| settings.url());

    if let Some(format) = args.output {
        let (clusters, has_copy_elsewhere) = match &session {
            Some(session) => (
                Some(clusters(session, &catalogue).await?),
                Some(has_backups_off_disk(session).await?),
            ),
            None => (None, None),
        };
        let ca_file = Some(home.ca_file()).filter(|file| file.exists());
        let manager = json!({ "running": pid.is_some(), "ready": ready, "waiting": cause, "storeRejected": rejected, "pid": pid, "url": url, "caFile": ca_file });
        return print_data(
            &json!({ "home": home.dir(), "manager": manager, "clusters": clusters, "backupsOffDisk": has_copy_elsewhere }),
            format,
        );
    }
    say!("Home:     {}", home.dir().display())?;
    match (pid, &session) {
        (None, _) => Ok(say!("Manager:  not running; `stockman up` starts it")?),
        (Some(pid), None) => {
            let cause = cause.unwrap_or_default();
            let log = home.manager_log();
            Ok(say!("Manager:  {cause}, pid {pid}; its log is {}", log.display())?)
        }
        (Some(pid), Some(session)) => {
            say!("Manager:  running at {}, pid {pid}\n", url.unwrap_or_default())?;
            print_fleet(session, &catalogue, rejected).await
        }
    }
}

async fn print_fleet(
    session: &Session,
    catalogue: &Catalogue,
    rejected: Option<Rejection>,
) -> Result<()> {
    let clusters = Query::all(Kind::Cluster).table_with_objects(session).await?;
    let pools = Query::all(Kind::NodePool).table(session).await?;
    print_tables(&[&clusters, &pools], true)?;
    let clusters = clusters.into_objects();
    print_revisions(&clusters, rejected)?;
    for support in support::of(catalogue, &clusters, support::today()) {
        say!("\n{}: {}", support.subject, support.message)?;
    }
    if !has_backups_off_disk(session).await? {
        say!("\n{}", BackupPolicy::SAME_DISK)?;
    }
    Ok(())
}

/// Names the store and the clusters that do not run the newest programs yet.
fn print_revisions(clusters: &[Cluster], of_store: Option<Rejection>) -> Result<()> {
    if let Some(Rejection { cause, .. }) = of_store {
        say!("\nThe store runs its earlier programs, since the catalogue's failed: {cause}")?;
    }
    for cluster in clusters {
        let rollout = cluster.status.as_ref().and_then(|status| status.revision.as_ref());
        if let Some(rollout) = rollout.filter(|rollout| rollout.outdated > 0) {
            let name = cluster.name_any();
            let all = rollout.updated.saturating_add(rollout.outdated);
            let message = printable(&rollout.message);
            say!(
                "\ncluster/{name}: {} of {all} machines run the newest revision; {message}",
                rollout.updated
            )?;
        }
    }
    Ok(())
}

fn message(conditions: &Conditions) -> Option<&str> {
    conditions
        .get(Condition::READY)
        .filter(|ready| !ready.holds())
        .map(|ready| ready.message.as_str())
}

async fn clusters(session: &Session, catalogue: &Catalogue) -> Result<Vec<Value>> {
    let pools: Vec<NodePool> = session.list().await?;
    let pool = |pool: &NodePool| {
        let status = pool.status.clone().unwrap_or_default();
        json!({
            "name": pool.name_any(),
            "replicas": pool.spec.replicas,
            "readyReplicas": status.ready_replicas,
            "ready": status.conditions.holds(Condition::READY),
            "waiting": message(&status.conditions),
        })
    };
    let cluster = |cluster: &Cluster| {
        let status = cluster.status.clone().unwrap_or_default();
        json!({
            "name": cluster.name_any(),
            "namespace": cluster.namespace(),
            "version": cluster.foundation().map(|foundation| foundation.version),
            "endOfLife": cluster.foundation().and_then(|own| catalogue.end_of_life(own.version)),
            "endpoint": status.endpoint,
            "ready": status.conditions.holds(Condition::READY),
            "waiting": message(&status.conditions),
            "revision": status.revision,
            "pools": pools.iter().filter(|pool| pool.namespace() == cluster.namespace()).map(pool).collect::<Vec<_>>(),
        })
    };
    Ok(session.list::<Cluster>().await?.iter().map(cluster).collect())
}
