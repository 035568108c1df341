//! Bounds how much of a tenant's cluster the manager holds in memory.
//!
//! A tenant can make as many Nodes, Pods and volumes as its etcd takes. The planner must not decide
//! from a part of them, so past the bound the cluster counts as unreachable, and nothing in it is deleted.

use std::{collections::HashMap, time::Duration};

use stockman_api::{Fault, FaultKind};

use crate::context::Context;

/// Room for the pending pods of a pool that has no machine yet.
const BASE_BYTES: usize = 32 << 20;
/// A Node, and a hundred pods of ordinary size.
const BYTES_PER_MACHINE: usize = 1 << 20;
/// Listing a cluster that is past the bound is costly.
pub const RETRY_AFTER: Duration = Duration::from_mins(1);

/// One watch's count.
pub struct Allowance<'a> {
    context: &'a Context,
    namespace: &'a str,
    what: &'static str,
    /// By uid. `None` for a cluster that is no tenant's, which has no bound.
    sizes: Option<HashMap<String, usize>>,
    total: usize,
}

impl<'a> Allowance<'a> {
    pub fn new(context: &'a Context, namespace: &'a str, what: &'static str) -> Self {
        let is_tenants =
            context.cluster(namespace).is_ok_and(|cluster| cluster.tenant_name().is_some());
        Self { context, namespace, what, sizes: is_tenants.then(HashMap::new), total: 0 }
    }

    pub fn forget(&mut self, uid: &str) {
        self.total -= self.sizes.as_mut().and_then(|sizes| sizes.remove(uid)).unwrap_or(0);
    }

    pub fn count(&mut self, uid: &str, bytes: impl FnOnce() -> usize) -> Result<(), Fault> {
        let Some(sizes) = &mut self.sizes else { return Ok(()) };
        let bytes = bytes();
        self.total = self.total + bytes - sizes.insert(uid.to_owned(), bytes).unwrap_or(0);
        if self.total <= BASE_BYTES {
            return Ok(());
        }
        let scope = self.context.state.scope(self.namespace);
        let machines = scope.map_or(0, |scope| scope.machines.len());
        if self.total <= BASE_BYTES + machines * BYTES_PER_MACHINE {
            return Ok(());
        }
        let (base, each, what) = (BASE_BYTES >> 20, BYTES_PER_MACHINE >> 20, self.what);
        let message = format!(
            "its {what} are past a tenant's bound of {base} MiB and {each} MiB for each machine, so Stockman does not read it; delete some"
        );
        Err(Fault::new(FaultKind::Quota, message))
    }
}

pub fn is_exceeded(fault: &Fault) -> bool {
    fault.kind == FaultKind::Quota
}
