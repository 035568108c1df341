//! A Site's hosts, and the claims on its addresses.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc, time::Duration};

use async_trait::async_trait;
use kube::ResourceExt;
use stockman_api::{Claims, Fault, Hypervisor, Site, StringMap};
use tokio::{sync::Mutex, time::timeout};

use super::{record::Record, rpc::Connection, transport::Dialler};
use crate::{
    Result, SiteStore,
    cloud::{Connect, tags::Tagger},
};

/// A host that is away holds up a listing of the others for no longer.
pub const SURVEY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Libvirt {
    pub(super) site: String,
    /// By zone.
    pub(super) hosts: BTreeMap<String, Arc<Host>>,
    pub(super) tagger: Tagger,
    pub(super) store: Arc<dyn SiteStore>,
    /// The addresses of the last listing's instances.
    pub(super) last_listed: parking_lot::Mutex<Vec<Ipv4Addr>>,
}

pub struct Host {
    pub zone: String,
    dialler: Dialler,
    /// The Site's next session shares them.
    pub turns: Arc<Turns>,
}

#[derive(Default)]
pub struct Turns {
    /// Held while a machine is made or removed, since all share the host's pools and its network.
    pub changing: Mutex<()>,
    /// Held while an image is downloaded, so that a pool of ten downloads it once.
    pub downloading: Mutex<()>,
}

impl Host {
    /// Each call has its own, so a host that restarts costs no session.
    pub async fn connect(&self) -> Result<Connection> {
        let connecting = async {
            let mut connection = self.dialler.dial().await?;
            connection.open().await.map(|()| connection)
        };
        timeout(SURVEY_TIMEOUT, connecting).await.unwrap_or_else(|_| Err(silent()))
    }

    pub fn blame(&self, fault: Fault) -> Fault {
        Fault::new(fault.kind, format!("host {}: {}", self.zone, fault.message))
    }
}

pub fn silent() -> Fault {
    Fault::transient("libvirt does not answer; bring the host back")
}

#[async_trait]
impl Connect for Libvirt {
    async fn connect(site: &Site, secret: &StringMap, store: &Arc<dyn SiteStore>) -> Result<Self> {
        let mut listed = site.spec.access.hypervisors.clone();
        if listed.is_empty() {
            let zone = site.spec.zones.first().cloned().unwrap_or_default();
            listed.push(Hypervisor { zone, uri: Hypervisor::LOCAL_URI.to_owned(), host_key: None });
        }
        let mut hosts = BTreeMap::new();
        for entry in listed {
            let host = Host {
                dialler: Dialler::new(&entry, secret)?,
                zone: entry.zone,
                turns: Arc::default(),
            };
            hosts.insert(host.zone.clone(), Arc::new(host));
        }
        Ok(Self {
            site: site.name_any(),
            hosts,
            tagger: Tagger::new(site),
            store: store.clone(),
            last_listed: Default::default(),
        })
    }

    fn has_expired(&self) -> bool {
        false
    }

    fn inherit(&mut self, previous: &Self) {
        for (zone, host) in &mut self.hosts {
            if let Some((host, before)) = Arc::get_mut(host).zip(previous.hosts.get(zone)) {
                host.turns = before.turns.clone();
            }
        }
    }
}

impl Libvirt {
    pub(super) fn host(&self, zone: &str) -> Result<&Arc<Host>> {
        self.hosts.get(zone).ok_or_else(|| {
            Fault::transient(format!("the Site has no host for zone {zone}; list it again"))
        })
    }

    pub(super) async fn claims(&self) -> Result<Vec<Record>> {
        Ok(self
            .store
            .claims(&self.site, &|_| {})
            .await?
            .into_values()
            .filter_map(Record::read)
            .collect())
    }

    /// Stores the record as its address's claim, unless another Machine has that.
    pub(super) async fn note(&self, record: &Record) -> Result<()> {
        let edit = |claims: &mut Claims| {
            let claim =
                claims.entry(record.layout.address.to_string()).or_insert_with(|| record.pairs());
            if is_of(claim, record.uid()) {
                *claim = record.pairs();
            }
        };
        self.store.claims(&self.site, &edit).await.map(drop)
    }

    pub(super) async fn forget(&self, uid: &str) -> Result<()> {
        self.store
            .claims(&self.site, &|claims| claims.retain(|_, claim| !is_of(claim, uid)))
            .await
            .map(drop)
    }
}

pub fn is_of(claim: &StringMap, uid: &str) -> bool {
    claim.get(crate::cloud::tags::MACHINE).is_some_and(|own| own == uid)
}
