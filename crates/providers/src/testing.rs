//! What the providers' own tests share.

use std::sync::Arc;

use async_trait::async_trait;
use axum::{Router, extract::Request, response::Response};
use parking_lot::Mutex;
use serde_json::{from_value, json};
use stockman_api::{
    Claims, MachineId, OwnerTags, Site, StoreIdentity, StringMap,
    agent::{Sensitive, UserData},
};

use crate::{Order, Records, Result};

pub fn site(provider: &str) -> Site {
    let subnet = json!({ "name": "default", "cidr": "10.9.0.0/24" });
    let spec = json!({
        "provider": provider, "zones": ["a"], "machineTypes": [],
        "networks": [{ "name": "default", "cidr": "10.9.0.0/24", "subnets": [subnet] }],
    });
    Site::new("site", from_value(spec).unwrap())
}

pub fn machine_id(name: &str) -> MachineId {
    MachineId { namespace: "demo".to_owned(), name: name.to_owned(), uid: format!("uid-{name}") }
}

pub fn owner(name: &str) -> OwnerTags {
    let store = StoreIdentity { id: "store".to_owned(), epoch: 1 };
    OwnerTags { store, cluster: "demo".to_owned(), machine: machine_id(name) }
}

pub fn order(name: &str) -> Order {
    let resolved_spec = json!({
        "kind": "Admission", "role": stockman_api::Role::Worker, "site": "site", "zone": "a",
        "subnet": "default", "machineType": { "name": "small", "cpus": 1, "memoryMiB": 2048 },
    });
    let user_data = UserData {
        manager_url: "https://127.0.0.1:1".to_owned(),
        other_managers: Vec::new(),
        manager_ca: String::new(),
        machine: machine_id(name),
        token: Sensitive(String::new()),
    };
    Order {
        owner: owner(name),
        resolved_spec: from_value(resolved_spec).unwrap(),
        user_data,
        endpoint: None,
    }
}

pub fn strings<const N: usize>(pairs: [(&str, &str); N]) -> StringMap {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

#[derive(Default)]
struct Store(Mutex<Claims>);

#[async_trait]
impl Records for Store {
    async fn secret(&self, _: &str) -> Result<StringMap> {
        Ok(StringMap::new())
    }

    async fn claims(
        &self,
        _: &str,
        edit: &(dyn for<'c> Fn(&'c mut Claims) + Sync),
    ) -> Result<Claims> {
        let mut claims = self.0.lock();
        edit(&mut claims);
        Ok(claims.clone())
    }
}

pub fn records() -> Arc<dyn Records> {
    Arc::new(Store::default())
}

/// A request to a mock cloud.
pub struct Call {
    pub method: String,
    /// With the query.
    pub path: String,
    pub body: String,
    /// The mock's own.
    pub url: String,
}

/// Serves a mock cloud on loopback until the test ends, and returns its URL.
pub async fn serve<S: Send + 'static>(
    state: &Arc<Mutex<S>>,
    answer: fn(&mut S, Call) -> (u16, String),
) -> String {
    stockman_pki::install_tls();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (state, own_url) = (state.clone(), url.clone());
    let handle = move |request: Request| async move {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let call = Call {
            method: head.method.to_string(),
            path: head.uri.to_string(),
            body: String::from_utf8_lossy(&body).into_owned(),
            url: own_url,
        };
        let (status, body) = answer(&mut state.lock(), call);
        let response = Response::builder().status(status).header("x-subject-token", "token");
        response.body(axum::body::Body::from(body)).unwrap()
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
    url
}
