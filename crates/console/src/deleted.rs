//! Deleted clusters: bringing one back, purging one, and ending a deletion that waits for its backup.

use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{Cluster, DeletedCluster, DeletionMode, Fault, FaultKind, TenantRole, keys};
use stockman_gateways::{Call, Cause, Failure, Result, model::outside_name};
use stockman_planner::Snapshot;
use stockman_state::{NewCluster, Revivals};

use crate::visibility::{cluster_in, ensure_may_on, may_on, no_such_cluster};

/// One whose Cluster is still there is shown as that.
fn is_shown(snapshot: &Snapshot, record: &DeletedCluster) -> bool {
    let resident = snapshot.cluster(&record.spec.namespace);
    record.is_restorable()
        && resident.is_none_or(|cluster| cluster.backup_folder() != record.folder())
}

pub fn list(call: &Call, snapshot: &Snapshot) -> Value {
    let view = |record: &DeletedCluster| {
        let cluster = record.outline();
        may_on(call, &cluster, TenantRole::Viewer).then(|| {
            json!({
                "id": record.folder(), "name": outside_name(&cluster), "tenant": cluster.tenant_name(),
                "site": record.spec.site, "until": record.spec.until, "sizeMiB": record.spec.size_mib,
                "mayEdit": may_on(call, &cluster, TenantRole::Editor),
            })
        })
    };
    snapshot.deleted.values().filter(|record| is_shown(snapshot, record)).filter_map(view).collect()
}

fn record(call: &Call, id: &str) -> Result<DeletedCluster> {
    let snapshot = call.gateway.view.snapshot();
    let record = snapshot.deleted.get(id).filter(|record| is_shown(&snapshot, record));
    let record = record.ok_or_else(no_such_cluster)?;
    ensure_may_on(call, &record.outline(), TenantRole::Editor)?;
    Ok(record.clone())
}

/// The cause may name the operator's paths and other tenants' clusters.
fn refusal(call: &Call, record: &DeletedCluster, fault: Fault) -> Failure {
    if call.caller.is_operator() {
        return Cause::WrongState.with(fault.message);
    }
    tracing::warn!("a tenant cannot bring back {}: {fault}", record.folder());
    match fault.kind {
        FaultKind::Transient => Cause::Unavailable.with("its backup is out of reach; try again"),
        _ => Cause::WrongState.with("it cannot be brought back; the operator's log says why"),
    }
}

pub async fn restore(call: &Call, revivals: &dyn Revivals, id: &str) -> Result<Value> {
    let _turn = call.gateway.lock_writes(call.caller.account()).await?;
    let record = record(call, id)?;
    if call.gateway.view.snapshot().cluster(&record.spec.namespace).is_some() {
        return Err(Cause::AlreadyExists.with("another cluster has its name; delete that first"));
    }
    let asked =
        NewCluster { source: record.spec.backup.clone().ok_or_else(no_such_cluster)?, copy: None };
    let draft =
        revivals.draft_cluster(&asked).await.map_err(|fault| refusal(call, &record, fault))?;
    call.check_revival(&draft.cluster, &draft.pools).await?;
    revivals.create_from_backup(&asked).await.map_err(|fault| refusal(call, &record, fault))?;
    Ok(json!({ "namespace": record.spec.namespace }))
}

pub async fn purge(call: &Call, id: &str) -> Result<Value> {
    let record = record(call, id)?;
    let patch = json!({ "metadata": { "resourceVersion": record.resource_version() }, "spec": { "purge": true } });
    let records = Api::<DeletedCluster>::all(call.gateway.view.store.clone());
    call.gateway
        .view
        .wrote(records.patch(id, &PatchParams::default(), &Patch::Merge(patch)).await?.into());
    Ok(json!({}))
}

/// Only for a cluster that is being deleted already, so that no later deletion is changed by it.
pub async fn finish_deletion(call: &Call, namespace: &str) -> Result<Value> {
    #[derive(Deserialize)]
    struct Request {
        keep: DeletionMode,
    }
    let cluster = cluster_in(call, namespace, TenantRole::Editor)?;
    let asked = Request::deserialize(call.json()?).ok().map(|request| request.keep);
    let mode =
        asked.filter(|mode| matches!(mode, DeletionMode::LatestBackup | DeletionMode::Purge));
    let mode = mode.ok_or(Cause::Malformed.at("keep", "write latest-backup or purge"))?;
    if cluster.metadata.deletion_timestamp.is_none() {
        return Err(Cause::WrongState.with("it is not being deleted"));
    }
    let patch =
        json!({ "metadata": { "uid": cluster.uid(), "annotations": { keys::DELETION: mode } } });
    let clusters = call.gateway.api::<Cluster>(namespace);
    clusters.patch(&cluster.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(json!({}))
}
