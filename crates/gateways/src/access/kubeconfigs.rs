//! Issues a cluster's kubeconfigs: to a person whom the operator names, or to the caller of an API.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use stockman_api::{
    AccessRole, Cluster, FetchedWith, IssuedCredential, IssuedCredentialSpec, OpenedCluster, Opens,
    agent::Sensitive, validation,
};
use stockman_pki::{Profile, kubeconfig};
use stockman_planner::{Snapshot, access};
use stockman_store::access::{expiry, new_id, record};

use super::sign_ins::SUBJECT_PREFIX;
use crate::{
    audit::{self, Change},
    call::Call,
    failure::{Cause, Failure, Result},
    gateway::Gateway,
    model::outside_name,
};

const FETCHED_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
/// The rest is kept for the operator, so that no tenant can lock them out.
const MOST_FETCHED: usize = IssuedCredential::MOST_FOR_ONE_SERVER / 2;
/// An API server usually takes a few milliseconds.
const ACCEPTANCE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct KubeconfigRequest {
    /// The cluster's.
    pub namespace: String,
    pub user: String,
    pub role: AccessRole,
    pub expires: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct NewKubeconfig {
    /// `None` if the control plane is too old for personal credentials. Only a rotation ends it then.
    pub id: Option<String>,
    pub text: Sensitive,
    /// The machines whose API servers do not accept it yet.
    pub unconfirmed: Vec<String>,
}

/// Whom a kubeconfig is for, and how long.
struct Terms {
    user: String,
    role: AccessRole,
    expires: Timestamp,
    fetched_with: Option<FetchedWith>,
    /// A client may fetch one with each request. They share a record, which lasts until this time.
    record_expires: Timestamp,
}

impl Call {
    /// Returns `None` until the cluster's API server has answered.
    pub async fn kubeconfig(&self, cluster: &Cluster) -> Result<Option<String>> {
        self.kubeconfig_named(cluster, &outside_name(cluster)).await
    }

    /// The same, with that name for its context.
    pub async fn kubeconfig_named(&self, cluster: &Cluster, name: &str) -> Result<Option<String>> {
        if !cluster.is_initialized() || cluster.endpoint().is_none() {
            return Ok(None);
        }
        let caller = &self.caller;
        let after = |lifetime: SignedDuration| {
            let end = Timestamp::now() + lifetime;
            caller.expires.map_or(end, |token_expires| end.min(token_expires))
        };
        let operator = caller.subject.strip_prefix(SUBJECT_PREFIX).filter(|_| caller.is_operator());
        let terms = Terms {
            user: operator.unwrap_or(&caller.subject).to_owned(),
            role: AccessRole::Admin,
            expires: after(FETCHED_LIFETIME),
            fetched_with: Some(FetchedWith {
                tenant: caller.tenant().map(ResourceExt::name_any),
                token: caller.token.clone(),
                memberships: caller.memberships.clone(),
            }),
            record_expires: after(FETCHED_LIFETIME * 2),
        };
        Ok(Some(self.gateway.issue(cluster, name, terms).await?.text.0))
    }
}

impl Gateway {
    pub async fn issue_kubeconfig(&self, asked: KubeconfigRequest) -> Result<NewKubeconfig> {
        let KubeconfigRequest { namespace, user, role, expires } = asked;
        validation::user_name("--user", &user)?;
        let cluster = self.view.scope(&namespace).and_then(|scope| scope.cluster().cloned());
        let cluster = cluster.ok_or_else(not_yet)?;
        let terms = Terms { user, role, expires, fetched_with: None, record_expires: expires };
        self.issue(&cluster, &cluster.name_any(), terms).await
    }

    /// Returns false if the store has not come to accept that kubeconfig in time.
    pub async fn store_accepts(&self, id: &str) -> bool {
        let accepts =
            |fleet: &Snapshot| fleet.issued.contains_key(id) && !access::store_lags(fleet);
        accepts(&self.await_fleet(ACCEPTANCE_TIMEOUT, accepts).await)
    }

    async fn issue(&self, cluster: &Cluster, name: &str, terms: Terms) -> Result<NewKubeconfig> {
        let endpoint = cluster.endpoint().ok_or_else(not_yet)?.url();
        let credentials = self.view.cluster_credentials(cluster).ok_or_else(not_yet)?;
        if cluster.open_leak().is_some_and(|leak| credentials.generation < leak.authority) {
            let message =
                "the cluster's authority has leaked, and is being replaced; try again soon";
            return Err(Cause::Unavailable.with(message));
        }
        let user = match terms.fetched_with.as_ref().and_then(|origin| origin.tenant.as_ref()) {
            Some(_) => format!("stockman:tenant:{}", terms.user),
            None => terms.user.clone(),
        };
        let lifetime = time_until(terms.expires);
        let fleet = self.view.snapshot();
        let is_being_taken_over = !credentials.lists_kubeconfigs
            && access::lagging(&fleet, cluster).iter().any(access::Lagging::is_outdated);

        let (id, signed, unconfirmed) = if is_being_taken_over {
            let profile = Profile::client(&user).in_group(terms.role.group()).lasting(lifetime);
            (None, credentials.ca.issue(&profile), Vec::new())
        } else {
            let (record, unconfirmed) =
                match reusable(&fleet, cluster, credentials.generation, &terms) {
                    Some(record) => (record.clone(), Vec::new()),
                    None => {
                        ensure_room(&fleet, cluster, &terms)?;
                        let record = self.record_kubeconfig(cluster, &credentials, terms).await?;
                        (record, self.await_acceptance(cluster).await)
                    }
                };
            let signed = kubeconfig::personal_user(&credentials.ca, &record, &user, lifetime);
            (Some(record.name_any()), signed, unconfirmed)
        };
        let roots = credentials.roots_for_clients(cluster.trusted_authority());
        let file = kubeconfig::new(name, &endpoint, &roots, &signed.map_err(unavailable)?);
        let text = Sensitive(serde_saphyr::to_string(&file).map_err(unavailable)?);
        Ok(NewKubeconfig { id, text, unconfirmed })
    }

    async fn record_kubeconfig(
        &self,
        cluster: &Cluster,
        credentials: &stockman_pki::ClusterCredentials,
        terms: Terms,
    ) -> Result<IssuedCredential> {
        let id = new_id();
        let issuer = credentials.ca.personal_issuer(&id, time_until(terms.record_expires));
        let spec = IssuedCredentialSpec {
            user: terms.user,
            role: terms.role,
            opens: Opens::Cluster,
            cluster: Some(OpenedCluster {
                namespace: cluster.namespace().unwrap_or_default(),
                name: cluster.name_any(),
                uid: cluster.cluster_uid().clone(),
                authority: credentials.generation,
            }),
            expires: expiry(terms.record_expires),
            verifier: issuer.map_err(unavailable)?,
            fetched_with: terms.fetched_with,
        };
        let stored = record(&self.view.store, &id, spec).await?;
        audit::note(Change::of("create", "Credential", &id).on_cluster(cluster.name_any()));
        self.view.wrote(stored.clone().into());
        Ok(stored)
    }

    /// Returns the machines that still lag. One that has fallen silent is not waited for.
    async fn await_acceptance(&self, cluster: &Cluster) -> Vec<String> {
        let is_awaited = |lagging: &access::Lagging<'_>| {
            !lagging.is_outdated()
                && lagging.heard.is_none_or(|heard| heard.is_recent(Timestamp::now()))
        };
        let accepts = |fleet: &Snapshot| !access::lagging(fleet, cluster).iter().any(is_awaited);
        let fleet = self.await_fleet(ACCEPTANCE_TIMEOUT, accepts).await;
        access::lagging(&fleet, cluster).iter().map(|lagging| lagging.machine.name_any()).collect()
    }
}

fn reusable<'a>(
    fleet: &'a Snapshot,
    cluster: &Cluster,
    authority: u32,
    terms: &Terms,
) -> Option<&'a IssuedCredential> {
    terms.fetched_with.as_ref()?;
    access::kubeconfigs(fleet, Some(cluster)).find(|record| {
        let spec = &record.spec;
        spec.fetched_with == terms.fetched_with
            && spec.user == terms.user
            && spec.expires >= expiry(terms.expires)
            && spec.cluster.as_ref().is_some_and(|opened| opened.authority == authority)
    })
}

fn ensure_room(fleet: &Snapshot, cluster: &Cluster, terms: &Terms) -> Result<()> {
    let most = match terms.fetched_with {
        Some(_) => MOST_FETCHED,
        None => IssuedCredential::MOST_FOR_ONE_SERVER,
    };
    if access::kubeconfigs(fleet, Some(cluster)).count() < most {
        return Ok(());
    }
    let fix = "revoke some, or wait for them to expire";
    Err(Cause::OverQuota
        .with(format!("the cluster has reached the limit of {most} kubeconfigs; {fix}")))
}

fn time_until(time: Timestamp) -> Duration {
    Timestamp::now().duration_until(time).try_into().unwrap_or_default()
}

fn not_yet() -> Failure {
    Cause::WrongState.with("the cluster has no endpoint yet; `stockman status` says why")
}

fn unavailable(error: impl std::fmt::Display) -> Failure {
    Cause::Unavailable.with(format!("cannot make a kubeconfig: {error}"))
}
