//! MachineHealthChecks: find the unhealthy, decide whether repair is safe, then repair.

mod health_check;
mod partitions;
mod remediation;
mod verdict;

pub use health_check::plan;
