//! What runs on a machine: the agent, and the supervisor that it shares with the embedded store.

pub mod agent;
pub mod components;
mod devices;
mod grpc;
pub mod network;
mod volumes;

use stockman_etcd as etcd;
use stockman_supervisor as supervisor;
