//! Where kube-scheduler would let a pod run. docs/autoscaling.md lists the rules that are left out.

mod board;
mod demand;
mod devices;
mod misfit;
mod pod;
mod topology;

pub use board::{Board, Slot};
pub use demand::{Budget, Demand, Source};
pub use misfit::Misfit;
pub use pod::{Pod, Toleration};
