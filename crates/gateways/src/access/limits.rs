//! Each tenant's rate of requests.

use std::{collections::BTreeMap, time::Instant};

use kube::ResourceExt;
use parking_lot::Mutex;
use stockman_api::Tenant;

use crate::failure::{Cause, Result};

const PER_SECOND: u32 = 200;
const BURST_SECONDS: f64 = 10.0;

/// It counts what was taken, so the rate can change while it is in use.
#[derive(Default)]
pub struct Bucket {
    taken: f64,
    at: Option<Instant>,
}

impl Bucket {
    pub fn take(&mut self, per_second: u32) -> bool {
        let (now, rate) = (Instant::now(), f64::from(per_second));
        let rested = self.at.replace(now).map_or(0.0, |at| (now - at).as_secs_f64());
        let size = rate * BURST_SECONDS;
        self.taken = (self.taken.min(size) - rested * rate).max(0.0);
        let has_room = self.taken + 1.0 <= size;
        self.taken += f64::from(has_room);
        has_room
    }
}

#[derive(Default)]
pub struct Limits(Mutex<BTreeMap<String, Bucket>>);

impl Limits {
    pub fn take(&self, tenant: &Tenant) -> Result<()> {
        let rate = tenant.spec.requests_per_second.unwrap_or(PER_SECOND);
        if self.0.lock().entry(tenant.name_any()).or_default().take(rate) {
            return Ok(());
        }
        Err(Cause::Throttled.with(format!("this tenant may send {rate} requests a second")))
    }
}
