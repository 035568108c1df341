//! Stockman's resource types, their validation and the agent protocol. No I/O.
#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their types")]

mod access;
pub mod agent;
mod amount;
mod autoscaling;
mod backup_policy;
mod cidr;
mod cluster;
mod condition;
mod control_plane_set;
mod device;
mod digest;
pub mod etcd;
mod failure_domains;
mod fault;
mod health_check;
mod host;
mod instance;
pub mod keys;
mod machine;
mod machine_set;
pub mod manifest;
pub mod native;
mod node_pool;
mod node_selector;
mod object;
mod placement;
pub mod quantity;
mod resource_class;
mod schema;
mod security_group;
mod site;
mod taint;
mod tenant;
pub mod validation;
mod version;

pub use access::*;
pub use amount::*;
pub use autoscaling::*;
pub use backup_policy::*;
pub use cidr::*;
pub use cluster::*;
pub use condition::*;
pub use control_plane_set::*;
pub use device::*;
pub use digest::*;
pub use failure_domains::*;
pub use fault::*;
pub use health_check::*;
pub use host::*;
pub use instance::*;
pub use machine::*;
pub use machine_set::*;
pub use node_pool::*;
pub use node_selector::*;
pub use object::*;
pub use placement::*;
pub use resource_class::*;
pub use security_group::*;
pub use site::*;
pub use taint::*;
pub use tenant::*;
pub use version::*;

/// Labels or annotations.
pub type StringMap = std::collections::BTreeMap<String, String>;
