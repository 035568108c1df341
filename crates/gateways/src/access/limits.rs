//! Each tenant's rate of requests.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::caller::{Account, Caller};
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
pub struct RateLimits(Mutex<BTreeMap<Account, Bucket>>);

impl RateLimits {
    pub fn take(&self, caller: &Caller) -> Result<()> {
        let configured = caller.tenant().and_then(|tenant| tenant.spec.requests_per_second);
        let rate = configured.unwrap_or(PER_SECOND);
        if self.0.lock().entry(caller.account()).or_default().take(rate) {
            return Ok(());
        }
        Err(Cause::Throttled.with(format!("this tenant may send {rate} requests a second")))
    }
}
