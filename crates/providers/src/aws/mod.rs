//! AWS EC2.

mod absence;
mod api;
mod credentials;
mod launch;
#[cfg(test)]
mod tests;
mod volumes;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
use aws_credential_types::Credentials;
use base64::prelude::*;
use parking_lot::Mutex;
use stockman_api::{
    Access, Fault, FaultKind, Instance, MachineId, OwnerTags, Power, ResolvedSpec, Site,
    StoreIdentity, StringMap,
    agent::{LogChunk, LogRequest},
    native::aws::{Filter, Spec},
};

use api::{Parameters, filter, one};

use crate::{
    Order, Provider, Result, RunMode, SiteStore,
    cloud::{
        Connect, boot,
        http::{Http, quote},
        log_chunk, provider_spec,
        tags::{self, Tagger},
        wait,
        xml::{Element, Paths},
    },
};

/// Keys in the manager's surroundings can change, and nothing says so.
const LONGEST_SESSION: Duration = Duration::from_secs(900);

pub struct Aws {
    http: Http,
    access: Access,
    credentials: Credentials,
    opened: Instant,
    account: String,
    tagger: Tagger,
    /// By instance id.
    sightings: Mutex<BTreeMap<String, absence::Sighting>>,
}

fn id_of(instance: &Instance) -> &str {
    instance.provider_id.rsplit('/').next().unwrap_or_default()
}

/// Not `terminated` alone: one that is on its way there cannot be brought back.
fn has_ended(described: &Element) -> bool {
    ["shutting-down", "terminated"].contains(&described.text("instanceState/name").as_str())
}

fn tags_of(described: &Element) -> StringMap {
    described.all("tagSet/item").iter().map(|tag| (tag.text("key"), tag.text("value"))).collect()
}

fn provider_id_of(described: &Element) -> String {
    format!(
        "aws:///{}/{}",
        described.text("placement/availabilityZone"),
        described.text("instanceId")
    )
}

impl Aws {
    fn region(&self) -> &str {
        self.access.region.as_deref().unwrap_or_default()
    }

    /// With those that have ended lately.
    async fn described(&self, machine: Option<&MachineId>) -> Result<Vec<Element>> {
        let by = machine.map_or_else(
            || filter("tag-key", tags::OWNER),
            |own| filter(&format!("tag:{}", tags::MACHINE), &own.uid),
        );
        self.instances_with(&by).await
    }

    async fn instances_with(&self, by: &Filter) -> Result<Vec<Element>> {
        let path = "reservationSet/item/instancesSet/item";
        self.describe("DescribeInstances", Parameters::default().filtered([by]), path).await
    }

    fn instance(&self, described: &Element) -> Option<Instance> {
        let (pairs, id) = (tags_of(described), provider_id_of(described));
        let runs =
            !["stopping", "stopped"].contains(&described.text("instanceState/name").as_str());
        // Its first boot is noted last of all.
        let runs = pairs.contains_key(tags::BOOTED).then_some(runs);
        let instance = self.tagger.instance(
            id,
            &pairs,
            described.text("privateIpAddress").parse().ok(),
            runs,
        )?;
        // "Launch more like this" copies the tags, and not the token.
        let is_original = described.text("clientToken").starts_with(&instance.owner.machine.uid)
            || pairs.get(tags::ADOPTED) == Some(&instance.provider_id);
        (is_original && !has_ended(described)).then_some(instance)
    }

    /// Those that are Machines' and have not ended. Each is noted as seen alive.
    fn living(&self, described: &[Element]) -> Vec<Instance> {
        let living: Vec<Instance> = described.iter().filter_map(|one| self.instance(one)).collect();
        for instance in &living {
            self.note_sighting(id_of(instance), &instance.owner.machine);
        }
        living
    }

    async fn note(&self, id: &str, tag: (&str, String)) -> Result<()> {
        self.ec2("CreateTags", one("ResourceId.1", id).tagged("", [tag])).await.map(drop)
    }

    async fn run(&self, spec: &Spec, order: &Order, attempt: usize) -> Result<String> {
        let (machine, mut all) = (&order.owner.machine, StringMap::new());
        all.insert("Name".to_owned(), machine.name.clone());
        all.extend(spec.tags.iter().map(|tag| (tag.name.clone(), tag.value.clone())));
        all.extend(self.tagger.pairs(&order.owner));
        let mut parameters = self
            .launch_parameters(spec)
            .await?
            .with("ClientToken", format!("{}-{attempt}", machine.uid))
            .with("UserData", BASE64_STANDARD.encode(boot::user_data(&order.user_data)));
        for (kind, n) in ["instance", "volume"].into_iter().zip(1..) {
            let prefix = format!("TagSpecification.{n}.");
            parameters =
                parameters.with(format!("{prefix}ResourceType"), kind).tagged(&prefix, &all);
        }
        Ok(self.ec2("RunInstances", parameters).await?.text("instancesSet/item/instanceId"))
    }

    /// A new instance takes a while to show, and may yet be refused its capacity.
    async fn await_running(&self, machine: &MachineId, id: &str) -> Result<()> {
        wait(|| async {
            let found = self
                .described(Some(machine))
                .await?
                .into_iter()
                .find(|own| own.text("instanceId") == id);
            match found.filter(|own| own.text("instanceState/name") != "pending") {
                Some(own) if has_ended(&own) => {
                    let cause = quote(&own.text("stateReason/message"));
                    let kind = if cause.starts_with("Client.") {
                        FaultKind::Quota
                    } else {
                        FaultKind::ZoneFull
                    };
                    Err(Fault::new(kind, format!("EC2 ended the instance as it started: {cause}")))
                }
                found => Ok(found.map(drop)),
            }
        })
        .await
    }
}

#[async_trait]
impl Connect for Aws {
    async fn connect(site: &Site, secret: &StringMap, _: &Arc<dyn SiteStore>) -> Result<Self> {
        let (http, access) =
            (Http::new(secret.get("ca.crt"), api::is_throttled)?, site.spec.access.clone());
        let credentials = credentials::find(&http, &access, secret).await?;
        let own = Self {
            http,
            access,
            credentials,
            opened: Instant::now(),
            account: String::new(),
            tagger: Tagger::new(site),
            sightings: Mutex::default(),
        };
        let number = own
            .call("sts", "GetCallerIdentity", Parameters::default())
            .await?
            .text("GetCallerIdentityResult/Account");
        if number.is_empty() {
            return Err(Fault::transient("the reply is not STS's"));
        }
        Ok(Self { account: format!("account {number} in region {}", own.region()), ..own })
    }

    fn has_expired(&self) -> bool {
        let soon = SystemTime::now() + Duration::from_secs(240);
        self.opened.elapsed() > LONGEST_SESSION
            || self.credentials.expiry().is_some_and(|end| end < soon)
    }
}

#[async_trait]
impl Provider for Aws {
    fn account(&self) -> Option<&str> {
        Some(&self.account)
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        Ok(self.living(&self.described(None).await?))
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let found = self.living(&self.described(Some(machine)).await?);
        if found.is_empty() { self.search_widely(machine).await } else { Ok(found) }
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        let order = &order;
        let spec: &Spec = &provider_spec(&order.resolved_spec)?;
        let machine = &order.owner.machine;
        let earlier = self.described(Some(machine)).await?;
        let alive = earlier
            .iter()
            .filter_map(|own| self.instance(own))
            .filter(|own| tags::is_same(&own.owner, &order.owner));
        let begun = alive.min_by_key(|own| own.power == Power::Unfinished);
        if let Some(whole) = begun.as_ref().filter(|own| own.power != Power::Unfinished) {
            return Ok(whole.clone());
        }
        let targets = self.targets(spec).await?;
        let id = match &begun {
            Some(begun) => id_of(begun).to_owned(),
            // A token that was used gives the same instance again, even one that has ended.
            None => {
                self.run(spec, order, earlier.iter().filter(|own| has_ended(own)).count()).await?
            }
        };
        self.note_sighting(&id, machine);
        self.await_running(machine, &id).await?;
        for target in &targets {
            self.register(target, &id).await?;
        }
        self.note(&id, tags::now(tags::BOOTED)).await?;
        let is_done = |own: &Instance| id_of(own) == id && own.power != Power::Unfinished;
        wait(|| async {
            Ok(self.living(&self.described(Some(machine)).await?).into_iter().find(is_done))
        })
        .await
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        self.note(id_of(instance), tags::now(tags::BOOTED)).await?;
        self.ec2("StartInstances", one("InstanceId.1", id_of(instance))).await.map(drop)
    }

    /// EC2 forces it after four minutes.
    async fn reboot(&self, instance: &Instance) -> Result<()> {
        self.ec2("RebootInstances", one("InstanceId.1", id_of(instance))).await?;
        self.note(id_of(instance), tags::now(tags::BOOTED)).await
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        let is_it =
            |now: &Instance| now.provider_id == instance.provider_id && now.owner == instance.owner;
        let present = || async {
            let found = self.instances_with(&filter("instance-id", id_of(instance))).await?;
            let is_alive = |one: &Element| self.instance(one).is_some_and(|now| is_it(&now));
            Ok::<_, Fault>(found.into_iter().find(is_alive))
        };
        if let Some(described) = present().await? {
            self.keep_foreign_volumes(&described).await?;
            self.ec2("TerminateInstances", one("InstanceId.1", id_of(instance))).await?;
            wait(|| async { Ok(present().await?.is_none().then_some(())) }).await?;
        }
        Ok(())
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        let owner = self.tagger.text(&OwnerTags { store, ..instance.owner.clone() });
        self.note(id_of(instance), (tags::OWNER, owner)).await
    }

    async fn console(&self, instance: &Instance, request: &LogRequest) -> Result<LogChunk> {
        let encoded =
            self.ec2("GetConsoleOutput", one("InstanceId", id_of(instance))).await?.text("output");
        let output = BASE64_STANDARD.decode(encoded.trim()).map_err(Fault::transient)?;
        Ok(log_chunk(&String::from_utf8_lossy(&output), request))
    }

    async fn dry_run(&self, resolved_spec: &ResolvedSpec) -> Result<()> {
        let spec: &Spec = &provider_spec(resolved_spec)?;
        self.targets(spec).await?;
        self.ec2("RunInstances", self.launch_parameters(spec).await?.with("DryRun", true))
            .await
            .map(drop)
    }

    async fn take_over(
        &self,
        provider_id: &str,
        owner: &OwnerTags,
        mode: RunMode,
    ) -> Result<String> {
        let id = provider_id.rsplit('/').next().unwrap_or_default();
        let found = self.instances_with(&filter("instance-id", id)).await?;
        let found = found.iter().find(|own| provider_id_of(own) == provider_id && !has_ended(own));
        let found = found.ok_or_else(|| tags::no_such_server(provider_id))?;
        let all = self.tagger.adopting(provider_id, &tags_of(found), owner)?;
        if mode == RunMode::Apply {
            self.ec2("CreateTags", one("ResourceId.1", id).tagged("", all)).await?;
        }
        Ok(format!("instance {id} at {}", found.text("privateIpAddress")))
    }

    async fn headroom(&self) -> Result<Option<String>> {
        Ok(Some(
            "not known, since EC2 tells of its quotas only as it refuses an instance".to_owned(),
        ))
    }
}
