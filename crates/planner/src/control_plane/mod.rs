//! ControlPlaneMachineSets: their Machines, and for a Cluster's own set, its etcd members too.

mod domains;
mod membership;
mod outside;
mod owned;
mod repair;
mod report;
mod rollout;
mod slots;

pub use outside::plan_others;
pub use owned::plan_own;
pub use report::report_asleep;
