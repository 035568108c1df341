//! Simulated machines: a record for each, and no process.

mod declaration;
mod provider;
mod site;

pub use declaration::REGISTRATION;
