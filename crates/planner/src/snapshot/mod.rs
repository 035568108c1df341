//! All that the planner may know, as plain data.

mod fleet;
mod node;
mod readings;
mod scope;
mod shared_map;

pub use fleet::*;
pub use node::*;
pub use readings::*;
pub use scope::Scope;
pub use shared_map::{ByName, ByUid, SharedMap};
