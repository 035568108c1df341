//! Brings the machine in line with its node configuration, and reports how that goes.
//!
//! `reconciler` has the loop and the steps that every machine takes. `control_plane` and `worker`
//! have the steps of each role. Every step can be repeated at any time.

mod boot;
mod control_plane;
mod health;
mod kubelet_restart;
mod node;
mod reconciler;
mod trial;
mod worker;

pub use reconciler::reconcile;
