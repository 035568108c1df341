//! Creating and updating objects.

use serde_json::{Value, json};

use super::{
    defaults,
    objects::{Key, Store},
    validation::{check_identity, check_metadata, check_preconditions},
};
use crate::{
    catalogue::ResourceType,
    metadata::{self, is_deleting, items},
    status::{Refusal, Result},
};

/// A client cannot change these fields of `metadata`.
const SERVER_FIELDS: [&str; 6] = [
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "generation",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// Who writes, and how.
pub struct Writer<'a> {
    pub manager: &'a str,
    pub subresource: Option<&'a str>,
    /// The `fieldsV1` of an apply, and `None` for any other write.
    pub applied: Option<Value>,
    pub dry_run: bool,
}

impl Writer<'_> {
    /// Notes this write in `managedFields`, in place of the same writer's last one.
    fn sign(&self, object: &mut Value) {
        let mut signed = json!({
            "manager": self.manager,
            "operation": if self.applied.is_some() { "Apply" } else { "Update" },
            "subresource": self.subresource,
            "apiVersion": object["apiVersion"],
            "time": metadata::seconds_from_now(0),
            "fieldsType": "FieldsV1",
        });
        signed["fieldsV1"] = self.applied.clone().unwrap_or(json!({}));
        let mut entries = items(&object["metadata"]["managedFields"]).to_vec();
        let identity = ["manager", "operation", "subresource"];
        entries.retain(|entry| identity.iter().any(|field| entry[field] != signed[field]));
        entries.retain(|entry| *entry != json!({}));
        entries.push(signed);
        object["metadata"]["managedFields"] = json!(entries);
        metadata::drop_empty_fields(object);
    }
}

impl Store {
    pub fn generate_name(&mut self, prefix: &str) -> String {
        format!("{prefix}{:05}", self.next_serial())
    }

    pub fn create(
        &mut self,
        resource: &ResourceType,
        key: &Key,
        mut object: Value,
        writer: &Writer,
    ) -> Result<Value> {
        check_identity(key, &object)?;
        if let Some(namespace) = &key.namespace
            && is_deleting(&self.find(&Key::of_namespace(namespace))?)
        {
            let message = format!(
                "unable to create new content in namespace {namespace} because it is being terminated"
            );
            return Err(Refusal::new(403, message));
        }
        check_metadata(resource, key, &object)?;
        if self.get(key).is_some() {
            return Err(Refusal::already_exists(&key.collection.title(), &key.name));
        }
        for field in SERVER_FIELDS {
            object["metadata"][field] = Value::Null;
        }
        // A kubelet registers its Node with the status filled in.
        if resource.has_status && resource.api.kind != "Node" {
            object["status"] = Value::Null;
        }
        self.initialise(resource, key, &mut object);
        writer.sign(&mut object);
        if writer.dry_run {
            return Ok(object);
        }
        self.catalogue.learn(resource);
        Ok(self.commit(key, object))
    }

    pub fn update(
        &mut self,
        resource: &ResourceType,
        key: &Key,
        given: Value,
        writer: &Writer,
    ) -> Result<Value> {
        check_identity(key, &given)?;
        let stored = self.find(key)?;
        check_preconditions(key, &given["metadata"], &stored)?;
        let mut object = writable_part(resource, &stored, given, writer.subresource);
        self.initialise(resource, key, &mut object);
        check_metadata(resource, key, &object)?;
        let had = items(&stored["metadata"]["finalizers"]);
        let has = items(&object["metadata"]["finalizers"]);
        if is_deleting(&stored) && has.iter().any(|finalizer| !had.contains(finalizer)) {
            let why = "metadata.finalizers: Forbidden: no new finalizers can be added if the object is being deleted";
            return Err(Refusal::invalid(&resource.api.kind, &key.name, why));
        }
        if spec_of(resource, &object) != spec_of(resource, &stored) {
            metadata::raise_generation(&mut object);
        }
        if object == stored {
            return Ok(object);
        }
        // A client clears `managedFields` by sending `[{}]`, and only an apply starts them again.
        if object["metadata"]["managedFields"] == json!([{}]) {
            object["metadata"]["managedFields"] = Value::Null;
            metadata::drop_empty_fields(&mut object);
        }
        if writer.applied.is_some() || object["metadata"]["managedFields"].is_array() {
            writer.sign(&mut object);
        }
        if writer.dry_run || object == stored {
            return Ok(object);
        }
        Ok(self.commit_or_finish(key, object))
    }

    /// Stores an object for a test, with no checks, and keeps whatever metadata it brings.
    pub fn put(&mut self, mut object: Value) -> Value {
        let namespace = metadata::text(&object, "namespace").map(str::to_owned);
        let resource = self.catalogue.type_of(&object, namespace.is_some());
        let resource = resource.expect("an object needs an apiVersion and a kind");
        let name = metadata::text(&object, "name").expect("an object needs a name").to_owned();
        assert_eq!(resource.namespaced, namespace.is_some(), "{name} has the wrong scope");
        if let Some(namespace) = &namespace {
            self.ensure_namespace(namespace);
        }
        let key = Key { collection: resource.collection(), namespace, name };
        let stored = self.get(&key).cloned().unwrap_or_default();
        for field in ["uid", "creationTimestamp", "generation"] {
            if object["metadata"][field].is_null() {
                object["metadata"][field] = stored["metadata"][field].clone();
            }
        }
        self.initialise(&resource, &key, &mut object);
        if object["metadata"]["generation"] == stored["metadata"]["generation"]
            && spec_of(&resource, &object) != spec_of(&resource, &stored)
        {
            metadata::raise_generation(&mut object);
        }
        self.catalogue.learn(&resource);
        if is_deleting(&stored) {
            return self.commit_or_finish(&key, object);
        }
        self.commit(&key, object)
    }

    pub fn ensure_namespace(&mut self, name: &str) {
        if self.get(&Key::of_namespace(name)).is_none() {
            self.put(
                json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }),
            );
        }
    }

    /// Fills in the defaults, and whichever of the server's own fields are missing.
    fn initialise(&mut self, resource: &ResourceType, key: &Key, object: &mut Value) {
        let metadata = &mut object["metadata"];
        metadata["name"] = json!(key.name);
        metadata["namespace"] = json!(key.namespace);
        if metadata["uid"].is_null() {
            metadata["uid"] =
                json!(format!("{:08x}-0000-4000-8000-000000000000", self.next_serial()));
        }
        if metadata["creationTimestamp"].is_null() {
            metadata["creationTimestamp"] = metadata::seconds_from_now(0);
        }
        if metadata["generation"].is_null() && resource.has_status {
            metadata["generation"] = json!(1);
        }
        defaults::fill(resource, object);
    }
}

/// Returns `stored` with those parts of `given` that a write to this subresource may change.
fn writable_part(
    resource: &ResourceType,
    stored: &Value,
    mut given: Value,
    subresource: Option<&str>,
) -> Value {
    if let Some("status" | "approval") = subresource {
        let mut object = stored.clone();
        object["status"] = given["status"].take();
        return object;
    }
    if resource.has_status {
        given["status"] = stored["status"].clone();
    }
    for field in SERVER_FIELDS {
        given["metadata"][field] = stored["metadata"][field].clone();
    }
    if items(&given["metadata"]["managedFields"]).is_empty() {
        given["metadata"]["managedFields"] = stored["metadata"]["managedFields"].clone();
    }
    given
}

/// Returns all that counts towards `metadata.generation`.
fn spec_of(resource: &ResourceType, object: &Value) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.retain(|field, _| field != "metadata" && !(resource.has_status && field == "status"));
    Value::Object(fields)
}
