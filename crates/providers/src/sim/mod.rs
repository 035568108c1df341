//! Simulated machines, which run no program. Each is a record on disk, and a task in the manager's
//! process that plays its agent and its kubelet.
//!
//! The agent is real as far as the manager can tell: it has a key and a TLS connection of its own,
//! and enrols and reports with [`stockman_agent::protocol`].

mod agent;
mod declaration;
mod kubelet;
mod machines;
mod node;
mod pods;
mod provider;
mod records;
mod site;
#[cfg(test)]
mod tests;

pub use declaration::REGISTRATION;
