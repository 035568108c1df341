//! Ends tokens, kubeconfigs and sign-ins, and finds out whether that has taken effect everywhere.

use std::{collections::BTreeSet, time::Duration};

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use stockman_api::{IssuedCredential, Opens, tenants_holder, validation::suggest};
use stockman_planner::{Snapshot, access};

use crate::{
    audit::{self, Change},
    failure::{Cause, Failure, Result},
    gateway::Gateway,
};

const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(8);
/// Anything longer may be a token that was pasted in place of its id, and is not repeated.
const LONGEST_QUOTED_ID: usize = 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Revocation {
    Id(String),
    /// As `access list` shows them.
    User(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Revoked {
    /// With all that they had fetched.
    pub ids: BTreeSet<String>,
    /// The machines, or the store, that may still accept one of them.
    pub unconfirmed: BTreeSet<String>,
    /// The BackupPolicies beside whose backups it is not recorded yet.
    pub unrecorded: Vec<String>,
}

impl Gateway {
    /// Returns the BackupPolicies beside whose backups the manager cannot record its credentials.
    pub async fn await_recording(&self) -> Vec<String> {
        unrecorded(
            &self.await_fleet(CONFIRMATION_TIMEOUT, |fleet| unrecorded(fleet).is_empty()).await,
        )
    }

    pub async fn revoke(&self, asked: Revocation) -> Result<Revoked> {
        let fleet = self.view.unscoped();
        let mut ids = named(&fleet, &asked)?;
        for (name, tenant) in &fleet.tenants {
            if tenant.tokens().iter().any(|token| ids.contains(&token.id)) {
                self.revoke_tokens(name, &ids).await?;
            }
        }
        let is_fetched_with = |ids: &BTreeSet<String>, record: &IssuedCredential| {
            let fetcher =
                record.spec.fetched_with.as_ref().and_then(|origin| origin.token.as_ref());
            fetcher.is_some_and(|token| ids.contains(token))
        };
        // A token gives a sign-in, and that gives kubeconfigs.
        let fetched = fleet.issued.values().filter(|record| is_fetched_with(&ids, record));
        ids.extend(fetched.map(ResourceExt::name_any).collect::<Vec<_>>());
        let is_ended =
            |record: &&IssuedCredential| ids.contains(record.id()) || is_fetched_with(&ids, record);
        let records: Vec<_> = fleet.issued.values().filter(is_ended).collect();
        for record in &records {
            stockman_store::access::revoke(&self.view.store, record.id()).await?;
            ids.insert(record.name_any());
        }
        ids.iter().for_each(|id| audit::note(Change::of("delete", "Credential", id)));
        let is_done = |fleet: &Snapshot| {
            let revoked = standing(fleet, &records);
            revoked.unconfirmed.is_empty() && revoked.unrecorded.is_empty()
        };
        Ok(Revoked {
            ids,
            ..standing(&self.await_fleet(CONFIRMATION_TIMEOUT, is_done).await, &records)
        })
    }
}

/// Each credential's id and holder.
fn holders(fleet: &Snapshot) -> Vec<(String, String)> {
    let mut all: Vec<_> = fleet.issued.values().map(|own| (own.name_any(), own.holder())).collect();
    for (name, tenant) in &fleet.tenants {
        let tokens = tenant.tokens().iter();
        all.extend(tokens.map(|token| (token.id.clone(), tenants_holder(name, &token.subject))));
    }
    all
}

fn named(fleet: &Snapshot, asked: &Revocation) -> Result<BTreeSet<String>> {
    let all = holders(fleet);
    let is_named = |(id, holder): &&(String, String)| match asked {
        Revocation::Id(wanted) => id == wanted,
        Revocation::User(wanted) => holder == wanted,
    };
    let ids: BTreeSet<String> = all.iter().filter(is_named).map(|(id, _)| id.clone()).collect();
    if ids.is_empty() { Err(unknown(asked, &all)) } else { Ok(ids) }
}

fn unknown(asked: &Revocation, all: &[(String, String)]) -> Failure {
    const FIX: &str = "`stockman access list` shows those that work";
    Cause::NotFound.with(match asked {
        Revocation::Id(id) if id.len() > LONGEST_QUOTED_ID => format!("that is no id; {FIX}"),
        Revocation::Id(id) => format!("no credential has the id {id:?}; {FIX}"),
        Revocation::User(user) if all.is_empty() => {
            format!("user {user:?} has no credential; {FIX}")
        }
        Revocation::User(user) => {
            let users: BTreeSet<_> = all.iter().map(|(_, holder)| holder).collect();
            format!("user {user:?} has no credential; {}", suggest(user, users))
        }
    })
}

/// Where the revocation of those records has not taken effect yet.
fn standing(fleet: &Snapshot, records: &[&IssuedCredential]) -> Revoked {
    let mut unconfirmed = BTreeSet::new();
    for record in records {
        let held = fleet.issued.get(record.id());
        if held.is_some_and(|held| held.metadata.deletion_timestamp.is_none()) {
            unconfirmed.insert("the manager".to_owned());
        } else if record.spec.opens == Opens::Store && access::store_lags(fleet) {
            unconfirmed.insert("the store".to_owned());
        }
    }
    let opened = records.iter().filter_map(|record| record.spec.cluster.as_ref());
    let namespaces: BTreeSet<_> = opened.map(|opened| &opened.namespace).collect();
    for cluster in namespaces.into_iter().filter_map(|namespace| fleet.cluster(namespace)) {
        let lagging = access::lagging(fleet, cluster).into_iter().filter(|own| !own.is_outdated());
        unconfirmed.extend(lagging.map(|own| format!("machine {}", own.machine.name_any())));
    }
    Revoked { unconfirmed, unrecorded: unrecorded(fleet), ..Revoked::default() }
}

fn unrecorded(fleet: &Snapshot) -> Vec<String> {
    let unlisted = fleet.policies.values().filter(|policy| access::is_unlisted(fleet, policy));
    unlisted.map(ResourceExt::name_any).collect()
}
