//! A Cluster: its foundation, credentials and programs, then its control plane.

mod addon_digest;
mod addon_handover;
mod addons;
mod admin_users;
mod control_plane;
mod foundation;
pub mod hibernation;
pub mod infrastructure;
mod issuers;
mod key_rotation;
mod last_backup;
mod leak;
mod load_balancers;
mod metrics;
pub mod namespace;
mod namespace_restore;
mod reconcile;
mod restore;
mod revival;
mod rotation;
mod safeguard;
mod services;
mod teardown;
mod upgrade;
pub mod upgrade_checks;

pub use addon_digest::is_addon_superseded;
pub use reconcile::plan;
