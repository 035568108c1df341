//! Answers every request for objects but a watch.

use serde_json::{Value, json};

use crate::{
    catalogue::{Collection, ResourceType},
    metadata, patch, render,
    request::{Request, Verb},
    selector::Selector,
    status::{self, Refusal, Result},
    store::{Key, Store, Writer},
};

pub fn answer(store: &mut Store, request: &Request, collection: &Collection) -> Result<Value> {
    if request.verb == Verb::List {
        return list(store, request, collection);
    }
    let name = match (&request.name, metadata::text(&request.body, "generateName")) {
        (Some(name), _) => name.clone(),
        _ if request.verb != Verb::Create => return Err(not_allowed()),
        (None, Some(prefix)) => store.generate_name(prefix),
        (None, None) => return Err(Refusal::new(422, "name or generateName is required")),
    };
    let key = Key { collection: collection.clone(), namespace: request.namespace.clone(), name };
    let resource = resource_type(store, request, &key)?;
    let mut call = Call { store, request, resource, key };
    Ok(render::object(request, call.answer()?))
}

fn not_allowed() -> Refusal {
    Refusal::new(405, "the server does not allow this method on the requested resource")
}

fn resource_type(store: &Store, request: &Request, key: &Key) -> Result<ResourceType> {
    let namespaced = key.namespace.is_some();
    match store.catalogue.get(&key.collection) {
        Some(known) if known.namespaced == namespaced => Ok(known.clone()),
        Some(_) => Err(Refusal::no_such_path()),
        None => {
            let guess = store.catalogue.type_of(&request.body, namespaced);
            let mut guess =
                guess.ok_or_else(|| Refusal::not_found(&key.collection.title(), &key.name))?;
            guess.api.plural.clone_from(&key.collection.plural);
            Ok(guess)
        }
    }
}

/// A continue token is `VERSION/OFFSET`.
fn list(store: &Store, request: &Request, collection: &Collection) -> Result<Value> {
    let selector = Selector::of(request, collection)?;
    let parse = |token: &str| {
        let (version, offset) = token.split_once('/')?;
        Some((version.parse::<u64>().ok()?, offset.parse::<usize>().ok()?))
    };
    let (version, offset) = match request.parameter("continue") {
        Some(token) => parse(token).ok_or_else(|| Refusal::new(400, "invalid continue token"))?,
        None => (store.version(), 0),
    };
    let limit = request.parameter("limit").and_then(|limit| limit.parse().ok());
    let limit = limit.filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    let all = store.all_at(version)?;
    let mut selected =
        all.into_iter().filter(|(key, object)| selector.selects(key, object)).skip(offset);
    let page: Vec<Value> =
        selected.by_ref().take(limit).map(|(_, object)| object.clone()).collect();
    let mut metadata = json!({ "resourceVersion": version.to_string() });
    if selected.next().is_some() {
        metadata["continue"] = json!(format!("{version}/{}", offset + page.len()));
    }
    Ok(render::list(request, store.catalogue.get(collection), metadata, page))
}

/// A request for one object.
struct Call<'a> {
    store: &'a mut Store,
    request: &'a Request,
    resource: ResourceType,
    key: Key,
}

impl<'a> Call<'a> {
    fn answer(&mut self) -> Result<Value> {
        let body = &self.request.body;
        match (self.request.verb, self.request.subresource.as_deref()) {
            (Verb::Create, None) => self.create(),
            (Verb::Delete, None) => Ok(self.delete(body)?.unwrap_or(status::success(200))),
            (Verb::Create, Some("eviction")) => {
                self.delete(&body["deleteOptions"])?;
                Ok(status::success(201))
            }
            (Verb::Create, Some("token")) => self.issue_token(),
            (Verb::Create | Verb::Delete, _) => Err(not_allowed()),
            (_, Some("scale")) => self.scale(),
            (_, Some("status")) if !self.resource.has_status => Err(Refusal::no_such_path()),
            (Verb::Update, None | Some("status" | "approval")) => self.replace(),
            (Verb::Patch, None | Some("status" | "approval")) => self.patch(),
            (_, None | Some("status" | "approval")) => self.store.find(&self.key),
            _ => Err(Refusal::no_such_path()),
        }
    }

    fn writer(&self) -> Writer<'a> {
        Writer {
            manager: self.request.parameter("fieldManager").unwrap_or("unknown"),
            subresource: self.request.subresource.as_deref(),
            applied: None,
            dry_run: self.request.is_dry_run(),
        }
    }

    fn update(&mut self, object: Value) -> Result<Value> {
        let writer = self.writer();
        self.store.update(&self.resource, &self.key, object, &writer)
    }

    fn create(&mut self) -> Result<Value> {
        let object = self.request.body.clone();
        if metadata::text(&object, "resourceVersion").is_some() {
            let message = "resourceVersion should not be set on objects to be created";
            return Err(Refusal::new(500, message));
        }
        let writer = self.writer();
        self.store.create(&self.resource, &self.key, object, &writer)
    }

    fn replace(&mut self) -> Result<Value> {
        self.store.find(&self.key)?;
        let object = self.request.body.clone();
        if self.resource.is_custom && metadata::text(&object, "resourceVersion").is_none() {
            let why = "metadata.resourceVersion: Invalid value: 0: must be specified for an update";
            return Err(Refusal::invalid(&self.resource.api.kind, &self.key.name, why));
        }
        self.update(object)
    }

    fn patch(&mut self) -> Result<Value> {
        if self.request.header("content-type") == patch::APPLY {
            return self.apply();
        }
        let patched = self.patched(self.store.find(&self.key)?)?;
        self.update(patched)
    }

    fn patched(&self, object: Value) -> Result<Value> {
        let media_type = self.request.header("content-type");
        patch::patched(object, media_type, &self.request.body, self.resource.is_custom)
    }

    fn apply(&mut self) -> Result<Value> {
        let mut configuration = self.request.body.clone();
        if self.request.parameter("fieldManager").is_none() {
            return Err(Refusal::new(422, "fieldManager is required for apply patch"));
        }
        if !configuration["apiVersion"].is_string() || !configuration["kind"].is_string() {
            return Err(Refusal::new(400, "an apply needs an apiVersion and a kind"));
        }
        if configuration["metadata"].is_null() {
            configuration["metadata"] = json!({});
        }
        let writer = Writer { applied: Some(patch::field_set(&configuration)), ..self.writer() };
        if self.store.get(&self.key).is_none() && writer.subresource.is_none() {
            return self.store.create(&self.resource, &self.key, configuration, &writer);
        }
        let applied = patch::applied(self.store.find(&self.key)?, &configuration, writer.manager);
        self.store.update(&self.resource, &self.key, applied, &writer)
    }

    fn delete(&mut self, options: &Value) -> Result<Option<Value>> {
        self.store.delete(&self.key, options, self.request.is_dry_run())
    }

    fn scale(&mut self) -> Result<Value> {
        let mut object = self.store.find(&self.key)?;
        let wanted = match self.request.verb {
            Verb::Update => self.request.body.clone(),
            Verb::Patch => self.patched(scale_of(&object))?,
            _ => return Ok(scale_of(&object)),
        };
        let replicas = wanted["spec"]["replicas"].as_i64().unwrap_or(0);
        let change = json!({
            "metadata": { "resourceVersion": wanted["metadata"]["resourceVersion"] },
            "spec": { "replicas": replicas },
        });
        json_patch::merge(&mut object, &change);
        Ok(scale_of(&self.update(object)?))
    }

    fn issue_token(&self) -> Result<Value> {
        self.store.find(&self.key)?;
        let spec = &self.request.body["spec"];
        let seconds = spec["expirationSeconds"].as_i64().unwrap_or(3_600);
        Ok(json!({
            "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "metadata": {},
            "spec": spec,
            "status": {
                "token": format!("simulated-token-of-{}", self.key.name),
                "expirationTimestamp": metadata::seconds_from_now(seconds),
            },
        }))
    }
}

fn scale_of(object: &Value) -> Value {
    let metadata = &object["metadata"];
    json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "metadata": {
            "name": metadata["name"], "namespace": metadata["namespace"],
            "uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"],
        },
        "spec": { "replicas": object["spec"]["replicas"] },
        "status": { "replicas": object["status"]["replicas"].as_i64().unwrap_or(0) },
    })
}
