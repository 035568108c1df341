//! What each machine is told to run, and which certificates it may have.
//!
//! The result is compared by its digest, and an agent restarts what has changed. So a part that
//! is not known must withhold the whole, and never pass for a part that was removed.

mod certificates;
mod control_plane;
mod desired;
mod firewall;
mod inputs;
#[cfg(test)]
mod tests;
mod worker;

pub use certificates::certificate_lifetime;
pub use desired::desired;
pub use inputs::{ApiServer, ControlPlaneKeys, Inputs};
