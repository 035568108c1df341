//! A SECA cloud for the quick tests. It does at once what it is asked, and refuses nothing for being
//! in use, so only the provider's own care keeps anything safe.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use stockman_api::{Site, StringMap};

use super::session::Seca;
use crate::{
    Order,
    cloud::Connect,
    testing::{self, Call, order_with, serve, strings},
};

pub const WORKSPACE: &str = "/workspace/v1/tenants/acme/workspaces/dev";
pub const INSTANCES: &str = "/compute/v1/tenants/acme/workspaces/dev/instances";
pub const DISKS: &str = "/storage/v1/tenants/acme/workspaces/dev/block-storages";
pub const NICS: &str = "/network/v1/tenants/acme/workspaces/dev/nics";
pub const GROUPS: &str = "/network/v1/tenants/acme/workspaces/dev/security-groups";
const NETWORKS: &str = "/network/v1/tenants/acme/workspaces/dev/networks";
const PAGE_SIZE: usize = 2;

type Edit = fn(&mut Value);

/// Answers in the cloud's place, for each request whose method and path start like this.
pub struct Mishap {
    pub request: String,
    pub reply: (u16, String),
    pub is_carried_out: bool,
    pub times: usize,
}

#[derive(Default)]
pub struct Cloud {
    /// By path.
    pub resources: BTreeMap<String, Value>,
    pub mishaps: Vec<Mishap>,
    /// A new resource in that collection fails with that reason.
    pub failing: Option<(&'static str, &'static str)>,
    /// Each power action is accepted, and then fails with that message.
    pub power_fails: Option<&'static str>,
    /// No list has the resources with these paths.
    pub unlisted: Vec<String>,
    /// The method and the path of each request but the GETs.
    pub writes: Vec<String>,
    pub logins: usize,
    /// Tokens up to this number have expired.
    pub expired: usize,
    pub is_client_disabled: bool,
    /// The reply to the next GET of this path is followed by somebody's edit.
    pub edited_after_reading: Option<(String, Edit)>,
}

pub fn problem(status: u16, detail: &str) -> (u16, String) {
    let kind = if status == 404 { "resource-not-found" } else { "other" };
    let kind = format!("http://secapi.cloud/errors/{kind}");
    (status, json!({ "type": kind, "title": "No", "status": status, "detail": detail }).to_string())
}

fn raise_version(resource: &mut Value) {
    let version = &mut resource["metadata"]["resourceVersion"];
    *version = json!(version.as_i64().unwrap_or(0) + 1);
}

impl Cloud {
    pub fn add(&mut self, path: &str, mut resource: Value) {
        resource["metadata"] = json!({ "name": path.rsplit('/').next(), "resourceVersion": 1 });
        resource["status"]["state"] = json!("active");
        self.resources.insert(path.to_owned(), resource);
    }

    pub fn at(&mut self, collection: &str, name: &str) -> &mut Value {
        self.resources.get_mut(&format!("{collection}/{name}")).unwrap()
    }

    pub fn names(&self, collection: &str) -> Vec<String> {
        let names =
            self.resources.keys().filter_map(|path| path.strip_prefix(collection)?.get(1..));
        names.filter(|name| !name.contains('/')).map(str::to_owned).collect()
    }

    /// Of instances, NICs and disks.
    pub fn counts(&self) -> [usize; 3] {
        [INSTANCES, NICS, DISKS].map(|collection| self.names(collection).len())
    }

    pub fn fail(&mut self, request: String, reply: (u16, String)) {
        self.mishaps.push(Mishap { request, reply, is_carried_out: false, times: usize::MAX });
    }

    fn page(&self, path: &str, query: &str) -> Value {
        let query: StringMap = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let label = query.get("labels").map(|term| term.split_once('=').unwrap());
        let paths = self.names(path).into_iter().map(|name| format!("{path}/{name}"));
        let all: Vec<&Value> = (paths.filter(|path| !self.unlisted.contains(path)))
            .map(|path| &self.resources[&path])
            .filter(|item| label.is_none_or(|(key, value)| item["labels"][key] == value))
            .collect();
        let start = query.get("skipToken").map_or(0, |token| token.parse().unwrap());
        let end = all.len().min(start + PAGE_SIZE);
        let next = (end < all.len()).then(|| end.to_string());
        json!({ "items": all[start..end], "metadata": { "skipToken": next } })
    }

    fn put(&mut self, path: &str, mut document: Value) {
        // The reference implementation expands references, and has no annotations on rules.
        let group = "\"seca.network/v1/tenants/acme/workspaces/dev/security-groups/";
        document = document.to_string().replace("\"security-groups/", group).parse().unwrap();
        if let Some(earlier) = self.resources.get_mut(path) {
            document["metadata"] = earlier["metadata"].take();
            document["status"] = earlier["status"].take();
            *earlier = document;
            return raise_version(earlier);
        }
        let address = format!("10.9.0.{}", 10 + self.names(NICS).len());
        document["status"] = json!({ "powerState": "off", "addresses": [address] });
        self.add(path, document);
        if let Some((collection, reason)) = self.failing
            && path.starts_with(collection)
        {
            let status = &mut self.resources.get_mut(path).unwrap()["status"];
            status["state"] = json!("error");
            status["conditions"] = json!([{ "state": "error", "reason": reason }]);
        }
    }

    fn act(&mut self, path: &str) -> (u16, String) {
        let (instance, action) = path.rsplit_once('/').unwrap();
        let time = self.writes.len().to_string();
        let status = &mut self.resources.get_mut(instance).unwrap()["status"];
        if (status["powerState"] == "off") != (action == "start") {
            return problem(409, "the power is not as the action needs");
        }
        if let Some(message) = self.power_fails {
            status["conditions"] =
                json!([{ "reason": "PowerOperationFailed", "message": message }]);
            return (202, String::new());
        }
        status["powerState"] = json!(if action == "stop" { "off" } else { "on" });
        status["powerStateSince"] = json!(time);
        (202, String::new())
    }

    fn carry_out(&mut self, call: &Call) -> (u16, String) {
        let (path, query) = call.path.split_once('?').unwrap_or((&call.path, ""));
        let present = self.resources.get(path).cloned();
        let condition = call.header("if-unmodified-since");
        let version = present.as_ref().map(|own| own["metadata"]["resourceVersion"].to_string());
        if !condition.is_empty() && version.as_deref() != Some(condition) {
            return problem(412, "it has changed");
        }
        match (call.method.as_str(), present) {
            ("GET", _) if path.split('/').count() % 2 == 0 => {
                (200, self.page(path, query).to_string())
            }
            ("GET", Some(resource)) => {
                if let Some((_, edit)) = self.edited_after_reading.take_if(|(at, _)| at == path) {
                    let stored = self.resources.get_mut(path).unwrap();
                    edit(stored);
                    raise_version(stored);
                }
                (200, resource.to_string().replace("URL", &call.url))
            }
            ("PUT", _) => {
                self.put(path, call.body.parse().unwrap());
                (200, self.resources[path].to_string())
            }
            ("DELETE", Some(_)) => {
                self.resources.remove(path);
                (202, String::new())
            }
            ("POST", _) => self.act(path),
            _ => problem(404, "there is no such resource"),
        }
    }

    fn log_in(&mut self, call: &Call) -> (u16, String) {
        self.logins += 1;
        // This is `client:pass%3Aword`.
        if call.header("authorization") != "Basic Y2xpZW50OnBhc3MlM0F3b3Jk"
            || !call.body.starts_with("grant_type=client_credentials")
            || self.is_client_disabled
        {
            let words = json!({ "error": "invalid_client", "error_description": "not pass:word" });
            return (401, words.to_string());
        }
        let token = format!("token-{}", self.logins);
        (200, json!({ "access_token": token, "expires_in": 400 }).to_string())
    }
}

fn answer(cloud: &mut Cloud, call: Call) -> (u16, String) {
    if call.path == "/token" {
        return cloud.log_in(&call);
    }
    let number = call.header("authorization").strip_prefix("Bearer token-");
    if number.is_none_or(|number| number.parse::<usize>().unwrap() <= cloud.expired) {
        return problem(401, "the token is not valid");
    }
    let request = format!("{} {}", call.method, call.path);
    if call.method != "GET" {
        cloud.writes.push(request.clone());
    }
    let mut mishaps = cloud.mishaps.iter_mut();
    let Some(mishap) = mishaps.find(|own| own.times > 0 && request.starts_with(&own.request))
    else {
        return cloud.carry_out(&call);
    };
    mishap.times -= 1;
    let reply = mishap.reply.clone();
    if mishap.is_carried_out {
        cloud.carry_out(&call);
    }
    reply
}

fn seeded() -> Cloud {
    let mut cloud = Cloud::default();
    let mut add = |path: &str, spec: Value| cloud.add(path, json!({ "spec": spec }));
    let providers = ["workspace", "compute", "storage", "network"].map(
        |api| json!({ "name": format!("seca.{api}"), "version": "v1", "url": format!("URL/{api}/") }),
    );
    add(
        "/region/v1/regions/north",
        json!({ "availableZones": ["a", "b", "c"], "providers": providers }),
    );
    add(WORKSPACE, json!({}));
    for (name, cpus, ram) in [("seca.dm", 4, 8), ("seca.ds", 2, 4), ("seca.dxs", 1, 2)] {
        add(&format!("/compute/v1/tenants/acme/skus/{name}"), json!({ "vCPU": cpus, "ram": ram }));
    }
    for (name, iops, kind) in [
        ("seca.le500", 500, "local-ephemeral"),
        ("seca.rd100", 100, "remote-durable"),
        ("seca.rd500", 500, "remote-durable"),
    ] {
        add(
            &format!("/storage/v1/tenants/acme/skus/{name}"),
            json!({ "iops": iops, "type": kind }),
        );
    }
    for (name, architecture, initializer) in [
        ("arm", "arm64", "cloudinit-22"),
        ("bare", "amd64", "none"),
        ("centos", "amd64", "cloudinit-22"),
        ("debian", "amd64", "cloudinit-22"),
    ] {
        let spec = json!({ "cpuArchitecture": architecture, "initializer": initializer });
        add(&format!("/storage/v1/tenants/public/images/{name}"), spec);
    }
    add(&format!("{NETWORKS}/main"), json!({ "cidr": { "ipv4": "10.9.0.0/16" } }));
    for (zone, range) in [("a", "10.9.0.0/24"), ("b", "10.9.1.0/24")] {
        let spec = json!({ "zone": zone, "cidr": { "ipv4": range } });
        add(&format!("{NETWORKS}/main/subnets/nodes-{zone}"), spec);
    }
    add(&format!("{GROUPS}/web"), json!({}));
    cloud
}

pub struct Mock {
    pub cloud: Arc<Mutex<Cloud>>,
    pub site: Site,
}

/// As files bring them.
pub fn client() -> StringMap {
    strings([("client_id", "\u{feff}client\r\n"), ("client_secret", "pass:word\n")])
}

impl Mock {
    pub async fn new() -> Self {
        let cloud = Arc::new(Mutex::new(seeded()));
        let url = serve(&cloud, answer).await;
        let mut site = testing::site("seca");
        let access = json!({
            "endpoint": format!("{url}/region"), "endpoints": { "login": format!("{url}/token") },
            "region": "north", "tenant": "acme", "workspace": "dev",
        });
        site.spec.access = serde_json::from_value(access).unwrap();
        Self { cloud, site }
    }

    pub async fn connect(&self, secret: &StringMap) -> crate::Result<Seca> {
        Seca::connect(&self.site, secret, &testing::store()).await
    }
}

pub async fn start() -> (Arc<Mutex<Cloud>>, Seca) {
    let mock = Mock::new().await;
    let seca = mock.connect(&client()).await.unwrap();
    (mock.cloud, seca)
}

/// For Machine `a`.
pub fn order(changes: Value) -> Order {
    let spec = json!({
        "sku": "seca.ds", "zone": "a", "image": "tenants/public/images/debian",
        "bootVolume": { "sku": "seca.rd500" }, "subnets": ["networks/main/subnets/nodes-b", "nodes-a"],
    });
    order_with(spec, changes)
}
