use std::future::pending;

use stockman_api::{
    Instance, MachineId, StoreIdentity,
    agent::{LogChunk, LogRequest},
};
use tokio::time::advance;

use super::*;
use crate::{
    Order, RunMode,
    cloud::tags,
    testing::{MemoryStore, log_request, machine_id, order, owner, site, strings},
};

const SESSION: Duration = Duration::from_secs(900);

/// A simulated cloud. Its Secret says how a login ends, and most of its calls hang.
struct Simulated {
    account: String,
    opened: Instant,
    /// How many sessions before this one it has inherited from.
    generation: usize,
}

#[async_trait]
impl Connect for Simulated {
    async fn connect(_: &Site, secret: &StringMap, store: &Arc<dyn SiteStore>) -> Result<Self> {
        // One claim for each login lets the tests count them.
        store.claims("", &|all| drop(all.insert(all.len().to_string(), StringMap::new()))).await?;
        match secret["account"].as_str() {
            "wrong" => Err(Fault::invalid("wrong password")),
            "away" => Err(Fault::transient("no answer")),
            "hung" => pending().await,
            name => Ok(Self { account: name.to_owned(), opened: Instant::now(), generation: 0 }),
        }
    }

    fn has_expired(&self) -> bool {
        self.opened.elapsed() >= SESSION
    }

    fn inherit(&mut self, previous: &Self) {
        self.generation = previous.generation + 1;
    }
}

#[async_trait]
impl Provider for Simulated {
    async fn list(&self) -> Result<Vec<Instance>> {
        pending().await
    }
    async fn look_up(&self, _: &MachineId) -> Result<Vec<Instance>> {
        pending().await
    }
    async fn create(&self, _: Order) -> Result<Instance> {
        pending().await
    }
    async fn start(&self, _: &Instance) -> Result<()> {
        pending().await
    }
    async fn stop(&self, _: &Instance) -> Result<()> {
        pending().await
    }
    async fn reboot(&self, _: &Instance) -> Result<()> {
        pending().await
    }
    async fn delete(&self, _: &Instance) -> Result<()> {
        pending().await
    }
    async fn retag(&self, _: &Instance, _: StoreIdentity) -> Result<()> {
        pending().await
    }
    async fn console(&self, _: &Instance, _: &LogRequest) -> Result<LogChunk> {
        pending().await
    }
    fn account(&self) -> Option<&str> {
        Some(&self.account)
    }
    async fn headroom(&self) -> Result<Option<String>> {
        Ok(Some(format!("generation {}", self.generation)))
    }
}

struct Fixture {
    store: Arc<MemoryStore>,
    sessions: Arc<Sessions<Simulated>>,
    site: Site,
}

impl Fixture {
    fn new() -> Self {
        let store = Arc::new(MemoryStore::default());
        let sessions = Arc::new(Sessions::new(&(store.clone() as Arc<dyn SiteStore>)));
        let mut site = site("aws");
        site.spec.access.secret = Some("cloud".to_owned());
        Self { store, sessions, site }
    }

    async fn open(&self, account: &str) -> Result<Arc<dyn Provider>> {
        *self.store.secret.lock() = strings([("account", account)]);
        self.sessions.clone().open(&self.site).await
    }

    async fn fault(&self, account: &str) -> Fault {
        self.open(account).await.err().unwrap()
    }

    fn logins(&self) -> usize {
        self.store.status.lock().claims.len()
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_lasts_until_it_expires_or_its_settings_change() {
    let mut fixture = Fixture::new();
    fixture.open("one").await.unwrap();
    fixture.open("one").await.unwrap();
    assert_eq!(fixture.logins(), 1);
    advance(SESSION).await;
    fixture.open("one").await.unwrap();
    assert_eq!(fixture.logins(), 2);
    fixture.site.spec.access.region = Some("other".to_owned());
    fixture.open("one").await.unwrap();
    assert_eq!(fixture.logins(), 3);
    assert_eq!(fixture.open("two").await.unwrap().account(), Some("two"));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_stands_for_a_minute_and_an_outage_does_not() {
    let fixture = Fixture::new();
    assert_eq!(fixture.fault("wrong").await.kind, FaultKind::Denied);
    advance(Duration::from_secs(59)).await;
    assert_eq!(fixture.fault("wrong").await.message, "wrong password");
    assert_eq!(fixture.logins(), 1);
    advance(Duration::from_secs(1)).await;
    fixture.fault("wrong").await;
    assert_eq!(fixture.logins(), 2);

    fixture.fault("away").await;
    assert_eq!(fixture.fault("away").await.kind, FaultKind::Transient);
    assert_eq!(fixture.logins(), 4);
}

#[tokio::test]
async fn credentials_for_another_account_are_refused() {
    let mut fixture = Fixture::new();
    fixture.site.status.get_or_insert_default().account = Some("one".to_owned());
    fixture.open("one").await.unwrap();
    let fault = fixture.fault("two").await;
    assert_eq!(fault.kind, FaultKind::Denied);
    assert!(fault.message.contains("lead to two, and its machines are in one"));
}

#[tokio::test]
async fn what_a_session_saw_outlasts_an_outage_but_stays_in_its_account() {
    let fixture = Fixture::new();
    fixture.open("one").await.unwrap();
    fixture.fault("away").await;
    for (account, generation) in [("one", "generation 1"), ("two", "generation 0")] {
        let provider = fixture.open(account).await.unwrap();
        assert_eq!(provider.headroom().await.unwrap().unwrap(), generation);
    }
}

#[tokio::test(start_paused = true)]
async fn no_call_hangs_for_more_than_ten_minutes() {
    let fixture = Fixture::new();
    let provider = fixture.open("one").await.unwrap();
    let instance = tags::leaked_resources(owner("a"));
    let began = Instant::now();
    let faults = [
        fixture.fault("hung").await,
        provider.list().await.unwrap_err(),
        provider.look_up(&machine_id("a")).await.unwrap_err(),
        provider.create(order("a")).await.unwrap_err(),
        provider.start(&instance).await.unwrap_err(),
        provider.reboot(&instance).await.unwrap_err(),
        provider.delete(&instance).await.unwrap_err(),
        provider.retag(&instance, StoreIdentity::nobody()).await.unwrap_err(),
        provider.release(&instance).await.unwrap_err(),
        provider.console(&instance, &log_request(None, 1)).await.err().unwrap(),
    ];
    assert!(faults.iter().all(|fault| *fault == Fault::transient("the cloud takes too long")));
    assert_eq!(began.elapsed().as_secs(), 600 * faults.len() as u64);
    let adoption = provider.take_over(&"id".into(), &owner("a"), RunMode::DryRun).await;
    assert_eq!(adoption.unwrap_err().kind, FaultKind::Invalid);
}
