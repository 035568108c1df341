//! A Site's session with EC2, and which of EC2's instances are Machines'.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use parking_lot::Mutex;
use stockman_api::{Fault, Instance, MachineId, MachineUid, ProviderId, Site, StringMap};
use tokio::time::Instant;

use super::spec::Filter;
use super::{
    api::{self, Api, Service},
    credentials,
    messages::{CallerIdentity, Ec2Instance, Reservation, Wrapped},
    parameters::{Parameters, filter},
    tokens::Tokens,
};
use crate::{
    Result, SiteStore,
    cloud::{
        Connect,
        http::Http,
        tags::{self, Tagger},
    },
};

/// Keys in the manager's surroundings can change, and nothing says so.
const LONGEST_SESSION: Duration = Duration::from_secs(900);
/// Temporary keys are renewed this long before they expire, so that a task can finish with them.
const RENEWAL_MARGIN: Duration = Duration::from_secs(240);

pub struct Aws {
    pub(super) api: Api,
    pub(super) account: String,
    pub(super) tagger: Tagger,
    /// By instance id. The Site's next session shares them.
    pub(super) sightings: Arc<Mutex<BTreeMap<String, Sighting>>>,
    /// The next session shares these too.
    pub(super) tokens: Arc<Tokens>,
    opened: Instant,
}

/// An instance that EC2 has lately shown alive.
pub struct Sighting {
    pub machine_uid: MachineUid,
    pub at: Instant,
}

/// The instance id in a provider ID.
pub fn id_in(provider_id: &ProviderId) -> &str {
    provider_id.as_str().rsplit('/').next().unwrap_or_default()
}

#[async_trait]
impl Connect for Aws {
    async fn connect(site: &Site, secret: &StringMap, _: &Arc<dyn SiteStore>) -> Result<Self> {
        let access = &site.spec.access;
        let http = Http::new(secret.get("ca.crt"), api::is_throttled)?;
        let credentials = credentials::find(&http.client, access, secret).await?;
        let region = access.region.clone().unwrap_or_default();
        let api = Api { http, region, access: access.clone(), credentials };
        let identity: Wrapped<CallerIdentity> =
            api.call(Service::Sts, "GetCallerIdentity", Parameters::default()).await?;
        let number = identity.result.account.ok_or(Fault::transient("the reply is not STS's"))?;
        Ok(Self {
            account: format!("account {number} in region {}", api.region),
            api,
            tagger: Tagger::new(site),
            sightings: Arc::default(),
            tokens: Arc::default(),
            opened: Instant::now(),
        })
    }

    fn has_expired(&self) -> bool {
        let soon = SystemTime::now() + RENEWAL_MARGIN;
        self.opened.elapsed() > LONGEST_SESSION
            || self.api.credentials.expiry().is_some_and(|end| end < soon)
    }

    fn inherit(&mut self, previous: &Self) {
        self.sightings = previous.sightings.clone();
        self.tokens = previous.tokens.clone();
    }
}

impl Aws {
    /// Includes the instances that have ended lately.
    pub(super) async fn instances_with(&self, by: Filter) -> Result<Vec<Ec2Instance>> {
        let found: Vec<Reservation> = self.api.describe("DescribeInstances", &[by]).await?;
        Ok(found.into_iter().flat_map(|reservation| reservation.instances_set.items).collect())
    }

    pub(super) async fn tagged_for(&self, machine: &MachineId) -> Result<Vec<Ec2Instance>> {
        self.instances_with(filter(&format!("tag:{}", tags::MACHINE), machine.uid.as_str())).await
    }

    /// `None` if it is none of this Site's, is a copy, or has ended.
    pub(super) fn instance(&self, described: &Ec2Instance) -> Option<Instance> {
        let pairs = described.tags();
        // Its first boot is noted last of all, so without that tag it is unfinished.
        let runs = pairs.contains_key(tags::BOOTED).then_some(!described.is_stopped());
        let address = described.private_ip_address;
        let instance = self.tagger.instance(described.provider_id(), &pairs, address, runs)?;
        // "Launch more like this" copies the tags, and not the token.
        let is_original = described.client_token.starts_with(instance.owner.machine.uid.as_str())
            || pairs.get(tags::ADOPTED).is_some_and(|id| id == instance.provider_id.as_str());
        (is_original && !described.has_ended()).then_some(instance)
    }

    /// Those that are Machines' and have not ended. Each is noted as seen alive.
    pub(super) fn living(&self, described: &[Ec2Instance]) -> Vec<Instance> {
        let living: Vec<Instance> = described.iter().filter_map(|one| self.instance(one)).collect();
        for instance in &living {
            self.note_sighting(id_in(&instance.provider_id), &instance.owner.machine);
        }
        living
    }

    pub(super) fn note_sighting(&self, id: &str, machine: &MachineId) {
        let sighting = Sighting { machine_uid: machine.uid.clone(), at: Instant::now() };
        self.sightings.lock().insert(id.to_owned(), sighting);
    }
}
