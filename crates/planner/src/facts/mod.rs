//! Questions about machines that several rules ask. They decide nothing, and at most ask for a reading.

pub mod absence;
mod addresses;
mod deletion;
mod health;
mod in_place;
mod load_balancer;
mod machine;
mod maintenance;
pub mod quorum;
mod revision;
mod target;

pub use addresses::*;
pub use deletion::*;
pub use health::*;
pub use in_place::*;
pub use load_balancer::*;
pub use machine::*;
pub use maintenance::*;
pub use revision::*;
pub use target::*;
