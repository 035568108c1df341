//! What runs on a machine: the agent, and the supervisor that it shares with the embedded store.

pub mod agent;
pub mod components;
mod devices;
pub mod etcd;
mod grpc;
pub mod network;
pub mod supervisor;
mod volumes;
