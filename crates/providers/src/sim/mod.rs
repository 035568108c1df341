//! Simulated machines: a record for each, and no process.

mod provider;
mod site;

pub use provider::Sim;
pub use site::first_site;
