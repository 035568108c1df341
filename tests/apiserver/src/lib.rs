//! A simulated Kubernetes API server in memory, for quick tests.
//!
//! ```
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use serde_json::json;
//! use stockman_apiserver::ApiServer;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let server = ApiServer::new();
//! server.put(&json!({
//!     "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "namespace": "shop", "name": "a" },
//! }));
//! server.fail_next("delete configmaps", 1, 503);
//!
//! let api = kube::Api::<ConfigMap>::namespaced(server.client(), "shop");
//! assert!(api.delete("a", &Default::default()).await.is_err());
//! assert!(api.delete("a", &Default::default()).await.is_ok());
//!
//! assert_eq!(server.get::<ConfigMap>("shop/a"), None);
//! assert_eq!(server.take_writes(), ["delete configmaps shop/a"; 2]);
//! # }
//! ```
//!
//! # Patterns
//!
//! Faults and [`ApiServer::requests`] choose requests by `VERB [RESOURCE [NAME]]`, which is also how
//! a [`Request`] prints. Any word may be `*`.
//!
//! | Word | Examples |
//! |---|---|
//! | `VERB` | `get`, `list`, `watch`, `create`, `update`, `patch`, `delete`; `write` for the last four |
//! | `RESOURCE` | `machines`, `machines/status`, `machines/*` for both, `pods/eviction`, `/readyz` |
//! | `NAME` | `shop/m1`, or `m1` in any namespace |
//!
//! # Where it differs from a real one
//!
//! - Every group and plural is served, with or without a CRD. Without one, a kind is taken to have
//!   `/status`. A CRD adds its scope, defaults and printer columns, and is Established at once.
//! - Only names and labels are validated. There is no admission, authentication, pruning of unknown
//!   fields or conversion between versions. Null fields are dropped everywhere.
//! - A strategic patch merges `finalizers`, and lists whose items have a `uid`, `name` or `type`.
//!   It replaces other lists.
//! - An apply never conflicts, and replaces every list but `finalizers`. It does remove what the
//!   same manager applied before and now leaves out. Only an apply records `fieldsV1`.
//! - Owned objects, a namespace's contents and a CRD's objects go in the request that deletes their
//!   owner. Foreground deletion acts as background.
//! - No kubelet or other controller runs. A deleted pod that has a node stays until it is deleted
//!   with no grace period.
//! - Timestamps follow the wall clock, even while tokio's time is paused.

#![allow(clippy::expect_used, clippy::panic, reason = "a test that misuses this should fail")]

mod catalogue;
mod discovery;
mod faults;
mod metadata;
mod patch;
mod render;
mod request;
mod routes;
mod selector;
mod server;
mod service;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod watch;

pub use request::{Request, Verb};
pub use server::ApiServer;
