//! All that the planner may know, as plain data.

mod attempt;
mod backups;
mod contents;
mod fleet;
mod infrastructure;
mod node;
mod pods;
mod readings;
mod revision_standing;
mod scope;
mod shared_map;

pub use attempt::{Attempt, Failure};
pub use backups::*;
pub use contents::*;
pub use fleet::*;
pub use infrastructure::*;
pub use node::*;
pub use pods::{Pod, PodListing};
pub use readings::*;
pub use revision_standing::RevisionStanding;
pub use scope::Scope;
pub use shared_map::{ByCluster, ByMachine, ByName, ByUid, SharedMap};
