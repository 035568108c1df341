//! `status`.

use anyhow::Result;
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Cluster, Condition, Conditions, Kind, NodePool};

use super::{
    get::{Query, print_tables},
    print_data,
};
use crate::{
    cli::Status,
    home::Home,
    say,
    session::{Session, manager_is_ready},
};

pub async fn status(home: &Home, args: Status) -> Result<()> {
    let (settings, pid) = (home.settings()?, home.manager().holder()?);
    let ready = match &settings {
        Some(settings) if pid.is_some() => manager_is_ready(home, settings).await,
        _ => false,
    };
    let session = if ready { Some(Session::open(home).await?) } else { None };
    let url = settings.as_ref().map(|settings| settings.url());

    if let Some(format) = args.output {
        let clusters = match &session {
            Some(session) => Some(clusters(session).await?),
            None => None,
        };
        let ca_file = Some(home.ca_file()).filter(|file| file.exists());
        let manager = json!({ "running": pid.is_some(), "ready": ready, "pid": pid, "url": url, "caFile": ca_file });
        return print_data(
            &json!({ "home": home.dir(), "manager": manager, "clusters": clusters }),
            format,
        );
    }
    say!("Home:     {}", home.dir().display())?;
    match (pid, &session) {
        (None, _) => Ok(say!("Manager:  not running; `stockman up` starts it")?),
        (Some(pid), None) => {
            Ok(say!("Manager:  starting, pid {pid}; its log is {}", home.manager_log().display())?)
        }
        (Some(pid), Some(session)) => {
            say!("Manager:  running at {}, pid {pid}\n", url.unwrap_or_default())?;
            print_tables(session, &[Query::all(Kind::Cluster), Query::all(Kind::NodePool)], true)
                .await
        }
    }
}

fn message(conditions: &Conditions) -> Option<&str> {
    conditions
        .get(Condition::READY)
        .filter(|ready| !ready.holds())
        .map(|ready| ready.message.as_str())
}

async fn clusters(session: &Session) -> Result<Vec<Value>> {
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
            "endpoint": status.endpoint,
            "ready": status.conditions.holds(Condition::READY),
            "waiting": message(&status.conditions),
            "pools": pools.iter().filter(|pool| pool.namespace() == cluster.namespace()).map(pool).collect::<Vec<_>>(),
        })
    };
    Ok(session.list::<Cluster>().await?.iter().map(cluster).collect())
}
