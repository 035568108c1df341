//! A Cluster: its foundation, credentials and programs, then its control plane.

mod addon_digest;
mod addon_handover;
mod addons;
mod admin_users;
mod control_plane;
mod foundation;
mod issuers;
mod key_rotation;
mod leak;
mod reconcile;
mod restore;
mod rotation;
mod services;
mod teardown;
mod upgrade;

pub use reconcile::plan;
