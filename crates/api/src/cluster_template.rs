//! ClusterTemplate: settings and pools that many clusters share, and the order in which they change.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Conditions, Digest, NodePoolSpec, Period, schema};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "stockman.dev", version = "v1alpha1", kind = "ClusterTemplate")]
#[kube(status = "ClusterTemplateStatus", derive = "PartialEq", category = "stockman")]
#[kube(doc = "Settings and pools that Clusters take by name. A change goes out in waves.")]
#[kube(
    printcolumn(name = "Revision", type_ = "string", json_path = ".status.revision"),
    printcolumn(name = "Clusters", type_ = "integer", json_path = ".status.clusters"),
    printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updatedClusters"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterTemplateSpec {
    /// A Cluster's spec, add-ons included.
    #[serde(default = "nothing")]
    #[schemars(schema_with = "schema::any_object")]
    pub cluster: Value,
    /// Each becomes a NodePool in every cluster. Taking one out deletes it there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub pools: Vec<TemplatePool>,
    /// A cluster is in the first wave that selects it. Those that none selects go last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub waves: Vec<Wave>,
    /// No further cluster takes the change. Those that have taken it carry on.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub paused: bool,
}

fn nothing() -> Value {
    json!({})
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplatePool {
    pub name: String,
    /// A NodePool's spec.
    pub spec: NodePoolSpec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wave {
    /// By the Clusters' labels. Default: all that no earlier wave has.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    #[schemars(schema_with = "schema::label_selector")]
    pub selector: LabelSelector,
    /// How long each of its clusters has to be healthy on the change before the next wave begins.
    #[serde(default = "schema::ten_minutes")]
    pub soak: Period,
    /// How many of its clusters change at once.
    #[serde(default = "default_concurrency")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_concurrent: u32,
}

/// A change that breaks clusters stops at this many, even in a template that has no waves.
fn default_concurrency() -> u32 {
    10
}

impl Default for Wave {
    fn default() -> Self {
        Self {
            selector: LabelSelector::default(),
            soak: schema::ten_minutes(),
            max_concurrent: default_concurrency(),
        }
    }
}

/// One state of a template's `cluster` and `pools`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateRevision {
    /// A digest, so that a change which is undone gives the earlier id again.
    pub id: String,
    #[schemars(schema_with = "schema::any_object")]
    pub cluster: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub pools: Vec<TemplatePool>,
}

impl ClusterTemplateSpec {
    pub fn revision(&self) -> TemplateRevision {
        let id = format!("{:.10}", Digest::of_json(&(&self.cluster, &self.pools)).to_string());
        TemplateRevision { id, cluster: self.cluster.clone(), pools: self.pools.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterTemplateStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The latest revision that was valid for all of its clusters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// What `stockman undo` goes back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<String>,
    /// The latest that every cluster ran. A new cluster starts on it until its wave is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled_revision: Option<String>,
    /// Those three.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub revisions: Vec<TemplateRevision>,
    /// The latest wave that has begun, counting from 1.
    pub wave: u32,
    /// A digest of the waves' selectors. If they change, the waves are gone through again.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub selectors: String,
    /// The namespaces of the clusters that may take `revision` now, and have yet to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub admitted: Vec<String>,
    pub clusters: u32,
    /// Clusters whose machines and add-ons run `revision`.
    pub updated_clusters: u32,
    /// One for each wave, and a last one for the clusters that none selects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<WaveStatus>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WaveStatus {
    pub clusters: u32,
    pub updating: u32,
    pub updated: u32,
    pub failing: u32,
}

impl ClusterTemplateStatus {
    pub fn find(&self, id: Option<&String>) -> Option<&TemplateRevision> {
        self.revisions.iter().find(|revision| Some(&revision.id) == id)
    }

    pub fn current(&self) -> Option<&TemplateRevision> {
        self.find(self.revision.as_ref())
    }
}

impl ClusterTemplate {
    /// A change that the manager has not accepted is undone by going back to the one that it has.
    pub fn revision_to_undo_to(&self) -> Option<&TemplateRevision> {
        let status = self.status.as_ref()?;
        let accepted = status.current().filter(|current| current.id != self.spec.revision().id);
        accepted.or(status.find(status.previous_revision.as_ref()))
    }
}

/// The revision of its template that a cluster runs. This is a copy, so the cluster works on whatever
/// becomes of the template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FollowedTemplate {
    pub name: String,
    /// Absent once the cluster has left the template, and keeps only the fields that are fixed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// The last revision before this one that it ran in full.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<String>,
    #[schemars(schema_with = "schema::any_object")]
    pub cluster: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub pools: Vec<TemplatePool>,
    /// All of its machines and add-ons have come to run the revision.
    #[serde(default)]
    pub applied: bool,
    /// When its soak time began. Time spent asleep moves this on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub healthy_since: Option<Time>,
    /// Something is broken, and not just under way. That stops the template's rollout.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub failing: bool,
}
