//! Managers that share a store elect a leader by Lease. Only the leader acts.
//!
//! No clock is compared with another's: a standby waits until the Lease has not changed for its
//! duration, and the leader stops well before that, counting from before its last renewal was sent.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        coordination::v1::{Lease, LeaseSpec},
        core::v1::{ConfigMap, Pod},
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use serde_json::json;
use stockman_api::{Fault, keys};
use tokio::time::{Instant, sleep, timeout};

const LEASE: &str = "manager";
/// Every manager's URL for agents, by its identity.
const ROLL: &str = "managers";
const URL_ANNOTATION: &str = "stockman.dev/url";
const DURATION: Duration = Duration::from_secs(15);
const MAY_ACT_FOR: Duration = Duration::from_secs(10);
const EVERY: Duration = Duration::from_secs(2);

/// The right to act. The default never ends, for a store that has only one manager.
#[derive(Clone, Default)]
pub struct LeadershipGuard(Option<Arc<Mutex<Instant>>>);

impl LeadershipGuard {
    /// Asked before every step, so that a manager which wakes from a freeze does nothing.
    pub fn check(&self) -> Result<(), Fault> {
        match &self.0 {
            Some(end) if Instant::now() >= *end.lock() => {
                Err(Fault::transient("this manager has lost the Lease"))
            }
            _ => Ok(()),
        }
    }
}

pub struct Candidate {
    store: Client,
    identity: String,
    /// For the command line.
    url: String,
    end: Arc<Mutex<Instant>>,
}

fn leases(store: &Client) -> Api<Lease> {
    Api::namespaced(store.clone(), keys::SYSTEM_NAMESPACE)
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref()
}

pub async fn leader_url(store: &Client) -> kube::Result<Option<String>> {
    let lease = leases(store).get_opt(LEASE).await?.filter(|lease| holder(lease).is_some());
    Ok(lease.and_then(|lease| lease.annotations().get(URL_ANNOTATION).cloned()))
}

/// So that a Service can lead to the leader alone.
pub async fn label_pod(store: &Client, pod: Option<&str>, leads: bool) -> kube::Result<()> {
    let Some(pod) = pod else { return Ok(()) };
    let label = json!({ "metadata": { "labels": { "stockman.dev/leader": leads.to_string() } } });
    let pods = Api::<Pod>::namespaced(store.clone(), keys::SYSTEM_NAMESPACE);
    pods.patch_metadata(pod, &PatchParams::default(), &Patch::Merge(label)).await.map(drop)
}

impl Candidate {
    pub async fn enter(
        store: Client,
        identity: String,
        url: String,
        agent_url: &str,
    ) -> kube::Result<Self> {
        let entry = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": ROLL }, "data": { &identity: agent_url } });
        let roll = Api::<ConfigMap>::namespaced(store.clone(), keys::SYSTEM_NAMESPACE);
        roll.patch(ROLL, &PatchParams::apply(&identity).force(), &Patch::Apply(entry)).await?;
        Ok(Self { store, identity, url, end: Arc::new(Instant::now().into()) })
    }

    pub async fn agent_urls(&self) -> kube::Result<Vec<String>> {
        let roll = Api::<ConfigMap>::namespaced(self.store.clone(), keys::SYSTEM_NAMESPACE);
        Ok(roll.get(ROLL).await?.data.unwrap_or_default().into_values().collect())
    }

    pub async fn win(&self) -> LeadershipGuard {
        let mut seen = (None, Instant::now());
        loop {
            if let Ok(Ok(lease)) = timeout(EVERY, leases(&self.store).get_opt(LEASE)).await {
                let version = lease.as_ref().and_then(ResourceExt::resource_version);
                if version != seen.0 {
                    seen = (version, Instant::now());
                }
                let others =
                    lease.as_ref().and_then(holder).is_some_and(|holder| holder != self.identity);
                let is_free = !others || seen.1.elapsed() > DURATION;
                if is_free && self.take(lease.unwrap_or_default()).await {
                    return LeadershipGuard(Some(self.end.clone()));
                }
            }
            sleep(EVERY / 2).await;
        }
    }

    /// Returns once the right to act has ended.
    pub async fn hold(&self) {
        while Instant::now() < *self.end.lock() {
            if let Ok(Ok(lease)) = timeout(EVERY, leases(&self.store).get_opt(LEASE)).await {
                match lease.filter(|lease| holder(lease) == Some(&self.identity)) {
                    Some(held) => drop(self.take(held).await),
                    None => break,
                }
            }
            sleep(EVERY).await;
        }
        *self.end.lock() = Instant::now();
    }

    /// So that a standby need not wait.
    pub async fn resign(&self) {
        *self.end.lock() = Instant::now();
        let release = async {
            let mut lease = leases(&self.store)
                .get(LEASE)
                .await
                .ok()
                .filter(|lease| holder(lease) == Some(&self.identity))?;
            lease.spec.as_mut()?.holder_identity = None;
            leases(&self.store).replace(LEASE, &PostParams::default(), &lease).await.ok()
        };
        timeout(EVERY, release).await.ok();
    }

    /// A compare-and-swap on the version that was read.
    async fn take(&self, mut lease: Lease) -> bool {
        let sent = Instant::now();
        let api = leases(&self.store);
        let post = PostParams::default();
        lease.metadata.name = Some(LEASE.to_owned());
        lease.annotations_mut().insert(URL_ANNOTATION.to_owned(), self.url.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let write = async {
            match lease.resource_version() {
                Some(_) => api.replace(LEASE, &post, &lease).await,
                None => api.create(&post, &lease).await,
            }
        };
        let taken = matches!(timeout(2 * EVERY, write).await, Ok(Ok(_)));
        if taken {
            *self.end.lock() = sent + MAY_ACT_FOR;
        }
        taken
    }
}
