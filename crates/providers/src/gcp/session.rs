//! A Site's session with Compute Engine, and which of its instances are Machines'.
//!
//! A label holds 63 characters, so the owner tags are in an instance's metadata. One label, with the
//! Machine's uid, tells an instance that has lost them.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::json;
use stockman_api::{Fault, FaultKind, Instance, ProviderId, Site, StringMap, native};
use tokio::time::Instant;

use super::{
    api::Api,
    credentials, errors, links,
    messages::{MetadataItem, Region, State, Vm},
    spec::Spec,
    tokens::Tokens,
};
use crate::{
    Result, SiteStore,
    cloud::{
        Connect,
        http::{Http, quote},
        tags::{self, Tagger},
    },
};

/// The instance's own provider ID. A copy has the same metadata, and another name or zone.
pub const ORIGINAL: &str = "stockman-instance";
/// The names of the disks that were made with the instance, with commas between them.
pub const OWN_DISKS: &str = "stockman-disks";
/// Likewise, the target pools that it has to leave before it is deleted.
pub const TARGET_POOLS: &str = "stockman-target-pools";
/// A new instance's time of boot. A key that is missing may have been lost, so it cannot say this.
pub const NOT_YET: &str = "not-yet";

/// The manager's own credentials file can change, and nothing says so.
const LONGEST_SESSION: Duration = Duration::from_secs(3000);

pub struct Gcp {
    pub(super) api: Api,
    pub(super) account: String,
    pub(super) tagger: Tagger,
    /// All of the region's, since a Machine's own `providerSpec` may name any.
    pub(super) zones: Vec<String>,
    /// The project that holds the Site's network and its firewall rules: with a Shared VPC, its host.
    pub(super) network_project: String,
    opened: Instant,
}

#[async_trait]
impl Connect for Gcp {
    async fn connect(site: &Site, secret: &StringMap, _: &Arc<dyn SiteStore>) -> Result<Self> {
        let denied = |message: String| Fault::new(FaultKind::Denied, message);
        let access = &site.spec.access;
        let region = access.region.as_deref().unwrap_or_default();
        if !links::is_name(region) {
            return Err(denied("write a region like us-central1 in access.region".to_owned()));
        }
        let http = Http::new(secret.get("ca.crt"), errors::is_throttled)?;
        let (credentials, files_project) =
            credentials::find(access, secret, &credentials::managers_environment())?;
        let tokens = Tokens::new(credentials);
        let project = match access.project.clone().or(files_project) {
            Some(project) => project,
            None => tokens.instances_project(&http).await?.ok_or_else(|| {
                denied("its credentials name no project; add access.project".to_owned())
            })?,
        };
        // A project's number would do in a URL, but not in a provider ID.
        if !links::is_project(&project) {
            let fix = "write one like my-project in access.project";
            return Err(denied(format!("{:?} is not a project's id; {fix}", quote(&project))));
        }
        let api = Api::new(http, tokens, access, project);
        let described: Region = api.get(&api.region_link()).await?;
        let mut zones: Vec<String> =
            described.zones.iter().map(|zone| links::last_segment(zone).to_owned()).collect();
        zones.sort();
        Ok(Self {
            account: format!("project {} in region {region}", api.project),
            network_project: host_project(site).unwrap_or_else(|| api.project.clone()),
            api,
            tagger: Tagger::new(site),
            zones,
            opened: Instant::now(),
        })
    }

    fn has_expired(&self) -> bool {
        self.api.tokens.was_refused() || self.opened.elapsed() > LONGEST_SESSION
    }
}

fn host_project(site: &Site) -> Option<String> {
    let template: Spec = native::read("spec.template", site.spec.template.as_ref()?).ok()?;
    let primary = template.network_interfaces.into_iter().next()?;
    Some(primary.project_id).filter(|project| links::is_project(project))
}

/// The names in one of the metadata's lists.
pub fn listed<'p>(pairs: &'p StringMap, key: &str) -> impl Iterator<Item = &'p str> {
    pairs.get(key).into_iter().flat_map(|names| names.split(',')).filter(|name| !name.is_empty())
}

impl Gcp {
    /// `None` if it is none of this Site's, or is a copy.
    pub(super) fn instance(&self, vm: &Vm) -> Option<Instance> {
        let pairs = vm.pairs();
        let provider_id = vm.provider_id(&self.api.project);
        if pairs.get(ORIGINAL)? != provider_id.as_str() {
            return None;
        }
        // Its first boot is noted last of all, and until then it is unfinished. One that Google
        // finds no room for stops and vanishes, and must not pass for a stopped machine.
        let is_on = matches!(vm.state(), State::Starting | State::Running);
        let is_finished = pairs.get(tags::BOOTED).is_none_or(|booted| booted != NOT_YET);
        let runs = is_finished.then_some(is_on);
        self.tagger.instance(provider_id, &pairs, vm.address(), runs)
    }

    /// `None` if there is no such instance in the Site's project and region.
    pub(super) async fn find_vm(&self, provider_id: &ProviderId) -> Result<Option<Vm>> {
        let in_region = format!("{}-", self.api.zone_link(&self.api.region));
        match links::instance(provider_id).filter(|link| link.starts_with(&in_region)) {
            Some(link) => self.api.find(&link).await,
            None => Ok(None),
        }
    }

    /// `None` once it is gone, or if its name is another owner's by now.
    pub(super) async fn describe_again(&self, instance: &Instance) -> Result<Option<Vm>> {
        let Some(vm) = self.find_vm(&instance.provider_id).await? else { return Ok(None) };
        self.ensure_not_untagged(&vm, &instance.owner.machine)?;
        let is_it = self.instance(&vm).is_some_and(|now| now.owner == instance.owner);
        Ok(is_it.then_some(vm))
    }

    pub(super) async fn describe(&self, instance: &Instance) -> Result<Vm> {
        let gone =
            || Fault::transient(format!("{} is gone, or has another owner", instance.provider_id));
        self.describe_again(instance).await?.ok_or_else(gone)
    }

    /// By its id, which unlike its name can never come to mean another instance.
    pub(super) fn link_to(&self, vm: &Vm) -> String {
        format!("{}/instances/{}", self.api.zone_link(vm.zone()), vm.id)
    }

    /// Google replaces the metadata as a whole, and refuses if it has changed since `vm` was read.
    pub(super) async fn add_metadata(
        &self,
        vm: &Vm,
        additions: impl IntoIterator<Item = (impl Into<String>, String)>,
    ) -> Result<()> {
        let mut pairs = vm.pairs();
        pairs.extend(additions.into_iter().map(|(key, value)| (key.into(), value)));
        let body =
            json!({ "fingerprint": vm.metadata.fingerprint, "items": MetadataItem::list(pairs) });
        self.api.post(&format!("{}/setMetadata", self.link_to(vm)), &body).await
    }
}
