//! OpenStack.

mod absence;
mod adopt;
mod api;
mod blueprint;
mod build;
mod foreign;
mod login;
mod owned_resources;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};
use stockman_api::{
    Access, Fault, FaultKind, Instance, MachineId, OwnerTags, Power, ResolvedSpec, Site,
    StoreIdentity, StringMap,
    agent::{LogChunk, LogRequest},
    native::openstack::Spec,
};

use api::{Service::*, items, query, text};
use login::{Login, login};
use owned_resources::OwnedResources;

use crate::{
    Order, Provider, Result, RunMode, SiteStore,
    cloud::{
        Connect,
        http::Http,
        log_chunk, provider_spec,
        tags::{self, Tagger},
        wait,
    },
    faults::is_lasting,
};

const SCHEME: &str = "openstack:///";

pub struct OpenStack {
    http: Http,
    access: Access,
    secret: StringMap,
    login: Mutex<Login>,
    account: String,
    tagger: Tagger,
    grouping: tokio::sync::Mutex<()>,
}

fn path_of(instance: &Instance) -> Option<String> {
    instance.provider_id.strip_prefix(SCHEME).map(|id| format!("servers/{id}"))
}

impl OpenStack {
    async fn act(&self, instance: &Instance, action: Value) -> Result<Value> {
        let path = path_of(instance).ok_or(Fault::transient("it has no server"))?;
        self.post(Nova, &format!("{path}/action"), action).await
    }

    async fn note(&self, instance: &Instance, (key, value): (&str, String)) -> Result<()> {
        let Some(path) = path_of(instance) else { return Ok(()) };
        self.put(Nova, &format!("{path}/metadata/{key}"), json!({ "meta": { key: value } })).await
    }

    /// Nova takes no metadata while a server changes state, and a boot that is not noted is repeated.
    async fn boot(&self, instance: &Instance, action: Value) -> Result<()> {
        self.act(instance, action).await?;
        let path = path_of(instance).unwrap_or_default();
        let has_settled = || async {
            let reply = self.get(Nova, &path).await?.unwrap_or_default();
            Ok(reply["server"]["OS-EXT-STS:task_state"].is_null().then_some(()))
        };
        let booted = tags::now(tags::BOOTED);
        wait(has_settled).await?;
        self.note(instance, booted).await
    }

    async fn delete_server(&self, instance: &Instance) -> Result<()> {
        let Some(path) = path_of(instance) else { return Ok(()) };
        let present = async || {
            Ok::<_, Fault>(
                self.get(Nova, &path).await?.and_then(|reply| self.instance(&reply["server"])),
            )
        };
        // One that was listed as unfinished may have come up since.
        let is_as_seen = |now: &Instance| {
            now.owner == instance.owner
                && (instance.power != Power::Unfinished || now.power == Power::Unfinished)
        };
        let reply = self.get(Nova, &path).await?.unwrap_or_default();
        let server = &reply["server"];
        if self.instance(server).is_some_and(|now| is_as_seen(&now)) {
            foreign::ensure_original(instance, server)?;
            self.detach_foreign_volumes(instance, server).await?;
            self.remove(Nova, &path).await?;
            wait(|| async { Ok(present().await?.is_none().then_some(())) }).await?;
        }
        Ok(())
    }

    /// Only those of a Machine that has no server left, and none that any server uses.
    async fn delete_parts(&self, owner: &OwnerTags) -> Result<()> {
        let held = self.owned_resources_of(owner).await?;
        if !held.servers.is_empty() {
            return Ok(());
        }
        self.confirm_absence(&held).await?;
        for (_, port) in &held.ports {
            let id = text(port, "id");
            for own in self
                .list_if_served(Neutron, "floatingips", "floatingips", query([("port_id", id)]))
                .await?
                .iter()
                .flatten()
            {
                if self
                    .tagger
                    .owner(text(own, "description"), "")
                    .is_some_and(|other| tags::is_same(&other, owner))
                {
                    self.remove(Neutron, &format!("floatingips/{}", text(own, "id"))).await?;
                }
            }
            if let Some(trunk) = port["trunk_details"]["trunk_id"].as_str() {
                self.remove(Neutron, &format!("trunks/{trunk}")).await?;
            }
            self.remove(Neutron, &format!("ports/{id}")).await?;
        }
        for (_, volume) in &held.volumes {
            let path = format!("volumes/{}", text(volume, "id"));
            let is_gone = || async {
                let Some(now) = self.get(Cinder, &path).await? else { return Ok(Some(())) };
                match text(&now["volume"], "status") {
                    "available" | "error" => self.remove(Cinder, &path).await.map(|()| None),
                    "creating" | "downloading" | "deleting" | "detaching" => Ok(None),
                    other => Err(Fault::transient(format!(
                        "its volume {} is {other}",
                        text(volume, "name")
                    ))),
                }
            };
            wait(is_gone).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Connect for OpenStack {
    async fn connect(site: &Site, secret: &StringMap, _: &Arc<dyn SiteStore>) -> Result<Self> {
        let (http, access) =
            (Http::new(secret.get("cacert"), |_| false)?, site.spec.access.clone());
        let login = login(&http, &access, secret).await?;
        let account = format!(
            "project {} in region {}",
            login.project,
            login.region.as_deref().unwrap_or("(none)")
        );
        let (secret, tagger) = (secret.clone(), Tagger::new(site));
        Ok(Self {
            http,
            access,
            secret,
            login: Mutex::new(login),
            account,
            tagger,
            grouping: Default::default(),
        })
    }

    fn has_expired(&self) -> bool {
        self.login.lock().expires.duration_since(Timestamp::now()) < SignedDuration::from_mins(1)
    }
}

#[async_trait]
impl Provider for OpenStack {
    fn account(&self) -> Option<&str> {
        Some(&self.account)
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        Ok(self.with_parts(self.servers(None).await?).await?.instances())
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let servers = self.servers(Some(machine)).await?;
        let mut owned_resources = if servers.is_empty() {
            // Someone may have removed the tag that it is looked for by.
            self.with_parts(self.servers(None).await?).await?
        } else {
            OwnedResources { servers, ..OwnedResources::default() }
        };
        owned_resources.retain(|owner| owner.machine == *machine);
        if owned_resources.servers.is_empty() {
            self.confirm_absence(&owned_resources).await?;
        }
        Ok(owned_resources.instances())
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        let order = &order;
        let spec: &Spec = &provider_spec(&order.resolved_spec)?;
        let held = self.owned_resources_of(&order.owner).await?;
        if let Some((whole, _)) =
            held.servers.iter().find(|(own, _)| own.power != Power::Unfinished)
        {
            return Ok(whole.clone());
        }
        let built = self.build(spec, order, &held).await;
        if let Ok(instance) = &built {
            // Nova takes no metadata during a build. Without this note, the address tells a copy apart.
            let id = instance.provider_id.trim_start_matches(SCHEME).to_owned();
            self.note(instance, (foreign::SERVER_ID, id)).await.ok();
        }
        if built.as_ref().is_err_and(is_lasting) {
            let clear = async {
                for (server, _) in self.owned_resources_of(&order.owner).await?.servers {
                    if server.power == Power::Unfinished {
                        self.delete_server(&server).await?;
                    }
                }
                self.delete_parts(&order.owner).await
            };
            // Until nothing is left, the failure must not look final.
            clear.await.map_err(|fault: Fault| Fault::transient(fault))?;
        }
        built
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        self.boot(instance, json!({ "os-start": null })).await
    }

    async fn reboot(&self, instance: &Instance) -> Result<()> {
        self.boot(instance, json!({ "reboot": { "type": "HARD" } })).await
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        self.delete_server(instance).await?;
        self.delete_parts(&instance.owner).await
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        let held = self.owned_resources_of(&instance.owner).await?;
        let owner = self.tagger.text(&OwnerTags { store, ..instance.owner.clone() });
        for (_, port) in &held.ports {
            let others = items(&port["tags"])
                .filter_map(Value::as_str)
                .filter(|own| self.tagger.owner(own, "").is_none());
            let all: Vec<&str> = others.chain([owner.as_str()]).collect();
            self.put(Neutron, &format!("ports/{}/tags", text(port, "id")), json!({ "tags": all }))
                .await?;
        }
        for (_, volume) in &held.volumes {
            let path = format!("volumes/{}/metadata/{}", text(volume, "id"), tags::OWNER);
            self.put(Cinder, &path, json!({ "meta": { tags::OWNER: owner } })).await?;
        }
        self.note(instance, (tags::OWNER, owner)).await
    }

    async fn console(&self, instance: &Instance, request: &LogRequest) -> Result<LogChunk> {
        Ok(log_chunk(
            text(&self.act(instance, json!({ "os-getConsoleOutput": {} })).await?, "output"),
            request,
        ))
    }

    async fn dry_run(&self, resolved_spec: &ResolvedSpec) -> Result<()> {
        let spec: &Spec = &provider_spec(resolved_spec)?;
        self.blueprint(spec).await.map(drop)
    }

    async fn take_over(
        &self,
        provider_id: &str,
        owner: &OwnerTags,
        mode: RunMode,
    ) -> Result<String> {
        self.adopt(provider_id, owner, mode).await
    }

    async fn headroom(&self) -> Result<Option<String>> {
        let nova = self.get(Nova, "limits").await?.unwrap_or_default()["limits"]["absolute"].take();
        let project = self.login.lock().project.clone();
        let neutron =
            self.get(Neutron, &format!("quotas/{project}/details")).await?.unwrap_or_default();
        let ports = &neutron["quota"]["port"];
        let quotas = [
            ("servers", &nova["maxTotalInstances"], &nova["totalInstancesUsed"]),
            ("cores", &nova["maxTotalCores"], &nova["totalCoresUsed"]),
            ("MiB of memory", &nova["maxTotalRAMSize"], &nova["totalRAMUsed"]),
            ("ports", &ports["limit"], &ports["used"]),
        ];
        let mut left = Vec::new();
        for (what, limit, used) in quotas {
            match limit.as_i64().filter(|limit| *limit >= 0).zip(used.as_i64()) {
                Some((limit, used)) if used >= limit => {
                    return Err(Fault::new(
                        FaultKind::Quota,
                        format!("all {limit} {what} are in use; raise the project's quota"),
                    ));
                }
                Some((limit, used)) => left.push(format!("{} {what}", limit - used)),
                None => {}
            }
        }
        Ok(Some(if left.is_empty() {
            "no limit".to_owned()
        } else {
            format!("room for {}", left.join(", "))
        }))
    }
}
