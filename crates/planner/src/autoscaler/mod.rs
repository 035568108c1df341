//! Sizes the pools and MachineSets that have bounds, by their cluster's pods.
//!
//! It only moves their targets. Machines then come and go as they would for any change of size.

mod allocatable;
mod bounds;
mod closing;
mod consolidation;
mod decide;
mod declined;
mod group;
mod grow;
mod node_template;
mod pending;
mod shrink;
mod spare;
mod survey;
#[cfg(test)]
mod tests;

pub use bounds::report;
pub use decide::plan;
pub use group::{bounds_of, is_in_use};
pub use pending::explain_pod;
