//! Backing a cluster up, taking it back to a backup, and bringing back or purging a deleted one.

use kube::ResourceExt;
use stockman_api::{BackupRef, DeletedCluster, Restore, RestoreMode, RiskyStep, TenantRole, keys};
use stockman_gateways::{Call, Cause, Result, model::Stored};
use stockman_planner::backups::{covered, policies_for};
use stockman_state::{NewCluster, RestoreKind, VolumeQuery};

use super::{
    clusters,
    step::{Draft, Step},
};
use crate::{
    views::{is_shown_as_deleted, stored_backups},
    visibility::{cluster_in, ensure_may_on, no_such_cluster},
    visit::Visit,
};

/// A cluster may have thousands.
const MOST_VOLUMES_NAMED: usize = 50;

pub fn back_up(visit: &Visit, namespace: &str) -> Result<Draft> {
    let cluster = cluster_in(&visit.call, namespace, TenantRole::Editor)?;
    let fleet = visit.call.gateway.view.snapshot();
    let mut policies = policies_for(&fleet, namespace).into_iter();
    let policy = policies.find(|own| covered(&fleet, own).contains_key(&cluster.backup_folder()));
    let policy = policy.ok_or(
        Cause::WrongState.with("no BackupPolicy covers it, or it has no etcd that Stockman runs"),
    )?;
    let note = format!(
        "This takes a backup under policy {}, which keeps the newest {}.",
        policy.name_any(),
        policy.spec.keep
    );
    Ok(Draft::on(&cluster, Step::BackUp(cluster.clone().into(), policy.clone().into()))
        .noting(note))
}

async fn volume_notes(visit: &Visit, query: VolumeQuery, kind: RestoreKind) -> Result<Vec<String>> {
    let fates = visit.shared.logs.operations.volume_fates(&query).await;
    let mut fates = fates.map_err(|fault| visit.refusal("restored", fault))?;
    // Those that the backup does not have come first.
    fates.sort_by_key(|note| std::cmp::Reverse(note.fate));
    let mut notes: Vec<String> =
        fates.iter().take(MOST_VOLUMES_NAMED).map(|own| own.in_words(kind)).collect();
    let more = fates.len() - notes.len();
    notes.extend((more > 0).then(|| format!("There are {more} more volumes.")));
    Ok(notes)
}

pub async fn restore(
    visit: &Visit,
    namespace: &str,
    policy: &str,
    backup: &str,
    keep_volumes: bool,
) -> Result<Draft> {
    let cluster = clusters::stored(&visit.call, namespace).await?;
    let is_restoring =
        cluster.requested_restore().is_some() || cluster.restore().is_some_and(|own| !own.done);
    if cluster.is_deleting() || is_restoring {
        return Err(Cause::WrongState.with("it is being deleted or restored already"));
    }
    let all = stored_backups(&visit.call.gateway.view.unscoped(), &cluster);
    let found = all.into_iter().find(|own| own.policy == policy && own.name.to_string() == backup);
    let name = found.ok_or(Cause::NotFound.with("the cluster has no such backup"))?.name;
    let source = BackupRef::new(policy, &name);
    let checked = visit.shared.logs.operations.check_restore(namespace, &source).await;
    let version = checked.map_err(|fault| visit.refusal("restored", fault))?;
    let undoes_upgrade =
        name.before == Some(RiskyStep::Upgrade) && !version.is_named(&cluster.spec.version);
    if undoes_upgrade && !visit.call.held_to_templates().is_empty() {
        return Err(Cause::Forbidden
            .with("its template decides its version; ask the operator to undo the upgrade"));
    }
    let (mode, kind) = match keep_volumes {
        true => (RestoreMode::KeepVolumes, RestoreKind::KeepVolumes),
        false => (RestoreMode::InPlace, RestoreKind::InPlace),
    };
    let restore = Restore::new(cluster.restore_generation() + 1, source.clone(), mode);
    let step = Step::amend(Some(&cluster), cluster.clone(), false, |own| {
        own.annotations_mut().insert(keys::RESTORE.to_owned(), restore.request());
        if undoes_upgrade {
            own.spec.version = version.to_string();
        }
    });
    let mut draft = Draft::on(&cluster, step).noting(format!(
        "This destroys its control-plane machines, and all that was written after {:.0}.",
        name.taken
    ));
    if undoes_upgrade {
        draft = draft.noting(format!(
            "It goes back to Kubernetes {version}, and its pools replace their later machines."
        ));
    }
    let query = VolumeQuery { source, into: cluster.namespace(), only_namespace: None };
    draft.notes.extend(volume_notes(visit, query, kind).await?);
    Ok(draft.noting("A backup is taken first, so that this can be undone."))
}

fn record(call: &Call, id: &str) -> Result<DeletedCluster> {
    let snapshot = call.gateway.view.snapshot();
    let record = snapshot.deleted.get(id).filter(|record| is_shown_as_deleted(&snapshot, record));
    let record = record.ok_or_else(no_such_cluster)?;
    ensure_may_on(call, &record.outline(), TenantRole::Editor)?;
    Ok(record.clone())
}

pub async fn undelete(visit: &Visit, id: &str) -> Result<Draft> {
    let (call, record) = (&visit.call, record(&visit.call, id)?);
    if call.gateway.view.snapshot().cluster(&record.spec.namespace).is_some() {
        return Err(Cause::AlreadyExists.with("another cluster has its name; delete that first"));
    }
    let source = record.spec.backup.clone().ok_or_else(no_such_cluster)?;
    let asked = NewCluster { source: source.clone(), copy: None };
    let revival = visit.shared.logs.operations.draft_cluster(&asked).await;
    let revival = revival.map_err(|fault| visit.refusal("brought back", fault))?;
    call.check_revival(&revival.cluster, &revival.pools).await?;
    let workers: u32 = revival.pools.iter().map(|pool| pool.spec.replicas).sum();
    let endpoint = if revival.keeps_endpoint { "its endpoint" } else { "a new endpoint" };
    let cluster = record.outline();
    let mut draft = Draft::on(&cluster, Step::Revive(cluster.clone().into(), asked))
        .noting(format!("It comes back on new machines, with its credentials and {endpoint}. Workers: {workers}."));
    let query = VolumeQuery { source, into: None, only_namespace: None };
    draft.notes.extend(volume_notes(visit, query, RestoreKind::Revival).await?);
    Ok(draft)
}

pub fn purge(call: &Call, id: &str) -> Result<Draft> {
    let record = record(call, id)?;
    let cluster = record.outline();
    let step = Step::amend(Some(&cluster), record, false, |own| own.spec.purge = true);
    Ok(Draft::on(&cluster, step).noting("This erases every backup of it. It cannot be undone."))
}
