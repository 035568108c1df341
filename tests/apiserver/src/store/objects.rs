//! The objects and their history.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    catalogue::{Catalogue, Collection},
    status::{Refusal, Result},
};

/// No object may have version 1, which clients send to make an apply succeed only as a creation.
const FIRST_VERSION: u64 = 100;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub collection: Collection,
    pub namespace: Option<String>,
    pub name: String,
}

impl Key {
    pub fn of_namespace(name: &str) -> Self {
        Self {
            collection: Collection::new("", "namespaces"),
            namespace: None,
            name: name.to_owned(),
        }
    }
}

pub struct Change {
    pub version: u64,
    pub key: Key,
    pub before: Option<Arc<Value>>,
    pub after: Option<Arc<Value>>,
}

pub struct Store {
    pub catalogue: Catalogue,
    objects: BTreeMap<Key, Arc<Value>>,
    history: Vec<Change>,
    /// The history holds every change after this version.
    compacted: u64,
    version: watch::Sender<u64>,
    serial: u64,
}

impl Store {
    pub fn empty() -> Self {
        Self {
            catalogue: Catalogue::built_in(),
            objects: BTreeMap::new(),
            history: Vec::new(),
            compacted: 0,
            version: watch::Sender::new(FIRST_VERSION),
            serial: 0,
        }
    }

    pub fn version(&self) -> u64 {
        *self.version.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.version.subscribe()
    }

    /// Wakes every watch, and returns the store's new version.
    pub fn advance(&mut self) -> u64 {
        self.version.send_modify(|version| *version += 1);
        self.version()
    }

    /// Returns a new number, which keeps uids and generated names the same in every run.
    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.objects.get(key).map(Arc::as_ref)
    }

    pub fn find(&self, key: &Key) -> Result<Value> {
        self.get(key).cloned().ok_or_else(|| Refusal::not_found(&key.collection.title(), &key.name))
    }

    pub fn all(&self) -> impl Iterator<Item = (&Key, &Value)> {
        self.objects.iter().map(|(key, object)| (key, object.as_ref()))
    }

    /// Returns the objects as they were at `version`, so that all pages of a list agree.
    pub fn all_at(&self, version: u64) -> Result<BTreeMap<&Key, &Value>> {
        let mut objects: BTreeMap<_, _> = self.all().collect();
        for change in self.changes_after(version)?.iter().rev() {
            match &change.before {
                Some(before) => objects.insert(&change.key, before),
                None => objects.remove(&change.key),
            };
        }
        Ok(objects)
    }

    pub fn changes_after(&self, version: u64) -> Result<&[Change]> {
        if version < self.compacted {
            let message = format!("too old resource version: {version} ({})", self.compacted);
            return Err(Refusal::new(410, message));
        }
        Ok(&self.history[self.history.partition_point(|change| change.version <= version)..])
    }

    pub fn compact(&mut self) {
        self.history.clear();
        self.compacted = self.advance();
    }

    /// Stores the object under a new version, and returns it as stored.
    pub(super) fn commit(&mut self, key: &Key, mut object: Value) -> Value {
        let version = self.advance();
        object["metadata"]["resourceVersion"] = json!(version.to_string());
        if key.collection.is_crds() {
            self.catalogue.define(&object);
        }
        let after = Arc::new(object.clone());
        let before = self.objects.insert(key.clone(), Arc::clone(&after));
        self.history.push(Change { version, key: key.clone(), before, after: Some(after) });
        object
    }

    pub(super) fn erase(&mut self, key: &Key) -> Option<Arc<Value>> {
        let object = self.objects.remove(key)?;
        if key.collection.is_crds() {
            self.catalogue.forget(&object);
        }
        let version = self.advance();
        let before = Some(Arc::clone(&object));
        self.history.push(Change { version, key: key.clone(), before, after: None });
        Some(object)
    }
}
