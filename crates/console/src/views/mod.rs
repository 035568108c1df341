//! What the pages show, from the manager's snapshot.

mod access;
mod backups;
mod cluster;
mod events;
mod fleet;
mod logs;
mod machines;
mod summary;
mod why;

pub use access::access;
pub use backups::{is_shown_as_deleted, stored_backups};
pub use cluster::cluster;
pub use fleet::fleet;
pub use logs::logs;
pub use summary::{Place, identity};
pub use why::{why_in_cluster, why_in_fleet};
