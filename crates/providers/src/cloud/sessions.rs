//! Keeps one logged-in provider for each Site, and decides when to log in again.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use kube::ResourceExt;
use parking_lot::Mutex;
use stockman_api::{Digest, Fault, FaultKind, Site, StringMap};
use tokio::time::Instant;

use super::time_limit::{TimeLimited, limited};
use crate::{Provider, Result, SiteStore, provider::Factory};

/// Trying a wrong password more often could lock its account.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(60);

/// A provider that has to log in.
#[async_trait]
pub trait Connect: Provider + Sized + 'static {
    /// `secret` has no entries if the Site names no Secret.
    async fn connect(site: &Site, secret: &StringMap, store: &Arc<dyn SiteStore>) -> Result<Self>;

    /// Whether the credentials have run out, so that the next task must log in again.
    fn has_expired(&self) -> bool;

    /// Takes over what the Site's previous session saw in the same account. Without that, an
    /// instance that is out of sight at a new login could pass for one that is gone.
    fn inherit(&mut self, _previous: &Self) {}
}

/// The outcome of one try to log in.
struct Attempt<P> {
    /// Covers all of the Site and its Secret that a provider reads, so an edit takes effect at once.
    settings: Digest,
    at: Instant,
    provider: Result<Arc<P>>,
}

impl<P: Connect> Attempt<P> {
    fn still_stands(&self, settings: &Digest) -> bool {
        if self.settings != *settings {
            return false;
        }
        match &self.provider {
            Ok(provider) => !provider.has_expired(),
            Err(fault) => {
                fault.kind == FaultKind::Denied && self.at.elapsed() < PAUSE_AFTER_REFUSAL
            }
        }
    }
}

struct Session<P> {
    last_attempt: Option<Attempt<P>>,
    /// The last one that was handed out, which outlasts failed attempts.
    last_provider: Option<Arc<P>>,
}

/// Each Site has its own lock, so its tasks share one login and hold up no other Site.
type SharedSession<P> = Arc<tokio::sync::Mutex<Session<P>>>;

pub struct Sessions<P> {
    store: Arc<dyn SiteStore>,
    by_site: Mutex<BTreeMap<String, SharedSession<P>>>,
}

impl<P: Connect> Sessions<P> {
    pub fn new(store: &Arc<dyn SiteStore>) -> Self {
        Self { store: store.clone(), by_site: Mutex::default() }
    }

    fn session(&self, site: &Site) -> SharedSession<P> {
        let fresh = || Arc::new(Session { last_attempt: None, last_provider: None }.into());
        self.by_site.lock().entry(site.name_any()).or_insert_with(fresh).clone()
    }

    async fn log_in(
        &self,
        site: &Site,
        secret: &StringMap,
        previous: Option<&P>,
    ) -> Result<Arc<P>> {
        let mut provider = match limited(P::connect(site, secret, &self.store)).await {
            // Whatever is wrong here is the Site's fault, and `Invalid` would fail a Machine.
            Err(fault) if fault.kind == FaultKind::Invalid => {
                return Err(Fault::new(FaultKind::Denied, fault.message));
            }
            connected => connected?,
        };
        if let Some(previous) = previous
            && previous.account() == provider.account()
        {
            provider.inherit(previous);
        }
        Ok(Arc::new(provider))
    }
}

/// In another account, all of the Site's machines would seem to have vanished.
fn ensure_same_account(site: &Site, provider: &dyn Provider) -> Result<()> {
    match (site.account(), provider.account()) {
        (Some(first), Some(now)) if first != now => Err(Fault::new(
            FaultKind::Denied,
            format!(
                "its credentials now lead to {now}, and its machines are in {first}; restore them"
            ),
        )),
        _ => Ok(()),
    }
}

#[async_trait]
impl<P: Connect> Factory for Sessions<P> {
    async fn open(self: Arc<Self>, site: &Site) -> Result<Arc<dyn Provider>> {
        let secret = match &site.spec.access.secret {
            Some(name) => self.store.secret(name).await?,
            None => StringMap::new(),
        };
        let settings =
            Digest::of_json(&(&site.spec.access, &site.spec.template, &site.spec.hosts, &secret));
        let session = self.session(site);
        let mut session = session.lock().await;
        let attempt = match session.last_attempt.take() {
            Some(attempt) if attempt.still_stands(&settings) => attempt,
            _ => {
                let provider = self.log_in(site, &secret, session.last_provider.as_deref()).await;
                Attempt { settings, at: Instant::now(), provider }
            }
        };
        let provider = session.last_attempt.insert(attempt).provider.clone()?;
        ensure_same_account(site, &*provider)?;
        session.last_provider = Some(provider.clone());
        Ok(Arc::new(TimeLimited(provider)))
    }
}

#[cfg(test)]
#[path = "sessions_tests.rs"]
mod tests;
