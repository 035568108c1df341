//! Deleting objects: finalizers, grace periods, and what goes with an owner.

use serde_json::{Value, json};

use super::{
    objects::{Key, Store},
    validation::check_preconditions,
};
use crate::{
    catalogue::Collection,
    metadata::{self, is_deleting, items},
    status::Result,
};

const DEFAULT_GRACE_SECONDS: i64 = 30;

impl Store {
    /// Returns the object if it stays for now, and `None` if it went at once.
    pub fn delete(&mut self, key: &Key, options: &Value, dry_run: bool) -> Result<Option<Value>> {
        let stored = self.find(key)?;
        check_preconditions(key, &options["preconditions"], &stored)?;
        if options["propagationPolicy"] == "Orphan" && !dry_run {
            self.orphan_dependents(&stored);
        }
        let marked = marked_for_deletion(key, &stored, options);
        // A real server never removes a namespace or a CRD in the request that deletes it.
        let is_container = key.collection.is_namespaces() || key.collection.is_crds();
        if !is_container && self.can_go(key, &marked) {
            if !dry_run {
                self.remove(key);
            }
            return Ok(None);
        }
        if dry_run || marked == stored {
            return Ok(Some(marked));
        }
        let marked = self.commit(key, marked);
        for inner in self.contents(key, &marked) {
            self.collect(&inner);
        }
        self.finish_if_done(key);
        Ok(Some(marked))
    }

    /// Stores the object, unless this write lets its deletion finish.
    pub(super) fn commit_or_finish(&mut self, key: &Key, object: Value) -> Value {
        if !self.can_go(key, &object) {
            return self.commit(key, object);
        }
        self.remove(key);
        object
    }

    /// Removes the object whatever holds it, and then whatever was waiting for that.
    pub fn remove(&mut self, key: &Key) {
        let Some(removed) = self.erase(key) else { return };
        for inner in self.contents(key, &removed) {
            self.remove(&inner);
        }
        for dependent in self.dependents(&removed) {
            if !self.has_owner(&dependent) {
                self.collect(&dependent);
            }
        }
        if let Some(namespace) = &key.namespace {
            self.finish_if_done(&Key::of_namespace(namespace));
        }
        let crds = Collection::new("apiextensions.k8s.io", "customresourcedefinitions");
        self.finish_if_done(&Key {
            collection: crds,
            namespace: None,
            name: key.collection.title(),
        });
    }

    fn collect(&mut self, key: &Key) {
        // It may already have gone with another object.
        self.delete(key, &Value::Null, false).ok();
    }

    fn finish_if_done(&mut self, key: &Key) {
        if self.get(key).is_some_and(|object| self.can_go(key, object)) {
            self.remove(key);
        }
    }

    fn can_go(&self, key: &Key, object: &Value) -> bool {
        is_deleting(object)
            && items(&object["metadata"]["finalizers"]).is_empty()
            && object["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or(0) == 0
            && self.contents(key, object).is_empty()
    }

    /// Returns the objects in a namespace, or those of a CRD's kind.
    fn contents(&self, key: &Key, object: &Value) -> Vec<Key> {
        if key.collection.is_namespaces() {
            self.keys_where(|inner, _| inner.namespace.as_ref() == Some(&key.name))
        } else if key.collection.is_crds() {
            let defined = Collection::defined_by(object);
            self.keys_where(|inner, _| inner.collection == defined)
        } else {
            Vec::new()
        }
    }

    fn dependents(&self, owner: &Value) -> Vec<Key> {
        self.keys_where(|_, object| is_owned_by(object, owner))
    }

    fn has_owner(&self, key: &Key) -> bool {
        self.get(key).is_some_and(|object| self.all().any(|(_, owner)| is_owned_by(object, owner)))
    }

    fn orphan_dependents(&mut self, owner: &Value) {
        for key in self.dependents(owner) {
            let Ok(mut dependent) = self.find(&key) else { continue };
            if let Some(references) = dependent["metadata"]["ownerReferences"].as_array_mut() {
                references.retain(|reference| reference["uid"] != owner["metadata"]["uid"]);
            }
            metadata::drop_empty_fields(&mut dependent);
            self.commit(&key, dependent);
        }
    }

    fn keys_where(&self, test: impl Fn(&Key, &Value) -> bool) -> Vec<Key> {
        self.all().filter(|(key, object)| test(key, object)).map(|(key, _)| key.clone()).collect()
    }
}

fn is_owned_by(object: &Value, owner: &Value) -> bool {
    let references = items(&object["metadata"]["ownerReferences"]);
    references.iter().any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

fn marked_for_deletion(key: &Key, stored: &Value, options: &Value) -> Value {
    let mut object = stored.clone();
    let grace = grace_seconds(key, stored, options);
    // A second deletion can shorten the grace period, and changes nothing else.
    let granted = stored["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or(0);
    if is_deleting(stored) && grace >= granted {
        return object;
    }
    if !is_deleting(stored) {
        metadata::raise_generation(&mut object);
    }
    object["metadata"]["deletionTimestamp"] = metadata::seconds_from_now(grace);
    object["metadata"]["deletionGracePeriodSeconds"] = json!(grace);
    if key.collection.is_namespaces() {
        object["status"] = json!({ "phase": "Terminating" });
    }
    object
}

/// Only a pod that a kubelet may be running gets time to stop.
fn grace_seconds(key: &Key, object: &Value, options: &Value) -> i64 {
    let has_ended = matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    if key.collection.title() != "pods" || object["spec"]["nodeName"].is_null() || has_ended {
        return 0;
    }
    let of_pod = object["spec"]["terminationGracePeriodSeconds"].as_i64();
    options["gracePeriodSeconds"].as_i64().or(of_pod).unwrap_or(DEFAULT_GRACE_SECONDS)
}
