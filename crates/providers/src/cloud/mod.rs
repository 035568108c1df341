//! What the clouds' providers share: a session for each Site, owner tags, HTTP and cloud-init.

pub mod boot;
pub mod http;
pub mod tags;
pub mod xml;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use stockman_api::{
    Digest, Fault, FaultKind, Instance, MachineId, OwnerTags, ResolvedSpec, Site, StoreIdentity,
    StringMap,
    agent::{LogChunk, LogRequest},
    native,
};

use crate::{Order, Provider, Records, Result, Trial};

/// Trying a wrong password more often could lock its account.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(60);
/// No call holds its Machine for longer. What it left unfinished, the next one takes up.
const LONGEST_CALL: Duration = Duration::from_secs(600);

/// One Site's session with its cloud. The methods are [`Provider`]'s.
#[async_trait]
pub trait Cloud: Sized + Send + Sync {
    type Spec: DeserializeOwned + JsonSchema + Send + Sync;

    /// `secret` is empty if the Site names none.
    async fn connect(site: &Site, secret: &StringMap, records: &Arc<dyn Records>) -> Result<Self>;
    fn account(&self) -> &str;
    /// A session lasts as long as its credentials.
    fn has_expired(&self) -> bool;

    async fn list(&self) -> Result<Vec<Instance>>;
    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>>;
    async fn create(&self, spec: &Self::Spec, order: &Order) -> Result<Instance>;
    async fn start(&self, instance: &Instance) -> Result<()>;
    async fn reboot(&self, instance: &Instance) -> Result<()>;
    async fn delete(&self, instance: &Instance) -> Result<()>;
    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()>;
    async fn console(&self, instance: &Instance) -> Result<String>;
    async fn dry_run(&self, spec: &Self::Spec) -> Result<()>;
    async fn headroom(&self) -> Result<String>;
    async fn take_over(&self, provider_id: &str, owner: &OwnerTags, trial: Trial)
    -> Result<String>;
    async fn inspect(&self) -> Result<Vec<(String, Result<String>)>> {
        Ok(Vec::new())
    }
}

struct Session<C> {
    settings: Digest,
    opened: Instant,
    cloud: Result<Arc<C>>,
}

type SharedSession<C> = Arc<tokio::sync::Mutex<Option<Session<C>>>>;

pub struct Remote<C> {
    records: Arc<dyn Records>,
    /// By Site.
    sessions: Mutex<BTreeMap<Option<String>, SharedSession<C>>>,
}

impl<C: Cloud> Remote<C> {
    pub fn new(records: Arc<dyn Records>) -> Self {
        Self { records, sessions: Mutex::default() }
    }

    async fn session(&self, site: &Site) -> Result<Arc<C>> {
        let secret = match &site.spec.access.secret {
            Some(name) => self.records.secret(name).await?,
            None => StringMap::new(),
        };
        let settings =
            Digest::of_json(&(&site.spec.access, &site.spec.template, &site.spec.hosts, &secret));
        let shared = self.sessions.lock().entry(site.metadata.name.clone()).or_default().clone();
        let mut held = shared.lock().await;
        let holds = |session: &Session<C>| match &session.cloud {
            Ok(cloud) => !cloud.has_expired(),
            Err(fault) => {
                fault.kind == FaultKind::Denied && session.opened.elapsed() < AFTER_A_REFUSAL
            }
        };
        let session = match held.take().filter(|own| own.settings == settings && holds(own)) {
            Some(session) => session,
            None => {
                // Whatever is wrong here is the Site's fault, and must fail no Machine.
                let cloud = C::connect(site, &secret, &self.records).await.map_err(|fault| {
                    match fault.kind {
                        FaultKind::Invalid => Fault::new(FaultKind::Denied, fault.message),
                        _ => fault,
                    }
                });
                Session { settings, opened: Instant::now(), cloud: cloud.map(Arc::new) }
            }
        };
        let cloud = held.insert(session).cloud.clone()?;
        match site.account().filter(|first| *first != cloud.account()) {
            None => Ok(cloud),
            Some(first) => Err(Fault::new(
                FaultKind::Denied,
                format!(
                    "its credentials now lead to {}, and its machines are in {first}; restore them",
                    cloud.account()
                ),
            )),
        }
    }
}

fn spec<C: Cloud>(resolved_spec: &ResolvedSpec) -> Result<C::Spec> {
    let value = resolved_spec
        .native
        .as_ref()
        .ok_or(Fault::invalid("it has no providerSpec for this cloud"))?;
    native::read("providerSpec", value).map_err(|problem| Fault::invalid(problem.to_string()))
}

async fn limited<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(LONGEST_CALL, call)
        .await
        .map_err(|_| Fault::transient("the cloud takes too long"))?
}

#[async_trait]
impl<C: Cloud> Provider for Remote<C> {
    async fn list(&self, site: &Site) -> Result<Vec<Instance>> {
        limited(self.session(site).await?.list()).await
    }

    async fn look_up(&self, site: &Site, machine: &MachineId) -> Result<Vec<Instance>> {
        limited(self.session(site).await?.look_up(machine)).await
    }

    async fn create(&self, site: &Site, order: Order) -> Result<Instance> {
        limited(self.session(site).await?.create(&spec::<C>(&order.resolved_spec)?, &order)).await
    }

    async fn start(&self, site: &Site, instance: &Instance) -> Result<()> {
        limited(self.session(site).await?.start(instance)).await
    }

    async fn reboot(&self, site: &Site, instance: &Instance) -> Result<()> {
        limited(self.session(site).await?.reboot(instance)).await
    }

    async fn delete(&self, site: &Site, instance: &Instance) -> Result<()> {
        limited(self.session(site).await?.delete(instance)).await
    }

    async fn retag(&self, site: &Site, instance: &Instance, store: StoreIdentity) -> Result<()> {
        limited(self.session(site).await?.retag(instance, store)).await
    }

    async fn console(
        &self,
        site: &Site,
        instance: &Instance,
        request: &LogRequest,
    ) -> Result<LogChunk> {
        let text = self.session(site).await?.console(instance).await?;
        let last_lines =
            || text.rmatch_indices('\n').nth(request.lines).map_or(0, |(at, _)| at + 1);
        let start = request.offset.map_or_else(last_lines, |offset| offset as usize);
        Ok(LogChunk {
            text: text.get(start..).unwrap_or_default().to_owned(),
            end: text.len() as u64,
        })
    }

    async fn account(&self, site: &Site) -> Result<Option<String>> {
        Ok(Some(self.session(site).await?.account().to_owned()))
    }

    async fn dry_run(&self, site: &Site, resolved_spec: &ResolvedSpec) -> Result<()> {
        limited(self.session(site).await?.dry_run(&spec::<C>(resolved_spec)?)).await
    }

    async fn take_over(
        &self,
        site: &Site,
        provider_id: &str,
        owner: &OwnerTags,
        trial: Trial,
    ) -> Result<String> {
        limited(self.session(site).await?.take_over(provider_id, owner, trial)).await
    }

    async fn inspect(&self, site: &Site) -> Result<Vec<(String, Result<String>)>> {
        limited(self.session(site).await?.inspect()).await
    }

    async fn headroom(&self, site: &Site) -> Result<String> {
        self.session(site).await?.headroom().await
    }
}

/// Asks until there is an answer, less and less often.
pub async fn wait<T, F: Future<Output = Result<Option<T>>>>(
    mut ask: impl FnMut() -> F,
) -> Result<T> {
    let mut pause = Duration::from_millis(500);
    loop {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_secs(10));
    }
}

/// The only one of `found`. `wanted` completes "no …".
pub fn only<T>(mut found: Vec<T>, wanted: &str) -> Result<T> {
    match (found.pop(), found.len()) {
        (Some(only), 0) => Ok(only),
        (None, _) => Err(Fault::invalid(format!("the cloud has no {wanted}"))),
        (_, more) => {
            Err(Fault::invalid(format!("{} match {wanted}; name one by its id", more + 1)))
        }
    }
}

/// Trying again would meet the same.
pub fn is_lasting(fault: &Fault) -> bool {
    !matches!(fault.kind, FaultKind::Transient | FaultKind::Throttled)
}
