//! A gateway over a simulated API server, with no controllers. The console's tests use it too.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::ConnectInfo,
    http::{HeaderMap, Request, request::Builder},
};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{Value, from_value, json};
use stockman_api::{Cluster, NodePool, Site, StoreIdentity, Tenant, keys, validation};
// A Site can only name a provider that is linked.
use stockman_apiserver::ApiServer;
use stockman_gateways::{Gateway, TokenRequest};
use stockman_pki::{ClusterCredentials, ManagerCredentials};
use stockman_planner::Snapshot;
use stockman_providers as _;
use stockman_state::{State, View};
use tempfile::TempDir;
use tower::ServiceExt;

pub struct Manager {
    pub store: ApiServer,
    pub state: Arc<State>,
    pub gateway: Arc<Gateway>,
    audit: TempDir,
}

impl Manager {
    /// It has the Sites `local`, for all tenants, and `private`, for none.
    pub fn new() -> Self {
        stockman_pki::install_tls();
        let store = ApiServer::new();
        store.add_namespace(keys::SYSTEM_NAMESPACE);
        let identity = StoreIdentity { id: "store".into(), epoch: 1 };
        let mut first = Snapshot::new(identity, "/home".into(), Timestamp::now());
        first.releases = from_value(json!(["1.33.5", "1.34.3"])).unwrap();
        let state = Arc::new(State::new(first));
        for (name, tenants) in [("local", Value::Null), ("private", json!([]))] {
            let subnet =
                json!({ "name": "default", "cidr": "10.9.0.0/24", "endpoints": "10.9.0.192/26" });
            let spec = json!({
                "provider": "local", "zones": ["a", "b"], "tenants": tenants,
                "machineTypes": [
                    { "name": "small", "cpus": 1, "memoryMiB": 2048 },
                    { "name": "medium", "cpus": 2, "memoryMiB": 4096 },
                ],
                "volumeTypes": [{ "name": "standard" }],
                "networks": [{ "name": "default", "cidr": "10.9.0.0/16", "subnets": [subnet] }],
                "securityGroups": [{ "name": "web", "ingress": [{ "protocol": "tcp", "port": 443 }] }],
            });
            state.wrote(store.put(&Site::new(name, from_value(spec).unwrap())).into());
        }
        let credentials = Arc::new(ManagerCredentials::generate().unwrap());
        let view = View::new(state.clone(), store.client(), credentials, Default::default());
        let audit = TempDir::new().unwrap();
        let gateway = Gateway::new(view, audit.path().to_owned());
        Self { store, state, gateway, audit }
    }

    pub fn add_tenant(&self, name: &str, spec: Value) {
        self.state.wrote(self.store.put(&Tenant::new(name, from_value(spec).unwrap())).into());
    }

    pub async fn client(&self, routes: Router, tenant: &str, grant: Value) -> Client {
        let token = self.gateway.create_token(token_request(tenant, grant)).await.unwrap().token.0;
        Client { routes, token }
    }

    /// Gives every Cluster and pool the status of one that works, and shows it to the state.
    pub fn make_ready(&self) {
        let unscoped = self.state.unscoped();
        let ready = json!([{ "type": "Ready", "status": "True", "reason": "Ready", "lastTransitionTime": "2026-01-01T00:00:00Z" }]);
        let status = |generation: Option<i64>| json!({ "observedGeneration": generation, "provisioned": true, "conditions": ready });
        for mut cluster in self.store.list::<Cluster>() {
            let resolved =
                validation::cluster(&cluster, &unscoped.sites, &unscoped.releases).unwrap();
            let mut status = status(cluster.metadata.generation);
            status["initialized"] = json!(true);
            status["foundation"] = json!(resolved.foundation);
            status["foundation"]["endpoint"] =
                json!({ "host": "10.9.0.200", "port": 6443, "site": "local", "subnet": "default" });
            cluster.status = from_value(status).unwrap();
            self.state.wrote(self.store.put(&cluster).into());
            let credentials = ClusterCredentials::generate("test").unwrap();
            self.state.set_credentials(
                &cluster.namespace().unwrap(),
                cluster.cluster_uid(),
                credentials,
            );
        }
        for mut pool in self.store.list::<NodePool>() {
            pool.status = from_value(status(pool.metadata.generation)).unwrap();
            self.state.wrote(self.store.put(&pool).into());
        }
    }

    pub fn audit_log(&self) -> Vec<Value> {
        let mut files: Vec<_> =
            self.audit.path().read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        files.sort();
        let text: String =
            files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
        text.lines().map(|line| line.parse().unwrap()).collect()
    }
}

pub fn token_request(tenant: &str, grant: Value) -> TokenRequest {
    let expires = Timestamp::now() + SignedDuration::from_hours(1);
    TokenRequest {
        tenant: tenant.to_owned(),
        subject: None,
        grant: from_value(grant).unwrap(),
        expires,
    }
}

pub fn key(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap(), object.name_any())
}

pub struct Client {
    pub routes: Router,
    pub token: String,
}

impl Client {
    pub async fn send(&self, request: Builder, body: &Value) -> (u16, HeaderMap, Value) {
        let request = request
            .header("host", "manager.test")
            .header("authorization", format!("Bearer {}", self.token))
            .extension(ConnectInfo(SocketAddr::from(([127, 0, 0, 1], 1))));
        let request = request.body(Body::from(body.to_string())).unwrap();
        let (parts, body) = self.routes.clone().oneshot(request).await.unwrap().into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        (parts.status.as_u16(), parts.headers, serde_json::from_slice(&body).unwrap_or_default())
    }

    pub async fn expect(&self, status: u16, method: &str, path: &str, body: &Value) -> Value {
        let (answered, _, reply) =
            self.send(Request::builder().method(method).uri(path), body).await;
        assert_eq!(answered, status, "{method} {path}: {reply}");
        reply
    }

    pub async fn get(&self, status: u16, path: &str) -> Value {
        self.expect(status, "GET", path, &Value::Null).await
    }
}

#[track_caller]
pub fn assert_says(reply: &Value, text: &str) {
    assert!(reply.to_string().contains(text), "{reply} lacks {text:?}");
}
