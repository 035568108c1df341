//! Where kube-scheduler would let a pod run. docs/autoscaling.md lists the rules that are left out.

mod claim;
mod demand;
mod devices;
mod failed_predicate;
mod pod;
mod predicates;
mod simulation;
#[cfg(test)]
mod tests;
mod topology;

pub use demand::{Budget, Demand, Source};
pub use failed_predicate::FailedPredicate;
pub use pod::{Pod, Toleration};
pub use simulation::{SchedulingSimulation, Slot};
