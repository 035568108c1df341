//! Holds a trace to the invariants in `docs/architecture.md`.
//!
//! It links nothing of the planner's, and takes no word of the planner's for why something was done.

mod budget;
mod checker;
mod control_plane;
mod data;
mod hibernation;
mod infrastructure;
mod recovery;
mod revisions;
mod sets;
mod settled;
#[cfg(test)]
mod tests;
mod trace;
mod violation;
mod waves;

pub use checker::Checker;
pub use settled::unsettled;
pub use trace::{Action, Backup, Cloud, Etcd, Facts, Hindrances, Node, Server};
pub use violation::Violation;
pub use waves::Waves;
