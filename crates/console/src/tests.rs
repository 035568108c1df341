//! Tests through the real router, over a simulated API server.

use std::{sync::Arc, time::Duration};

use axum::http::Request;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{Value, from_value, json};
use stockman_api::{
    BackupName, BackupPolicy, BackupRef, Cluster, Fault, Instance, Machine, NodePool, Version,
    agent::{LogChunk, LogRequest},
    keys,
};
use stockman_fixtures::http::{Client, Manager, assert_says, key};
use stockman_gateways::{Gateway, Guests, Invitation, TokenRequest};
use stockman_state::{
    ClusterDraft, ClusterOperations, MachineLogs, NewCluster, VolumeNote, VolumeQuery,
};

use crate::Console;

const FLEET: &str = "/console/api/fleet";
const SIGN_IN: &str = "/console/api/sign-in/link";

fn gateway(manager: &Manager) -> Arc<Gateway> {
    Gateway::new(manager.view.clone(), manager.audit.path().to_owned())
}

/// Every backup is out of reach, for a cause that names a path of the operator's.
struct SimulatedOperations;

fn away<T>() -> Result<T, Fault> {
    Err(Fault::transient("cannot read /srv/backups"))
}

#[async_trait::async_trait]
impl ClusterOperations for SimulatedOperations {
    async fn console_log(&self, _: &str, _: &Instance, _: &LogRequest) -> Result<LogChunk, Fault> {
        away()
    }

    async fn back_up(
        &self,
        _: &BackupPolicy,
        _: String,
        _: Option<&str>,
    ) -> Result<BackupName, Fault> {
        away()
    }

    async fn check_restore(&self, _: &str, _: &BackupRef) -> Result<Version, Fault> {
        away()
    }

    async fn volume_fates(&self, _: &VolumeQuery) -> Result<Vec<VolumeNote>, Fault> {
        away()
    }

    async fn draft_cluster(&self, _: &NewCluster) -> Result<ClusterDraft, Fault> {
        away()
    }

    async fn create_from_backup(&self, _: &NewCluster) -> Result<(), Fault> {
        away()
    }
}

fn console(gateway: Arc<Gateway>) -> Console {
    let (view, operations) = (gateway.view.clone(), Arc::new(SimulatedOperations));
    Console::new(gateway, MachineLogs { view, commands: Arc::default(), operations }, None)
}

fn in_an_hour() -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(1)
}

async fn tenant(manager: &Manager, name: &str, role: &str) -> Client {
    let gateway = gateway(manager);
    let grant = from_value(json!({ "role": role })).unwrap();
    let request =
        TokenRequest { tenant: name.to_owned(), subject: None, grant, expires: in_an_hour() };
    let token = gateway.create_token(request).await.unwrap().token.0;
    let routes = console(gateway.clone()).routes(Guests::Tenants);
    Client { routes: routes.merge(gateway.routes()), token }
}

fn operator_invitation() -> Invitation {
    Invitation::Operator { user: "ann".to_owned(), expires: in_an_hour() }
}

fn create() -> Value {
    json!({ "verb": "create", "name": "web", "site": "local", "version": "1.33.5", "controlPlane": 1, "machineType": "small", "replicas": 2 })
}

async fn plan(client: &Client, status: u16, change: &Value) -> Value {
    client.expect(status, "POST", "/console/api/plan", &json!({ "change": change })).await
}

/// Returns the cluster's namespace.
async fn plan_and_apply(client: &Client, change: &Value) -> String {
    let confirmed = json!({ "change": change, "basis": plan(client, 200, change).await["basis"] });
    let applied = client.expect(200, "POST", "/console/api/apply", &confirmed).await;
    assert_eq!(applied["done"], true, "{applied}");
    applied["namespace"].as_str().unwrap().to_owned()
}

#[tokio::test(start_paused = true)]
async fn a_link_works_once_and_soon_and_an_operators_only_where_operators_may_sign_in() {
    let manager = Manager::new();
    let console = console(gateway(&manager));
    let code = async || {
        json!([console.invite(operator_invitation()).await.unwrap().0.rsplit('/').next(), "tab"])
    };
    let mut browser =
        Client { routes: console.routes(Guests::TenantsAndOperators), token: String::new() };
    browser.get(401, FLEET).await;
    let late = code().await;
    tokio::time::advance(Duration::from_mins(10)).await;
    browser.expect(401, "POST", SIGN_IN, &late).await;
    let fresh = code().await;
    browser.token =
        from_value(browser.expect(200, "POST", SIGN_IN, &fresh).await["token"].take()).unwrap();
    assert_eq!(browser.expect(200, "POST", SIGN_IN, &fresh).await["token"], browser.token);
    browser.expect(401, "POST", SIGN_IN, &json!([fresh[0], "another tab"])).await;

    let lines = manager.audit_log().len();
    let fleet = browser.get(200, FLEET).await;
    assert_eq!((&fleet["tenant"], &fleet["sites"][1]["name"]), (&Value::Null, &json!("private")));
    assert_eq!(manager.audit_log().len(), lines);
    for (method, path) in [("POST", FLEET), ("GET", "/console/api/"), ("GET", SIGN_IN)] {
        assert_eq!(
            browser.expect(404, method, path, &Value::Null).await,
            json!({ "message": "there is no such page" })
        );
    }
    assert_eq!(manager.audit_log()[lines]["tenant"], "");
    assert_eq!(manager.audit_log()[lines]["subject"], "operator:ann");
    for (origin, status) in [("https://manager.test", 200), ("https://other.test", 403)] {
        assert_eq!(
            browser.send(Request::get(FLEET).header("origin", origin), &Value::Null).await.0,
            status
        );
    }
    browser.routes = console.routes(Guests::Tenants);
    browser.get(401, FLEET).await;
}

#[tokio::test]
async fn pages_carry_the_security_headers() {
    let browser = tenant(&Manager::new(), "acme", "viewer").await;
    for (path, kind) in
        [("/console/", "text/html; charset=utf-8"), ("/console/main.js", "text/javascript")]
    {
        let (_, headers, _) = browser.send(Request::get(path), &Value::Null).await;
        assert_eq!(headers["content-type"], kind);
        assert_eq!(headers["x-content-type-options"], "nosniff");
        assert!(headers["content-security-policy"].as_bytes().starts_with(b"default-src 'none'"));
    }
    assert_eq!(browser.send(Request::get("/"), &Value::Null).await.1["location"], "/console/");
}

#[tokio::test]
async fn a_change_is_made_only_on_the_basis_that_was_planned() {
    let manager = Manager::new();
    let acme = tenant(&manager, "acme", "editor").await;
    manager.store.take_writes();
    plan(&acme, 200, &create()).await;
    let unplanned =
        acme.expect(200, "POST", "/console/api/apply", &json!({ "change": create() })).await;
    assert_eq!(unplanned["done"], false);
    assert!(manager.store.take_writes().is_empty());
    let namespace = plan_and_apply(&acme, &create()).await;
    assert_says(&plan(&acme, 409, &create()).await, "it is taken");
    manager.make_ready();

    let resize =
        json!({ "verb": "resize", "namespace": namespace, "pool": "workers", "replicas": 5 });
    let stale = json!({ "change": resize, "basis": plan(&acme, 200, &resize).await["basis"] });
    let pool = key(&manager.store.list::<NodePool>()[0]);
    manager.store.edit(&pool, |pool: &mut NodePool| pool.spec.replicas = 3);
    let again = acme.expect(200, "POST", "/console/api/apply", &stale).await;
    let fields = json!([{ "path": "spec.replicas", "old": 3, "new": 5 }]);
    assert_eq!((&again["done"], &again["plan"]["objects"][0]["fields"]), (&json!(false), &fields));
    plan_and_apply(&acme, &resize).await;
    assert_eq!(manager.store.list::<NodePool>()[0].spec.replicas, 5);
    let logged = manager.audit_log().pop().unwrap()["changes"][0].take();
    assert_eq!((&logged["cluster"], &logged["name"]), (&json!("web"), &json!("workers")));
    assert_eq!(logged["fields"], json!([{ "path": "spec.replicas", "old": 3, "new": 5 }]));
    plan_and_apply(
        &acme,
        &json!({ "verb": "upgrade", "namespace": namespace, "version": "1.34.3" }),
    )
    .await;
    assert_eq!(manager.store.list::<Cluster>()[0].spec.version, "1.34.3");

    manager.store.set_away(true);
    plan(&acme, 503, &resize).await;
}

#[tokio::test]
async fn an_operators_cluster_is_made_on_the_chosen_site_in_a_namespace_of_its_name() {
    let manager = Manager::new();
    let console = console(gateway(&manager));
    let link = console.invite(operator_invitation()).await.unwrap().0;
    let mut browser =
        Client { routes: console.routes(Guests::TenantsAndOperators), token: String::new() };
    let mut session =
        browser.expect(200, "POST", SIGN_IN, &json!([link.rsplit('/').next(), "tab"])).await;
    browser.token = from_value(session["token"].take()).unwrap();

    let mut change = create();
    change["site"] = json!("private");
    assert_eq!(plan_and_apply(&browser, &change).await, "web");
    assert_eq!(manager.store.list::<Cluster>()[0].spec.site, "private");
}

#[tokio::test]
async fn a_tenant_keeps_its_cluster_on_the_managers_kernel_and_is_offered_no_other_there() {
    let manager = Manager::new();
    let acme = tenant(&manager, "acme", "editor").await;
    let namespace = plan_and_apply(&acme, &create()).await;
    manager.make_ready();
    let mut site = manager.store.get::<stockman_api::Site>("local").unwrap();
    site.spec.tenants = None;
    manager.state.wrote(manager.store.put(&site).into());

    let fleet = acme.get(200, FLEET).await;
    assert_eq!((&fleet["clusters"][0]["name"], &fleet["sites"]), (&json!("web"), &json!([])));
    assert_eq!(fleet["mayCreate"], false);
    let resize =
        json!({ "verb": "resize", "namespace": namespace, "pool": "workers", "replicas": 1 });
    plan_and_apply(&acme, &resize).await;
    let mut another = create();
    another["name"] = json!("another");
    plan(&acme, 403, &another).await;
    plan(&tenant(&manager, "other", "admin").await, 404, &another).await;
}

#[tokio::test]
async fn no_cluster_is_made_whose_pool_is_over_the_quota() {
    let manager = Manager::new();
    manager.add_tenant("acme", json!({ "quota": { "machines": 2 } }));
    assert_says(
        &plan(&tenant(&manager, "acme", "editor").await, 403, &create()).await,
        "this adds 3",
    );
}

#[tokio::test]
async fn a_cluster_is_seen_by_its_tenant_and_changed_only_by_editors() {
    let manager = Manager::new();
    let acme = tenant(&manager, "acme", "editor").await;
    let namespace = plan_and_apply(&acme, &create()).await;
    manager.make_ready();
    let cluster = format!("/console/api/clusters/{namespace}");
    let kubeconfig = format!("{cluster}/kubeconfig");
    let why = format!("{cluster}/why/cluster/web");
    let upgrade = json!({ "verb": "upgrade", "namespace": namespace, "version": "1.34.3" });
    assert_says(
        &acme.expect(200, "POST", &kubeconfig, &Value::Null).await,
        "https://10.9.0.200:6443",
    );
    assert_eq!(acme.get(200, &cluster).await["cluster"]["upgrades"], json!(["1.34.3"]));

    let viewer = tenant(&manager, "acme", "viewer").await;
    let summary = viewer.get(200, FLEET).await["clusters"][0].take();
    assert_eq!((&summary["standing"], &summary["mayEdit"]), (&json!("Active"), &json!(false)));
    assert_eq!(summary["pools"][0]["desired"], 2);
    viewer.get(200, &why).await;
    viewer.get(404, &format!("{cluster}/why/site/local")).await;
    viewer.expect(403, "POST", &kubeconfig, &Value::Null).await;
    plan(&viewer, 403, &upgrade).await;

    let other = tenant(&manager, "other", "admin").await;
    assert_eq!(other.get(200, FLEET).await["clusters"], json!([]));
    let absent = other.get(404, "/console/api/clusters/absent").await;
    assert_eq!(other.get(404, &cluster).await, absent);
    assert_eq!(other.get(404, &why).await, absent);
    assert_eq!(other.expect(404, "POST", &kubeconfig, &Value::Null).await, absent);
    assert_eq!(plan(&other, 404, &upgrade).await, absent);
}

#[tokio::test]
async fn machines_are_paged_with_the_unwell_first_and_counted_by_pool() {
    let manager = Manager::new();
    let acme = tenant(&manager, "acme", "editor").await;
    let namespace = plan_and_apply(&acme, &create()).await;
    manager.make_ready();
    for index in 0..61 {
        let mut machine = Machine::new(&format!("m{index:02}"), Default::default());
        machine.metadata.namespace = Some(namespace.clone());
        machine.labels_mut().insert(keys::POOL_LABEL.to_owned(), "workers".to_owned());
        let phase = if index == 60 { "Failed" } else { "Provisioning" };
        machine.status = from_value(json!({ "phase": phase })).unwrap();
        manager.state.wrote(manager.store.put(&machine).into());
    }
    let part = async |query: &str| {
        acme.get(200, &format!("/console/api/clusters/{namespace}?{query}")).await["part"].take()
    };
    assert_eq!(part("part=machines").await["machines"][0]["name"], "m60");
    let last = part("part=machines&from=999").await;
    assert_eq!((&last["from"], last["machines"].as_array().unwrap().len()), (&json!(50), 11));
    assert_eq!(part("part=machines&search=M1%20&state=starting").await["total"], 10);
    assert_eq!(
        part("").await,
        json!([{ "pool": "workers", "zone": "", "counts": { "starting": 60, "unwell": 1 }, "machines": null }])
    );
    assert_eq!(
        part("part=control-plane").await,
        json!({ "machines": [], "members": [], "readAt": null })
    );
    assert_eq!(part("part=devices").await, json!({ "groups": [], "classes": [] }));
    assert_eq!(part("part=backups").await, json!({ "policies": [], "backups": [] }));
}

#[tokio::test]
async fn a_running_machine_that_is_not_ready_is_unwell_unless_it_is_on_its_way() {
    let manager = Manager::new();
    let acme = tenant(&manager, "acme", "editor").await;
    let namespace = plan_and_apply(&acme, &create()).await;
    manager.make_ready();
    for (status, reason, state) in [
        ("False", "Joining", "starting"),
        ("False", "Rebooting", "starting"),
        ("False", "NodeNotReady", "unwell"),
        ("True", "Ready", "ready"),
    ] {
        let mut machine = Machine::new("m", Default::default());
        machine.metadata.namespace = Some(namespace.clone());
        let ready = json!({ "type": "Ready", "status": status, "reason": reason, "lastTransitionTime": "2026-01-01T00:00:00Z" });
        machine.status = from_value(json!({ "phase": "Running", "conditions": [ready] })).unwrap();
        manager.state.wrote(manager.store.put(&machine).into());
        let page = acme.get(200, &format!("/console/api/clusters/{namespace}?part=machines")).await;
        assert_eq!(page["part"]["machines"][0]["state"], state, "{reason}");
    }
}

#[tokio::test]
async fn every_change_needs_an_editor_of_that_very_tenant() {
    let manager = Manager::new();
    let acme = tenant(&manager, "acme", "editor").await;
    let namespace = plan_and_apply(&acme, &create()).await;
    manager.make_ready();
    let (viewer, other) =
        (tenant(&manager, "acme", "viewer").await, tenant(&manager, "other", "admin").await);
    let verbs = [
        "hibernate",
        "wake",
        "delete",
        "finishDeletion",
        "addPool",
        "editPool",
        "resize",
        "deletePool",
        "replace",
        "reboot",
        "backUp",
        "restore",
    ];
    let change = |verb: &str| {
        json!({
            "verb": verb, "namespace": namespace, "name": "more", "pool": "workers", "machine": "m", "replicas": 1,
            "settings": { "machineType": "small", "zones": [], "size": 1 }, "keep": "purge",
            "policy": "p", "backup": "b", "keepVolumes": false,
        })
    };
    for verb in verbs {
        plan(&viewer, 403, &change(verb)).await;
        assert_says(&plan(&other, 404, &change(verb)).await, "there is no such cluster");
    }
    let logs = format!("/console/api/clusters/{namespace}/logs/m/kubelet");
    viewer.get(403, &logs).await;
    acme.get(404, "/console/api/why/site/local").await;
    assert_eq!(other.get(200, "/console/api/access").await["access"]["total"], 1);
    assert_eq!(viewer.get(200, "/console/api/access").await["access"]["total"], 1);

    manager.state.wrote(manager.store.put(&BackupPolicy::of_home("built-in")).into());
    let confirmed = json!({ "change": change("backUp"), "basis": plan(&acme, 200, &change("backUp")).await["basis"] });
    let refusal = acme.expect(503, "POST", "/console/api/apply", &confirmed).await;
    assert!(!refusal.to_string().contains("/srv"), "{refusal}");
    assert_says(&plan(&acme, 409, &change("backUp")).await, "in 5 minutes");
}

#[tokio::test(start_paused = true)]
async fn a_sign_in_has_its_tokens_rights_opens_no_api_and_ends_with_that_token() {
    let manager = Manager::new();
    let viewer = tenant(&manager, "acme", "viewer").await;
    let exchange = async |client: &Client, status| {
        client.expect(status, "POST", "/console/api/exchange-token", &Value::Null).await["token"]
            .take()
    };
    let browser = Client {
        token: from_value(exchange(&viewer, 200).await).unwrap(),
        routes: viewer.routes.clone(),
    };
    assert_eq!(browser.get(200, FLEET).await["tenant"], "acme");
    plan(&browser, 403, &create()).await;
    exchange(&browser, 403).await;
    let locations = "/v1/projects/acme/locations";
    viewer.get(200, locations).await;
    browser.get(401, locations).await;

    let mut revoked = manager.store.get::<stockman_api::Tenant>("acme").unwrap();
    revoked.status = None;
    manager.state.wrote(manager.store.put(&revoked).into());
    browser.get(401, FLEET).await;
}
