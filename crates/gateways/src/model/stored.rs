//! What the APIs read from a Cluster and from a NodePool alike.

use std::fmt::Debug;

use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use stockman_api::{Cluster, Condition, NodePool};

use super::Stamp;
use crate::failure::{Cause, Result};

/// Counts the changes that left the spec, and so the generation, as it was.
const EDITS: &str = "stockman.dev/edits";
const MODIFIED: &str = "stockman.dev/modified";
/// Kubernetes allows 256 KiB of annotations.
const LARGEST_KEPT: usize = 200 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Pending,
    Creating,
    Active,
    Updating,
    Degraded,
    Deleting,
    Failed,
}

pub trait Stored:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + PartialEq
    + Serialize
    + DeserializeOwned
{
    fn has_spec_of(&self, other: &Self) -> bool;

    /// Absent until the manager has seen the latest spec.
    fn ready(&self) -> Option<&Condition>;

    fn is_provisioned(&self) -> bool;

    /// The size of the part that its user decides.
    fn stored_bytes(&self) -> usize {
        let object = json!(self);
        let metadata = &object["metadata"];
        let parts = [&object["spec"], &metadata["labels"], &metadata["annotations"]];
        parts.iter().map(|part| part.to_string().len()).sum()
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn standing(&self) -> Standing {
        match self.ready() {
            _ if self.is_deleting() => Standing::Deleting,
            Some(ready) if ready.holds() => Standing::Active,
            Some(ready) if ready.needs_attention() => Standing::Failed,
            None if !self.is_provisioned() => Standing::Pending,
            _ if !self.is_provisioned() => Standing::Creating,
            Some(ready) if ready.is_a_fault() => Standing::Degraded,
            _ => Standing::Updating,
        }
    }

    /// Its version counts users' changes through any API, and never the status's.
    fn stamp(&self) -> Stamp {
        let created = self.creation_timestamp().map_or_else(Timestamp::now, |time| time.0);
        let by_users = self.managed_fields().iter().filter(|entry| {
            entry.subresource.as_deref() != Some("status")
                && entry.manager.as_deref() != Some(stockman_store::FIELD_MANAGER)
        });
        let noted = self.annotations().get(MODIFIED).and_then(|time| time.parse().ok());
        let changes = by_users.filter_map(|entry| Some(entry.time.as_ref()?.0)).chain(noted);
        Stamp {
            version: self.meta().generation.unwrap_or(1).saturating_add(edits(self)),
            created,
            modified: changes.fold(created, Timestamp::max),
            deleted: self.meta().deletion_timestamp.as_ref().map(|time| time.0),
        }
    }

    /// Raises the version by one, as it is written over `before`.
    fn touch(&mut self, before: &Self) {
        let edits = edits(before).saturating_add(self.has_spec_of(before).into());
        let notes = [(EDITS, edits.to_string()), (MODIFIED, Timestamp::now().to_string())];
        self.annotations_mut().extend(notes.map(|(key, value)| (key.to_owned(), value)));
    }

    /// What a client sent that has no place in the spec. Always an object.
    fn kept(&self, annotation: &str) -> Value {
        let kept = self.annotations().get(annotation).and_then(|text| text.parse().ok());
        kept.filter(Value::is_object).unwrap_or(json!({}))
    }

    fn keep(&mut self, annotation: &str, fields: &Value) -> Result<()> {
        let text = fields.to_string();
        if text.len() > LARGEST_KEPT {
            let message = format!("the resource would be over {} KiB", LARGEST_KEPT >> 10);
            return Err(Cause::TooLarge.with(message));
        }
        if *fields != self.kept(annotation) {
            self.annotations_mut().insert(annotation.to_owned(), text);
        }
        Ok(())
    }
}

fn edits(object: &impl ResourceExt) -> i64 {
    object.annotations().get(EDITS).and_then(|count| count.parse().ok()).unwrap_or(0)
}

macro_rules! stored {
    ($($kind:ty),*) => {$(
        impl Stored for $kind {
            fn has_spec_of(&self, other: &Self) -> bool {
                self.spec == other.spec
            }

            fn ready(&self) -> Option<&Condition> {
                let status = self.status.as_ref()?;
                let is_current = status.observed_generation == self.metadata.generation;
                status.conditions.get(Condition::READY).filter(|_| is_current)
            }

            fn is_provisioned(&self) -> bool {
                self.status.as_ref().is_some_and(|status| status.provisioned)
            }
        }
    )*};
}

stored!(Cluster, NodePool);
