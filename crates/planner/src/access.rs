//! Which kubeconfigs and sign-ins work, and who has yet to learn that.

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{
    BackupPolicy, Cluster, ClusterUid, CredentialStanding, Digest, FetchedWith, IssuedCredential,
    Kind, Machine, MachineId, OpenedCluster, Opens, Phase, keys, validation,
};

use crate::{Heard, Outcome, Snapshot, Task, Waiting, objects::Managed, pass::Pass};

/// Deletes the record of each credential that has ended.
pub(crate) fn plan(pass: &mut Pass<'_>) {
    let snapshot = pass.snapshot;
    for record in snapshot.issued.values() {
        if has_ended(snapshot, record, pass.now) {
            pass.delete(record);
        }
    }
}

fn has_ended(snapshot: &Snapshot, record: &IssuedCredential, now: Timestamp) -> bool {
    let spec = &record.spec;
    spec.expires.0 <= now
        || spec.cluster.as_ref().is_some_and(|opened| is_past_opening(snapshot, opened))
        || spec.fetched_with.as_ref().is_some_and(|origin| is_withdrawn(snapshot, origin))
}

/// The cluster is gone for good, or the authorities of that time are no longer trusted.
fn is_past_opening(snapshot: &Snapshot, opened: &OpenedCluster) -> bool {
    let mut deleted = snapshot.deleted.values();
    if deleted.any(|record| record.is_restorable() && record.spec.uids.contains(&opened.uid)) {
        return false;
    }
    let Some(scope) = snapshot.scopes.get(&opened.namespace) else { return true };
    match scope.clusters.get(&opened.name) {
        // A cluster that is being brought back has yet to learn which uids it had.
        Some(cluster)
            if cluster.requested_restore().is_some() && cluster.foundation().is_none() =>
        {
            false
        }
        Some(cluster) => {
            let untouched = cluster.leak().map_or(0, |leak| leak.authority);
            !cluster.is_or_was(&opened.uid)
                || opened.authority < cluster.trusted_authority().max(untouched)
        }
        None => !scope.is_unreadable(Kind::Cluster, Some(&opened.name)),
    }
}

fn is_withdrawn(snapshot: &Snapshot, origin: &FetchedWith) -> bool {
    let Some(name) = &origin.tenant else {
        return origin.token.as_ref().is_some_and(|sign_in| !snapshot.issued.contains_key(sign_in));
    };
    let Some(tenant) = snapshot.tenants.get(name) else {
        return !snapshot.global.is_unreadable(Kind::Tenant, Some(name));
    };
    if let Some(id) = &origin.token {
        // It is a token's id, or that of a sign-in to the console.
        return !snapshot.issued.contains_key(id)
            && tenant.tokens().iter().all(|token| token.id != *id);
    }
    let Some(issuer) = &tenant.spec.oidc else { return true };
    let memberships = issuer.members.iter().map(|member| issuer.membership(member)).collect();
    !origin.memberships.is_subset(&memberships)
}

/// The kubeconfigs of that cluster, or with `None` of the store.
pub fn kubeconfigs<'a>(
    snapshot: &'a Snapshot,
    cluster: Option<&Cluster>,
) -> impl Iterator<Item = &'a IssuedCredential> {
    let opens = if cluster.is_some() { Opens::Cluster } else { Opens::Store };
    let uids: Vec<_> = cluster.into_iter().flat_map(Cluster::uids).cloned().collect();
    snapshot.issued.values().filter(move |record| {
        let opened = record.spec.cluster.as_ref().map(|opened| &opened.uid);
        let is_its = opened.map_or(uids.is_empty(), |uid| uids.contains(uid));
        record.spec.opens == opens && is_its && !record.is_deleting()
    })
}

/// The issuers that the API servers of that cluster, or with `None` of the store, are to trust.
pub fn issuers(snapshot: &Snapshot, cluster: Option<&Cluster>) -> Vec<String> {
    let records = kubeconfigs(snapshot, cluster).take(IssuedCredential::MOST_FOR_ONE_SERVER);
    records.map(|record| record.spec.verifier.clone()).collect()
}

/// A control-plane machine whose API server has not been seen to trust the present issuers.
pub struct Lagging<'a> {
    pub machine: &'a Machine,
    /// `None` if this manager has not heard its agent yet.
    pub heard: Option<&'a Heard>,
}

impl Lagging<'_> {
    /// Its agent is from before personal credentials, so its API server accepts none.
    pub fn is_outdated(&self) -> bool {
        self.heard.is_some_and(|heard| heard.report.protocol_minor == 0)
    }
}

pub fn lagging<'a>(snapshot: &'a Snapshot, cluster: &Cluster) -> Vec<Lagging<'a>> {
    let Some(scope) = cluster.namespace().and_then(|namespace| snapshot.scopes.get(&namespace))
    else {
        return Vec::new();
    };
    let wanted = Some(Digest::of_json(&issuers(snapshot, Some(cluster))));
    scope
        .etcd_members()
        .filter(|machine| has_an_agent(machine))
        .map(|machine| Lagging { machine, heard: scope.agents.get(machine.machine_uid()) })
        .filter(|found| found.heard.is_none_or(|heard| heard.report.issuers != wanted))
        .collect()
}

pub fn store_lags(snapshot: &Snapshot) -> bool {
    snapshot.store_is_embedded
        && snapshot.store_issuers != Some(Digest::of_json(&issuers(snapshot, None)))
}

fn has_an_agent(machine: &Machine) -> bool {
    let has_enrolled = machine.resolved_spec().is_some_and(|spec| spec.agent_key.is_some());
    has_enrolled && machine.phase() != Some(Phase::Failed)
}

/// The machines whose agents may still obey whoever has an earlier authority of the managers.
pub fn trusting_former_managers(snapshot: &Snapshot) -> Vec<MachineId> {
    let Some(wanted) = snapshot.manager_ca.as_ref().map(Digest::of) else { return Vec::new() };
    let mut found = Vec::new();
    for scope in snapshot.scopes.values() {
        for machine in scope.machines.values().filter(|machine| has_an_agent(machine)) {
            let heard = scope.agents.get(machine.machine_uid());
            if heard.is_none_or(|heard| heard.report.manager_ca != Some(wanted)) {
                found.push(machine.id());
            }
        }
    }
    found
}

fn standing(snapshot: &Snapshot) -> CredentialStanding {
    let tokens = snapshot.tenants.values().flat_map(|tenant| tenant.tokens());
    let records = snapshot.issued.values().filter(|record| !record.is_deleting());
    let clusters = snapshot.scopes.values().filter_map(|scope| scope.cluster());
    let living =
        clusters.filter_map(|cluster| Some((cluster.uids().collect(), &cluster.leak()?.id)));
    let deleted = snapshot.deleted.values().filter_map(|record| {
        Some((Vec::from_iter(&record.spec.uids), record.spec.annotations.get(keys::LEAK)?))
    });
    let of_each_uid = |(uids, id): (Vec<&ClusterUid>, &String)| {
        Vec::from_iter(uids.into_iter().map(|uid| (uid.to_string(), id.clone())))
    };
    CredentialStanding {
        ids: tokens
            .map(|token| token.id.clone())
            .chain(records.map(ResourceExt::name_any))
            .collect(),
        leaks: living.chain(deleted).flat_map(of_each_uid).collect(),
    }
}

/// Returns true if a restore from that policy's backups could still bring back a revoked credential.
pub fn is_unlisted(snapshot: &Snapshot, policy: &BackupPolicy) -> bool {
    let backs_up_the_store = snapshot.store_is_embedded
        && !policy.is_deleting()
        && validation::backup_policy(policy).is_ok();
    backs_up_the_store
        && snapshot.listed_credentials.get(policy.uid_str())
            != Some(&listing(policy, &standing(snapshot)))
}

/// What a task notes once it has put that where the policy keeps its backups.
pub fn listing(policy: &BackupPolicy, standing: &CredentialStanding) -> Digest {
    Digest::of_json(&(&policy.spec.directory, &policy.spec.s3, standing))
}

/// A backup holds the credentials of its time. A restore keeps only those that are on this list too.
pub(crate) fn list_beside_backups(pass: &mut Pass<'_>, policy: &BackupPolicy) -> Outcome {
    if !is_unlisted(pass.snapshot, policy) {
        return Ok(());
    }
    let task =
        Task::ListCredentials { policy: policy.name_any(), standing: standing(pass.snapshot) };
    match pass.start(task) {
        Some(fault) => {
            Err(Waiting::StepFailed { step: "record revocations", fault: fault.clone() })
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests;
