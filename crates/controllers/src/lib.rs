//! The controllers observe the world into the state, ask the planner, and carry out what it says.
//!
//! - `observe` fills the state from the store, the providers and each cluster.
//! - [`reconcile`] is each namespace's loop. The simulator runs it too.
//! - `act` is the real world that the loop's steps reach. It runs Helm through `stockman-helm`.
//! - `operations` answers what a person or an agent waits for.

mod act;
mod backup_turns;
mod context;
mod external;
mod metrics;
mod observe;
mod operations;
pub mod reconcile;
mod site_store;
mod start;
#[cfg(test)]
mod tests;

pub use context::{EmbeddedStore, Settings};
pub use observe::nodes::summarise;
pub use site_store::StoredSites;
pub use start::{Controllers, start};
