//! Backups: when they are taken, verified and removed, and which of them a cluster can start from.

mod coverage;
mod deleted;
mod new_cluster;
mod policies;
mod retention;
mod schedule;
mod suitability;
#[cfg(test)]
mod tests;
mod verification;

pub use coverage::{covered, policies_for};
pub use deleted::is_folder_in_use;
pub use new_cluster::{Arrival, check_arrival, copy_of, revival_of};
pub(crate) use policies::plan;
pub use retention::{Retention, forecast_retention, has_expired_backups, in_use};
pub use suitability::{Unrestorable, check_restore};
pub(crate) use verification::cluster_condition;
