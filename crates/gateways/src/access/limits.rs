//! Each tenant's share of the manager and its store: how many requests it sends, how many are in
//! flight, how long they take to serve, and how much they write.
//!
//! A rate alone is no bound, since one request can cost a thousand times as much as another.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout},
};

use super::caller::{Account, Caller};
use crate::failure::{Cause, Result};

/// The figures below are for a tenant with this rate, and are multiplied along with it.
const PER_SECOND: u32 = 200;
const BURST_SECONDS: f64 = 10.0;
const MOST_CONNECTIONS: usize = 256;
const MOST_IN_FLIGHT: usize = 128;
/// The other requests in flight wait, so that one tenant's never queue in front of another's.
const SERVED_AT_ONCE: usize = 4;
/// Seconds of service in each second. A tenant that has used them waits for more.
const SERVICE_SHARE: f64 = 0.2;
/// Enough for a script that makes a few dozen changes at once.
const SERVICE_BURST_SECONDS: f64 = 30.0;
/// A store that stalls is not the fault of the tenant who waited for it.
const LONGEST_CHARGE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// etcd keeps every version of an object until the next compaction, five to ten minutes later.
const WRITTEN_BYTES: f64 = (32 << 20) as f64;
const WRITING_PERIOD: Duration = Duration::from_mins(5);
/// Even a small write leaves a record or a namespace that has to be collected.
const LEAST_WRITE_BYTES: usize = 16 << 10;

/// A leaky bucket. It counts what was taken, so the rate can change while it is in use.
#[derive(Default)]
pub struct Bucket {
    taken: f64,
    at: Option<Instant>,
}

impl Bucket {
    /// Takes one, unless ten seconds' worth have been taken already.
    pub fn take(&mut self, per_second: u32) -> bool {
        let rate = f64::from(per_second);
        let size = rate * BURST_SECONDS;
        self.taken = self.taken.min(size);
        let has_room = self.level(rate) + 1.0 <= size;
        self.taken += f64::from(has_room);
        has_room
    }

    /// Returns what is left of all that was taken, at that rate of leaking.
    pub fn level(&mut self, per_second: f64) -> f64 {
        let now = Instant::now();
        let rested = self.at.replace(now).map_or(0.0, |at| (now - at).as_secs_f64());
        self.taken = (self.taken - rested * per_second).max(0.0);
        self.taken
    }
}

/// One account's. It is replaced when the operator multiplies its bounds.
struct Share {
    multiple: u32,
    in_flight: Arc<Semaphore>,
    served: Arc<Semaphore>,
    /// A tenant's writes take turns anyway. They wait here, where waiting is not charged.
    writing: Arc<Semaphore>,
    requests: Mutex<Bucket>,
    service: Mutex<Bucket>,
    written: Mutex<Bucket>,
}

impl Share {
    fn new(multiple: u32) -> Arc<Self> {
        let semaphore = |permits: usize| Arc::new(Semaphore::new(permits * multiple as usize));
        Arc::new(Self {
            multiple,
            in_flight: semaphore(MOST_IN_FLIGHT),
            served: semaphore(SERVED_AT_ONCE),
            writing: Arc::new(Semaphore::new(1)),
            requests: Mutex::default(),
            service: Mutex::default(),
            written: Mutex::default(),
        })
    }

    fn service_rate(&self) -> f64 {
        SERVICE_SHARE * f64::from(self.multiple)
    }

    fn time_until_served(&self) -> Duration {
        let rate = self.service_rate();
        let debt = self.service.lock().level(rate) - rate * SERVICE_BURST_SECONDS;
        Duration::from_secs_f64(debt.max(0.0) / rate)
    }

    fn check_writes(&self) -> Result<()> {
        let allowed = WRITTEN_BYTES * f64::from(self.multiple);
        if self.written.lock().level(allowed / WRITING_PERIOD.as_secs_f64()) < allowed {
            return Ok(());
        }
        let (mib, minutes) = (allowed as u64 >> 20, WRITING_PERIOD.as_secs() / 60);
        Err(Cause::Throttled
            .with(format!("this tenant may write {mib} MiB to the store in {minutes} minutes")))
    }
}

#[derive(Default)]
pub struct RateLimits(Mutex<BTreeMap<Account, Arc<Share>>>);

/// A request that has been counted. It holds its place until it is dropped.
pub struct InFlight {
    share: Arc<Share>,
    _place: OwnedSemaphorePermit,
}

/// A request that is being served. Dropping it charges the time to its account.
pub struct Turn {
    share: Arc<Share>,
    since: Instant,
    _places: (OwnedSemaphorePermit, Option<OwnedSemaphorePermit>),
}

fn rate(caller: &Caller) -> u32 {
    caller.tenant().and_then(|tenant| tenant.spec.requests_per_second).unwrap_or(PER_SECOND)
}

fn multiple(caller: &Caller) -> u32 {
    (rate(caller) / PER_SECOND).max(1)
}

impl RateLimits {
    pub fn most_connections(caller: &Caller) -> usize {
        MOST_CONNECTIONS * multiple(caller) as usize
    }

    pub fn take(&self, caller: &Caller) -> Result<InFlight> {
        let (rate, share) = (rate(caller), self.share(caller));
        if !share.requests.lock().take(rate) {
            let message = format!("this tenant may send {rate} requests a second");
            return Err(Cause::Throttled.with(message));
        }
        let Ok(place) = share.in_flight.clone().try_acquire_owned() else {
            let most = MOST_IN_FLIGHT * share.multiple as usize;
            let message = format!("this tenant may have {most} requests in flight");
            return Err(Cause::Throttled.with(message));
        };
        Ok(InFlight { share, _place: place })
    }

    pub fn wrote(&self, tenant: &str, bytes: usize) {
        if let Some(share) = self.0.lock().get(&Account::Tenant(tenant.to_owned())) {
            share.written.lock().taken += bytes.max(LEAST_WRITE_BYTES) as f64;
        }
    }

    fn share(&self, caller: &Caller) -> Arc<Share> {
        let multiple = multiple(caller);
        let mut shares = self.0.lock();
        let share = shares.entry(caller.account()).or_insert_with(|| Share::new(multiple));
        if share.multiple != multiple {
            *share = Share::new(multiple);
        }
        share.clone()
    }
}

impl InFlight {
    pub async fn wait_for_turn(&self, may_write: bool) -> Result<Turn> {
        let share = self.share.clone();
        let waited = timeout(LONGEST_WAIT, async {
            let writing = match may_write {
                true => Some(share.writing.clone().acquire_owned().await.ok()?),
                false => None,
            };
            let place = share.served.clone().acquire_owned().await.ok()?;
            // Those that are served meanwhile add to the debt.
            while let pause = share.time_until_served()
                && !pause.is_zero()
            {
                sleep(pause).await;
            }
            Some((place, writing))
        });
        let Ok(Some(places)) = waited.await else {
            let milliseconds = (share.service_rate() * 1000.0).round();
            return Err(Cause::Throttled.with(format!(
                "this tenant's requests may take {milliseconds} ms of the manager's time a second"
            )));
        };
        if may_write {
            share.check_writes()?;
        }
        Ok(Turn { share, since: Instant::now(), _places: places })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.share.service.lock().taken += self.since.elapsed().min(LONGEST_CHARGE).as_secs_f64();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};
    use stockman_api::Tenant;

    use super::*;
    use crate::Principal;

    fn caller(name: &str, spec: Value) -> Caller {
        let tenant = Box::new(Tenant::new(name, from_value(spec).unwrap()));
        let principal = Principal::Tenant(tenant);
        Caller {
            expires: None,
            memberships: Default::default(),
            principal,
            subject: name.to_owned(),
            token: None,
            grants: Vec::new(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenant_has_128_requests_in_flight_unless_its_rate_is_raised() {
        let limits = RateLimits::default();
        let acme = caller("acme", json!({}));
        let mut held: Vec<_> = (0..128).map(|_| limits.take(&acme).unwrap()).collect();
        assert!(limits.take(&acme).err().unwrap().message.contains("128 requests in flight"));
        assert!(limits.take(&caller("other", json!({}))).is_ok());
        held.pop();
        held.push(limits.take(&acme).unwrap());
        assert!(limits.take(&caller("acme", json!({ "requestsPerSecond": 400 }))).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn costly_requests_get_a_fifth_of_the_time_and_hold_up_no_other_tenant() {
        let limits = RateLimits::default();
        let serve = async |name: &str| {
            let in_flight = limits.take(&caller(name, json!({})))?;
            let _turn = in_flight.wait_for_turn(false).await?;
            sleep(Duration::from_millis(100)).await;
            Result::Ok(())
        };
        let began = Instant::now();
        for _ in 0..120 {
            serve("acme").await.unwrap();
        }
        // Of these 12 seconds of service, 6 were the burst.
        assert!((29..=31).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());

        let flood = futures::future::join_all((0..100).map(|_| serve("acme")));
        let beside = async {
            let began = Instant::now();
            serve("other").await.unwrap();
            began.elapsed()
        };
        let (flooded, taken) = tokio::join!(flood, beside);
        assert_eq!(taken, Duration::from_millis(100));
        assert!(flooded[99].as_ref().unwrap_err().message.contains("200 ms of the manager's time"));
    }

    #[tokio::test(start_paused = true)]
    async fn writes_that_wait_for_each_other_are_not_charged_for_that() {
        let limits = RateLimits::default();
        let write = async |_| {
            let in_flight = limits.take(&caller("acme", json!({}))).unwrap();
            let _turn = in_flight.wait_for_turn(true).await.unwrap();
            sleep(Duration::from_millis(700)).await;
        };
        let began = Instant::now();
        futures::future::join_all((0..8).map(write)).await;
        assert_eq!(began.elapsed(), Duration::from_millis(8 * 700));
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenant_that_has_written_too_much_may_read_until_it_may_write_again() {
        let limits = RateLimits::default();
        let in_flight = limits.take(&caller("acme", json!({}))).unwrap();
        limits.wrote("acme", 33 << 20);
        let refusal = in_flight.wait_for_turn(true).await.err().unwrap();
        assert!(refusal.message.contains("32 MiB to the store in 5 minutes"), "{refusal}");
        assert!(in_flight.wait_for_turn(false).await.is_ok());
        sleep(Duration::from_secs(10)).await;
        assert!(in_flight.wait_for_turn(true).await.is_ok());
    }
}
