//! What all requests share.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use stockman_planner::Snapshot;
use stockman_state::View;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep},
};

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
    pub(crate) sign_ins: Mutex<Bucket>,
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
            sign_ins: Mutex::default(),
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

    /// Returns the fleet as soon as it is like that, or as it is when the time is up.
    pub(crate) async fn await_fleet(
        &self,
        limit: Duration,
        is_so: impl Fn(&Snapshot) -> bool,
    ) -> Snapshot {
        let started = Instant::now();
        loop {
            let fleet = self.view.snapshot();
            if is_so(&fleet) || started.elapsed() >= limit {
                return fleet;
            }
            sleep((started.elapsed() / 4).max(Duration::from_millis(10))).await;
        }
    }

    pub(crate) async fn turn(&self, tenant: &str) -> Result<OwnedMutexGuard<()>> {
        self.lock_writes(Account::Tenant(tenant.to_owned())).await
    }
}
