//! What all requests share.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use parking_lot::Mutex;
use stockman_state::View;
use tokio::sync::OwnedMutexGuard;

use crate::{
    access::{Account, Bucket, Connections, Issuers, RateLimits},
    audit,
    failure::{Cause, Result},
};

pub struct Gateway {
    pub view: View,
    pub audit: audit::Log,
    pub connections: Connections,
    pub(crate) issuers: Issuers,
    pub(crate) rate_limits: RateLimits,
    pub(crate) refusals: Mutex<Bucket>,
    /// The tenants that have begun an operation since their old ones were last removed.
    pub(crate) operated: Mutex<BTreeSet<String>>,
    write_locks: Mutex<BTreeMap<Account, Arc<tokio::sync::Mutex<()>>>>,
}

impl Gateway {
    /// Unlike [`Gateway::start`], this does not collect garbage.
    pub fn new(view: View, audit_folder: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            view,
            audit: audit::Log::new(audit_folder),
            connections: Connections::default(),
            issuers: Issuers::default(),
            rate_limits: RateLimits::default(),
            refusals: Mutex::default(),
            operated: Mutex::default(),
            write_locks: Mutex::default(),
        })
    }

    /// An account's writes take turns, so that quotas and parents cannot change under one. Only the
    /// leading manager serves, so a lock in its memory is enough.
    pub async fn lock_writes(&self, account: Account) -> Result<OwnedMutexGuard<()>> {
        let lock = self.write_locks.lock().entry(account).or_default().clone();
        let guard = lock.lock_owned().await;
        self.view.leadership.check().map_err(|fault| Cause::Unavailable.with(fault.to_string()))?;
        match self.view.unscoped().hold() {
            Some(hold) => Err(Cause::Unavailable.with(hold.to_string())),
            None => Ok(guard),
        }
    }

    pub(crate) async fn turn(&self, tenant: &str) -> Result<OwnedMutexGuard<()>> {
        self.lock_writes(Account::Tenant(tenant.to_owned())).await
    }
}
