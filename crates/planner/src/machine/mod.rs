//! A Machine's life cycle, with a file for each step: `resolve`, `launch`, `link_node` and
//! `readiness`, and at its end `drain` and `retire`. `reconcile` puts them in order.

mod adopt;
mod drain;
mod foreign;
mod hibernate;
mod hooks;
mod hosts;
pub mod kubelet_restart;
mod launch;
mod lifecycle;
mod link_node;
mod progress;
mod readiness;
mod reboot;
mod reconcile;
mod resolve;
mod retire;
pub mod volume_guard;

pub use adopt::resolved_spec as resolve_for_adoption;
pub use drain::{drain, drain_limit, node_hold, pod_hold};
pub use lifecycle::with_own_finalizer;
pub use link_node::{first_taints, update_node, wanted_node_fields};
pub use progress::Progress;
pub use reconcile::plan;
