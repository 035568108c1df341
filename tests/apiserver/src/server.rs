//! What a test holds: its clients, its direct access to the objects, and its faults.

use std::{sync::Arc, time::Duration};

use axum::{Router, body::Body};
use futures::{future::ready, stream};
use kube::Resource;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    catalogue::Collection,
    faults::{Faults, Injected, Pattern},
    request::Request,
    service::Service,
    store::Key,
};

/// Clones share the same objects. Where a method takes a `name`, that is `NAMESPACE/NAME`, or only
/// `NAME` for an object outside namespaces.
#[derive(Clone, Default)]
pub struct ApiServer(Arc<Service>);

impl ApiServer {
    /// Starts with the namespaces that every cluster has, and nothing else.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns a client that uses no socket, and so works under paused time. It needs a runtime.
    pub fn client(&self) -> kube::Client {
        let service = Arc::clone(&self.0);
        let call = move |request: http::Request<kube::client::Body>| {
            Arc::clone(&service).call(request.map(Body::new))
        };
        kube::Client::new(tower::service_fn(call), "default")
    }

    /// Returns the same server for `axum::serve`. Being away or losing a reply breaks the connection.
    pub fn router(&self) -> Router {
        let service = Arc::clone(&self.0);
        Router::new().fallback(move |request: http::Request<Body>| async move {
            service.call(request).await.unwrap_or_else(|error| {
                let broken = stream::once(ready(Err::<String, _>(error)));
                http::Response::new(Body::from_stream(broken))
            })
        })
    }

    /// Creates or overwrites an object, and its namespace if that is missing. Nothing is checked,
    /// and its status, uid and timestamps are kept. Returns it as stored.
    pub fn put<K: Serialize + DeserializeOwned>(&self, object: &K) -> K {
        typed(&self.0.store.lock().put(json!(object)))
    }

    pub fn add_namespace(&self, name: &str) {
        self.0.store.lock().ensure_namespace(name);
    }

    pub fn get<K: Resource<DynamicType = ()> + DeserializeOwned>(&self, name: &str) -> Option<K> {
        self.0.store.lock().get(&key::<K>(name)).map(typed)
    }

    /// Returns a kind's objects, in order of namespace and name.
    pub fn list<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Vec<K> {
        let collection = collection::<K>();
        let store = self.0.store.lock();
        let of_kind = store.all().filter(|(key, _)| key.collection == collection);
        of_kind.map(|(_, object)| typed(object)).collect()
    }

    /// Reads an object that has no Rust type, by its plural in any group.
    pub fn get_json(&self, plural: &str, name: &str) -> Option<Value> {
        let store = self.0.store.lock();
        let found = store.all().find(|(key, _)| {
            key.collection.plural == plural && **key == key_in(key.collection.clone(), name)
        });
        found.map(|(_, object)| object.clone())
    }

    /// Changes an object as another client would, and returns it as stored. Panics if it is missing.
    pub fn edit<K>(&self, name: &str, change: impl FnOnce(&mut K)) -> K
    where
        K: Resource<DynamicType = ()> + Serialize + DeserializeOwned,
    {
        let mut object = self.get(name).unwrap_or_else(|| panic!("{name} does not exist"));
        change(&mut object);
        self.put(&object)
    }

    /// Deletes an object as another client would, so finalizers hold it. Panics if it is missing.
    pub fn delete<K: Resource<DynamicType = ()>>(&self, name: &str) {
        let deleted = self.0.store.lock().delete(&key::<K>(name), &Value::Null, false);
        deleted.expect("the object to delete should exist");
    }

    /// Removes an object at once, whatever its finalizers and grace period.
    pub fn remove<K: Resource<DynamicType = ()>>(&self, name: &str) {
        self.0.store.lock().remove(&key::<K>(name));
    }

    /// Returns the requests that match a [pattern](crate#patterns), oldest first, failed or not.
    pub fn requests(&self, pattern: &str) -> Vec<Request> {
        let pattern = Pattern::parse(pattern);
        self.0.requests.lock().iter().filter(|request| pattern.matches(request)).cloned().collect()
    }

    /// Forgets all requests so far, and returns the writes among them as text, less any dry runs.
    pub fn take_writes(&self) -> Vec<String> {
        let mut requests = std::mem::take(&mut *self.0.requests.lock());
        requests.retain(|request| request.verb.is_write() && !request.is_dry_run());
        requests.iter().map(Request::to_string).collect()
    }

    /// Answers the next `times` requests that match with `code`, and does not carry them out.
    pub fn fail_next(&self, pattern: &str, times: usize, code: u16) {
        self.0.faults.lock().add(pattern, times, Injected::Refuse(code));
    }

    /// Carries out the next request that matches, and then breaks its connection.
    pub fn lose_next_reply(&self, pattern: &str) {
        self.0.faults.lock().add(pattern, 1, Injected::LoseReply);
    }

    /// Holds the next `times` requests that match for `delay`, before it carries them out.
    pub fn delay_next(&self, pattern: &str, times: usize, delay: Duration) {
        self.0.faults.lock().add(pattern, times, Injected::Delay(delay));
    }

    /// While away, it refuses connections and breaks open watches. Direct access still works.
    pub fn set_away(&self, away: bool) {
        self.0.faults.lock().away = away;
        self.0.store.lock().advance();
    }

    /// Refuses every eviction with 429, as a PodDisruptionBudget does, until [`Self::heal`].
    pub fn refuse_evictions(&self, cause: &str) {
        self.0.faults.lock().eviction_refusal = Some(cause.to_owned());
    }

    /// Ends every fault.
    pub fn heal(&self) {
        *self.0.faults.lock() = Faults::default();
    }

    /// Forgets the history, so that every watch gets 410 and has to list again.
    pub fn compact(&self) {
        self.0.store.lock().compact();
    }
}

fn typed<K: DeserializeOwned>(object: &Value) -> K {
    K::deserialize(object).unwrap_or_else(|error| panic!("cannot read {object}: {error}"))
}

fn collection<K: Resource<DynamicType = ()>>() -> Collection {
    Collection::new(&K::group(&()), &K::plural(&()))
}

fn key<K: Resource<DynamicType = ()>>(name: &str) -> Key {
    key_in(collection::<K>(), name)
}

fn key_in(collection: Collection, name: &str) -> Key {
    match name.split_once('/') {
        Some((namespace, name)) => {
            Key { collection, namespace: Some(namespace.to_owned()), name: name.to_owned() }
        }
        None => Key { collection, namespace: None, name: name.to_owned() },
    }
}
