//! Everything that fills the state.

mod allowance;
pub mod catalogue;
pub mod contents;
pub mod credentials;
pub mod demand;
pub mod inventory;
mod mirror;
pub mod namespaces;
pub mod nodes;
pub mod objects;
pub mod sources;
pub mod store_health;
pub mod watch;
pub mod workload;
