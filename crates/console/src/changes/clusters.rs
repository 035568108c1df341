//! Creating, editing and deleting a cluster.

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{Cluster, ClusterSpec, DeletionMode, TenantRole, keys, validation};
use stockman_gateways::{
    Call, Cause, Principal, Result,
    model::{Address, OriginApi, Stored, new_pool},
};

use super::step::{Draft, Step};
use crate::visibility::{cluster_in, may_on, no_such_cluster};

/// From the store itself, which the snapshot may lag behind.
pub async fn stored(call: &Call, namespace: &str) -> Result<Cluster> {
    let name = cluster_in(call, namespace, TenantRole::Editor)?.name_any();
    let cluster = call.gateway.api::<Cluster>(namespace).get_opt(&name).await?;
    let cluster = cluster.filter(|cluster| may_on(call, cluster, TenantRole::Editor));
    cluster.ok_or_else(no_such_cluster)
}

pub async fn new(call: &Call, name: String, site: String) -> Result<Cluster> {
    call.caller.require(TenantRole::Editor, None)?;
    call.site("site", &site)?;
    validation::dns_label("name", &name, 48)?;
    let cluster = match &call.caller.principal {
        Principal::Operator => {
            let mut cluster = Cluster::new(&name, ClusterSpec { site, ..ClusterSpec::default() });
            cluster.metadata.namespace = Some(name);
            cluster
        }
        Principal::Tenant(tenant) => {
            let tenant = tenant.name_any();
            Address { origin: OriginApi::Console, tenant, site, workspace: None, name }
                .new_cluster()
        }
    };
    let namespace = cluster.namespace().unwrap_or_default();
    let residents =
        call.gateway.api::<Cluster>(&namespace).list_metadata(&Default::default()).await?;
    if namespace == keys::SYSTEM_NAMESPACE || !residents.items.is_empty() {
        return Err(Cause::AlreadyExists.at("name", "it is taken; choose another"));
    }
    Ok(cluster)
}

pub async fn create(
    call: &Call,
    cluster: Cluster,
    machine_type: String,
    replicas: u32,
) -> Result<Draft> {
    let mut pool = new_pool(&cluster, "workers");
    (pool.spec.machine_type, pool.spec.replicas) = (machine_type, replicas);
    call.check_quota_for(&cluster, &pool).await?;
    let mut draft = Draft::on(&cluster, Step::SaveCluster(None, cluster.clone().into()));
    draft.steps.push(Step::SavePool(cluster.into(), None, pool.into()));
    Ok(draft)
}

pub async fn edit(
    call: &Call,
    namespace: &str,
    change: impl FnOnce(&mut Cluster),
) -> Result<Draft> {
    let before = stored(call, namespace).await?;
    let mut after = before.clone();
    change(&mut after);
    Ok(Draft::on(&before, Step::SaveCluster(Some(before.clone().into()), after.into())))
}

pub async fn wake(call: &Call, namespace: &str) -> Result<Draft> {
    let woken = edit(call, namespace, |cluster| {
        cluster.spec.hibernation.hibernated = false;
        // This holds a schedule off until its next time.
        cluster.annotations_mut().insert(keys::WOKEN.to_owned(), Timestamp::now().to_string());
    });
    woken.await
}

pub async fn delete(call: &Call, namespace: &str) -> Result<Draft> {
    let cluster = stored(call, namespace).await?;
    let what_stays = match cluster.deletion_mode() {
        _ if cluster.is_external() => "Its control plane is somebody else's, and stays.",
        DeletionMode::LastBackup => {
            "A last backup is kept for 7 days, with the volumes that Stockman provides, and it can be brought back until then."
        }
        DeletionMode::LatestBackup => {
            "No last backup is taken, so what was written after its latest one is lost."
        }
        DeletionMode::NoBackup | DeletionMode::Purge => {
            "It is marked to take no last backup, so this cannot be undone."
        }
    };
    let draft = Draft::on(&cluster, Step::DeleteCluster(cluster.clone().into()));
    Ok(draft.noting("This destroys all of its machines and their data.").noting(what_stays))
}

/// Only for a cluster that is being deleted already, so that no later deletion is changed by it.
pub async fn finish_deletion(call: &Call, namespace: &str, keep: DeletionMode) -> Result<Draft> {
    let cluster = stored(call, namespace).await?;
    let (mode, note) = match keep {
        DeletionMode::LatestBackup => {
            ("latest-backup", "What was written after its latest backup is lost.")
        }
        DeletionMode::Purge => ("purge", "Every backup of it is erased. This cannot be undone."),
        _ => return Err(Cause::Malformed.at("keep", "write latest-backup or purge")),
    };
    if !cluster.is_deleting() {
        return Err(Cause::WrongState.with("it is not being deleted"));
    }
    let step = Step::amend(Some(&cluster), cluster.clone(), false, |own| {
        own.annotations_mut().insert(keys::DELETION.to_owned(), mode.to_owned());
    });
    Ok(Draft::on(&cluster, step).noting("This destroys it with no last backup.").noting(note))
}
