//! A gRPC client for the few calls that concern etcd's members, maintenance and snapshots.

mod client;
mod error;
mod maintenance;
mod members;
mod messages;
mod restore;
#[cfg(test)]
mod simulated;
mod snapshot;

pub use client::{CLIENT_PORT, ClientFiles, Etcd, PEER_PORT};
pub use error::Error;
pub use maintenance::Status;
pub use restore::restore;
